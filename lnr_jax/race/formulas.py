"""A fit's trials, and its formulas on them."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.design import Variables
from lnr_jax.data.labels import Factor
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.defaults import LINKS
from lnr_jax.race.options import Race
from lnr_jax.race.trials import race_variables, read_trials
from lnr_jax.regression.fitted import FittedFormula
from lnr_jax.results.fitted import Fitted, thinned
from lnr_jax.results.result import Result

_SUMMARY_DRAWS = 400
_LIMIT_FACTOR = 2  # times the 99% quantile, rounded up to one digit

type Formulas = dict[str, FittedFormula]


class FittedTrials(Fitted):
    unit = "trial"
    left_out = "one trial, predicted from the same person's other trials and from everyone else's"

    def __init__(self, result: Result, table: Table, data: Data, options: Race) -> None:
        super().__init__(result)
        self.table, self.data, self.options = table, data, options
        self.trials = trials = read_trials(table, data, options)
        self.variables = race_variables(table, trials, data, options)
        density = self.run["priors"].get("contaminant density")
        self.contaminant = ContaminantTimes(density, trials.timed) if density else None
        options_in_order = {"description": f"counted from 0 among {', '.join(trials.accumulators)}; -1 for none"}
        self.observed = xr.Dataset(
            {
                "rt": (self.unit, trials.timed.astype(np.float32), {"description": "seconds; a time-out's deadline"}),
                "response": (self.unit, trials.response.astype(np.int8), options_in_order),
            },
            {self.unit: table.frame.index.to_numpy(np.int32)},
        )

    def identity(self) -> pd.DataFrame:
        trials = self.trials
        return pd.DataFrame({
            "person": pd.Categorical.from_codes(trials.person.codes, trials.person.levels),
            "response": pd.Categorical.from_codes(trials.response, trials.accumulators),
            "rt": trials.rt.round(6),
            "resolution": trials.rounding.step if trials.rounding else 0.0,
            "window's start": trials.window.low.round(6) if trials.window else 0.0,
            "window's end": trials.window.high.round(6) if trials.window else np.inf,
        })  # fmt: skip

    def formulas(self, draws: xr.Dataset, variables: Variables | None = None, *, without: str = "") -> Formulas:
        return {
            name: FittedFormula(name, LINKS[name], text, variables or self.variables, draws)
            for name, text in self.run["formulas"].items()
            if name != without
        }

    @cached_property
    def summarised(self) -> Formulas:
        """The formulas under enough draws for a picture."""
        return self.formulas(thinned(self.posterior, _SUMMARY_DRAWS))

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """The formulas' factors that vary by trial, other than the person."""
        found = {name: factor for formula in self.summarised.values() for name, factor in formula.factors.items()}
        return {name: factor for name, factor in found.items() if name != self.trials.person.name}

    @cached_property
    def time_limit(self) -> float:
        """The seconds up to which a time counts in a mean, since a long pause or a heavy tail would swamp it."""
        limit = _LIMIT_FACTOR * np.quantile(self.trials.rt[self.trials.response >= 0], 0.99)
        unit = 10.0 ** math.floor(math.log10(limit))
        return round(math.ceil(limit / unit) * unit, 9)


def is_covariate(fitted: FittedTrials, name: str) -> bool:
    labels = *fitted.factors, fitted.trials.person.name, fitted.trials.stimulus
    return fitted.table.find(name) not in labels and fitted.table.holds_numbers(name)
