"""What a fit found: its draws, its record and its tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.inference.summary import row_names
from lnr_jax.results.notes import convergence_verdict, fit_verdict, notes


def stored_table(table: pd.DataFrame) -> xr.Dataset:
    """Titles are attributes, since netCDF restricts names."""
    columns = {f"column_{i}": ("row", x.to_numpy(), {"title": name}) for i, (name, x) in enumerate(table.items())}
    return xr.Dataset(columns, {"row": ("row", table.index.to_numpy(), {"title": table.index.name})})


@dataclass(frozen=True, repr=False)
class Result:
    posterior: xr.DataTree
    """ArviZ's tree, with `posterior` and, for MCMC, `sample_stats`. It also holds data and `tables`."""
    run: dict[str, Any]
    """The contents of run.json: the verdict, timings, resolved config, versions and data audit."""
    _summary: pd.DataFrame

    @property
    def converged(self) -> bool:
        return self.run["converged"]

    @property
    def fits_data(self) -> bool | None:
        """Whether the model reproduces the data; None if that was not checked."""
        return self.run.get("fits_data")

    @property
    def misfits(self) -> list[str]:
        """A sentence for each way in which it does not, with the size of the gap and what to try."""
        return list(self.run.get("misfits", []))

    def summary(self) -> pd.DataFrame:
        """A row for each parameter: posterior mean or ML estimate, sd or standard error, 95% interval, diagnostics."""
        return self._summary.copy()

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return a table for people and for each other grouping, with a row for each member; then a family's others."""
        stored = {
            name.removeprefix("table_"): pd.DataFrame(
                {x.attrs["title"]: x.values for x in group.data_vars.values()},
                pd.Index(group["row"].values, name=group["row"].attrs["title"]),
            )
            for name, group in self.posterior.children.items()
            if name.startswith("table_")
        }
        estimates = {title: self._table(dim) for title, dim in self.run["groupings"].items()}
        return stored | estimates | {title: stored[title].join(estimates[title]) for title in stored.keys() & estimates}

    def _table(self, dim: str) -> pd.DataFrame:
        draws, columns = self.posterior["posterior"].to_dataset(), {}
        for variable in (x for x in draws.values() if dim in x.dims):
            names = np.reshape(row_names(variable), variable.shape[2:])
            by_column = np.moveaxis(names, variable.dims.index(dim) - 2, -1).reshape(-1, draws.sizes[dim])
            for title, rows in zip(row_names(variable.isel({dim: 0})), by_column, strict=True):
                found = self._summary.reindex(rows)
                columns[title] = found["estimate"].to_numpy()
                columns |= {
                    f"{title} {statistic}": found[statistic].to_numpy() for statistic in ("sd", "lower", "upper")
                }
        return pd.DataFrame(columns, pd.Index(draws[dim].values, name=dim))

    def autocorrelation(self) -> pd.DataFrame:
        """The response times' observed and predicted autocorrelation by lag. It is empty without `data.order`."""
        rows = self.run.get("autocorrelation")
        return pd.DataFrame(rows).set_index("lag") if rows else pd.DataFrame()

    def notes(self) -> list[str]:
        """The criteria, tests and checks of the model, in words."""
        return notes(self.run)

    def verdict_on_convergence(self) -> str:
        return convergence_verdict(self.run, "")

    def verdict(self) -> str:
        """Whether the fit converged, whether the model fits the data, and if not, what to do."""
        return "\n".join([self.verdict_on_convergence(), fit_verdict(self.run), *(f"- {x}" for x in self.misfits)])

    def population(self) -> pd.DataFrame:
        """The rows of the summary that are not per person, per item or per cell."""
        prefixes = tuple(f"{name}[" for name in self.run["per_unit"])
        return self._summary[~self._summary.index.str.startswith(prefixes)]

    def table_text(self) -> str:
        """The population's estimates for a terminal, without the many correlations, and then the notes."""
        table = self.population()
        table = table.loc[~table.index.str.startswith("cor_"), ["estimate", "sd", "lower", "upper"]]
        text = table.to_string(max_rows=60, index_names=False, float_format="{:#.4g}".format)
        compared = (
            [pd.DataFrame(self.run["candidates"]).round(3).to_string(index=False)] if "candidates" in self.run else []
        )
        return "\n\n".join([text, *compared, *self.notes()])

    def __repr__(self) -> str:
        return f"{self.table_text()}\n{self.verdict()}"
