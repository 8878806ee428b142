"""Whole data sets simulated from a formula model."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.labels import option_label
from lnr_jax.data.options import SECONDS, Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import full_precision
from lnr_jax.race.deadlines import unanswered
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.model import RaceModel
from lnr_jax.race.options import Race
from lnr_jax.race.responses import positions, stimulus_column
from lnr_jax.race.trials import Trials, read_person
from lnr_jax.regression.priors import Prior
from lnr_jax.regression.simulation import design_table, draw_sites, true_values

_CHUNK = 2**14  # contaminants are drawn in whole chunks, so that replicates share a compilation
_MAX_REDRAWS = 50
_PLACEHOLDER_RT = 0.7  # seconds; default priors scale with it when the design has no times


def _with_placeholders(table: Table, options: Data, model: Race, rng: np.random.Generator) -> Table:
    """A bare design gets times, responses and a random order, so that it is read and checked as data are."""
    columns: dict[str, object] = {}
    if not table.find(options.rt):
        columns[options.rt] = _PLACEHOLDER_RT / SECONDS[options.time_unit]
    if options.order and not table.find(options.order):
        derived = (options.person or "person") in options.derive  # as for the data of one person
        series = [np.zeros(len(table)) if derived else read_person(table, options, model).codes]
        series += [table.texts(column)[0] for column in options.block if table.find(column)]
        columns[options.order] = pd.Series(rng.random(len(table))).groupby(series).rank().to_numpy(int)
    if options.accuracy and not table.find(options.accuracy):
        columns[options.accuracy] = 1
    if not options.accuracy and not table.find(options.response):
        stimulus = None if options.key else stimulus_column(table, options)
        keys = table.factor(stimulus, option_label).levels if stimulus else sorted(set(options.key.values()))
        if not (choices := options.accumulators or keys):
            raise InputError("list the response options, since the design has no stimulus.", ("data", "accumulators"))
        columns[options.response] = np.resize(choices, len(table))
    return replace(table, frame=table.frame.assign(**columns))


@partial(jax.jit, static_argnums=2)
def _contaminant_times(times: Prior, seed: int, chunks: int) -> Float[Array, " draws"]:
    return times.base().sample(jax.random.key(seed), (chunks * _CHUNK,))


def draw_trials(
    race: RaceModel, parameters: TrialParameters, rho: Array | None, rng: np.random.Generator
) -> tuple[Float[np.ndarray, " trials"], Int[np.ndarray, " trials"]]:
    """Times and responses for the model's rows, with no deadline."""
    mu, sigma = (np.stack([race.tiles.unpack(x) for x in by_option], 1) for by_option in parameters[:2])
    residuals = sigma * rng.standard_normal(mu.shape)
    finish = mu + (residuals if rho is None else race.chain.carry(residuals, float(rho)))
    offered = np.ones((1, 1), bool) if race.trials.available is None else race.trials.available.T
    response = np.where(offered, finish, np.inf).argmin(1)
    rt = race.tiles.unpack(parameters.shift) + np.exp(finish[np.arange(len(finish)), response])
    if parameters.rate is not None:
        stray = np.flatnonzero(rng.random(len(rt)) < race.tiles.unpack(parameters.rate))
        times = _contaminant_times(race.contaminant, rng.integers(2**31), len(stray) // _CHUNK + 1)
        rt[stray] = np.asarray(times)[: len(stray)]
        guess = rng.integers(race.trials.offered[stray])
        response[stray] = (np.broadcast_to(offered, mu.shape)[stray].cumsum(1) <= guess[:, None]).sum(1)
    return rt, response


def draw_inside_window(
    race: RaceModel, parameters: TrialParameters, rho: Array | None, rng: np.random.Generator
) -> Float[np.ndarray, " trials"]:
    """Times as they would be recorded: at most the deadline, and drawn again while they would be trimmed."""
    trials = race.trials
    assert trials.deadline is not None and trials.nogo is None
    rt = np.minimum(draw_trials(race, parameters, rho, rng)[0], trials.deadline)
    if trials.window is None:
        return rt
    for _ in range(_MAX_REDRAWS):
        if not (outside := rt != rt.clip(*trials.window)).any():
            break
        rt[outside] = np.minimum(draw_trials(race, parameters, rho, rng)[0], trials.deadline)[outside]
    return rt.clip(*trials.window)


def _record(table: Table, options: Data, trials: Trials, rt: np.ndarray, response: np.ndarray) -> None:
    """Write the trials as software would. A time-out has a blank response and its deadline for a time."""
    if trials.deadline is None:
        raise InputError("simulating time-outs needs every trial's deadline.", ("data", "deadline"))
    frame, late = table.frame, (rt > trials.deadline) | (response == trials.nogo)
    rt = np.where(late, trials.deadline if trials.nogo is None else np.nan, rt)
    frame[table.find(options.rt)] = np.ceil((rt / SECONDS[options.time_unit] * 1e6).round(3)) / 1e6
    response = response if trials.nogo is None else np.where(late, trials.nogo, response)
    answers = np.array(trials.accumulators, object)[response]
    if options.accuracy:
        correct = positions(table, trials.stimulus, trials.accumulators) if trials.stimulus else 0
        answers = (response == correct).astype(int).astype(object)
    column = table.find(options.accuracy or options.response) or options.response
    frame[column] = pd.Series(answers, frame.index).mask(late & (trials.nogo is None)).infer_objects()
    if (unanswered(table, options) != late).any():
        raise InputError(f"simulated time-outs have a blank {column}, so write missing({column}).", ("data", "timeout"))


def simulate(design: Table | None, options: Data, model: Race, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """The design's rows with new times and responses, and the true values."""
    simulation, rng = options.simulate or Simulation(), np.random.default_rng(seed)
    table = _with_placeholders(design_table(simulation) if design is None else design, options, model, rng)
    exclude_and_derive(table, options if design is not None else options.model_copy(update={"exclude": []}))
    race = RaceModel(table, options, model, "float64", observed=False)
    with full_precision():
        key, given = (
            jax.random.key(seed),
            {k: v for k, v in simulation.parameters.items() if k not in race.switched_off},
        )
        sites, (parameters, rho) = draw_sites(race.trial_parameters, race.arrays, given, race.ranges, key)
        if rho is not None and abs(rho) >= 1:
            raise InputError("it must lie strictly between -1 and 1.", ("data", "simulate", "parameters", "rho"))
        rt, response = draw_trials(race, parameters, rho, rng)
    _record(table, options, race.trials, rt, response)
    added = [*options.derive, *[options.stimulus or "stimulus"] * bool(options.key)]
    frame = table.frame.drop(columns=added).reset_index(drop=True)
    return frame, true_values(race.report, sites)
