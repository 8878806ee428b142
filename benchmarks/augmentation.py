"""Time the drawing of losers' finishing times on one core, beside SciPy's truncnorm.

python benchmarks/augmentation.py
"""

import os
import timeit

import numpy as np
from common import shown
from scipy import stats

SIGMA, SHIFT = 0.5, 0.3
_SCIPY_MOST = 200_000  # draws to time it on, and to test ours with


def nanoseconds(function, latents: int) -> float:
    function()
    return float(np.median(timeit.repeat(function, number=1, repeat=15 if latents < 1e6 else 3))) / latents * 1e9


def measure(accumulators: int, dtype: str, trials: int = 66_960, chains: int = 4) -> dict:
    import jax

    from lnr_jax.race import augment

    rng = np.random.default_rng(0)
    mu = rng.normal(-0.5, 0.5, (chains, trials, accumulators)).astype(dtype)
    finish = mu[0] + SIGMA * rng.normal(size=mu.shape[1:])
    rt, response = (SHIFT + np.exp(finish.min(1))).astype(dtype), finish.argmin(1).astype(np.int32)
    lost = np.broadcast_to(np.arange(accumulators) != response[:, None], mu.shape)
    lower = ((np.log(rt - SHIFT)[:, None] - mu) / SIGMA)[lost][:_SCIPY_MOST]
    with jax.enable_x64(dtype == "float64"):
        step = jax.jit(jax.vmap(augment, (0, None, None, 0, None, None)))
        arguments = jax.device_put((jax.random.split(jax.random.key(0), chains), rt, response, mu, SIGMA, SHIFT))
        ours = nanoseconds(lambda: step(*arguments).block_until_ready(), lost.sum())
        scores = ((np.asarray(step(*arguments)) - mu) / SIGMA)[lost][:_SCIPY_MOST]
    scipy = nanoseconds(lambda: stats.truncnorm.rvs(lower, np.inf, random_state=rng), len(lower))
    if (p := stats.kstest(stats.truncnorm.sf(scores, lower, np.inf), "uniform").pvalue) < 1e-4:
        raise SystemExit(f"the losers' times have the wrong distribution: p = {p:.2g}")
    row = {"family": "race", "work": "augmentation", "precision": dtype, "observations": trials, "chains": chains}
    return row | {"ns": float(ours), "peer_ns": float(scipy), "ratio": float(scipy / ours)}


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX counts the cores
    for count in (2, 3, 8):
        for precision in ("float32", "float64"):
            shown({"accumulators": count} | measure(count, precision))
