"""Estimates beside the true values that made their data: bias, coverage and ranks."""

from dataclasses import dataclass
from functools import partial, update_wrapper
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

from lnr_jax.errors import listing
from lnr_jax.inference.outcome import Outcome, per_unit
from lnr_jax.inference.summary import row_names
from lnr_jax.results.csv import write_csv
from lnr_jax.results.drawing import COLOURS, FAINT, finish, panels, plain, scatter
from lnr_jax.results.folder import RECORD, check_folder, staged
from lnr_jax.results.report import draw_all, render
from lnr_jax.results.storage import inputs_of, write_record

LEVEL = 0.01  # of the test of uniform ranks, over all parameters
MAX_TROUBLED = 0.1  # the share of replicates that may be refused or unconverged
_MAX_ELEMENTS = 100  # of a pooled variable, kept from one replicate
_NO_SPREAD = 1e-9
_ENOUGH = 100  # replicates, for a calibration to mean much
_MAX_PANELS, _BINS = 24, 10


def score_replicate(outcome: Outcome, truth: xr.Dataset, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each parameter. A pooled variable's come in random order, since the test of ranks takes the first."""
    pooled, parts = per_unit(outcome.posterior), []
    for name, variable in outcome.posterior.items():
        if name not in truth or truth[name].ndim != variable.ndim:
            continue
        true = pd.Series(truth[name].values.ravel(), row_names(truth[name])).reindex(names := row_names(variable))
        # A parameter that a constraint fixes, such as a middle deviation, has no sd and nothing to recover.
        free = outcome.summary.sd.reindex(names, fill_value=0).fillna(1) > _NO_SPREAD
        chosen = np.flatnonzero(true.notna() & free)
        chosen = rng.permutation(chosen)[:_MAX_ELEMENTS] if name in pooled else chosen
        draws, true = variable.values.reshape(-1, len(names))[:, chosen], true.iloc[chosen]
        below, tied = (draws < true.to_numpy(draws.dtype)).sum(0), (draws == true.to_numpy(draws.dtype)).sum(0)
        part = outcome.summary.loc[true.index, ["estimate", "sd", "lower", "upper"]].rename_axis("element")
        rank = (below + rng.random(len(chosen)) * (tied + 1)) / (len(draws) + 1)
        parts.append(part.assign(parameter=f"{name}[*]" if name in pooled else true.index, truth=true, rank=rank))
    return pd.concat(parts).reset_index().assign(converged=outcome.verdict.converged)


def _uniformity(ranks: pd.Series) -> float:
    """The ranks show a bias, and their distances from the middle a posterior that is too wide or too narrow."""
    return min(1.0, 2 * min(stats.ks_1samp(x, lambda u: u).pvalue for x in (ranks, abs(2 * ranks - 1))))


def _describe(own: pd.DataFrame) -> pd.Series:
    errors, covered = own.estimate - own.truth, own.truth.between(own.lower, own.upper).where(own.lower.notna())
    by_replicate = pd.DataFrame({"error": errors, "covered": covered.astype(float)}).groupby(own.replicate).mean()
    varies = own.truth.nunique() > 2 and own.estimate.nunique() > 2
    return pd.Series({
        "truth": own.truth.mean(), "bias": errors.mean(), "bias_se": by_replicate.error.sem(),
        "rmse": np.sqrt((errors**2).mean()), "mean_sd": own.sd.mean(), "coverage": by_replicate.covered.mean(),
        "coverage_se": by_replicate.covered.sem(), "correlation": own.estimate.corr(own.truth) if varies else np.nan,
    })  # fmt: skip


@dataclass(frozen=True, repr=False)
class Recovery:
    replicates: pd.DataFrame
    """A row for each replicate and parameter."""
    run: dict[str, Any]

    def _firsts(self) -> pd.DataFrame:
        """Return one element a replicate, since those of one data set are not independent."""
        return self.replicates.drop_duplicates(["replicate", "parameter"])

    def summary(self) -> pd.DataFrame:
        """A row for each parameter. A calibration adds `rank_p`, from the test of uniform ranks."""
        table = self.replicates.groupby("parameter", sort=False).apply(_describe)
        if self.run["calibration"]:
            table["rank_p"] = self._firsts().groupby("parameter")["rank"].agg(_uniformity)
        return table

    def _miscalibrated(self) -> list[str]:
        p = self.summary()["rank_p"].sort_values() if self.run["calibration"] else pd.Series()
        return list(p.index[p * len(p) < LEVEL])

    def _troubled(self) -> bool:
        return self.run["unconverged"] + len(self.run["refused"]) > MAX_TROUBLED * self.run["replicates"]

    @property
    def passed(self) -> bool:
        return not (self._troubled() or self._miscalibrated())

    def verdict(self) -> str:
        run, wrong = self.run, self._miscalibrated()
        counts = f"Of {run['replicates']} replicates, {run['unconverged']} did not converge"
        counts += f" and {len(run['refused'])} were refused"
        if wrong:
            return f"Calibration FAILS: the true values' ranks are not uniform for {listing(wrong)}. {counts}."
        if self._troubled():
            remedy = "Use priors or true values that give real-looking data, or more inference.max_draws."
            return f"UNRELIABLE. {counts}. {remedy}"
        if run["calibration"] and run["replicates"] < _ENOUGH:
            return f"No miscalibration was found, but under {_ENOUGH} replicates show only a gross one. {counts}."
        return f"{'Calibration passes: no departure from uniform ranks was found. ' * run['calibration']}{counts}."

    def notes(self) -> list[str]:
        reasons = [f"Replicate {number} was refused: {reason}" for number, reason in self.run["refused"].items()]
        fixed = "This is no calibration: ranks need be uniform only for MCMC fits of values drawn from the priors."
        return [*[fixed] * (not self.run["calibration"]), *reasons[:3]]

    @property
    def plots(self) -> SimpleNamespace:
        """Functions that return matplotlib figures."""
        return SimpleNamespace(**{f.__name__: update_wrapper(partial(f, self), f) for f in (estimates, ranks)})

    def save(self, folder: Path | str, *, overwrite: bool = False) -> None:
        check_folder(Path(folder), inputs_of(self.run), overwrite=overwrite)
        with staged(Path(folder), inputs_of(self.run), overwrite=overwrite) as stage:
            write_csv(self.summary(), stage / "recovery.csv")
            write_csv(self.replicates.set_index("replicate"), stage / "replicates.csv")
            if self.run["config"]["report"]:
                page = render("recovery", study=self, pictures=draw_all(vars(self.plots)))
                (stage / "report.html").write_text(page, "utf-8")
            files = sorted(file.name for file in stage.iterdir())
            record = {"passed": self.passed, "verdict": self.verdict(), **self.run, "files": files}
            write_record(stage / RECORD, record)

    def __repr__(self) -> str:
        table = self.summary().to_string(max_rows=60, index_names=False, float_format="{:.3f}".format, na_rep="")
        return "\n\n".join([table, *self.notes(), self.verdict()])


def _shown(study: Recovery, parameters: list[str] | None) -> list[str]:
    """Return the parameters named; or else the miscalibrated, then one element of each variable, then the rest."""
    names = study.summary().index
    wanted = dict.fromkeys([*study._miscalibrated(), *names[~names.str.split("[").str[0].duplicated()], *names])
    return parameters or [name for name in names if name in list(wanted)[:_MAX_PANELS]]


def estimates(study: Recovery, parameters: list[str] | None = None) -> Figure:
    """Estimates against the truth.

    Where the truth is the same in every replicate, a line marks it among the estimates.
    """
    figure, axes = panels(len(names := _shown(study, parameters)), 4, 1.9)
    for ax, name in zip(axes, names, strict=True):
        own = study.replicates[study.replicates.parameter == name]
        if own.truth.nunique() > 1:
            scatter(ax, own.estimate.to_numpy(), own.truth.to_numpy())
            ax.axline((own.truth.iloc[0],) * 2, slope=1, color=FAINT, lw=1, zorder=0)
        else:
            ax.hist(own.estimate, "sturges", color=COLOURS[5])
            ax.axvline(own.truth.iloc[0], color=COLOURS[1], label="truth")
        ax.set_title(plain(name, 34), fontsize=8)
    return finish(figure, "estimate", "truth, or number of replicates")


def ranks(study: Recovery, parameters: list[str] | None = None) -> Figure:
    """The truth's rank among the posterior draws.

    A slope is a bias, a valley a posterior that is too narrow, and a hill one that is too wide. If the ranks are
    uniform, 99% of the bars end in the grey band.
    """
    figure, axes = panels(len(names := _shown(study, parameters)), 4, 1.5, sharex=True)
    for ax, name in zip(axes, names, strict=True):
        own = (firsts := study._firsts())["rank"][firsts.parameter == name]
        ax.axhspan(*stats.binom.interval(0.99, len(own), 1 / _BINS), color="#e5e5e5")
        ax.stairs(*np.histogram(own, _BINS, (0, 1)), fill=True, color=COLOURS[0], alpha=0.7)
        ax.set_title(plain(name, 34), fontsize=8)
    return finish(figure, "share of the draws below the truth", "replicates")
