"""The formula-driven race model, as a NumPyro program."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.data.design import Axis
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import ByOption, Gathered, PackedDesign, Tiles, sum_down
from lnr_jax.errors import InputError, Key, blame
from lnr_jax.inference.model import Model, SiteDraws
from lnr_jax.inference.names import Namespace
from lnr_jax.inference.sites import factor_by_person
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import autoregression
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.defaults import has_few_trials, parameters_of, with_default_formulas
from lnr_jax.race.draws import Recorder
from lnr_jax.race.halves import Halves, split_series
from lnr_jax.race.likelihood import Observed, TrialParameters, log_likelihood
from lnr_jax.race.options import Race
from lnr_jax.race.quantiles import Latents, count_shares
from lnr_jax.race.series import Series, read_series
from lnr_jax.race.tallies import Tally, make_tallies
from lnr_jax.race.testing import find_scores
from lnr_jax.race.trials import Trials, race_variables, read_trials
from lnr_jax.regression.conjugate import Pattern
from lnr_jax.regression.joint import SITE as JOINT_SITE
from lnr_jax.regression.joint import JointEffects
from lnr_jax.regression.linear import build_predictor
from lnr_jax.regression.parameter import PERSON, Predictor, labelled
from lnr_jax.regression.priors import PriorBook

_FEW_TRIALS = 10  # for each parameter
_MANY_TRIALS = 250_000  # from here, the rounding that all share in log(sigma) adds up to more than 0.01
_TRADING_OFF = ("shift", "sigma", "mu")
_OPTION_OF = {"contaminant_rate": ("contaminants", "rate")}


class Arrays(NamedTuple):
    observed: Observed  # in tiles
    count: Float[Values, "width tiles"]  # of answered trials
    person: Int[Values, " tiles"]
    designs: dict[str, PackedDesign]
    constants: dict[str, Any]
    tallies: dict[str, Tally]
    halves: Halves | None = None
    pattern: Pattern | None = None


def _covariates(designs: dict[str, PackedDesign]) -> dict[str, list[ByOption]]:
    return {name: design.covariates for name, design in designs.items()}


def _gather(coefficients: dict[str, Array], designs: dict[str, PackedDesign]) -> dict[str, Gathered]:
    return {name: design.gather(coefficients[name]) for name, design in designs.items()}


def _with_joint_site(model: Model, joint: JointEffects) -> Model:
    """The hints that name the shift's site follow it to the first columns of the joint one."""
    model, (name, first) = replace(model, start=joint.start(model.start)), joint.groups[0]
    if name != "shift":
        return model
    if model.multimodal == first.site:
        model = replace(model, multimodal=JOINT_SITE, multimodal_columns=first.columns)
    return replace(model, skewed=JOINT_SITE if [term.name for term in first.terms] == ["Intercept"] else None)


def refuse_sweep(trials: Trials, what: str, key: Key) -> None:
    if trials.rounding:
        message = f"{what} needs exact times, and these are rounded to {trials.rounding.step:g} s. Fit without it."
        raise InputError(message, key)
    if trials.window:
        raise InputError(f"{what} has no closed form with data.window. Leave stray times to the contaminants.", key)
    if trials.nogo is not None:
        raise InputError(f"{what} is not available for go/no-go data.", key)


