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
        answer = codes[(np.cumsum(ratings.categories) - ratings.categories)[ratings.item] + ratings.code]
        return pd.DataFrame({
            "person": pd.Categorical.from_codes(ratings.person, ratings.people.astype(str)),
            "item": pd.Categorical.from_codes(ratings.item, ratings.items),
            "answer": pd.Categorical.from_codes(answer, labels),
        })  # fmt: skip

    @property
    def person_labels(self) -> list[str]:
        return self.ratings.people.astype(str).tolist()

    def size_in_words(self) -> str:
        ratings = self.ratings
        people = len(np.unique(ratings.person))
        return f"{len(ratings.code):,} ratings of {len(ratings.items):,} items by {people:,} people"
