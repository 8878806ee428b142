"""What the fits of both families of ratings share."""

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.ratings import Ratings
from lnr_jax.results.fitted import Fitted
from lnr_jax.results.result import Result


class FittedRatings(Fitted):
    unit = "rating"
    left_out = "one rating, predicted from the same person's other ratings and from everyone else's"

    def __init__(self, result: Result, ratings: Ratings) -> None:
        super().__init__(result)
        self.ratings, meaning = ratings, {"description": "the category, counted from 0 after reverse keys"}
        self.observed = xr.Dataset(
            {
                "response": (self.unit, ratings.code, meaning),
                "person": (self.unit, ratings.person.astype(np.int32), {"description": "counted from 0"}),
                "item": (self.unit, ratings.item.astype(np.int32), {"description": "counted from 0"}),
            },
            {self.unit: np.arange(len(ratings.code), dtype=np.int32)},
        ).set_coords(["person", "item"])

    def identity(self) -> pd.DataFrame:
        ratings = self.ratings
        codes, labels = pd.factorize(np.array([text for scale in ratings.scales for text in scale], object))
        first = np.cumsum(ratings.categories) - ratings.categories
        answer = codes[place := first[ratings.item] + ratings.code]
        # Its rank among the categories in use, as they were declared: before reverse keys.
        used = np.bincount(place, minlength=len(codes)) > 0
        before = np.cumsum([0, *used])
        above = before[(first + ratings.categories)[ratings.item]] - before[place + 1]
        rank = np.where(ratings.reverse[ratings.item], above, before[place] - before[first[ratings.item]])
        return pd.DataFrame({
            "person": pd.Categorical.from_codes(ratings.person, ratings.people.astype(str)),
            "item": pd.Categorical.from_codes(ratings.item, ratings.items),
            "answer": pd.Categorical.from_codes(answer, labels),
            "order on the scale": rank,
        })  # fmt: skip

    @property
    def person_labels(self) -> list[str]:
        return self.ratings.people.astype(str).tolist()

    def size_in_words(self) -> str:
        ratings = self.ratings
        people = len(np.unique(ratings.person))
        size = f"{len(ratings.code):,} ratings of {len(ratings.items):,} items by {people:,} people"
        return size if ratings.weight is None else f"{size}, with sampling weights and sandwich standard errors"
