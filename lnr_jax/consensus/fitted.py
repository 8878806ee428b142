"""A fitted consensus beside its ratings."""

from functools import cached_property

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.consensus.density import log_prob
from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.notes import difficulty_advice
from lnr_jax.consensus.raters import Raters, assess_raters, misfit_of_raters
from lnr_jax.data.options import Data
from lnr_jax.data.ratings import read_ratings
from lnr_jax.data.table import Table
from lnr_jax.results.adequacy import Adequacy, Check
from lnr_jax.results.fitted import Pointwise, Section, in_pieces
from lnr_jax.results.rating_checks import category_use, item_correlations
from lnr_jax.results.ratings import FittedRatings
from lnr_jax.results.result import Result

_log_prob = jax.jit(log_prob)


class FittedConsensus(FittedRatings):
    def __init__(self, result: Result, table: Table, data: Data) -> None:
        super().__init__(result, read_ratings(table, data))

    @cached_property
    def draws(self) -> Draws:
        return Draws.of(self.posterior)

    @cached_property
    def raters(self) -> Raters:
        return assess_raters(self.ratings, self.draws)

    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, np.ndarray]:
        own = Draws.of(draws)
        with np.errstate(all="ignore"):  # a prior's draws can be wild
            return {
                "response": np.array([own.at(i).respond(self.ratings, rng) for i in range(len(own.truth))], np.int8)
            }

    def checks(self, sets: dict[str, np.ndarray]) -> list[Check]:
        ratings, codes, advice = self.ratings, sets["response"], "Try more cultures, with model.difficulty set to free."
        return [*category_use(ratings, codes, advice), item_correlations(ratings, codes, advice)]

    def _failed_checks(self) -> list[str]:
        """The family's own two checks, which have rules of their own."""
        cultures, difficulty, found = self.run["checks"]["cultures"], self.run["checks"]["difficulty"], []
        if cultures["passed"] is False:
            scree = self.result.tables()["scree"]
            worst = scree.loc[(scree.observed - scree.upper).idxmax()]
            found.append(
                f"The model misses how the informants agree: eigenvalue {worst.name} of their correlations is "
                f"{worst.observed:.2f}, and the model gives {worst.predicted:.2f}. Try more cultures."
            )
        if difficulty["passed"] is False:
            worst = np.abs(np.subtract(difficulty["percentile"], 50)).argmax()
            observed, predicted = difficulty["vdi"][worst], np.mean(difficulty["replicates"][worst])
            found.append(
                f"The model misses how items differ in difficulty: the variance dispersion index is {observed:.3g}, "
                f"and the model gives {predicted:.3g}. {difficulty_advice(self.run)}"
            )
        return found

    def adequacy(self) -> Adequacy:
        misfits, table = super().adequacy()
        return Adequacy([*misfit_of_raters(self.ratings, self.raters), *self._failed_checks(), *misfits], table)

    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        own, ratings = Draws.of(draws), self.ratings
        cultures, each = own.cultures().T, np.arange(len(own.truth))

        def evaluate(rows: Int[np.ndarray, " piece"]) -> Float[Array, "piece draws"]:
            person, item = ratings.person[rows], ratings.item[rows]
            values = (
                own.truth[each, cultures[person], item[:, None]], own.threshold[each, cultures[person]],
                own.competence.T[person], own.difficulty.T[item], own.scale_bias.T[person], own.shift_bias.T[person],
            )  # fmt: skip
            return _log_prob(ratings.code[rows, None], *(x.astype(np.float32, copy=False) for x in values))

        return in_pieces(np.arange(self.size), 2 * len(each), evaluate)

    def model_in_words(self) -> str:
        cultures = self.run["cultures"]
        name = "latent truth rater model" if cultures == 1 else "multi-culture latent truth rater model"
        count = "1 culture" if cultures == 1 else f"{cultures} cultures"
        text = (
            f"We fitted the {name} (Anders and Batchelder, Psychometrika 80, 151-181), with {count} and item "
            f"difficulty {self.run['difficulty']}, to {self.size_in_words()}. Gamma distributions have a shape and a "
            "rate."
        )
        if cultures > 1:
            text += " Memberships were summed out, and cultures were relabelled draw by draw."
        if "candidates" in self.run:
            text += " The model was chosen among several by its posterior predictive checks and DIC."
        return text

    def answer_key(self) -> Section:
        key = self.result.tables()["item"].filter(regex=r"^answer(\[\d+\])?( probability)?$|^ratings$")
        text = "Each item's most probable answer on your own scale, with its probability."
        return Section("The answer key", text, key)
