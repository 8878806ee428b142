"""Posterior draws as plain arrays, in one form whatever the model lacks."""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from lnr_jax.consensus.density import respond
from lnr_jax.consensus.variables import draw_cultures
from lnr_jax.data.ratings import Ratings


class Draws(NamedTuple):
    truth: Float[np.ndarray, "*draws cultures items"]
    threshold: Float[np.ndarray, "*draws cultures thresholds"]
    competence: Float[np.ndarray, "*draws people"]
    difficulty: Float[np.ndarray, "*draws items"]
    scale_bias: Float[np.ndarray, "*draws people"]
    shift_bias: Float[np.ndarray, "*draws people"]
    membership: Float[np.ndarray, "*draws people cultures"]
    share: Float[np.ndarray, "*draws cultures"]

    @classmethod
    def of(cls, posterior: xr.Dataset) -> Self:
        """Take the arrays out of a posterior, with the chains end to end."""
        count = posterior.sizes["chain"] * posterior.sizes["draw"]
        cultures, items, people = posterior.sizes.get("culture", 1), posterior.sizes["item"], posterior.sizes["person"]
        shapes = {
            "truth": (cultures, items),
            "threshold": (cultures, posterior.sizes["c"]),
            "difficulty": (items,),
            "membership": (people, cultures),
            "share": (cultures,),
        }

        def take(name: str) -> np.ndarray:
            shape = count, *shapes.get(name, (people,))
            return posterior[name].values.reshape(shape) if name in posterior else np.broadcast_to(1.0, shape)

        return cls(*map(take, cls._fields))

    def at(self, index: int | slice) -> Self:
        return type(self)(*(x[index] for x in self))

    def mean(self) -> Self:
        return type(self)(*(x.mean(0, dtype=float) for x in self))

    def cultures(self) -> Int[np.ndarray, "*draws people"]:
        return draw_cultures(self.membership, self.share)

    def respond(self, ratings: Ratings, rng: np.random.Generator) -> Int[np.ndarray, " answers"]:
        """Return new codes for the same informants and items, under one draw."""
        return respond(rng.normal(size=len(ratings.code)), *self.by_rating(ratings, self.cultures()))

    def by_rating(self, ratings: Ratings, culture: Int[np.ndarray, " people"]) -> tuple[np.ndarray, ...]:
        """Return the arguments of `log_prob` under one draw, for informants in these cultures."""
        person, item, own = ratings.person, ratings.item, culture[ratings.person]
        return (
            self.truth[own, item], self.threshold[own], self.competence[person], self.difficulty[item],
            self.scale_bias[person], self.shift_bias[person],
        )  # fmt: skip
