"""Simulating a table from a model of any family."""

from typing import Any

import pandas as pd

from lnr_jax.data.options import Data
from lnr_jax.data.sources import BLANK, Source, open_table
from lnr_jax.run.config import Config, Family, family_module


def simulate(
    model: Family, design: Source | None = None, *, data: Data | dict[str, Any] | None = None, seed: int = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """A simulated table, and the true value of every parameter.

    The rows are those of `design`, or else of `data.file` or `data.simulate`. Parameters that `data.simulate`
    gives no value are drawn from their priors.
    """
    from lnr_jax.regression.simulation import true_values

    options = Config.of(model, data).data
    design = options.file if design is None else design
    table = None if design is None else open_table(design, options)
    made, truth = family_module(model, "simulation").Simulator(table, options, model)(seed)
    computed = [*options.derive, *[options.stimulus or "stimulus"] * bool(options.key)]
    frame = made.frame.drop(columns=computed)
    if model.family != "race" and BLANK in made.dropped:  # a person with no answers
        frame = frame.reindex(frame.index.union(made.dropped[BLANK].index))
    return frame.reset_index(drop=True), true_values(truth)