class RaceModel:
    def __init__(
        self, table: Table, data: Data, options: Race, precision: str = "mixed", *, observed: bool = True,
        joint: bool = False,
    ) -> None:  # fmt: skip
        """Unless the times are `observed`, they are about to be simulated, and do not bound the shift.

        With `joint`, a person's effects share a site wherever that helps the engines.
        """
        self.trials = trials = read_trials(table, data, options, observed=observed)
        self.series = read_series(table, data, trials.person)
        if options.ar1 and self.series is None:
            raise InputError("AR(1) needs the order of the trials. Name its column in data.order.", ("model", "ar1"))
        if options.ar1:
            refuse_sweep(trials, "AR(1)", ("model", "ar1"))
        variables, book = race_variables(table, trials, data, options), PriorBook(options.priors)
        self.options = options = with_default_formulas(options, trials, variables, observed)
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
        effects = JointEffects({name: self.predictors[name] for name in _TRADING_OFF if name in self.predictors})
        self._joint = effects if joint and effects.is_worthwhile and not has_few_trials(options, trials) else None
        self.scores = find_scores(self.predictors["mu"], variables)
        if options.contaminants and book.resolved.get("shift") == "flat":
            message = "with contaminants no trial bounds the shift, so a flat prior is improper. Use uniform(0, most)."
            raise InputError(message, ("model", "priors", "shift"))
        self.priors, self.ranges, self.coding = book.resolved, book.ranges, variables.coding
        self.predictor_audit = variables.audit()
        self._dtype = np.float32 if precision == "mixed" else np.float64
        every_slot = [slot for predictor in self.predictors.values() for slot in predictor.slots]
        keys = [*([] if trials.available is None else trials.available), trials.response + 1, trials.rt]
        answered = trials.response >= 0
        self.tiles = tiles = Tiles.plan(every_slot, trials.person.codes, keys, answered if observed else None)
        self.contaminant = (
            ContaminantTimes(options.contaminants.density, trials.timed) if options.contaminants else None
        )
        self.priors |= {"contaminant density": self.contaminant.text} if self.contaminant else {}
        self._observed = trials.observed(self.contaminant, self._dtype)
        designs = {name: tiles.pack(x.slots, x.basis, self._dtype) for name, x in self.predictors.items()}
        if precision == "mixed" and len(trials.rt) > _MANY_TRIALS and not options.ar1:
            designs["sigma"] = designs["sigma"].dithered(tiles.trial.shape[1])
        self.arrays = Arrays(
            jax.tree.map(lambda x: x[tiles.trial], self._observed),
            (tiles.count * answered[tiles.trial]).astype(self._dtype),
            trials.person.codes[tiles.trial[0]].astype(np.int32),
            designs,
            constants,
            {} if options.ar1 or not observed else make_tallies(trials, self.predictors, self.contaminant, self._dtype),
            self.halves if options.ar1 else None,
        )

    def resolved(self, data: Data) -> Data:
        """With what the table decided written out."""
        trials = self.trials
        accumulators = trials.accumulators if trials.stimulus or not data.accuracy else None
        found = {"person": trials.person.name, "stimulus": trials.stimulus or False, "accumulators": accumulators}
        step = round(trials.rounding.step / SECONDS[data.time_unit], 9) if trials.rounding else 0.0
        return data.model_copy(update=found | {"resolution": step})

    def by_row(self, tiled: TrialParameters) -> TrialParameters:
        return jax.tree.map(self.tiles.unpack, tiled)

    @property
    def recorder(self) -> Recorder:
        return Recorder(self.trials, self.series if self.options.ar1 else None, self.contaminant)

    @cached_property
    def chain(self) -> Series:
        """The trials as the model links them."""
        if self.options.ar1 and self.series:
            return self.series
        return Series.unlinked(np.lexsort(np.divmod(self.tiles.slot, self.tiles.trial.shape[1])))

    @cached_property
    def halves(self) -> Halves:
        return split_series(self.chain, self.trials.person.codes, self.tiles, self._with_time_outs)

    @cached_property
    def _with_time_outs(self) -> Observed:
        """For a sweep, which takes every trial in its turn."""
        observed, late = self._observed, self.trials.response < 0
        if not late.any():
            return observed
        if (log_contaminant := observed.log_contaminant) is not None and self.contaminant:
            with np.errstate(divide="ignore"):
                survival = np.log1p(-self.contaminant.cdf(self.trials.rt))
            log_contaminant = np.where(late, survival, log_contaminant).astype(self._dtype)
        return observed._replace(timed_out=late, log_contaminant=log_contaminant)

    def coefficients(self, constants: dict[str, Any]) -> dict[str, Float[Array, " columns"]]:
        """Declare the formulas' sites."""
        joint = self._joint.sample(constants) if self._joint else {}
        return {
            name: joint[name] if name in joint else x.sample(constants[name]) for name, x in self.predictors.items()
        }

    def _natural(self, gathered: dict[str, Gathered], covariates: dict[str, list[ByOption]]) -> TrialParameters:
        values = {name: [*map(p.natural, gathered[name].at(covariates[name]))] for name, p in self.predictors.items()}
        mu, sigma = (values[name] * (len(self.trials.accumulators) // len(values[name])) for name in ("mu", "sigma"))
        (shift,), (rate,) = values.get("shift", [jnp.zeros((), self._dtype)]), values.get("contaminant_rate", [None])
        return TrialParameters(mu, sigma, shift, rate)

    def parameters(self, coefficients: dict[str, Array], arrays: Arrays | Tally) -> TrialParameters:
        """Each value broadcasts to (width, tiles)."""
        return self._natural(_gather(coefficients, arrays.designs), _covariates(arrays.designs))

    def latent_sites(self, constants: dict[str, Any]) -> tuple[dict[str, Array], Array | None]:
        """Declare them alone, and return the coefficients and rho."""
        coefficients, prior = self.coefficients(constants), constants.get("rho")
        return coefficients, prior and jnp.asarray(numpyro.sample("rho", prior.distribution()), self._dtype)

    def trial_parameters(self, arrays: Arrays) -> tuple[TrialParameters, Array | None]:
        coefficients, rho = self.latent_sites(arrays.constants)
        return self.parameters(coefficients, arrays), rho

    def _log_terms(self, gathered: dict[str, Gathered], trials: tuple) -> Float[Array, "rows tiles"]:
        observed, count, covariates = trials
        return count * jnp.where(count > 0, log_likelihood(observed, self._natural(gathered, covariates)), 0)

    def program(self, arrays: Arrays, latents: Latents | None = None) -> None:
        if latents is None:
            coefficients, person = self.coefficients(arrays.constants), arrays.person
            for name, tally in arrays.tallies.items():
                log_mass = tally.event.log_probability(self.parameters(coefficients, tally), self.trials.nogo)
                factor_by_person(name, tally.power * jnp.ravel(log_mass).astype(float), tally.person)
            if "rounded" in arrays.tallies:  # no trial is left with a density
                return
            trials = arrays.observed, arrays.count, _covariates(arrays.designs)
            terms = sum_down(self._log_terms, _gather(coefficients, arrays.designs), trials, self.tiles.rows)
        else:
            parameters, rho = self.trial_parameters(arrays)
            assert arrays.halves is not None and rho is not None
            terms, person = autoregression.log_terms(arrays.halves, parameters, rho, latents), arrays.halves.person
        factor_by_person("trials", terms.astype(float), person)

    def report(self, draws: SiteDraws) -> xr.Dataset:
        variables, effects = Namespace(), Namespace()
        for predictor in self.predictors.values():
            effects.add(predictor.report(draws))
        if self.options.ar1:
            variables["rho"] = labelled(draws["rho"], [])
        if self.scores:
            variables.add(self.scores.report(draws, dict(effects)))
        variables.add(effects)
        return xr.Dataset(dict(sorted(variables.items(), key=lambda item: bool(item[1].attrs))))

    def outline(self) -> xr.Dataset:
        """Return the report of the starting values, as one draw."""
        start = {name: value for predictor in self.predictors.values() for name, value in predictor.start.items()}
        return self.report({name: np.asarray(value)[None, None] for name, value in (start | {"rho": 0.0}).items()})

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
        return Latents([shares] * count_shares(self._with_time_outs, len(self.trials.accumulators)), contaminated)

    @property
    def model(self) -> Model:
        """Without the sweep, which `with_sweep` adds."""
        predictors, shift, ar1 = self.predictors.values(), self.predictors.get("shift"), self.options.ar1
        start = {name: value for predictor in predictors for name, value in predictor.start.items()}
        held = (shift, self.predictors.get("contaminant_rate")) if has_few_trials(self.options, self.trials) else ()
        model = Model(
            self.program,
            self.arrays,
            PERSON,
            start=start,
            spread={name: value for predictor in predictors for name, value in predictor.spread.items()},
            multimodal=shift.person_site if shift and self.options.contaminants else None,
            latents=self._first_latents() if ar1 else None,
            has_deviance=not ar1,
            report=self.report,
            held=tuple(site for x in held if x and x.person_site for site in x.start),
            overfits=_FEW_TRIALS * sum(np.size(x) for x in start.values()) > len(self.trials.rt),
            whitens_well=True,
            members=self.trials.person.levels,
            signature=(
                *self.formulas.items(),
                *(x.person_site for x in predictors),
                len(self.trials.accumulators),
                self.trials.nogo,
                self.tiles.rows,
            ),
        )
        return model if self._joint is None else _with_joint_site(model, self._joint)
