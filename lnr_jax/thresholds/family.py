"""Scaled thresholds as a family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lnr_jax.data.options import RATING_OPTIONS, Data
from lnr_jax.family import Family, Record
from lnr_jax.thresholds.options import Thresholds

if TYPE_CHECKING:
    import pandas as pd

    from lnr_jax.data.sources import Source
    from lnr_jax.data.table import Table
    from lnr_jax.inference.options import Inference
    from lnr_jax.inference.progress import Progress
    from lnr_jax.results.result import Result
    from lnr_jax.thresholds.fitted import FittedThresholds
    from lnr_jax.thresholds.simulation import Simulator
    from lnr_jax.thresholds.study import Study


class ThresholdFamily(Family[Thresholds]):
    options = Thresholds
    title = "scaled threshold"
    data_options = (*RATING_OPTIONS, "weights", "weights_are")
    templates = "stm", "grm", "stm-bayes"
    rows_can_be_people = True
    calibration_method = "hmc"

    def study(self, table: Table, data: Data, model: Thresholds, inference: Inference) -> Study:
        from lnr_jax.thresholds.study import Study

        return Study(table, data, model, inference)

    def simulator(self, design: Table | None, data: Data, model: Thresholds, *, observed: bool = False) -> Simulator:
        from lnr_jax.thresholds.simulation import Simulator

        return Simulator(design, data, model)

    def fitted(self, result: Result, table: Table, data: Data, model: Thresholds) -> FittedThresholds:
        from lnr_jax.thresholds.fitted import FittedThresholds

        return FittedThresholds(result, table, data, model)

    def pictures(self) -> Sequence[Callable]:
        from lnr_jax.thresholds.pictures import PICTURES

        return PICTURES

    def notes(self, run: Record) -> list[str]:
        values = [f"{name} {value:.2f}" for name, value in run["reliability"].items()]
        return [f"Reliability of the scores: {', '.join(values)}."] if values else []

    def upgrade(self, config: Record) -> None:
        config["model"].setdefault("trait_sd", "1")  # release 0.1 had no such option, and gave everyone the same sd

    def score(self, run: Record, source: Source, changes: dict[str, Any], progress: Progress) -> pd.DataFrame:
        from lnr_jax.thresholds.scores import score_new_people

        return score_new_people(run, source, changes, progress)
