"""Fitting, simulating and scoring a model that is a population and one measurement."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.family import Family
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import full_precision
from lnr_jax.measured.model import FormulaOptions, MeasuredModel, Measurement, Responses
from lnr_jax.regression.fitted import FittedFormula
from lnr_jax.regression.simulation import DesignSimulator, design_table, site_sampler, stack_draws
from lnr_jax.results.adequacy import Check, Kind
from lnr_jax.results.findings import Findings
from lnr_jax.results.fitted import Fitted, Pointwise, draw_count, in_pieces
from lnr_jax.results.result import Result

_FEWEST_ROWS = 30  # behind a statistic in the verdict on fit
_TOLERANCE = 0.1  # of the responses' sd


class Study:
    def __init__(
        self, measurement: Measurement, table: Table, data: Data, options: FormulaOptions, inference: Inference
    ) -> None:
        self._model, self._inference = MeasuredModel(measurement, table, data, options), inference
        self.data, self.options = data, options
        responses = self._model.responses.values
        typical = {x.name: np.full(len(responses), np.median(x.guess)) for x in measurement.parameters}
        with full_precision():
            log_probs = np.asarray(measurement.log_prob(jax.device_put(typical), jax.device_put(responses)))
        impossible = ~np.isfinite(log_probs)
        table.refuse(data.response, impossible, "is not a possible response", "Correct it, or exclude such rows.")

    def audit(self) -> list[str]:
        responses = self._model.responses
        formulas = [f"Formula for {name}: {text}" for name, text in responses.formulas.items()]
        return [*formulas, *responses.variables.audit()]

    def outline(self) -> xr.Dataset:
        return self._model.report(self._model.regression.start_as_draw)

    def model(self) -> Model:
        return self._model.model()

    def run(self, progress: Progress, checkpoints: Checkpoints) -> Findings:
        outcome = run_engine(self.model(), self._inference, progress, checkpoints)
        record = {"formulas": self._model.responses.formulas, "priors": self._model.priors, "warnings": []}
        return Findings(outcome, record, self._model.regression.groupings)


class Simulator(DesignSimulator):
    def __init__(self, measurement: Measurement, design: Table | None, data: Data, options: FormulaOptions) -> None:
        simulation = data.simulate or Simulation()
        table = design_table(simulation) if design is None else design
        if not table.find(data.response):
            table.frame[data.response] = 0.0
        exclude_and_derive(table, data if design is not None else data.model_copy(update={"exclude": []}))
        self._table, self._data, self._options, self.size = table, data, options, len(table)
        self._model = model = MeasuredModel(measurement, table, data, options)
        self._draw = site_sampler(model.program.sample_parameters, model.arrays, simulation.parameters, model.ranges)
        self._sample = jax.jit(partial(measurement.sample))

    def parameters(self, seeds: list[int]) -> xr.Dataset:
        return self._model.report(stack_draws([self._draw(seed)[0] for seed in seeds]))

    def __call__(self, seed: int) -> tuple[Table, xr.Dataset]:
        sites, parameters = self._draw(seed)
        key = jax.random.key(np.random.default_rng(seed).integers(2**31))  # not the one that drew the sites
        with full_precision():
            responses = np.asarray(self._sample(key, parameters))
        table = replace(self._table, frame=self._table.frame.copy(), dropped=dict(self._table.dropped))
        table.frame[table.find(self._data.response)] = responses
        return table, self._model.report(stack_draws([sites]))

    def for_fitting(self, *, freeze_priors: bool) -> tuple[Data, FormulaOptions]:
        return self._data, self._options


class FittedMeasurement(Fitted):
    unit = "observation"
    left_out = "one observation, predicted from the same person's others and from everyone else's"

    def __init__(self, result: Result, title: str, measurement: Measurement, responses: Responses) -> None:
        super().__init__(result)
        self._title, self._measurement, self._responses = title, measurement, responses
        rows = responses.variables.table.frame.index.to_numpy(np.int32)
        self.observed = xr.Dataset({"response": (self.unit, responses.values)}, {self.unit: rows})

    def identity(self) -> pd.DataFrame:
        person = self._responses.person
        return pd.DataFrame({"person": np.array(person.levels)[person.codes], "response": self._responses.values})

    def _parameters(self, draws: xr.Dataset) -> Callable[[Int[np.ndarray, " rows"]], dict[str, Array]]:
        """Return the function from some rows to their parameters, which have the axes (rows, draws)."""
        texts, variables = self._responses.formulas, self._responses.variables
        formulas = {
            x.name: FittedFormula(x.name, x.link, texts[x.name], variables, draws) for x in self._measurement.parameters
        }
        return lambda rows: {name: jax.device_put(formula(rows)[0].astype(float)) for name, formula in formulas.items()}

    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, np.ndarray]:
        with full_precision(), np.errstate(over="ignore"):  # a prior's draws can be wild
            parameters = self._parameters(draws)(np.arange(self.size))
            return {"response": np.asarray(self._measurement.sample(jax.random.key(rng.integers(2**31)), parameters)).T}

    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        parameters, log_prob = self._parameters(draws), jax.jit(partial(self._measurement.log_prob))

        def evaluate(rows: Int[np.ndarray, " piece"]) -> Float[Array, "piece draws"]:
            with full_precision():
                return log_prob(parameters(rows), self._responses.values[rows, None])

        return in_pieces(np.arange(self.size), draw_count(draws), evaluate)

    @property
    def person_labels(self) -> list[str]:
        return self._responses.person.levels

    def checks(self, sets: dict[str, np.ndarray]) -> list[Check]:
        """Compare the responses' mean and sd: over all rows, and at each level of the formulas' factors."""
        responses = sets["response"]
        cells = {"": np.ones(self.size, bool)}
        for factor in self._responses.variables.factors_in(self._responses.formulas.values()).values():
            cells |= {f" for {factor.name} {level}": factor.codes == i for i, level in enumerate(factor.levels)}
        cells = {name: rows for name, rows in cells.items() if rows.sum() >= _FEWEST_ROWS}
        if not cells:
            return []
        checks = []
        for title, statistic in (("mean", np.mean), ("sd", np.std)):
            values = np.column_stack([statistic(responses[:, rows], axis=1) for rows in cells.values()])
            names = [f"the {title}{name}" for name in cells]
            kind, advice = Kind(f"the responses' {title}", "", 2), "Try more terms, or another distribution."
            checks.append(Check(kind, names, values, _TOLERANCE * responses[0].std(), advice))
        return checks

    def model_in_words(self) -> str:
        formulas = "; ".join(f"{name} ~ {text}" for name, text in self._responses.formulas.items())
        return f"We fitted a {self._title} model to {self.size:,} observations. Its formulas were: {formulas}."


class MeasuredFamily(Family[FormulaOptions]):
    """A family that reads one column of responses, in `data.response`, and has a formula for each parameter."""

    data_options = ("response",)

    def __init__(self, options: type[FormulaOptions], measurement: Measurement) -> None:
        self.options, self._measurement = options, measurement
        self.title = self.name

    def study(self, table: Table, data: Data, model: FormulaOptions, inference: Inference) -> Study:
        return Study(self._measurement, table, data, model, inference)

    def simulator(
        self, design: Table | None, data: Data, model: FormulaOptions, *, observed: bool = False
    ) -> Simulator:
        return Simulator(self._measurement, design, data, model)

    def fitted(self, result: Result, table: Table, data: Data, model: FormulaOptions) -> FittedMeasurement:
        responses = Responses(self._measurement, table, data, model)
        return FittedMeasurement(result, self.title, self._measurement, responses)

    def pictures(self) -> Sequence[Callable]:
        from lnr_jax.results.replicates import replicates

        return (replicates,)
