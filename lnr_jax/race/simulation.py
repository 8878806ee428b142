"""Whole data sets simulated from a formula model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.labels import option_label
from lnr_jax.data.options import SECONDS, Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.race.deadlines import unanswered
from lnr_jax.race.model import RaceModel
from lnr_jax.race.options import Race
from lnr_jax.race.responses import stimulus_column
from lnr_jax.race.trials import read_person
from lnr_jax.regression.simulation import PARAMETERS, DesignSimulator, design_table, site_sampler, stack_draws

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
    if not options.accuracy and not table.find(options.response) and not (options.nogo and options.rt not in columns):
        stimulus = None if options.key else stimulus_column(table, options)
        keys = table.factor(stimulus, option_label).levels if stimulus else sorted(set(options.key.values()))
        if not (choices := options.accumulators or keys):
            raise InputError("list the response options, since the design has no stimulus.", ("data", "accumulators"))
        columns[options.response] = np.resize(choices, len(table))
    return replace(table, frame=table.frame.assign(**columns))


class Simulator(DesignSimulator):
    def __init__(self, design: Table | None, data: Data, model: Race, *, observed: bool = False) -> None:
        simulation = data.simulate or Simulation()
        table = design_table(simulation) if design is None else design
        self._table = table = _with_placeholders(table, data, model, np.random.default_rng(0))
        exclude_and_derive(table, data if design is not None else data.model_copy(update={"exclude": []}))
        if model.sigma is None and "sigma" in simulation.parameters:
            model = model.model_copy(update={"sigma": "1"})
        self._race = race = RaceModel(table, data, model, "float64", observed=observed)
        self._data, self._model, self.size = data, race.options, len(table)
        given = {name: x for name, x in simulation.parameters.items() if name not in race.switched_off}
        if given and model.mu is None and (term := f"mu_{race.trials.stimulus}") in race.ranges:
            given.setdefault(term, 0.0)  # the stimuli differ only if the user asks for that
        if not observed and race.trials.deadline is None:
            raise InputError("simulating time-outs needs every trial's deadline.", ("data", "deadline"))
        if not isinstance(rho := given.get("rho", 0), str) and np.max(np.abs(rho)) >= 1:
            raise InputError("it must lie strictly between -1 and 1.", (*PARAMETERS, "rho"))
        self._sampler = partial(site_sampler, given=given, ranges=race.ranges)

    @cached_property
    def _draw(self) -> Callable:
        return self._sampler(self._race.program.sample_parameters, self._race.arrays._replace(halves=None))

    def parameters(self, seeds: list[int]) -> xr.Dataset:
        draw = self._sampler(self._race.program.sample_sites, self._race.arrays.constants)
        return self._race.report(stack_draws([draw(seed)[0] for seed in seeds]))

    def __call__(self, seed: int) -> tuple[Table, xr.Dataset]:
        """Return the table as software would write it, and the truth.

        A time-out has a blank response, and its deadline for a time.
        """
        race, data, trials, (sites, (tiled, rho)) = self._race, self._data, self._race.trials, self._draw(seed)
        rt, response = race.recorder(race.by_row(tiled), rho and float(rho), np.random.default_rng(seed))
        table = replace(self._table, frame=self._table.frame.copy(), dropped=dict(self._table.dropped))
        late, made = response < 0, replace(trials, rt=rt, response=response)
        recorded = made.timed - np.where(late, 0, trials.rounding.to_middle if trials.rounding else 0)
        table.frame[table.find(data.rt)] = np.ceil((recorded / SECONDS[data.time_unit] * 1e6).round(3)) / 1e6
        answers = np.array(trials.accumulators, object)[made.choice]
        answers = (made.choice == trials.key).astype(int).astype(object) if data.accuracy else answers
        column = table.find(data.accuracy or data.response) or data.response
        table.frame[column] = pd.Series(answers, table.frame.index).mask(made.choice < 0).infer_objects()
        if (unanswered(table, data) != late).any():
            message = f"simulated time-outs have a blank {column}, so write missing({column})."
            raise InputError(message, ("data", "timeout"))
        return table, race.report(stack_draws([sites]))

    def for_fitting(self, *, freeze_priors: bool) -> tuple[Data, Race]:
        """The default priors and contaminant density would otherwise follow each data set's own times."""
        race, priors = self._race, dict(self._race.priors)
        density, update = priors.pop("contaminant density", None), dict[str, Any]()
        if self._model.contaminants:
            update["contaminants"] = self._model.contaminants.model_copy(update={"density": density})
        model = self._model.model_copy(update=update | ({"priors": priors} if freeze_priors else {}))
        return race.resolved(self._data), model
