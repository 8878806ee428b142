"""The formula-driven race model, as a NumPyro program."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import xarray as xr
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.data.design import Axis
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import ByOption, Gathered, PackedDesign, Tiles, sum_down
from lnr_jax.errors import InputError, blame, listing
from lnr_jax.inference.model import Model, SiteDraws
from lnr_jax.inference.sites import factor_by_person
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import autoregression
from lnr_jax.race.defaults import contaminant_density, parameters_of, with_default_formulas
from lnr_jax.race.halves import Halves, split_series
from lnr_jax.race.likelihood import Observed, TrialParameters, log_likelihood
from lnr_jax.race.options import Race
from lnr_jax.race.quantiles import Latents, count_shares
from lnr_jax.race.series import Series, read_series
from lnr_jax.race.testing import find_scores
from lnr_jax.race.trials import race_variables, read_trials
from lnr_jax.regression.conjugate import Pattern
from lnr_jax.regression.linear import build_predictor
from lnr_jax.regression.parameter import PERSON, Predictor, labelled
from lnr_jax.regression.priors import Prior, PriorBook

_OPTION_OF = {"contaminant_rate": ("contaminants", "rate")}


class Arrays(NamedTuple):
    observed: Observed  # in tiles
    filled: Bool[Values, "width tiles"]
    person: Int[Values, " tiles"]
    designs: dict[str, PackedDesign]
    constants: dict[str, Any]
    halves: Halves | None = None
    pattern: Pattern | None = None

    @property
    def covariates(self) -> dict[str, list[ByOption]]:
        return {name: design.covariates for name, design in self.designs.items()}


class RaceModel:
    def __init__(
        self, table: Table, data: Data, options: Race, precision: str = "mixed", *, observed: bool = True
    ) -> None:
        """Unless the times are `observed`, they are about to be simulated, and do not bound the shift."""
        self.trials = trials = read_trials(table, data, options, observed=observed)
        self.options = options = with_default_formulas(options, trials)
        self.series = read_series(table, data, trials.person)
        if options.ar1 and self.series is None:
            raise InputError("AR(1) needs the order of the trials. Name its column in data.order.", ("model", "ar1"))
        variables, book = race_variables(table, trials, data, options), PriorBook(options.priors)
        self.predictors: dict[str, Predictor] = {}
        self.formulas: dict[str, str] = {}
        for name, (parameter, formula) in parameters_of(options, trials, observed).items():
            with blame("model", *_OPTION_OF.get(name, (name,))):
                self.predictors[name] = predictor = build_predictor(parameter, formula, variables, book)
                self.formulas[name] = formula
                varies = any(x.ndim > 1 and len(x) > 1 for slot in predictor.slots for x in slot)
                if varies and name not in ("mu", "sigma"):
                    raise InputError(f"a trial has one {name}, so it cannot depend on the accumulator or on match.")
        constants = {name: predictor.constants for name, predictor in self.predictors.items()}
        if options.ar1:
            constants["rho"] = book.prior("rho", "uniform(-1, 1)", [""], (), -1, 1)
        self.switched_off = [name for name in ("shift", "rho") if name not in constants]
        book.refuse_unused(unless=self.switched_off)
        self.scores = find_scores(self.predictors["mu"], variables)
        if options.contaminants and book.resolved.get("shift") == "flat":
            message = "with contaminants no trial bounds the shift, so a flat prior is improper. Use uniform(0, most)."
            raise InputError(message, ("model", "priors", "shift"))
        self.priors, self.ranges, self.coding = book.resolved, book.ranges, variables.coding
        self._dtype = np.float32 if precision == "mixed" else np.float64
        slots = [slot for predictor in self.predictors.values() for slot in predictor.slots]
        self.tiles = tiles = Tiles.plan(slots, trials.person.codes, [trials.response, trials.rt])
        log_contaminant, late = self._log_contaminant(), trials.response < 0
        self._observed = Observed(
            trials.rt.astype(self._dtype),
            trials.response.astype(np.int8),
            late if late.any() else None,
            None if log_contaminant is None else log_contaminant.astype(self._dtype),
        )
        self.arrays = Arrays(
            jax.tree.map(lambda x: x[tiles.trial], self._observed),
            tiles.filled,
            trials.person.codes[tiles.trial[0]].astype(np.int32),
            {name: tiles.pack(predictor.slots, self._dtype) for name, predictor in self.predictors.items()},
            constants,
            self.halves if options.ar1 else None,
        )

    @cached_property
    def chain(self) -> Series:
        """The trials as the model links them."""
        if self.options.ar1 and self.series:
            return self.series
        return Series.unlinked(self.tiles.trial.T[self.tiles.filled.T])

    @cached_property
    def halves(self) -> Halves:
        return split_series(self.chain, self.trials.person.codes, self.tiles, self._observed)

    def _log_contaminant(self) -> Float[np.ndarray, " trials"] | None:
        if not self.options.contaminants:
            return None
        rt, late = self.trials.rt, self.trials.response < 0
        self.priors["contaminant density"], prior = contaminant_density(self.options.contaminants.density, rt)
        self.contaminant = prior

        @jax.jit
        def evaluate(prior: Prior, rt: Array) -> Array:
            times = prior.base()
            inside = prior.distribution().support(rt)
            answered = jnp.where(inside, times.log_prob(rt), -jnp.inf) - np.log(len(self.trials.accumulators))
            if not late.any():
                return answered
            return jnp.where(late, jnp.log1p(-times.cdf(jnp.clip(rt, prior.low, prior.high))), answered)

        with jax.enable_x64(True):
            return np.asarray(evaluate(prior, rt))

    def coefficients(self, arrays: Arrays) -> dict[str, Float[Array, " columns"]]:
        """Declare the formulas' sites."""
        return {name: predictor.sample(arrays.constants[name]) for name, predictor in self.predictors.items()}

    def _gather(self, coefficients: dict[str, Array], arrays: Arrays) -> dict[str, Gathered]:
        return {name: design.gather(coefficients[name]) for name, design in arrays.designs.items()}

    def _natural(self, gathered: dict[str, Gathered], covariates: dict[str, list[ByOption]]) -> TrialParameters:
        values = {name: [*map(p.natural, gathered[name].at(covariates[name]))] for name, p in self.predictors.items()}
        mu, sigma = (values[name] * (len(self.trials.accumulators) // len(values[name])) for name in ("mu", "sigma"))
        (shift,), (rate,) = values.get("shift", [jnp.zeros((), self._dtype)]), values.get("contaminant_rate", [None])
        return TrialParameters(mu, sigma, shift, rate)

    def parameters(self, coefficients: dict[str, Array], arrays: Arrays) -> TrialParameters:
        """Each value broadcasts to (width, tiles)."""
        return self._natural(self._gather(coefficients, arrays), arrays.covariates)

    def trial_parameters(self, arrays: Arrays) -> tuple[TrialParameters, Array | None]:
        """Declare the latent sites alone, and return every trial's parameters, and rho."""
        parameters, prior = self.parameters(self.coefficients(arrays), arrays), arrays.constants.get("rho")
        return parameters, prior and jnp.asarray(numpyro.sample("rho", prior.distribution()), self._dtype)

    def _log_terms(self, gathered: dict[str, Gathered], trials: tuple) -> Float[Array, "rows tiles"]:
        observed, filled, covariates = trials
        return jnp.where(filled, log_likelihood(observed, self._natural(gathered, covariates)), 0)

    def program(self, arrays: Arrays, latents: Latents | None = None) -> None:
        if latents is None:
            gathered, person = self._gather(self.coefficients(arrays), arrays), arrays.person
            trials = arrays.observed, arrays.filled, arrays.covariates
            terms = sum_down(self._log_terms, gathered, trials, self.tiles.rows)
        else:
            parameters, rho = self.trial_parameters(arrays)
            assert arrays.halves is not None and rho is not None
            terms, person = autoregression.log_terms(arrays.halves, parameters, rho, latents), arrays.halves.person
        factor_by_person("trials", terms.astype(float), person)

    def report(self, draws: SiteDraws) -> xr.Dataset:
        variables = {"rho": labelled(draws["rho"], [])} if self.options.ar1 else {}
        effects = {name: x for predictor in self.predictors.values() for name, x in predictor.report(draws).items()}
        variables |= (self.scores.report(draws, effects) if self.scores else {}) | effects
        return xr.Dataset(dict(sorted(variables.items(), key=lambda item: bool(item[1].attrs))))

    def audit(self) -> list[str]:
        trials, counts = self.trials, np.bincount(self.trials.person.codes)
        deadlines = trials.rt[trials.response < 0]
        late, *chosen = np.bincount(trials.response + 1, minlength=len(trials.accumulators) + 1)
        return [
            f"People ({trials.person.name}): {len(counts):,}, with {counts.min():,} to {counts.max():,} trials each",
            f"Responses: {listing(f'{name} {n:,}' for name, n in zip(trials.accumulators, chosen, strict=True))}",
            f"Times: {trials.rt.min():.3f} to {trials.rt.max():.3f} s, median {np.median(trials.rt):.3f} s",
            *([f"Time-outs: {late:,}, at {deadlines.min():g} to {deadlines.max():g} s"] if late else []),
            *([self.series.audit()] if self.series else []),
            *(f"Predictor {name}: {coding}" for name, coding in self.coding.items()),
        ]

    @property
    def groupings(self) -> dict[str, str]:
        """The dimensions that get a table of their own, by its title."""
        person = Axis.of(self.trials.person).dim
        dims = [dim for predictor in self.predictors.values() for dim in predictor.groupings]
        dims += [self.scores.axis.dim] if self.scores else []
        return {"person" if dim == person else dim: dim for dim in dims}

    def _first_latents(self) -> Latents:
        """Medians, which the engines replace by sweeps before they use them."""
        shares = np.full(self.halves.odd.filled.shape, np.log(0.5), self._dtype)
        contaminated = np.zeros(shares.shape, bool) if self.options.contaminants else None
        return Latents([shares] * count_shares(self._observed, len(self.trials.accumulators)), contaminated)

    @property
    def model(self) -> Model:
        """Without the sweep, which `with_sweep` adds."""
        predictors, shift, ar1 = self.predictors.values(), self.predictors.get("shift"), self.options.ar1
        return Model(
            self.program,
            self.arrays,
            PERSON,
            start={name: value for predictor in predictors for name, value in predictor.start.items()},
            spread={name: value for predictor in predictors for name, value in predictor.spread.items()},
            multimodal=shift.person_site if shift and self.options.contaminants else None,
            latents=self._first_latents() if ar1 else None,
            has_deviance=not ar1,
            report=self.report,
            whitens_well=True,
        )
