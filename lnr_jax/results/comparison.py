"""Several fits of the same data, side by side."""

import math
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.special import chdtrc

from lnr_jax.errors import InputError, listing
from lnr_jax.results.criteria import MIN_DRAWS, Criteria, assess
from lnr_jax.results.fitted import Fitted, draw_count

_UNSTABLE_WAIC = 0.4  # an observation's variance of log-likelihood


@dataclass(frozen=True, repr=False)
class Comparison:
    table: pd.DataFrame
    """A row for each fit, the best first."""
    tests: pd.DataFrame
    """Likelihood-ratio tests of the nested pairs among maximum likelihood fits."""
    pointwise: pd.DataFrame
    """For MCMC fits, each observation's `elpd_loo` and `pareto_k`, in the order of the first fit's data."""
    notes: list[str]
    converged: bool = True
    """Whether all the fits did."""

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.1f}".format, index_names=False, na_rep="")
        tests = [self.tests.to_string(index=False, float_format="{:.4g}".format)] if len(self.tests) else []
        return "\n\n".join([table, *tests, *self.notes])


def _where_they_differ(first: pd.DataFrame, second: pd.DataFrame) -> str:
    def values(column: pd.Series) -> np.ndarray:
        return np.sort(pd.util.hash_pandas_object(column, index=False).to_numpy())

    columns = [name for name in first if (values(first[name]) != values(second[name])).any()]
    return f" in their {listing(columns)}" if columns else ""


def _alignments(fits: dict[str, Fitted]) -> dict[str, Int[np.ndarray, " observations"]]:
    """Return each fit's own place for each of the first fit's observations."""
    (first, reference), hashes = next(iter(fits.items())), {}
    for name, fitted in fits.items():
        hashes[name] = pd.util.hash_pandas_object(fitted.identity(), index=False).to_numpy()
        if (fitted.unit, fitted.size) != (reference.unit, reference.size):
            cause = f"one has {reference.size:,} {reference.unit}s and the other {fitted.size:,} {fitted.unit}s"
        elif (np.sort(hashes[name]) != np.sort(hashes[first])).any():
            cause = f"{(~np.isin(hashes[name], hashes[first])).sum():,} of their {fitted.unit}s differ"
            cause += _where_they_differ(reference.identity(), fitted.identity())
        else:
            continue
        raise InputError(
            f"{first} and {name} are fits of different data: {cause}. Fit both to the same rows, with the same "
            "exclusions, labels, scale and window."
        )
    rank = np.argsort(np.argsort(hashes[first], kind="stable"))
    return {name: np.argsort(own, kind="stable")[rank] for name, own in hashes.items()}


def _dic(fitted: Fitted, criteria: Criteria) -> dict[str, float]:
    """The fit's own, or else with the deviance at the means of the reported parameters."""
    if "dic" in fitted.run:
        return {name: fitted.run[name] for name in ("dic", "p_d")}
    pieces = fitted.pointwise(fitted.posterior.mean(("chain", "draw"), keepdims=True))
    p_d = 2 * (sum(piece()[1].sum(dtype=float) for piece in pieces) - criteria.mean.sum())
    return {"dic": p_d - 2 * criteria.mean.sum(), "p_d": p_d}


