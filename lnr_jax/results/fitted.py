"""A fitted model beside its data. Each family says how to replicate and score the data; the rest is done here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int, Shaped

from lnr_jax.errors import InputError
from lnr_jax.machine import require_memory
from lnr_jax.results.adequacy import Adequacy, Check, judge_fit
from lnr_jax.results.result import Result

REPLICATES = 100
_MAX_REPLICATED = 8_000_000  # observations over all replicates, unless their number is given
_CHECKED, _LEAST_CHECKED = 2_000_000, 24  # the same for the verdict on fit, and its fewest replicates
_PIECE = 500_000  # log-likelihoods held at once by a core

Piece = tuple[Int[np.ndarray, " piece"], Float[np.ndarray, "piece draws"]]  # observations, and their log-likelihoods
Pointwise = list[Callable[[], Piece]]


class Section(NamedTuple):
    """A family's own part of the report."""

    title: str
    text: str
    table: pd.DataFrame | None = None


def piece_size(count: int, cost: int) -> int:
    return min(count, max(1, _PIECE // cost))


def in_pieces(rows: Int[np.ndarray, " rows"], cost: int, evaluate: Callable[[np.ndarray], Any]) -> Pointwise:
    """The last piece is padded, so that all share a compilation."""
    size = piece_size(max(1, len(rows)), cost)

    def piece(own: np.ndarray) -> Piece:
        return own, np.asarray(evaluate(np.resize(own, size)))[: len(own)]

    return [partial(piece, rows[first : first + size]) for first in range(0, len(rows), size)]


def thinned(draws: xr.Dataset, count: int) -> xr.Dataset:
    """About `count` draws, evenly spaced within every chain."""
    draws = draws.isel(chain=slice(count))
    each = min(draws.sizes["draw"], -(-count // draws.sizes["chain"]))
    return draws.isel(draw=np.arange(each) * draws.sizes["draw"] // each)


def draw_count(draws: xr.Dataset) -> int:
    return draws.sizes["chain"] * draws.sizes["draw"]


class Fitted(ABC):
    unit: str
    """What an observation is called."""
    left_out: str
    """What cross-validation leaves out, and so what it predicts."""
    observed: xr.Dataset
    """The data. A family's lie along the dimension `unit`."""

    def __init__(self, result: Result) -> None:
        self.result, self.run, self.posterior = result, result.run, result.posterior["posterior"].to_dataset()

    @abstractmethod
    def identity(self) -> pd.DataFrame:
        """A row for each observation, which is equal in two fits if and only if they saw the same.

        The columns are named so that a message can say what differs.
        """

    @abstractmethod
    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, Float[np.ndarray, "draws rows"]]:
        """The variables of `observed`, simulated once under each draw."""

    @abstractmethod
    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        """Return functions that each give some observations' log-likelihoods under every draw."""

    @abstractmethod
    def model_in_words(self) -> str: ...

    @property
    def why_no_pointwise(self) -> str:
        """A clause, if the observations have no log-likelihoods of their own."""
        return ""

    @property
    def why_no_replicates(self) -> str:
        """A clause, if the data cannot be simulated."""
        return ""

    def checks(self, sets: dict[str, Float[np.ndarray, "sets rows"]]) -> list[Check]:
        """Return what the verdict on fit compares. `sets` are the variables of `observed`, and then replicates."""
        return []

    @property
    def person_labels(self) -> Sequence[str]:
        """The labels by which the verdict on fit names people."""
        return []

    def special_case_of(self, larger: Self) -> int | None:
        """How many of the larger model's variances this holds at zero; None if it is not nested in that model."""
        return None

    @property
    def size(self) -> int:
        return self.observed.sizes[self.unit]

    @property
    def usual_replicates(self) -> int:
        return int(np.clip(_MAX_REPLICATED // self.size, 8, REPLICATES))

    def labelled(self, draws: xr.Dataset, values: dict[str, np.ndarray]) -> xr.Dataset:
        """Return values whose first axis is the draws, under the labels of the draws and of `observed`."""
        variables, coords = {}, {"chain": draws.chain, "draw": draws.draw}
        for name, own in values.items():
            like = self.observed[name]
            dims = "chain", "draw", *like.dims[: own.ndim - 1]
            variables[name] = dims, own.reshape(draws.sizes["chain"], draws.sizes["draw"], *own.shape[1:]), like.attrs
        return xr.Dataset(variables, coords | {dim: self.observed[dim] for dim in self.observed.indexes})

    def require_replicates(self) -> None:
        if self.why_no_replicates:
            raise InputError(f"there are no predictive draws, since {self.why_no_replicates}.")

    def require_room(self, draws: int) -> None:
        require_memory(40 * self.size * draws, "these predictive draws", "Ask for fewer.")

    def predictive(self, draws: xr.Dataset, seed: int) -> xr.Dataset:
        self.require_room(draw_count(draws))
        return self.labelled(draws, self.replicate(draws, np.random.default_rng([seed, 3])))

    @cached_property
    def predicted(self) -> xr.Dataset:
        """The posterior predictive draws that are stored with the fit, or would be."""
        draws, stored = (
            thinned(self.posterior, self.usual_replicates),
            self.result.posterior.get("posterior_predictive"),
        )
        if isinstance(stored, xr.DataTree) and draw_count(stored.to_dataset()) >= draw_count(draws):
            return stored.to_dataset()
        return self.predictive(draws, self.run["config"]["inference"]["seed"])

    def adequacy(self) -> Adequacy:
        """Return the verdict on fit. With more data the gaps that matter lie further out, so fewer replicates do."""
        draws = thinned(self.posterior, int(np.clip(_CHECKED // self.size, _LEAST_CHECKED, REPLICATES)) // 2)
        twice = draws.isel(draw=np.arange(draws.sizes["draw"]).repeat(2))
        made = self.replicate(twice, np.random.default_rng([self.run["config"]["inference"]["seed"], 5]))
        sets = {name: np.concatenate([self.observed[name].values[None], x]) for name, x in made.items()}
        with np.errstate(all="ignore"):  # a statistic may be undefined in a replicate
            return judge_fit(self.checks(sets), self.person_labels)

    def beside_replicates(self, name: str) -> Shaped[np.ndarray, "sets *rows"]:
        """Return the data, and then their replicates."""
        data = self.observed[name].values
        return np.concatenate([data[None], self.predicted[name].values.reshape(-1, *data.shape)])

    def log_likelihood(self) -> xr.Dataset:
        remedy = "`compare` works in pieces, and needs no such array."
        require_memory(16 * self.size * draw_count(self.posterior), "every draw's log-likelihoods", remedy)
        values = np.empty((draw_count(self.posterior), self.size))
        for rows, found in (piece() for piece in self.pointwise(self.posterior)):
            values[:, rows] = found.T
        return self.labelled(self.posterior, {str(next(iter(self.observed))): values})
