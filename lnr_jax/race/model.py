"""A race with formulas on a table of trials: the arrays that its program takes, and the labels of its draws."""

from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
import xarray as xr

from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import Tiles
from lnr_jax.errors import InputError, Key, blame
from lnr_jax.inference.model import Model, SiteDraws
from lnr_jax.inference.names import Namespace
from lnr_jax.race.abilities import find_scores
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.defaults import has_few_trials, parameters_of, with_default_formulas
from lnr_jax.race.draws import Recorder
from lnr_jax.race.halves import Halves, split_series
from lnr_jax.race.likelihood import Observed, TrialParameters
from lnr_jax.race.options import Race
from lnr_jax.race.program import Arrays, RaceProgram
from lnr_jax.race.quantiles import Latents, count_shares
from lnr_jax.race.series import Series, read_series
from lnr_jax.race.tallies import make_tallies
from lnr_jax.race.trials import RaceVariables, Trials, race_variables, read_trials
from lnr_jax.regression.linear import Linear, build_predictor
from lnr_jax.regression.parameter import Predictor, labelled
from lnr_jax.regression.population import JOINT_SITE, PERSON
from lnr_jax.regression.predictors import Regression
from lnr_jax.regression.priors import PriorBook

_FEW_TRIALS = 10  # for each parameter
_MANY_TRIALS = 250_000  # from here, the rounding that all share in log(sigma) adds up to more than 0.01
_TRADING_OFF = ("shift", "sigma", "mu")
_OPTION_OF = {"contaminant_rate": ("contaminants", "rate")}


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
        variables = race_variables(table, trials, data, options)
        self.options = options = with_default_formulas(options, trials, variables, observed)

        book = PriorBook(options.priors)
        self.predictors: dict[str, Predictor] = {}
        self.formulas: dict[str, str] = {}
        self._code_formulas(variables, book, observed)
        trading_off = _TRADING_OFF if joint and not has_few_trials(options, trials) else ()
        self._regression = Regression(self.predictors, trials.person, trading_off)
        self._constants = dict(self._regression.constants)
        if options.ar1:
            self._constants["rho"] = book.prior("rho", "uniform(-1, 1)", [""], (), -1, 1)
        self.switched_off = [name for name in ("shift", "rho") if name not in self._constants]
        book.refuse_unused(unless=self.switched_off)
        self.scores = find_scores(self.predictors["mu"], variables)
        if options.contaminants and book.resolved.get("shift") == "flat":
            message = "with contaminants no trial bounds the shift, so a flat prior is improper. Use uniform(0, most)."
            raise InputError(message, ("model", "priors", "shift"))
        self.priors, self.ranges, self.coding = book.resolved, book.ranges, variables.coding
        self.predictor_audit = variables.audit()

        self.contaminant = None
        if options.contaminants:
            self.contaminant = ContaminantTimes(options.contaminants.density, trials.timed)
            self.priors["contaminant density"] = self.contaminant.text
        self._dtype = np.float32 if precision == "mixed" else np.float64
        self._observed = trials.observed(self.contaminant, self._dtype)
        self.tiles = self._plan_tiles(observed)
        self.arrays = self._pack(observed)
        self.program = RaceProgram(
            self._regression.population, len(trials.accumulators), trials.nogo, self._dtype, self.tiles.rows
        )

    def _code_formulas(self, variables: RaceVariables, book: PriorBook, observed: bool) -> None:
        for name, (parameter, formula) in parameters_of(self.options, self.trials, observed).items():
            with blame("model", *_OPTION_OF.get(name, (name,))):
                predictor = build_predictor(parameter, formula, variables, book)
                varies_by_option = any(x.ndim > 1 and len(x) > 1 for slot in predictor.slots for x in slot)
                if varies_by_option and name not in ("mu", "sigma"):
                    raise InputError(f"a trial has one {name}, so it cannot depend on the accumulator or on match.")
            self.predictors[name], self.formulas[name] = predictor, formula

    def _plan_tiles(self, observed: bool) -> Tiles:
        trials = self.trials
        every_slot = [slot for predictor in self.predictors.values() for slot in predictor.slots]
        offered = [] if trials.available is None else list(trials.available)
        mergeable = trials.response >= 0 if observed else None
        return Tiles.plan(every_slot, trials.person.codes, [*offered, trials.response + 1, trials.rt], mergeable)

    def _pack(self, observed: bool) -> Arrays:
        trials, tiles, dtype, ar1 = self.trials, self.tiles, self._dtype, self.options.ar1
        designs = {name: tiles.pack(x.slots, x.basis, dtype) for name, x in self.predictors.items()}
        if dtype is np.float32 and len(trials.rt) > _MANY_TRIALS and not ar1:
            designs["sigma"] = designs["sigma"].dithered(tiles.trial.shape[1])
        answered = trials.response[tiles.trial] >= 0
        return Arrays(
            observed=jax.tree.map(lambda x: x[tiles.trial], self._observed),
            count=(tiles.count * answered).astype(dtype),
            person=trials.person.codes[tiles.trial[0]].astype(np.int32),
            designs=designs,
            constants=self._constants,
            tallies=make_tallies(trials, self.predictors, self.contaminant, dtype) if observed and not ar1 else {},
            halves=self.halves if ar1 else None,
        )

    def resolved(self, data: Data) -> Data:
        """Return the data's options, with what the table decided written out."""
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
        """The observed trials with their time-outs marked, for a sweep, which takes every trial in its turn."""
        observed, late = self._observed, self.trials.response < 0
        if not late.any():
            return observed
        if (log_contaminant := observed.log_contaminant) is not None and self.contaminant:
            with np.errstate(divide="ignore"):
                survival = np.log1p(-self.contaminant.cdf(self.trials.rt))
            log_contaminant = np.where(late, survival, log_contaminant).astype(self._dtype)
        return observed._replace(timed_out=late, log_contaminant=log_contaminant)

    def report(self, draws: SiteDraws) -> xr.Dataset:
        """Return the draws as the labelled variables that users see."""
        effects, variables = self._regression.report(draws), Namespace()
        if self.options.ar1:
            variables["rho"] = labelled(draws["rho"], [])
        if self.scores:
            variables.add(self.scores.report(draws, dict(effects)))
        variables.add(effects)
        return variables.as_dataset()

    def outline(self) -> xr.Dataset:
        """Return the report of the starting values, as one draw."""
        return self.report(self._regression.start_as_draw | {"rho": np.zeros((1, 1))})

    @property
    def groupings(self) -> dict[str, str]:
        """The dimensions that get a table of their own, by its title."""
        groupings = self._regression.groupings
        if self.scores and self.scores.axis.dim not in groupings.values():
            groupings[self.scores.axis.dim] = self.scores.axis.dim
        return groupings

    def _first_latents(self) -> Latents:
        """Return medians, which the engines replace by sweeps before they use them."""
        shares = np.full(self.halves.odd.filled.shape, np.log(0.5), self._dtype)
        contaminated = np.zeros(shares.shape, bool) if self.options.contaminants else None
        return Latents([shares] * count_shares(self._with_time_outs, len(self.trials.accumulators)), contaminated)

    def _held_sites(self) -> tuple[str, ...]:
        """Return the sites that the mode would overfit: with few trials, those of people's shifts and rates."""
        if not has_few_trials(self.options, self.trials):
            return ()
        predictors = [self.predictors[name] for name in ("shift", "contaminant_rate") if name in self.predictors]
        return tuple(site for predictor in predictors if predictor.person_site for site in predictor.start)

    def _with_joint_site(self, model: Model) -> Model:
        """Return the model with its hints on the shift's site moved to the first columns of the joint one."""
        joint = self.program.population.joint_groups
        if not joint or joint[0][0] != "shift":
            return model
        shift, (_, first) = self.predictors["shift"], joint[0]
        assert isinstance(shift, Linear)
        if model.multimodal == first.site:
            model = replace(model, multimodal=JOINT_SITE, multimodal_columns=first.columns)
        terms = next(group.terms for group in shift.groups if group.site == first.site)
        return replace(model, skewed=JOINT_SITE if [term.name for term in terms] == ["Intercept"] else None)

    @property
    def model(self) -> Model:
        """The race as the engines take it, but for the sweep, which `with_sweep` adds."""
        start, shift = self._regression.start, self.predictors.get("shift")
        model = Model(
            self.program,
            self.arrays,
            PERSON,
            start=start,
            spread=self._regression.spread,
            multimodal=shift.person_site if shift and self.options.contaminants else None,
            latents=self._first_latents() if self.options.ar1 else None,
            has_deviance=not self.options.ar1,
            report=self.report,
            held=self._held_sites(),
            overfits=_FEW_TRIALS * sum(np.size(x) for x in start.values()) > len(self.trials.rt),
            whitens_well=True,
            members=self.trials.person.levels,
        )
        return self._with_joint_site(model)
