"""Cultural consensus as a family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lnr_jax.consensus.notes import choice_note, culture_note, difficulty_note
from lnr_jax.consensus.options import Consensus
from lnr_jax.data.options import RATING_OPTIONS, Data
from lnr_jax.family import Family, Record

if TYPE_CHECKING:
    from lnr_jax.consensus.fitted import FittedConsensus
    from lnr_jax.consensus.simulation import Simulator
    from lnr_jax.consensus.study import Study
    from lnr_jax.data.table import Table
    from lnr_jax.inference.options import Inference
    from lnr_jax.results.fitted import Section
    from lnr_jax.results.result import Result


class ConsensusFamily(Family[Consensus]):
    options = Consensus
    title = "cultural consensus"
    data_options = RATING_OPTIONS
    templates = "ltrm", "mc-ltrm"
    rows_can_be_people = True

    def study(self, table: Table, data: Data, model: Consensus, inference: Inference) -> Study:
        from lnr_jax.consensus.study import Study

        return Study(table, data, model, inference)

    def simulator(self, design: Table | None, data: Data, model: Consensus, *, observed: bool = False) -> Simulator:
        from lnr_jax.consensus.simulation import Simulator

        return Simulator(design, data, model)

    def fitted(self, result: Result, table: Table, data: Data, model: Consensus) -> FittedConsensus:
        from lnr_jax.consensus.fitted import FittedConsensus

        return FittedConsensus(result, table, data)

    def pictures(self) -> Sequence[Callable]:
        from lnr_jax.consensus.pictures import PICTURES

        return PICTURES

    def sections(self, fitted: FittedConsensus) -> list[Section]:
        return [fitted.answer_key()]

    def notes(self, run: Record) -> list[str]:
        return [note for note in (culture_note(run), difficulty_note(run), choice_note(run)) if note]

    def as_fitted(self, model: Consensus, run: Record) -> Consensus:
        return model.model_copy(update={"cultures": [run["cultures"]], "difficulty": run["difficulty"]})
