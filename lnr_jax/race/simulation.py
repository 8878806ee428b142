"""Whole data sets simulated from a formula model."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table, option_label
from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import full_precision
from lnr_jax.inference.summary import row_names
from lnr_jax.race import density
from lnr_jax.race.model import RaceModel, contaminant_density
from lnr_jax.race.options import Race
from lnr_jax.race.trials import SECONDS, positions, stimulus_column
from lnr_jax.regression.simulation import design_table, draw_sites

_PLACEHOLDER_RT = 0.7  # seconds; default priors scale with it when the design has no times


def _with_placeholders(table: Table, options: Data) -> Table:
    """A bare design gets times and responses, so that it is read and checked as data are."""
    columns: dict[str, object] = {}
    if not table.find(options.rt):
        columns[options.rt] = _PLACEHOLDER_RT / SECONDS[options.time_unit]
    if options.accuracy and not table.find(options.accuracy):
        columns[options.accuracy] = 1
    if not options.accuracy and not table.find(options.response):
        stimulus = stimulus_column(table, options)
        if not (choices := options.accumulators or (stimulus and table.factor(stimulus, option_label).levels)):
            raise InputError("list the response options, since the design has no stimulus.", ("data", "accumulators"))
        columns[options.response] = np.resize(choices, len(table))
    return replace(table, frame=table.frame.assign(**columns))


def simulate_trials(design: Table | None, options: Data, model: Race, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """The design's rows with new times and responses, and the true values."""
    simulation = options.simulate or Simulation()
    table = _with_placeholders(design_table(simulation) if design is None else design, options)
    exclude_and_derive(table, options if design is not None else options.model_copy(update={"exclude": []}))
    race = RaceModel(table, options, model, "float64", observed=False)
    accumulators, rng = np.array(race.trials.accumulators), np.random.default_rng(seed)
    with full_precision():
        site_key, race_key, time_key = jax.random.split(jax.random.key(seed), 3)
        sites, values = draw_sites(race.trial_parameters, race.arrays, simulation.parameters, race.ranges, site_key)
        tiled = jax.jit(density.simulate, static_argnames="shape")(
            race_key, values["mu"], values["sigma"], values["shift"], shape=race.tiles.trial.shape
        )
        rt, response = map(race.tiles.unpack, tiled)
        if race.options.contaminants:
            _, times = contaminant_density(race.options.contaminants.density, rt)
            guessed = rng.random(len(rt)) < race.tiles.unpack(values["contaminant_rate"])
            rt[guessed] = np.asarray(times.base().sample(time_key, rt.shape))[guessed]
            response[guessed] = rng.integers(len(accumulators), size=guessed.sum())

    frame = table.frame.drop(columns=list(options.derive)).reset_index(drop=True)
    frame[table.find(options.rt)] = np.ceil(rt / SECONDS[options.time_unit] * 1e6) / 1e6
    if not options.accuracy:
        frame[table.find(options.response)] = accumulators[response]
    else:
        key = positions(table, race.trials.stimulus, list(accumulators)) if race.trials.stimulus else 0
        frame[table.find(options.accuracy)] = (response == key).astype(int)
    reported = race.report({name: value[None, None] for name, value in sites.items()}).values()
    truth = {name: value for x in reported for name, value in zip(row_names(x), x.values.ravel(), strict=True)}
    return frame, pd.Series(truth, name="value").rename_axis("parameter").dropna()
