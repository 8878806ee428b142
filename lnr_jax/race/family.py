"""The lognormal race as a family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lnr_jax.family import Family, Record
from lnr_jax.race.notes import autocorrelation_note, prior_note
from lnr_jax.race.options import Race

if TYPE_CHECKING:
    import pandas as pd

    from lnr_jax.data.options import Data
    from lnr_jax.data.table import Table
    from lnr_jax.inference.options import Inference
    from lnr_jax.race.fitted import FittedRace
    from lnr_jax.race.settings import Conditions
    from lnr_jax.race.simulation import Simulator
    from lnr_jax.race.study import Study
    from lnr_jax.results.fitted import Section
    from lnr_jax.results.result import Result


class RaceFamily(Family[Race]):
    options = Race
    title = "lognormal race"
    data_options = (
        "rt", "time_unit", "response", "accuracy", "stimulus", "key", "item", "wide", "order", "block", "timeout",
        "deadline", "nogo", "window", "accumulators", "available", "per_option", "resolution", "rounding",
    )  # fmt: skip
    templates = "race", "race-test", "race-go-nogo", "race-irt", "race-lexical", "race-lexical-ar"
    units = "Shifts are in seconds, and mu and sigma in log seconds: a lower mu is faster."

    def study(self, table: Table, data: Data, model: Race, inference: Inference) -> Study:
        from lnr_jax.race.study import Study

        return Study(table, data, model, inference)

    def simulator(self, design: Table | None, data: Data, model: Race, *, observed: bool = False) -> Simulator:
        from lnr_jax.race.simulation import Simulator

        return Simulator(design, data, model, observed=observed)

    def fitted(self, result: Result, table: Table, data: Data, model: Race) -> FittedRace:
        from lnr_jax.race.fitted import FittedRace

        return FittedRace(result, table, data, model)

    def pictures(self) -> Sequence[Callable]:
        from lnr_jax.race.pictures import PICTURES

        return PICTURES

    def sections(self, fitted: FittedRace) -> list[Section]:
        from lnr_jax.race.conditions import condition_sections

        return [*condition_sections(fitted), *fitted.people_sections()]

    def notes(self, run: Record) -> list[str]:
        return [note for note in (prior_note(run), autocorrelation_note(run)) if note]

    def advice_on_collapse(self, run: Record) -> str:
        return "List any people named in model.usual_sigma." if "|" in run["formulas"]["sigma"] else ""

    def upgrade(self, config: Record) -> None:
        config["data"].setdefault("resolution", 0)  # release 0.1 took all times as exact

    def predict(
        self, fitted: FittedRace, conditions: Conditions, seed: int, *, contrast: bool, **options: bool
    ) -> pd.DataFrame:
        from lnr_jax.race.conditions import predict

        return predict(fitted, conditions, seed, contrast=contrast, **options)
