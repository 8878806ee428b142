"""A finished fit, with all that can be asked of it."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, update_wrapper, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.stored import restore_table
from lnr_jax.data.table import Table
from lnr_jax.devices import for_stored_fit, use_device
from lnr_jax.errors import InputError
from lnr_jax.results import storage
from lnr_jax.results.fitted import Fitted, draw_count, thinned
from lnr_jax.results.folder import refuse_earlier
from lnr_jax.results.methods import methods_paragraph
from lnr_jax.results.result import Result, stored_table
from lnr_jax.run.config import Config, family_module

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
    @property
    def has_data(self) -> bool:
        return "source" in self.posterior.children

    def _reread(self) -> tuple[Table, Config]:
        """The stored table, and the config without the steps that it has been through."""
        if not self.has_data:
            raise InputError(
                "this needs the data, which the fit does not hold. Fit it again, with one of the families."
            )
        config = Config.model_validate(self.run["config"] | {"data": self.run["config"]["data"] | _APPLIED})
        return restore_table(
            self.posterior["source"].to_dataset(), config.data.letter_case, config.data.zero_padding
        ), config

    @cached_property
    @on_its_device
    def fitted(self) -> Fitted:
        table, config = self._reread()
        return family_module(config.model, "fitted").FittedModel(self, table, config.data, config.model)

    def _prior_groups(self, count: int, seed: int) -> dict[str, xr.Dataset]:
        """None without proper priors."""
        if self.run["method"] == "mml":
            return {}
        table, config = self._reread()
        chosen = (
            {"cultures": [self.run["cultures"]], "difficulty": self.run["difficulty"]} if "cultures" in self.run else {}
        )
        model, seeds = config.model.model_copy(update=chosen), np.random.SeedSequence([seed, 4]).generate_state(count)
        try:
            with np.errstate(all="ignore"):  # a prior's draws can be wild
                simulator = family_module(model, "simulation").Simulator(table, config.data, model, observed=True)
                prior = simulator.parameters(seeds.tolist()).astype(np.float32)
        except InputError:
            return {}
        prior = prior.assign_coords(chain=[0], draw=np.arange(count))
        return {"prior": prior, "prior_predictive": self.fitted.predictive(prior, seed)}

    @on_its_device
    def with_predictive(self, draws: int | None = None, seed: int | None = None) -> Self:
        """A copy with ArviZ's groups `observed_data`, `posterior_predictive`, `prior` and `prior_predictive`.

        By default there are 100 draws, or fewer for over 80,000 observations. The last two need proper priors.
        Beside a `log_likelihood` the default is a replicate for every draw, since ArviZ pairs the two.
        """
        fitted, usual = self.fitted, draws is None and seed is None
        is_paired = draws is None and "log_likelihood" in self.posterior
        draws = fitted.usual_replicates if draws is None else draws
        if not 1 <= draws <= MAX_DRAWS:
            raise InputError(f"ask for at least one draw, and at most {MAX_DRAWS:,}.")
        fitted.require_room(draws)
        seed = self.run["config"]["inference"]["seed"] if seed is None else seed
        prior = self._prior_groups(draws, seed)
        if is_paired:
            predicted = fitted.predictive(fitted.posterior, seed)
        else:
            predicted = fitted.predicted if usual else fitted.predictive(thinned(fitted.posterior, draws), seed)
        return self._with({"observed_data": fitted.observed, "posterior_predictive": predicted} | prior)

    @on_its_device
    def with_log_likelihood(self) -> Self:
        """A copy with ArviZ's group `log_likelihood`, a number for every draw and observation.

        Any `posterior_predictive` gets a replicate for every draw too, since ArviZ pairs the two.
        """
        if self.run["method"] == "mml" or self.run["config"].get("model", {}).get("ar1"):
            raise InputError("neither maximum likelihood nor AR(1) fits have a log-likelihood by draw and observation.")
        fitted = self.fitted
        groups = {"observed_data": fitted.observed, "log_likelihood": fitted.log_likelihood()}
        if "posterior_predictive" in self.posterior:
            groups["posterior_predictive"] = fitted.predictive(
                fitted.posterior, self.run["config"]["inference"]["seed"]
            )
        return self._with(groups)

    @on_its_device
    def with_checks(self) -> Self:
        """A copy with the verdict on fit, which a new fit already has: `fits_data`, `misfits` and `fit_checks`."""
        misfits, table = self.fitted.adequacy()
        if table.empty and not misfits:
            return self
        checked = self._with({"table_fit_checks": stored_table(table)}) if len(table) else self
        return replace(checked, run=self.run | {"fits_data": not misfits, "misfits": misfits})

    def _with(self, groups: dict[str, xr.Dataset]) -> Self:
        return replace(self, posterior=self.posterior.assign({name: xr.DataTree(x) for name, x in groups.items()}))

    @on_its_device
    def _of_race(self, conditions: Conditions, seed: int, **options: bool) -> pd.DataFrame:
        if self.fitted.unit != "trial":
            raise InputError("predictions and contrasts by condition are for the race. Use with_predictive().")
        model = Config.model_validate(self.run["config"]).model
        return family_module(model, "conditions").predict(self.fitted, conditions, seed, **options)

    def predict(self, conditions: Conditions, seed: int = 0, *, race_only: bool = False) -> pd.DataFrame:
        """Accuracy and mean times in ms, beside the data's, for a factor's levels, `{column: values}` or a table.

        With `race_only`, they are those of the race without contaminants, a deadline or a window.
        """
        return self._of_race(conditions, seed, race_only=race_only, contrast=False)

    def contrast(self, conditions: Conditions, seed: int = 0, *, race_only: bool = False) -> pd.DataFrame:
        """Differences of predictions along the first column, within the other columns' values.

        They are from the model's reference level, or from the first value if you list them.
        """
        return self._of_race(conditions, seed, race_only=race_only, contrast=True)

    @property
    def plots(self) -> SimpleNamespace:
        """The report's pictures, as functions that return matplotlib figures."""
        from lnr_jax.results.chains import chains

        @on_its_device
        def of_model(fit: Fit, draw: Callable, *args: Any, **kwargs: Any) -> Any:
            return draw(fit.fitted, *args, **kwargs)

        own: Sequence[Callable] = []
        if self.has_data:
            own = family_module(Config.model_validate(self.run["config"]).model, "pictures").PICTURES
        bound = {draw.__name__: update_wrapper(partial(of_model, self, draw), draw) for draw in own}
        return SimpleNamespace(chains=update_wrapper(partial(chains, self), chains), **bound)

    def methods(self) -> str:
        """A paragraph with the model, priors, engine and versions."""
        formulas = "; ".join(f"{name} ~ {text}" for name, text in self.run.get("formulas", {}).items())
        return methods_paragraph(self.run, self.fitted.model_in_words() if self.has_data else formulas)

    @on_its_device
    def report(self) -> str:
        """The text of report.html."""
        from lnr_jax.results.report import render_fit

        if self.has_data and "fits_data" not in self.run:  # it was stored before there was a verdict on fit
            checked = replace(self, run=self.run | {"fits_data": None})
            with suppress(InputError):
                checked = checked.with_checks()
            return checked.report()
        sections, replicates = (self.fitted.sections, draw_count(self.fitted.predicted)) if self.has_data else (list, 0)
        return render_fit(self, vars(self.plots), sections, self.methods(), replicates)

    def save(self, folder: Path | str, *, overwrite: bool = False) -> None:
        """Write the folder that `lnr-jax fit` writes, and `lnr_jax.load` reads."""
        if not overwrite:
            refuse_earlier(Path(folder))
        fit, page, began = self, None, time.perf_counter()
        try:
            if self.run["config"]["report"]:
                wanted = self.has_data and self.fitted and "posterior_predictive" not in self.posterior
                with ThreadPoolExecutor(1) as pool:  # the priors compile while the pictures are drawn
                    whole = pool.submit(self.with_predictive if wanted else lambda: self)
                    page = self.report()
                fit = whole.result()
        finally:  # whatever befalls the report, the fit is kept
            seconds = {"report": round(time.perf_counter() - began, 3)} if page else {}
            storage.save(fit, Path(folder), page, seconds, overwrite=overwrite)


def load(folder: Path | str) -> Fit:
    """Open a fit that `lnr-jax fit` or `Fit.save` wrote."""
    posterior, run, summary = storage.read(Path(folder))
    model = run["config"].get("model", {})
    if model.get("family") == "thresholds":
        model.setdefault("trait_sd", "1")  # release 0.1 had no such option, and gave everyone the same sd
    if model.get("family") == "race":
        run["config"]["data"].setdefault("resolution", 0)  # and it took all times as exact
    return Fit(posterior, run, summary)
