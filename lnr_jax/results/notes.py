"""What a fit's record says in words, after the estimates."""

from statistics import NormalDist
from typing import Any

_FALSE_ALARM = 0.05  # over all lags


def dic_note(run: dict[str, Any]) -> str:
    if "dic" not in run:
        return ""
    return f"DIC is {run['dic']:.1f} (Monte Carlo error {run['dic_mcse']:.1f}), with pD {run['p_d']:.1f}."


def autocorrelation_note(run: dict[str, Any]) -> str:
    if not (rows := run.get("autocorrelation")):
        return ""
    limit = NormalDist().inv_cdf(1 - _FALSE_ALARM / 2 / len(rows))
    if not (missed := [row for row in rows if abs(row["observed"] - row["predicted"]) > limit * row["sd"]]):
        return f"The model accounts for the autocorrelation of the response times, to lag {rows[-1]['lag']}."
    worst = max(missed, key=lambda row: abs(row["observed"] - row["predicted"]))
    advice = "AR(1) is not enough" if run["config"]["model"]["ar1"] else "Consider model.ar1"
    return (
        f"The model misses the autocorrelation of the response times at {len(missed)} of {len(rows)} lags. At lag "
        f"{worst['lag']} it predicts {worst['predicted']:.3f}, and the data have {worst['observed']:.3f}. "
        f"{advice}: intervals may be too narrow."
    )