def _by_cross_validation(fits: dict[str, Fitted], places: dict[str, np.ndarray]) -> Comparison:
    first, rows, pointwise = next(iter(fits.values())), {}, dict[tuple[str, str], np.ndarray]()
    notes = [
        f"LOO leaves out {first.left_out}. A higher elpd is better, and a lower WAIC or DIC. An elpd_diff that is "
        "within 4, or within two diff_se, of zero is no clear preference."
    ]

    def error(values: np.ndarray) -> float:
        return math.sqrt(len(values) * values.var(ddof=1))

    for name, fitted in fits.items():
        found, most = assess(fitted), min(0.7, 1 - 1 / math.log10(draw_count(fitted.posterior)))
        loo, high, unstable = found.elpd_loo.sum(), (found.pareto_k > most).sum(), (found.p_waic > _UNSTABLE_WAIC).sum()
        rows[name] = {
            "elpd_loo": loo, "se": error(found.elpd_loo), "p_loo": found.lppd.sum() - loo, "high_k": high,
            "waic": 2 * (found.p_waic - found.lppd).sum(), "p_waic": found.p_waic.sum(), **_dic(fitted, found),
        }  # fmt: skip
        pointwise |= {(name, key): getattr(found, key)[places[name]] for key in ("elpd_loo", "pareto_k")}
        doubts = {f"LOO (Pareto k above {most:.2f})": high, "WAIC": unstable}
        notes += [
            f"In {name}, {what} is unreliable for {count:,} of {fitted.size:,} {fitted.unit}s and may flatter."
            for what, count in doubts.items()
            if count
        ]
    table = pd.DataFrame.from_dict(rows, "index").sort_values("elpd_loo", ascending=False).rename_axis("fit")
    differences = [pointwise[name, "elpd_loo"] - pointwise[table.index[0], "elpd_loo"] for name in table.index]
    table.insert(2, "elpd_diff", [x.sum() for x in differences])
    table.insert(3, "diff_se", [error(x) for x in differences])
    return Comparison(table, pd.DataFrame(), pd.DataFrame(pointwise, first.observed.indexes.get(first.unit)), notes)


def _by_likelihood(fits: dict[str, Fitted]) -> Comparison:
    if weighted := [name for name, fitted in fits.items() if "aic" not in fitted.run]:
        raise InputError(
            f"AIC, BIC and likelihood-ratio tests do not hold under the sampling weights of {listing(weighted)}. Use "
            "the intervals of the parameters in which the models differ, and the fit's own test of the style."
        )
    columns = ["log_likelihood", "parameters", "aic", "bic"]
    table = pd.DataFrame([[x.run[key] for key in columns] for x in fits.values()], pd.Index(fits, name="fit"), columns)
    table = table.assign(aic_diff=table.aic - table.aic.min(), bic_diff=table.bic - table.bic.min())
    tests = []
    for small, large in permutations(fits, 2):
        df = int(table.parameters[large] - table.parameters[small])
        if df > 0 and (at_zero := fits[small].special_case_of(fits[large])) is not None:
            statistic = max(0.0, 2 * (table.log_likelihood[large] - table.log_likelihood[small]))
            p = np.mean([chdtrc(x, statistic) if x else 0.0 for x in (df, df - at_zero)]) if statistic else 1.0
            tests.append({"smaller": small, "larger": large, "statistic": statistic, "df": df, "p": p})
            tests[-1]["boundary"] = bool(at_zero)
    notes = [
        "People's scores are integrated out, so the criteria concern the answers of a new person. A lower AIC or BIC "
        "is better.",
        "Where the smaller model holds a variance at zero (boundary), p is from the half-and-half mixture of "
        "chi-squares." if any(test["boundary"] for test in tests) else "",
        "" if tests or len(fits) == 1 else "No pair was recognised as nested, so there is no likelihood-ratio test.",
    ]  # fmt: skip
    return Comparison(table.sort_values("aic"), pd.DataFrame(tests), pd.DataFrame(), list(filter(None, notes)))


def compare_fitted(fits: dict[str, Fitted]) -> Comparison:
    for name, fitted in fits.items():
        if fitted.why_no_pointwise:
            raise InputError(f"{name} has no LOO, WAIC or DIC, since {fitted.why_no_pointwise}.")
    places, by_ml = _alignments(fits), [name for name, fitted in fits.items() if fitted.run["method"] == "mml"]
    if 0 < len(by_ml) < len(fits):
        raise InputError(
            f"only {listing(by_ml)} used maximum likelihood, whose criteria are not those of MCMC. Fit all with one "
            "inference.method."
        )
    for name, fitted in () if by_ml else fits.items():
        if fitted.run["method"] == "variational" or draw_count(fitted.posterior) < MIN_DRAWS:
            raise InputError(f"{name} needs at least {MIN_DRAWS} draws by MCMC for its criteria. Fit it again.")
    found = _by_likelihood(fits) if by_ml else _by_cross_validation(fits, places)
    if failed := [name for name, fitted in fits.items() if not fitted.run["converged"]]:
        warning = f"NOT CONVERGED: {listing(failed)}. Do not report this comparison."
        return replace(found, notes=[*found.notes, warning], converged=False)
    return found
