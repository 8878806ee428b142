"""Time the drawing of losers' finishing times on one core, beside SciPy's truncnorm.

python benchmarks/augmentation.py
"""

import os
import timeit

import numpy as np
from scipy import stats

CHAINS, TRIALS, SIGMA, SHIFT = 4, 66_960, 0.5, 0.3


def nanoseconds(function, latents: int) -> float:
    function()
    return float(np.median(timeit.repeat(function, number=1, repeat=15))) / latents * 1e9


def measure(accumulators: int, dtype: type) -> str:
    import jax

    from lnr_jax.race import augment

    rng = np.random.default_rng(0)
    mu = rng.normal(-0.5, 0.5, (CHAINS, TRIALS, accumulators)).astype(dtype)
    finish = mu[0] + SIGMA * rng.normal(size=mu.shape[1:])
    rt, response = (SHIFT + np.exp(finish.min(1))).astype(dtype), finish.argmin(1).astype(np.int32)
    lost = np.broadcast_to(np.arange(accumulators) != response[:, None], mu.shape)
    lower = ((np.log(rt - SHIFT)[:, None] - mu) / SIGMA)[lost]
    with jax.enable_x64(dtype is np.float64):
        step = jax.jit(jax.vmap(augment, (0, None, None, 0, None, None)))
        arguments = jax.device_put((jax.random.split(jax.random.key(0), CHAINS), rt, response, mu, SIGMA, SHIFT))
        ours = nanoseconds(lambda: step(*arguments).block_until_ready(), lost.sum())
        scores = ((np.asarray(step(*arguments)) - mu) / SIGMA)[lost]
    scipy = nanoseconds(lambda: stats.truncnorm.rvs(lower, np.inf, random_state=rng), lost.sum())
    p_value = stats.kstest(stats.truncnorm.sf(scores, lower, np.inf), "uniform").pvalue
    return f"{accumulators:12} {dtype.__name__:>9} {ours:10.1f} {scipy:9.1f} {scipy / ours:6.1f} {p_value:10.2f}"


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX counts the cores
    print("accumulators precision ns a loser  SciPy ns  ratio  KS p-value")
    for count in (2, 3, 8):
        for precision in (np.float32, np.float64):
            print(measure(count, precision))
