"""What a family of models declares. Configs, commands and fits know a family only through this.

A config is checked before JAX is imported, and a fit imports only what it uses. So a family's module should import its
options at the top, and the rest inside the methods that need it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from lnr_jax.errors import InputError
from lnr_jax.options import ModelOptions

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from lnr_jax.data.options import Data
    from lnr_jax.data.table import Table
    from lnr_jax.inference.ascent import Marginal
    from lnr_jax.inference.checkpoints import Checkpoints
    from lnr_jax.inference.model import Model
    from lnr_jax.inference.options import Inference
    from lnr_jax.inference.progress import Progress
    from lnr_jax.regression.simulation import DesignSimulator
    from lnr_jax.results.findings import Findings
    from lnr_jax.results.fitted import Fitted, Section
    from lnr_jax.results.result import Result

type Record = dict[str, Any]  # the contents of run.json


class Study(Protocol):
    """A model with its data, which it has checked."""

    @property
    def data(self) -> Data:
        """The `data` section, with the defaults that depend on the table filled in."""

    @property
    def options(self) -> ModelOptions:
        """The `model` section, with the defaults that depend on the table filled in."""

    def audit(self) -> list[str]:
        """Return the lines that tell the user how the data were read."""

    def outline(self) -> xr.Dataset:
        """Return one draw of whatever parameters are named after the user's columns, to check those names."""

    def model(self) -> Model | Marginal:
        """Return what an engine takes, to estimate the parameters and no more."""

    def run(self, progress: Progress, checkpoints: Checkpoints) -> Findings:
        """Fit the model, with any checks and tables of the family's own."""


class Family[Options: ModelOptions](ABC):
    options: type[Options]
    """The `model` section of a config. The default of its field `family` is the family's name."""
    title: str
    """Its name in a sentence."""
    data_options: tuple[str, ...] = ()
    """The options of the `data` section that it reads, besides those that every family does."""
    templates: tuple[str, ...] = ()
    """Its configs that `lnr-jax init` offers."""
    rows_can_be_people = False
    """Whether a table with no column of people has a row for each."""
    calibration_method: str | None = None
    """The engine that a calibration takes in place of maximum likelihood, which has no posterior."""
    units = ""
    """A sentence on the units of the estimates, for the report."""

    @property
    def name(self) -> str:
        return self.options.model_fields["family"].default

    @abstractmethod
    def study(self, table: Table, data: Data, model: Options, inference: Inference) -> Study:
        """Check the table, and return the model on it."""

    @abstractmethod
    def simulator(self, design: Table | None, data: Data, model: Options, *, observed: bool = False) -> DesignSimulator:
        """Return the simulator of a design. If its responses are `observed`, they bound the priors as in a fit."""

    @abstractmethod
    def fitted(self, result: Result, table: Table, data: Data, model: Options) -> Fitted:
        """Return a fit beside its data, which can replicate and score them."""

    def pictures(self) -> Sequence[Callable]:
        """Return the functions that draw the result of `fitted`. A function's docstring is its title and caption."""
        return ()

    def sections(self, fitted: Any) -> list[Section]:
        """Return the family's own parts of the report."""
        return []

    def notes(self, run: Record) -> list[str]:
        """Return what the family's own part of a record says in words."""
        return []

    def advice_on_collapse(self, run: Record) -> str:
        """Return a sentence on what to try first if warm-up collapsed, or nothing."""
        return ""

    def as_fitted(self, model: Options, run: Record) -> Options:
        """Return the options of the one model that a fit reports, if it chose among several."""
        return model

    def upgrade(self, config: Record) -> None:
        """Complete a config that an earlier release stored, so that it means what it meant then."""

    def predict(self, fitted: Any, conditions: Any, seed: int, *, contrast: bool, **options: bool) -> pd.DataFrame:
        """Return predictions for conditions, or their contrasts."""
        raise InputError(f"the {self.title} family has no predictions by condition. Use with_predictive().")

    def score(self, run: Record, source: Any, changes: dict[str, Any], progress: Progress) -> pd.DataFrame:
        """Return scores for the new people in a table. `changes` are to the fit's options for reading it."""
        raise InputError(f"the {self.title} family cannot score new people.")
