"""What a race's own part of a record says in words."""

from statistics import NormalDist
from typing import Any

from lnr_jax.errors import listing

_FALSE_ALARM = 0.05  # over all lags


def prior_note(run: dict[str, Any]) -> str:
    names = run.get("rest_on_priors")
    if not names:
        return ""
    return (
        "These estimates rest on the prior, or on the rest of their group, since an accumulator that they describe "
        f"never won, as when a person makes no errors: {listing(names)}. run.json lists them as rest_on_priors."
    )


def autocorrelation_note(run: dict[str, Any]) -> str:
    rows = run.get("autocorrelation")
    if not rows:
        return ""
    limit = NormalDist().inv_cdf(1 - _FALSE_ALARM / 2 / len(rows))
    missed = [row for row in rows if abs(row["observed"] - row["predicted"]) > limit * row["sd"]]
    if not missed:
        return f"The model accounts for the autocorrelation of the response times, to lag {rows[-1]['lag']}."
    worst = max(missed, key=lambda row: abs(row["observed"] - row["predicted"]))
    advice = "AR(1) is not enough" if run["config"]["model"]["ar1"] else "Consider model.ar1"
    return (
        f"The model misses the autocorrelation of the response times at {len(missed)} of {len(rows)} lags. At lag "
        f"{worst['lag']} it predicts {worst['predicted']:.3f}, and the data have {worst['observed']:.3f}. "
        f"{advice}: intervals may be too narrow."
    )
