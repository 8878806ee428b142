"""A consensus model on a table of ratings: the arrays that its program takes, and where its chains start."""

import numpy as np
from scipy.special import ndtri

from lnr_jax.consensus.jumps import CultureJumps
from lnr_jax.consensus.priors import make_priors
from lnr_jax.consensus.program import Arrays, ConsensusProgram
from lnr_jax.consensus.starts import Rough
from lnr_jax.consensus.variables import Reporter
from lnr_jax.data.design import Slot
from lnr_jax.data.ratings import Ratings
from lnr_jax.data.tiles import MAX_WIDTH, Tiles
from lnr_jax.inference.model import Model
from lnr_jax.inference.sites import MAX_SHARED
from lnr_jax.numerics.categories import MISSING
from lnr_jax.regression.population import PERSON
from lnr_jax.regression.priors import PriorBook

_MOSTLY_FILLED = 0.5
_MOST_GRID_ITEMS = 4 * MAX_WIDTH  # rounding grows with the length of a single-precision sum


def _arrange(ratings: Ratings) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each place's item, code and whether it is filled, and each tile's person.

    A full grid needs no gather or scatter by rating.
    """
    items, people = len(ratings.items), len(ratings.people)
    if items <= _MOST_GRID_ITEMS and len(ratings.code) >= _MOSTLY_FILLED * items * people:
        grid = np.full((items, people), MISSING, ratings.code.dtype)
        grid[ratings.item, ratings.person] = ratings.code
        if (filled := grid != MISSING).sum() == len(ratings.code):  # no rating is repeated
            return np.arange(items)[:, None], grid.clip(0), filled, np.arange(people)
    tiles = Tiles.plan([Slot(ratings.person, np.ones(1))] * 3, ratings.person, [ratings.code, ratings.item])
    return ratings.item[tiles.trial], ratings.code[tiles.trial], tiles.filled, ratings.person[tiles.trial[0]]


class ConsensusModel:
    def __init__(self, ratings: Ratings, rough: Rough, free: bool, priors: dict[str, str], dtype: str) -> None:
        self._ratings, self._rough = ratings, rough
        self._cultures, self._categories = len(rough.membership), len(ratings.scales[0])
        # With one culture, many items can be the blocks. With several they get no joint whitening, so their common
        # level must be a coordinate of its own.
        many = rough.level.size > MAX_SHARED / 2
        self._plate = "item" if many and self._cultures == 1 and len(ratings.items) > len(ratings.people) else PERSON
        self._from_mean = many and self._plate == PERSON
        # Otherwise truths are measured from a well-used threshold, since one beside an unused category moves them all.
        mean_code = (
            rough.membership[:, ratings.person] @ ratings.code / rough.membership[:, ratings.person].sum(1).clip(1e-9)
        )
        book = PriorBook(priors)
        distributions, concentration = make_priors(book, self._cultures, free, self._categories)
        self.priors = book.resolved
        item, code, filled, person = _arrange(ratings)
        self.arrays = Arrays(
            item.astype(np.int32),
            code,
            filled,
            person.astype(np.int32),
            rough.membership.T.round(3),
            np.minimum(mean_code.astype(int), self._categories - 2),
            distributions,
        )
        self.program = ConsensusProgram(
            self._cultures, len(ratings.items), self._categories, free, self._from_mean, concentration, dtype
        )

    def _start(self) -> dict[str, np.ndarray]:
        """Return the sites at the rough fit, with codes mapped to the normal quantiles of their frequencies."""
        rough, code, ones = self._rough, self._ratings.code, np.ones(self._cultures)
        counts = np.bincount(code, minlength=self._categories) + 1.0
        noise = np.sqrt(np.exp(np.log(rough.variance).mean()))
        cuts = ndtri(counts.cumsum()[:-1] / counts.sum()) * max(code.std() / noise, 1)
        truth = (rough.level - code.mean()) / noise - cuts.mean()
        mean, sd, unit = truth.mean(1), np.maximum(truth.std(1), 0.3), 1.2
        informant = np.column_stack([-rough.offset / noise, np.log(noise**2 / rough.variance), 0 * rough.offset])
        start = {
            "truth_mean": mean / unit,
            "truth_precision": (unit / sd) ** 2,
            "competence_mean": unit**2 * ones,
            "competence_precision": 1.5 * ones,
            "scale_bias_precision": 10 * ones,
            "shift_bias_precision": unit**2 * ones / (informant[:, 0].var() + 0.05),
            "difficulty_precision": np.array(4.0),
            "gaps": np.outer(ones, np.maximum(np.diff(cuts), 0.05)) / unit,
            "share": (rough.membership.sum(1) + 1) / (rough.membership.sum() + self._cultures),
            "position": truth - (mean if self._from_mean else (cuts - cuts.mean())[self.arrays.anchor])[:, None],
            "informant": informant[:, : 2 + (self._categories > 2)],
        }
        return {name: value if name == "share" else value.round(5) for name, value in start.items()}

    def model(self) -> Model:
        multimodal, report = "informant" if self._cultures > 1 else None, Reporter(self._ratings)
        return Model(
            self.program,
            self.arrays,
            self._plate,
            self._start(),
            multimodal=multimodal,
            sweep=CultureJumps(self.program) if multimodal else None,
            report=report,
            holds_start=True,
            has_walls=True,
            whitens_well=True,
        )
