"""A threshold model with priors on a questionnaire: the arrays that its program takes, and the labels of its draws."""

import numpy as np
import xarray as xr
from jaxtyping import Float

from lnr_jax.data.design import Axis
from lnr_jax.inference.model import Model, SiteDraws
from lnr_jax.inference.names import Namespace
from lnr_jax.regression.parameter import labelled
from lnr_jax.regression.population import PERSON
from lnr_jax.regression.priors import Prior, PriorBook
from lnr_jax.thresholds.coordinates import rough_slopes, rough_thresholds
from lnr_jax.thresholds.program import Arrays, ThresholdProgram, parameters_in
from lnr_jax.thresholds.questionnaire import Questionnaire
from lnr_jax.thresholds.variables import name_parameters, trait_axes


class ThresholdModel:
    def __init__(self, questionnaire: Questionnaire, dtype: str = "float64") -> None:
        self.questionnaire, options = questionnaire, questionnaire.options
        self.likelihood = questionnaire.likelihood(questionnaire.exists)
        self._order = np.argsort(questionnaire.patterns()[1], kind="stable")

        items, book, priors = questionnaire.items, PriorBook(options.priors), {}
        if options.discrimination != "one":
            labels = items if options.discrimination == "free" else [""]
            priors["discrimination"] = book.prior("discrimination", "lognormal(0, 1)", labels, (len(labels),), 0)
        priors["midpoint"] = book.prior("midpoint", "normal(0, 3)", items, (len(items),))
        steps = [f"{items[j]}, {k + 1}" for j, k in np.argwhere(questionnaire.exists[2:].T)]
        if steps:
            default, low = ("lognormal(0, 1)", 0) if options.logit == "cumulative" else ("normal(1, 2)", -np.inf)
            priors["step"] = book.prior("step", default, steps, (len(steps),), low)
        if options.variant != "grm":
            priors["style_sd"] = book.prior("style_sd", "half_normal(1)", [""], (), 0)
        if options.variant == "prm":
            priors["log_style_mean"] = book.prior("log_style_mean", "normal(0, 1)", [""], ())
        concentration = book.concentration("trait_correlation", "lkj(2)") if len(questionnaire.traits) > 1 else 0
        effects, self._spread = self._effect_priors(book, priors)
        book.refuse_unused(unless=["discrimination", "style_sd"])
        self.priors, self.ranges = book.resolved, book.ranges
        self.arrays = Arrays(questionnaire.people(self._order, dtype), priors)
        self.program = ThresholdProgram(
            self.likelihood,
            options.constraint,
            tuple(questionnaire.in_dif.tolist()),
            tuple((kind, tuple(sites)) for kind, sites in effects.items()),
            concentration,
            dtype,
        )

    def _effect_priors(self, book: PriorBook, priors: dict[str, Prior]) -> tuple[dict[str, list[str]], dict]:
        """Add the priors of the covariates' effects. Return the sites of each kind of effect, and each site's unit."""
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
            "step": self.program.steps_of(thresholds / (1 if options.variant == "grddm" else slopes[:, None])),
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
        )
