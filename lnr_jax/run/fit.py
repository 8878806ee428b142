"""A finished fit, with all that can be asked of it."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, update_wrapper, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.options import Data
from lnr_jax.data.stored import restore_table
from lnr_jax.data.table import Table
from lnr_jax.devices import for_stored_fit, use_device
from lnr_jax.errors import InputError
from lnr_jax.families import FAMILIES
from lnr_jax.family import Family
from lnr_jax.results import storage
from lnr_jax.results.fitted import Fitted, Section, draw_count, thinned
from lnr_jax.results.folder import refuse_earlier
from lnr_jax.results.methods import methods_paragraph
from lnr_jax.results.notes import convergence_verdict
from lnr_jax.results.result import Result, stored_table
from lnr_jax.run.config import Config

if TYPE_CHECKING:
    from lnr_jax.results.own_model import OwnModel

type Conditions = str | Mapping[str, Any] | pd.DataFrame


MAX_DRAWS = 100_000
_APPLIED = {"exclude": [], "derive": {}, "wide": {}, "key": {}, "exclude_constant": False, "simulate": None}


def on_its_device[Method: Callable](method: Method) -> Method:
    """Run a function of a fit on the device that the fit's config asks for."""

    @wraps(method)
    def run(fit: "Fit", *args: Any, **kwargs: Any) -> Any:
        with use_device(for_stored_fit(fit.run["config"]["inference"].get("device", "auto"))):
            return method(fit, *args, **kwargs)

    return cast(Method, run)


