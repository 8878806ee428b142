"""Whole data sets simulated from a formula model."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import SECONDS, Data, Simulation
from lnr_jax.data.table import Table, option_label
from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import full_precision
from lnr_jax.race.deadlines import timed_out
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.model import RaceModel
from lnr_jax.race.options import Race
from lnr_jax.race.trials import positions, read_person, stimulus_column
from lnr_jax.regression.priors import Prior
from lnr_jax.regression.simulation import design_table, draw_sites, true_values

_CHUNK = 2**14  # contaminants are drawn in whole chunks, so that replicates share a compilation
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
        stimulus = stimulus_column(table, options)
        if not (choices := options.accumulators or (stimulus and table.factor(stimulus, option_label).levels)):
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
    response = finish.argmin(1)
    rt = race.tiles.unpack(parameters.shift) + np.exp(finish[np.arange(len(finish)), response])
    if parameters.rate is not None:
        stray = np.flatnonzero(rng.random(len(rt)) < race.tiles.unpack(parameters.rate))
        times = _contaminant_times(race.contaminant, rng.integers(2**31), len(stray) // _CHUNK + 1)
        rt[stray] = np.asarray(times)[: len(stray)]
        response[stray] = rng.integers(mu.shape[1], size=len(stray))
    return rt, response


def _censor(table: Table, options: Data, rt: Float[np.ndarray, " trials"], limit: np.ndarray | None) -> None:
    """Blank the response of each trial that is too slow, and put the deadline for its time."""
    if limit is None:
        raise InputError("simulating time-outs needs every trial's deadline.", ("data", "deadline"))
    late = rt > limit
    table.frame.loc[late, table.find(options.rt)] = limit[late] / SECONDS[options.time_unit]
    answer = table.find(options.accuracy or options.response)
    table.frame[answer] = table.frame[answer].astype(object).mask(late)
    if (timed_out(table, options) != late).any():
        raise InputError(f"simulated time-outs have a blank {answer}, so write missing({answer}).", ("data", "timeout"))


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
    frame, accumulators = table.frame, np.array(race.trials.accumulators)
    frame[table.find(options.rt)] = np.ceil(rt / SECONDS[options.time_unit] * 1e6) / 1e6
    if not options.accuracy:
        frame[table.find(options.response)] = accumulators[response]
    else:
        correct = positions(table, race.trials.stimulus, list(accumulators)) if race.trials.stimulus else 0
        frame[table.find(options.accuracy)] = (response == correct).astype(int)
    if options.timeout:
        _censor(table, options, rt, race.trials.deadline)
    frame = frame.drop(columns=list(options.derive)).reset_index(drop=True)
    return frame, true_values(race.report, sites)
