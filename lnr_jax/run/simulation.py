"""Simulating a table from a model of any family."""

from typing import Any

import pandas as pd

from lnr_jax.data.options import Data
from lnr_jax.data.sources import BLANK, Source, open_table
from lnr_jax.options import ModelOptions
from lnr_jax.run.config import Config


def simulate(
    model: ModelOptions, design: Source | None = None, *, data: Data | dict[str, Any] | None = None, seed: int = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """A simulated table, and the true value of every parameter.

    The rows are those of `design`, or else of `data.file` or `data.simulate`. Parameters that `data.simulate`
    gives no value are drawn from their priors.
    """
    from lnr_jax.regression.simulation import true_values

    config = Config.of(model, data)
    options = config.data
    design = options.file if design is None else design
    table = None if design is None else open_table(design, options)
    made, truth = config.family.simulator(table, options, config.model)(seed)
    computed = list(options.derive)
    if options.key:
        computed.append(options.stimulus or "stimulus")
    frame = made.frame.drop(columns=computed)
    if config.family.rows_can_be_people and BLANK in made.dropped:  # a person with no answers
        frame = frame.reindex(frame.index.union(made.dropped[BLANK].index))
    return frame.reset_index(drop=True), true_values(truth)
