"""A population and one measurement, on a table with a row for each observation."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.data.design import Variables
from lnr_jax.data.formula import columns_of
from lnr_jax.data.options import Contrasts, Data
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import PackedDesign, Tiles
from lnr_jax.errors import blame
from lnr_jax.inference.model import Model, SiteDraws
from lnr_jax.inference.runtime import full_precision
from lnr_jax.inference.sites import factor_by_person
from lnr_jax.numerics.arrow import Values
from lnr_jax.options import ModelOptions, Text
from lnr_jax.regression.linear import build_predictor
from lnr_jax.regression.parameter import Parameter
from lnr_jax.regression.population import PERSON, Population
from lnr_jax.regression.predictors import Regression
from lnr_jax.regression.priors import PriorBook

type ByRow = dict[str, Float[Array, "*rows"]]  # each parameter on its natural scale


class FormulaOptions(ModelOptions):
    """Add the field `family`, and one for each parameter's formula."""

    contrasts: Contrasts = {}
    priors: dict[Text, str] = {}


@dataclass(frozen=True)
class Measurement:
    """How a response follows from its parameters. Fitting, simulation and LOO all call the same two functions."""

    parameters: tuple[Parameter, ...] = field(compare=False)  # they reach compiled code through the population
    log_prob: Callable[[ByRow, Float[Array, "*rows"]], Float[Array, "*rows"]]
    """The log-density of each response. A response is refused if that is not finite at the parameters' guesses."""
    sample: Callable[[Array, ByRow], Array]
    """A response for each row, from a random key."""


class Arrays(NamedTuple):
    response: Float[Values, " rows"]
    person: Int[Values, " rows"]
    designs: dict[str, PackedDesign]
    constants: dict[str, Any]


@dataclass(frozen=True)
class MeasuredProgram:
    population: Population
    measurement: Measurement
    traced: str  # a hash of what `log_prob` computes, which can change with any global that it reads

    def sample_parameters(self, arrays: Arrays) -> ByRow:
        """Declare the latent sites, and return each row's parameters."""
        coefficients, parameters = self.population.sample(arrays.constants), {}
        for sites in self.population.parameters:
            (linear_predictor,) = arrays.designs[sites.parameter].gather(coefficients[sites.parameter]).constant
            parameters[sites.parameter] = sites.natural(linear_predictor) * np.ones(len(arrays.response))
        return parameters

    def __call__(self, arrays: Arrays) -> None:
        terms = self.measurement.log_prob(self.sample_parameters(arrays), arrays.response)  # type: ignore[arg-type]
        factor_by_person("responses", terms, arrays.person)  # type: ignore[arg-type]


class Responses:
    """A table's responses, and what the names in the formulas stand for."""

    def __init__(self, measurement: Measurement, table: Table, data: Data, options: FormulaOptions) -> None:
        self.formulas = {parameter.name: getattr(options, parameter.name) for parameter in measurement.parameters}
        for name, formula in self.formulas.items():
            with blame("model", name):
                table.respell(columns_of(formula))
        with blame("data", "person"):
            self.person = table.factor(data.person or "person")
        with blame("data", "response"):
            self.values = table.numbers(data.response)
        self.variables = Variables(table, self.person, data.factors, options.contrasts)


def _hash_of_density(measurement: Measurement, responses: Responses) -> str:
    parameters = dict.fromkeys(responses.formulas, responses.values)
    with full_precision():
        lowered = jax.jit(partial(measurement.log_prob)).lower(parameters, responses.values)  # JAX caches by identity
    return hashlib.sha256(lowered.as_text().encode()).hexdigest()


class MeasuredModel:
    def __init__(self, measurement: Measurement, table: Table, data: Data, options: FormulaOptions) -> None:
        self.responses = responses = Responses(measurement, table, data, options)
        book, predictors = PriorBook(options.priors), {}
        for parameter in measurement.parameters:
            with blame("model", parameter.name):
                formula = responses.formulas[parameter.name]
                predictors[parameter.name] = build_predictor(parameter, formula, responses.variables, book)
        book.refuse_unused(unless=[])
        self.priors, self.ranges = book.resolved, book.ranges
        self.regression = Regression(predictors, responses.person)
        self.program = MeasuredProgram(
            self.regression.population, measurement, _hash_of_density(measurement, responses)
        )
        rows = Tiles.singly(np.arange(len(table)))
        designs = {name: rows.pack(x.slots, x.basis, np.float64) for name, x in predictors.items()}
        self.arrays = Arrays(responses.values, responses.person.codes, designs, self.regression.constants)

    def report(self, draws: SiteDraws) -> xr.Dataset:
        return self.regression.report(draws).as_dataset()

    def model(self) -> Model:
        regression, people = self.regression, self.responses.person.levels
        return Model(
            self.program, self.arrays, PERSON, regression.start, regression.spread,
            has_deviance=True, report=self.report, members=people,
        )  # fmt: skip
