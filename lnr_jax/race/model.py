"""The formula-driven race model, as a NumPyro program."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.data.design import Axis
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import ByOption, Gathered, PackedDesign, Tiles, sum_down
from lnr_jax.errors import InputError, blame, listing
from lnr_jax.inference.model import Model, SiteDraws, factor_by_person
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import density
from lnr_jax.race.options import Race
from lnr_jax.race.trials import Trials, race_variables, read_trials
from lnr_jax.regression.linear import build_predictor
from lnr_jax.regression.parameter import IDENTITY, LOG, LOGIT, PERSON, Parameter, Predictor
from lnr_jax.regression.priors import Prior, PriorBook, make_prior

_OPTION_OF = {"contaminant_rate": ("contaminants", "rate")}


class Arrays(NamedTuple):
    rt: Float[Values, "width tiles"]
    response: Int[Values, "width tiles"]
    filled: Bool[Values, "width tiles"]
    person: Int[Values, " tiles"]
    designs: dict[str, PackedDesign]
    constants: dict[str, Any]
    log_contaminant: Float[Values, "width tiles"] | None

    @property
    def covariates(self) -> dict[str, list[ByOption]]:
        return {name: design.covariates for name, design in self.designs.items()}


def contaminant_density(text: str | None, rt: Float[np.ndarray, " trials"]) -> tuple[str, Prior]:
    """The default has mass near zero and a polynomial tail, and no single trial can change its scale."""
    from_data = {None: f"half_cauchy({np.median(rt):.2g})", "uniform": f"uniform({rt.min()}, {rt.max()})"}
    text = from_data.get(text, text) or ""
    with blame("model", "contaminants", "density"):
        prior = make_prior([text], ())
        if prior.low is None or prior.low < 0:
            raise InputError(f"{text} is not a distribution of positive times. Use one such as half_normal(0.2).")
    return text, prior


def _with_default_formulas(model: Race, trials: Trials) -> Race:
    def pooled(terms: str) -> str:
        return f"{terms} + ({terms} | person)" if len(trials.person.levels) > 1 else terms

    mu = "0 + accumulator + match" if len(trials.accumulators) > 1 else "1"
    if trials.accumulators == ["correct", "error"] and trials.stimulus is None:
        mu = "0 + accumulator"
    update: dict[str, Any] = {"mu": model.mu or pooled(mu), "shift": model.shift or "0 + person"}
    if model.contaminants:
        update["shift"] = model.shift or pooled("1")
        update["contaminants"] = model.contaminants.model_copy(update={"rate": model.contaminants.rate or pooled("1")})
    return model.model_copy(update=update)


def _parameters(model: Race, trials: Trials, observed: bool) -> dict[str, tuple[Parameter, str]]:
    """Each parameter with its formula. Guesses and default priors use quantiles, which stray trials barely move."""
    rt, by_person = trials.rt, pd.Series(trials.rt).groupby(trials.person.codes)
    fast, slow = (by_person.transform("quantile", share).to_numpy() for share in (0.1, 0.95))
    # A shift that starts near zero can stay there, explaining fast guesses as race trials.
    shift = 0.7 * fast if model.contaminants else np.minimum(0.7 * fast, 0.85 * by_person.transform("min").to_numpy())
    has_shift = (model.shift or "").strip() != "0"
    lost = np.arange(len(trials.accumulators))[:, None] != trials.response
    finish = np.log(np.clip(rt, fast, slow) - shift * has_shift) + 0.7 * lost

    typical, leading = np.log(np.median(rt)), np.log(0.6 * np.quantile(rt, 0.1))
    mu = Parameter("mu", IDENTITY, finish, f"normal({typical:.1f}, 2)", 2, 1)
    sigma = Parameter("sigma", LOG, np.full(1, 0.5), "normal(-0.5, 1)", 0.5, 0.5, "lognormal(-0.5, 1)")
    parameters = {"mu": (mu, model.mu or ""), "sigma": (sigma, model.sigma)}
    if has_shift:
        onset = Parameter(
            "shift", LOG, shift, f"normal({leading:.1f}, 0.5)", 0.5, 0.5, f"lognormal({leading:.1f}, 0.5)"
        )
        parameters["shift"] = (
            onset if model.contaminants else replace(onset, cell_prior="flat", ceiling=rt if observed else None),
            model.shift or "",
        )
    if model.contaminants:
        rate = Parameter("contaminant_rate", LOGIT, np.full(1, 0.01), "normal(-5, 1.5)", 1, 1.5, "beta(1, 50)")
        parameters["contaminant_rate"] = rate, model.contaminants.rate or ""
    return parameters


class RaceModel:
    def __init__(
        self, table: Table, data: Data, options: Race, precision: str = "mixed", *, observed: bool = True
    ) -> None:
        """Unless the times are `observed`, they are about to be simulated, and do not bound the shift."""
        self.trials = trials = read_trials(table, data, options)
        self.options = options = _with_default_formulas(options, trials)
        variables, book = race_variables(table, trials, data, options), PriorBook(options.priors)
        self.predictors: dict[str, Predictor] = {}
        self.formulas: dict[str, str] = {}
        for name, (parameter, formula) in _parameters(options, trials, observed).items():
            with blame("model", *_OPTION_OF.get(name, (name,))):
                self.predictors[name] = predictor = build_predictor(parameter, formula, variables, book)
                self.formulas[name] = formula
                varies = any(x.ndim > 1 and len(x) > 1 for slot in predictor.slots for x in slot)
                if varies and name not in ("mu", "sigma"):
                    raise InputError(f"a trial has one {name}, so it cannot depend on the accumulator or on match.")
        book.refuse_unused()
        if options.contaminants and book.resolved.get("shift") == "flat":
            message = "with contaminants no trial bounds the shift, so a flat prior is improper. Use uniform(0, most)."
            raise InputError(message, ("model", "priors", "shift"))
        self.priors, self.ranges, self.coding = book.resolved, book.ranges, variables.coding
        self._dtype = np.float32 if precision == "mixed" else np.float64
        slots = [slot for predictor in self.predictors.values() for slot in predictor.slots]
        self.tiles = tiles = Tiles.plan(slots, trials.person.codes, [trials.response, trials.rt])
        log_contaminant = self._log_contaminant()
        self.arrays = Arrays(
            trials.rt[tiles.trial].astype(self._dtype),
            trials.response[tiles.trial].astype(np.int8),
            tiles.filled,
            trials.person.codes[tiles.trial[0]].astype(np.int32),
            {name: tiles.pack(predictor.slots, self._dtype) for name, predictor in self.predictors.items()},
            {name: predictor.constants for name, predictor in self.predictors.items()},
            None if log_contaminant is None else log_contaminant[tiles.trial].astype(self._dtype),
        )

    def _log_contaminant(self) -> Float[np.ndarray, " trials"] | None:
        if not self.options.contaminants:
            return None
        rt = self.trials.rt
        self.priors["contaminant density"], prior = contaminant_density(self.options.contaminants.density, rt)
        with jax.enable_x64(True):
            log_time = np.asarray(jax.jit(lambda prior, rt: prior.base().log_prob(rt))(prior, rt))
        inside = (rt >= prior.low) & (rt <= (np.inf if prior.high is None else prior.high))
        return np.where(inside, log_time, -np.inf) - np.log(len(self.trials.accumulators))

    def _sample(self, arrays: Arrays) -> dict[str, Gathered]:
        return {
            name: arrays.designs[name].gather(predictor.sample(arrays.constants[name]))
            for name, predictor in self.predictors.items()
        }

    def _natural(self, gathered: dict[str, Gathered], covariates: dict[str, list[ByOption]]) -> dict[str, Array]:
        """Each value broadcasts to (rows, tiles), with accumulators last for mu and sigma."""
        values = {"shift": jnp.zeros((), self._dtype)}
        for name, predictor in self.predictors.items():
            by_option = jnp.broadcast_arrays(*map(predictor.natural, gathered[name].at(covariates[name])))
            values[name] = jnp.stack(by_option, -1) if name in ("mu", "sigma") else by_option[0]
        values["mu"] = jnp.broadcast_to(values["mu"], (*values["mu"].shape[:-1], len(self.trials.accumulators)))
        return values

    def trial_parameters(self, arrays: Arrays) -> dict[str, Array]:
        """Declare the latent sites alone, and return every trial's parameters."""
        return self._natural(self._sample(arrays), arrays.covariates)

    def _log_terms(self, gathered: dict[str, Gathered], trials: tuple) -> Float[Array, "rows tiles"]:
        rt, response, filled, log_contaminant, covariates = trials
        values = self._natural(gathered, covariates)
        terms = density.log_density(rt, response, values["mu"], values["sigma"], values["shift"])
        if log_contaminant is not None:
            terms = density.contaminate(terms, values["contaminant_rate"], log_contaminant)
        return jnp.where(filled, terms, 0)

    def program(self, arrays: Arrays) -> None:
        trials = arrays.rt, arrays.response, arrays.filled, arrays.log_contaminant, arrays.covariates
        by_tile = sum_down(self._log_terms, self._sample(arrays), trials, self.tiles.rows)
        factor_by_person("trials", by_tile.astype(float), arrays.person)

    def report(self, draws: SiteDraws) -> xr.Dataset:
        variables = {name: x for predictor in self.predictors.values() for name, x in predictor.report(draws).items()}
        return xr.Dataset(dict(sorted(variables.items(), key=lambda item: bool(item[1].attrs))))

    def audit(self) -> list[str]:
        trials, counts = self.trials, np.bincount(self.trials.person.codes)
        chosen = np.bincount(trials.response, minlength=len(trials.accumulators))
        return [
            f"People ({trials.person.name}): {len(counts):,}, with {counts.min():,} to {counts.max():,} trials each",
            f"Responses: {listing(f'{name} {n:,}' for name, n in zip(trials.accumulators, chosen, strict=True))}",
            f"Times: {trials.rt.min():.3f} to {trials.rt.max():.3f} s, median {np.median(trials.rt):.3f} s",
            *(f"Predictor {name}: {coding}" for name, coding in self.coding.items()),
        ]

    @property
    def groupings(self) -> dict[str, str]:
        """The dimensions that get a table of their own, by its title."""
        person = Axis.of(self.trials.person).dim
        dims = [dim for predictor in self.predictors.values() for dim in predictor.groupings]
        return {"person" if dim == person else dim: dim for dim in dims}

    @property
    def model(self) -> Model:
        predictors, shift = self.predictors.values(), self.predictors.get("shift")
        return Model(
            self.program,
            self.arrays,
            PERSON,
            start={name: value for predictor in predictors for name, value in predictor.start.items()},
            spread={name: value for predictor in predictors for name, value in predictor.spread.items()},
            multimodal=shift.person_site if shift and self.options.contaminants else None,
            report=self.report,
            whitens_well=True,
        )