@dataclass(frozen=True, repr=False)
class Fit(Result):
    own_model: "OwnModel | None" = None
    """A researcher's own NumPyro model. It is code, so it is neither saved nor pickled with the fit."""

    def __getstate__(self) -> dict[str, Any]:
        return {"posterior": self.posterior, "run": self.run, "_summary": self._summary}

    @property
    def has_data(self) -> bool:
        return self.own_model is not None or "source" in self.posterior.children

    @property
    def family(self) -> Family | None:
        """The fit's family; None for a NumPyro model of your own, or a family that is not registered."""
        return FAMILIES.get(self.run["config"].get("model", {}).get("family"))

    @property
    def config(self) -> Config:
        """The options of a family's fit, with the defaults that depended on the data filled in."""
        if "model" not in self.run["config"]:
            raise InputError("this needs a fit of one of the families, not of a NumPyro model of your own.")
        if self.family is None:
            name = self.run["config"]["model"]["family"]
            raise InputError(f"this fit is of the family {name!r}. Call lnr_jax.register_family with it first.")
        return Config.model_validate(self.run["config"])

    def _reread(self) -> tuple[Table, Config]:
        """Return the stored table, and the config without the steps that the table has been through."""
        if not self.has_data:
            raise InputError("this needs the model and its data, which the fit does not hold. Fit it again.")
        config = self.config
        data = Data.model_validate(self.run["config"]["data"] | _APPLIED)
        table = restore_table(self.posterior["source"].to_dataset(), data.letter_case, data.zero_padding)
        return table, config.model_copy(update={"data": data})

    @cached_property
    @on_its_device
    def fitted(self) -> Fitted:
        if self.own_model is not None:
            from lnr_jax.results.programs import FittedProgram

            return FittedProgram(self, self.own_model)
        table, config = self._reread()
        return config.family.fitted(self, table, config.data, config.model)

    def _prior(self, count: int, seed: int) -> xr.Dataset | None:
        """Return draws from the priors, or None without proper ones."""
        seeds = np.random.SeedSequence([seed, 4]).generate_state(count).tolist()
        if self.own_model is not None:
            from lnr_jax.results.programs import prior_draws

            return prior_draws(self.own_model, self.fitted.posterior, count, seeds[0])
        if self.run["method"] == "mml":
            return None
        table, config = self._reread()
        model = config.family.as_fitted(config.model, self.run)
        try:
            with np.errstate(all="ignore"):  # a prior's draws can be wild
                simulator = config.family.simulator(table, config.data, model, observed=True)
                prior = simulator.parameters(seeds).astype(np.float32)
        except InputError:
            return None
        return prior.assign_coords(chain=[0], draw=np.arange(count))

    @on_its_device
    def with_predictive(self, draws: int | None = None, seed: int | None = None) -> Self:
        """A copy with ArviZ's groups `observed_data`, `posterior_predictive`, `prior` and `prior_predictive`.

        By default there are 100 draws, or fewer for over 80,000 observations. The last two need proper priors.
        Beside a `log_likelihood` the default is a replicate for every draw, since ArviZ pairs the two.
        """
        fitted, usual = self.fitted, draws is None and seed is None
        fitted.require_replicates()
        is_paired = draws is None and "log_likelihood" in self.posterior
        draws = fitted.usual_replicates if draws is None else draws
        if not 1 <= draws <= MAX_DRAWS:
            raise InputError(f"ask for at least one draw, and at most {MAX_DRAWS:,}.")
        fitted.require_room(draws)
        seed = self.run["config"]["inference"]["seed"] if seed is None else seed
        prior = self._prior(draws, seed)
        groups = {} if prior is None else {"prior": prior, "prior_predictive": fitted.predictive(prior, seed)}
        if is_paired:
            predicted = fitted.predictive(fitted.posterior, seed)
        else:
            predicted = fitted.predicted if usual else fitted.predictive(thinned(fitted.posterior, draws), seed)
        return self._with({"observed_data": fitted.observed, "posterior_predictive": predicted} | groups)

    @on_its_device
    def with_log_likelihood(self) -> Self:
        """A copy with ArviZ's group `log_likelihood`, a number for every draw and observation.

        Any `posterior_predictive` gets a replicate for every draw too, since ArviZ pairs the two.
        """
        fitted = self.fitted
        reason = "it is by maximum likelihood" if self.run["method"] == "mml" else fitted.why_no_pointwise
        if reason:
            raise InputError(f"this fit has no log-likelihood by draw and observation, since {reason}.")
        groups = {"observed_data": fitted.observed, "log_likelihood": fitted.log_likelihood()}
        if "posterior_predictive" in self.posterior:
            groups["posterior_predictive"] = fitted.predictive(
                fitted.posterior, self.run["config"]["inference"]["seed"]
            )
        return self._with(groups)

    @on_its_device
    def with_checks(self) -> Self:
        """A copy with the verdict on fit, which a new fit already has: `fits_data`, `misfits` and `fit_checks`."""
        self.fitted.require_replicates()
        misfits, table = self.fitted.adequacy()
        if table.empty and not misfits:
            return self
        checked = self._with({"table_fit_checks": stored_table(table)}) if len(table) else self
        return replace(checked, run=self.run | {"fits_data": not misfits, "misfits": misfits})

    def _with(self, groups: dict[str, xr.Dataset]) -> Self:
        return replace(self, posterior=self.posterior.assign({name: xr.DataTree(x) for name, x in groups.items()}))

    @on_its_device
    def _by_condition(self, conditions: Conditions, seed: int, **options: bool) -> pd.DataFrame:
        return self.config.family.predict(self.fitted, conditions, seed, **options)

    def predict(self, conditions: Conditions, seed: int = 0, *, race_only: bool = False) -> pd.DataFrame:
        """Accuracy and mean times in ms, beside the data's, for a factor's levels, `{column: values}` or a table.

        With `race_only`, they leave out contaminants, any deadline and any window.
        """
        return self._by_condition(conditions, seed, race_only=race_only, contrast=False)

    def contrast(self, conditions: Conditions, seed: int = 0, *, race_only: bool = False) -> pd.DataFrame:
        """Differences of predictions along the first column, within the other columns' values.

        They are from the model's reference level, or from the first value if you list them.
        """
        return self._by_condition(conditions, seed, race_only=race_only, contrast=True)

    @property
    def plots(self) -> SimpleNamespace:
        """The report's pictures, as functions that return matplotlib figures."""
        from lnr_jax.results.chains import chains
        from lnr_jax.results.replicates import replicates

        @on_its_device
        def of_model(fit: Fit, draw: Callable, *args: Any, **kwargs: Any) -> Any:
            return draw(fit.fitted, *args, **kwargs)

        own: Sequence[Callable] = []
        if self.own_model is not None:
            own = [replicates]
        elif self.has_data:
            own = self.config.family.pictures()
        bound = {draw.__name__: update_wrapper(partial(of_model, self, draw), draw) for draw in own}
        return SimpleNamespace(chains=update_wrapper(partial(chains, self), chains), **bound)

    def notes(self) -> list[str]:
        """The criteria, tests and checks of the model, in words."""
        return [*super().notes(), *(self.family.notes(self.run) if self.family else [])]

    def verdict_on_convergence(self) -> str:
        return convergence_verdict(self.run, self.family.advice_on_collapse(self.run) if self.family else "")

    @property
    def _has_replicates(self) -> bool:
        return self.has_data and not self.fitted.why_no_replicates

    def _sections(self) -> list[Section]:
        return self.family.sections(self.fitted) if self.family and self.has_data else []

    def methods(self) -> str:
        """A paragraph with the model, priors, engine and versions."""
        formulas = "; ".join(f"{name} ~ {text}" for name, text in self.run.get("formulas", {}).items())
        return methods_paragraph(self.run, self.fitted.model_in_words() if self.has_data else formulas)

    @on_its_device
    def report(self) -> str:
        """The text of report.html."""
        from lnr_jax.results.report import render_fit

        fit = self._checked_if_older()
        replicates = draw_count(fit.fitted.predicted) if fit._has_replicates else 0
        units = fit.family.units if fit.family else ""
        return render_fit(fit, vars(fit.plots), fit._sections, fit.methods(), units, replicates)

    def _checked_if_older(self) -> Self:
        """Return the fit with its verdict on fit, if it was stored before there was one and can have one."""
        if self.has_data and "fits_data" not in self.run:
            with suppress(InputError):
                return self.with_checks()
        return self

    def save(self, folder: Path | str, *, overwrite: bool = False) -> None:
        """Write the folder that `lnr-jax fit` writes, and `lnr_jax.load` reads."""
        if not overwrite:
            refuse_earlier(Path(folder))
        fit, page, began = self, None, time.perf_counter()
        try:
            if self.run["config"]["report"]:
                lacks_predictive = self._has_replicates and "posterior_predictive" not in self.posterior
                with ThreadPoolExecutor(1) as pool:  # the priors compile while the pictures are drawn
                    predicting = pool.submit(self.with_predictive) if lacks_predictive else None
                    page = self.report()
                fit = predicting.result() if predicting else self
        finally:  # whatever befalls the report, the fit is kept
            seconds = {"report": round(time.perf_counter() - began, 3)} if page else {}
            storage.save(fit, Path(folder), page, seconds, overwrite=overwrite)


def load(folder: Path | str) -> Fit:
    """Open a fit that `lnr-jax fit` or `Fit.save` wrote."""
    fit = Fit(*storage.read(Path(folder)))
    if fit.family:
        fit.family.upgrade(fit.run["config"])
    return fit
