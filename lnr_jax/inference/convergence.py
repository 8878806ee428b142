"""The rules that a converged MCMC fit meets."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from lnr_jax.inference.outcome import Verdict, per_unit

MIN_CHAINS = 4
USUAL_ESS = 400
SHARED_R_HAT = 1.01
MAX_R_HAT = 1.05
MAX_DIVERGENCE_RATE = 0.002


def per_unit_r_hat(count: int, chains: int) -> float:
    """What the largest of `count` R-hats exceeds one time in a hundred, when chains mix perfectly at an ESS of 400."""
    halves = 2 * chains
    excess = (chdtri(halves - 1, 0.01 / max(count, 1)) / (halves - 1) - 1) * halves / USUAL_ESS
    return float(np.clip(np.sqrt(1 + excess), SHARED_R_HAT, MAX_R_HAT))


def judge(summary: pd.DataFrame, posterior: xr.Dataset, divergences: int, iterations: int, min_ess: int) -> Verdict:
    """Return the verdict on convergence.

    `iterations` counts all chains' transitions after warm-up, including any thinned away.
    """
    chains = posterior.sizes["chain"]
    many = summary.variable.isin(per_unit(posterior))
    limit = per_unit_r_hat(many.sum(), chains)
    problems = []
    if chains < MIN_CHAINS:
        problems.append(f"convergence takes at least {MIN_CHAINS} chains to judge, not {chains}")
    if summary.ess_bulk.isna().all():
        return Verdict([*problems, "no parameter moved"])
    if not (finite := np.isfinite(summary.estimate)).all():
        problems.append(f"{finite.idxmin()} has draws that are not finite")
    for column, title in (("ess_bulk", "bulk"), ("ess_tail", "tail")):
        if (least := summary[column].min()) < min_ess:
            problems.append(f"{title} ESS is {int(least)} for {summary[column].idxmin()}, below {min_ess}")
    noise = max(1, USUAL_ESS / min_ess)  # only a recovery study's replicates ask for less
    for r_hat, usual in ((summary.r_hat[~many], SHARED_R_HAT), (summary.r_hat[many], limit)):
        if r_hat.max() > (most := 1 + noise * (usual - 1)):
            problems.append(f"R-hat is {r_hat.max():.4f} for {r_hat.idxmax()}, above {most:.3f}")
    if divergences > MAX_DIVERGENCE_RATE * iterations:
        problems.append(f"{divergences} of {iterations} transitions diverged, more than {MAX_DIVERGENCE_RATE:.1%}")
    figures = {
        "min_ess_bulk": float(summary.ess_bulk.min()),
        "min_ess_tail": float(summary.ess_tail.min()),
        "max_r_hat": float(summary.r_hat.max()),
        "slowest": summary.ess_bulk.idxmin(),
        "per_unit_r_hat_limit": limit,
        "divergences": divergences,
    }
    return Verdict(problems, figures)
