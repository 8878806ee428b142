"""Tables of ratings to simulate into."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.ratings import Ratings, read_scales
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.regression.simulation import design_table


def rating_design(design: Table | None, options: Data) -> Table:
    """The user's table, whose answers say which cells to fill, or else `data.simulate` with every cell answered."""
    if design is not None:
        exclude_and_derive(design, options)
        return design
    simulation, item = options.simulate or Simulation(), options.item or "item"
    if not (given := simulation.crossed.get(item)):
        raise InputError(
            f"cross {item!r} with the people, as in {{person: 200, {item}: 8}}.", ("data", "simulate", "crossed")
        )
    items = [f"q{j + 1}" for j in range(given)] if isinstance(given, int) else given
    lowest = {name: scale[0] for name, scale in zip(items, read_scales(items, items, options), strict=True)}
    others = {name: levels for name, levels in simulation.crossed.items() if name != item}
    table = design_table(simulation.model_copy(update={"crossed": others | ({item: items} if options.item else {})}))
    if (person := options.person or "person") in others and len(others) > 1:  # so many people in each cell
        table.frame[person] = table.frame.groupby(list(others), sort=False).ngroup() + 1
    answers = {options.response: table.frame[item].map(lowest)} if options.item else lowest
    table = replace(table, frame=pd.concat([table.frame, pd.DataFrame(answers, table.frame.index)], axis=1))
    exclude_and_derive(table, options.model_copy(update={"exclude": []}))
    return table


def write_ratings(table: Table, options: Data, ratings: Ratings, codes: Int[np.ndarray, " answers"]) -> Table:
    """The table with new answers in place of those that `ratings` read from it."""
    frame = table.frame.copy()
    labels = np.empty((len(ratings.items), ratings.categories.max()), object)
    for own, scale in zip(labels, ratings.scales, strict=True):
        own[: len(scale)] = [int(x) if re.fullmatch(r"-?[1-9]\d*|0", x) else x for x in scale]
    columns = [table.find(options.response)] if ratings.long else ratings.items
    cells = frame[columns].to_numpy(object, copy=True)
    cells[ratings.row, 0 if ratings.long else ratings.item] = labels[ratings.item, codes]
    for column, own in zip(columns, cells.T, strict=True):
        frame[column] = pd.Series(own, frame.index).infer_objects()
    return replace(table, frame=frame, added=list(table.added))
