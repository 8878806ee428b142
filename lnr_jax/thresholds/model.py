"""The threshold models with priors, as a NumPyro program."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import xarray as xr
from jaxtyping import Array, Float
from numpyro import distributions as dist

from lnr_jax.data.design import Axis
from lnr_jax.inference.model import Model, SiteDraws
from lnr_jax.inference.names import Namespace
from lnr_jax.regression.parameter import PERSON, labelled
from lnr_jax.regression.priors import Prior, PriorBook
from lnr_jax.thresholds.coordinates import rough_slopes, rough_thresholds
from lnr_jax.thresholds.likelihood import Parameters, People, population
from lnr_jax.thresholds.questionnaire import Questionnaire
from lnr_jax.thresholds.variables import name_parameters, trait_axes

_LOGITS = "logits_"  # begins the sites that record `Parameters`
TRAIT_ROOT = "root of trait_correlation"  # a site; no covariate's effect can be named so


class Arrays(NamedTuple):
    people: People
    priors: dict[str, Prior]


def parameters_in(sites: dict[str, Any]) -> Parameters:
    return Parameters(*(sites.get(_LOGITS + name) for name in Parameters._fields))


class ThresholdModel:
    """An item's deviations are made of steps outward from its midpoint, so a middle category is two steps wide."""

    def __init__(self, questionnaire: Questionnaire, dtype: str = "float64") -> None:
        self.questionnaire, options = questionnaire, questionnaire.options
        self.likelihood, self._dtype = questionnaire.likelihood(questionnaire.exists), dtype
        self._has_step = questionnaire.exists[2:].T  # by item and step
        k, counts = np.arange(self._has_step.shape[1]), questionnaire.ratings.categories[:, None]
        self._widths = self._has_step * (1 + (2 * k + 3 == counts))
        self._order = np.argsort(questionnaire.patterns()[1], kind="stable")

        items, book, priors = questionnaire.items, PriorBook(options.priors), {}
        if options.discrimination != "one":
            labels = items if options.discrimination == "free" else [""]
            priors["discrimination"] = book.prior("discrimination", "lognormal(0, 1)", labels, (len(labels),), 0)
        priors["midpoint"] = book.prior("midpoint", "normal(0, 3)", items, (len(items),))
        if steps := [f"{items[j]}, {k + 1}" for j, k in np.argwhere(self._has_step)]:
            default, low = ("lognormal(0, 1)", 0) if options.logit == "cumulative" else ("normal(1, 2)", -np.inf)
            priors["step"] = book.prior("step", default, steps, (len(steps),), low)
        if options.variant != "grm":
            priors["style_sd"] = book.prior("style_sd", "half_normal(1)", [""], (), 0)
        if options.variant == "prm":
            priors["log_style_mean"] = book.prior("log_style_mean", "normal(0, 1)", [""], ())
        self._concentration = book.concentration("trait_correlation", "lkj(2)") if len(questionnaire.traits) > 1 else 0
        self._effects, self._spread = self._effect_priors(book, priors)
        book.refuse_unused(unless=["discrimination", "style_sd"])
        self.priors, self.ranges = book.resolved, book.ranges
        self.arrays = Arrays(questionnaire.people(self._order, self._dtype), priors)

    def _effect_priors(self, book: PriorBook, priors: dict[str, Prior]) -> tuple[dict[str, list[str]], dict]:
        """Adds them to `priors`. Returns the sites of each kind of effect, and each site's unit."""
        questionnaire, dif = self.questionnaire, self.questionnaire.options.dif
        examined = list(np.array(questionnaire.items)[questionnaire.in_dif])
        traits = questionnaire.traits if len(questionnaire.traits) > 1 else [""]
        kinds = {
            "trait": ("trait", traits, 1.0),
            "log_trait_sd": ("trait_sd", traits, 0.5),
            "log_style": ("style", [""], 1.0),
            "dif_midpoint": ("dif", examined, 1.0),
            "dif_log_discrimination": ("dif" if dif and dif.discrimination else "", examined, 0.5),
        }
        sites: dict[str, list[str]] = {}
        spread = {}
        for prefix, (key, rows, sd) in kinds.items():
            if (design := questionnaire.designs.get(key)) is None:
                continue
            for name, axes, columns in design.effects:
                sites.setdefault(prefix, []).append(site := f"{prefix}_{name}")
                spread[site] = 1 / design.units[columns.start]
                own = [
                    ", ".join(x.labels[i] for x, i in zip(axes, index, strict=True))
                    for index in np.ndindex(*(len(x.labels) for x in axes))
                ]
                labels = [", ".join(filter(None, (row, label))) for row in rows for label in own]
                priors[site] = book.prior(site, f"normal(0, {sd * spread[site]:.3g})", labels, (len(rows), len(own)))
        return sites, spread

    def steps_of(self, deviation: Float[np.ndarray, "items thresholds"]) -> Float[np.ndarray, " steps"]:
        return np.diff(deviation)[self._has_step] / self._widths[self._has_step]

    def _parameters(self, priors: dict[str, Prior]) -> Parameters:
        questionnaire = self.questionnaire
        own: dict[str, Any] = {name: numpyro.sample(name, prior.distribution()) for name, prior in priors.items()}
        slope = jnp.broadcast_to(own.get("discrimination", 1.0), own["midpoint"].shape)
        gaps = jnp.zeros(self._widths.shape).at[self._has_step].set(own.get("step", 0)) * self._widths
        heights = np.tri(len(gaps.T) + 1, len(gaps.T), -1) @ gaps.T
        deviation = heights - (questionnaire.weights * heights).sum(0)
        effects = {prefix: jnp.concatenate([own[s] for s in sites], 1).T for prefix, sites in self._effects.items()}
        to_items = np.eye(len(slope))[questionnaire.in_dif]
        found = {
            "slope": slope,
            "centre": slope * own["midpoint"],
            "offset": deviation * (1 if questionnaire.options.variant == "grddm" else slope),
            "trait_effect": effects.get("trait"),
            "trait_sd_effect": effects.get("log_trait_sd"),
        }
        if self._concentration:
            found["trait_root"] = numpyro.sample(
                TRAIT_ROOT, dist.LKJCholesky(self.likelihood.traits, self._concentration)
            )
        if "style_sd" in own:
            found |= {"style_sd": own["style_sd"], "style_mean": own.get("log_style_mean", -(own["style_sd"] ** 2) / 2)}
        if "log_style" in effects:
            found["style_effect"] = effects["log_style"][:, 0]
        if "dif_midpoint" in effects:
            found["dif_centre"] = slope * (effects["dif_midpoint"] @ to_items)
        if "dif_log_discrimination" in effects:
            found["dif_log_slope"] = effects["dif_log_discrimination"] @ to_items
        return Parameters(**{n: numpyro.deterministic(_LOGITS + n, x) for n, x in found.items() if x is not None})

    def latents(self, arrays: Arrays) -> tuple[Parameters, Float[Array, "dimensions people"]]:
        """Declare the sites. Returns the parameters with their axis of people, and the traits and log style."""
        flat = self._parameters(arrays.priors)
        parameters = Parameters(*(None if x is None else x[..., None] for x in flat))
        trait_mean, trait_sd, _, style_mean, _ = population(parameters, arrays.people)
        # In units of its items' slopes, a trait is a group effect with a variance, which the engines know to treat.
        members = np.eye(self.likelihood.traits)[self.questionnaire.trait_of]
        unit = jnp.exp(jnp.log(flat.slope) @ (members / members.sum(0)))
        mean = unit * (0 if trait_mean is None else trait_mean.T)
        sd = unit * (1 if trait_sd is None else trait_sd.T)
        with numpyro.plate(PERSON, len(self._order)):
            prior = (
                dist.Normal(mean, sd).to_event(1)
                if flat.trait_root is None
                else dist.MultivariateNormal(mean, scale_tril=sd[..., None] * flat.trait_root)
            )
            values = [numpyro.deterministic("trait", numpyro.sample("logit_trait", prior) / unit).T]
            if flat.style_sd is not None:
                values.append(
                    jnp.asarray(
                        numpyro.sample("log_style", dist.Normal(style_mean, flat.style_sd, validate_args=False))
                    )[None]
                )
        return parameters, jnp.concatenate(values)

    def program(self, arrays: Arrays) -> None:
        parameters, values = self.latents(arrays)
        parameters = Parameters(*(None if x is None else x.astype(self._dtype) for x in parameters))
        items = self.likelihood.items(parameters, arrays.people)
        with numpyro.plate(PERSON, len(self._order)):
            numpyro.factor(
                "answers", self.likelihood.given(items, values.astype(self._dtype), arrays.people).astype(float)
            )

    def in_data_order(self, values: np.ndarray, along: int) -> np.ndarray:
        return values.take(np.argsort(self._order), along)

    def report(self, draws: SiteDraws) -> xr.Dataset:
        person = Axis.listing("person", self.questionnaire.ratings.people)
        scores = {"trait": (draws["trait"].astype(np.float32), trait_axes(self.questionnaire))}
        if "log_style" in draws:
            scores["style"] = np.exp(draws["log_style"], dtype=np.float32), []
        variables = Namespace()
        variables.add(name_parameters(self.questionnaire, None, parameters_in(draws)))
        for name, (values, axes) in scores.items():
            variables[name] = labelled(self.in_data_order(values, 2), [person, *axes], per_unit=True)
        return xr.Dataset(dict(variables))

    def model(self, loadings: Float[np.ndarray, " items"]) -> Model:
        questionnaire, options = self.questionnaire, self.questionnaire.options
        slopes, thresholds = rough_slopes(questionnaire, loadings), np.zeros(questionnaire.weights.T.shape)
        for j, size in enumerate(questionnaire.ratings.categories):
            thresholds[j, : size - 1] = rough_thresholds(options.logit, questionnaire.chosen[:size, j] + 0.5, slopes[j])
        start = {
            "discrimination": slopes[: len(slopes) if options.discrimination == "free" else 1],
            "midpoint": (questionnaire.weights.T * thresholds).sum(1) / slopes,
            "step": self.steps_of(thresholds / (1 if options.variant == "grddm" else slopes[:, None])),
            "style_sd": np.array(0.4),
        }
        start = {name: value.round(5) for name, value in start.items() if name in self.arrays.priors}
        return Model(
            self.program,
            self.arrays,
            PERSON,
            start,
            self._spread,
            report=self.report,
            holds_start=True,
            whitens_well=True,
            signature=(
                self.likelihood,
                options.constraint,
                self._dtype,
                self._concentration,
                *questionnaire.in_dif,
                *self._spread,
            ),
        )
