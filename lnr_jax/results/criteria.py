"""PSIS-LOO (Vehtari and others, 2024) and WAIC for many observations at once, a piece at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float

from lnr_jax.inference.diagnostics import mean_ess
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.results.fitted import Fitted, Piece, draw_count

MIN_DRAWS = 100
_MAX_PARAMETERS = 2000  # enough for a mean efficiency

Each = Float[np.ndarray, " observations"]


class Criteria(NamedTuple):
    elpd_loo: Each
    pareto_k: Each
    lppd: Each
    p_waic: Each
    mean: Each  # of the log-likelihood


@jax.jit
def _pareto_fit(excess: Float[Array, "rows tail"]) -> tuple[Array, Array]:
    """Shape and scale by Zhang and Stephens's (2009) posterior mean, the shape shrunk to 0.5 as if by ten draws."""
    size = excess.shape[1]
    points = 30 + math.isqrt(size)
    spacing = (1 - np.sqrt(points / (np.arange(points) + 0.5))).astype(excess.dtype)
    grid = 1 / excess[:, -1:] + spacing / (3 * excess[:, int(size / 4 + 0.5) - 1, None])
    shapes = jnp.log1p(-grid[..., None] * excess[:, None]).mean(2)
    profile = jnp.nan_to_num(size * (jnp.log(-grid / shapes) - shapes), nan=-jnp.inf)
    rate = (jax.nn.softmax(profile, 1) * grid).sum(1)
    shape = jnp.log1p(-rate[:, None] * excess).mean(1)
    return (size * shape + 5) / (size + 10), -shape / rate


def pointwise_criteria(log_likelihood: Float[np.ndarray, "observations draws"], efficiency: float = 1.0) -> Criteria:
    draws = log_likelihood.shape[1]
    size = int(3 * math.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    values = np.partition(log_likelihood, size, 1)
    # The least likely draws have the largest weights, which are taken relative to the very largest.
    tail = np.sort(values[:, : size + 1], 1)[:, ::-1].astype(float)
    least, most, mean = tail[:, -1:], values.max(1, keepdims=True), values.mean(1, dtype=float)
    with np.errstate(all="ignore"):
        log_raw = least - tail
        cutoff, raw = np.split(np.exp(log_raw), [1], 1)
        excess = np.zeros((2 ** math.ceil(math.log2(len(raw))), size), np.float32)  # few shapes, few compilations
        excess[: len(raw)] = raw - cutoff
        shape, scale = (np.asarray(x, float)[: len(raw), None] for x in _pareto_fit(excess))
        quantiles = cutoff + scale * np.expm1(-shape * np.log1p(-(np.arange(size) + 0.5) / size)) / shape
        fitted = np.isfinite(quantiles).all(1, keepdims=True)
        smooth = np.where(fitted, np.minimum(quantiles, 1), raw)
        below_tail = values[:, size:]
        log_ratios = least.astype(values.dtype) - below_tail
        weight = np.exp(log_ratios).sum(1, dtype=float)
        weight += smooth.sum(1)
        weighted = draws - size + np.where(fitted, smooth / raw, 1).sum(1)
        lppd = most[:, 0] + np.log(np.exp(values - most).mean(1, dtype=float))
        centred = values - mean[:, None].astype(values.dtype)
        # With no fit, the weights are either all but equal, or so unequal that most of them vanish.
        pareto_k = np.where(fitted, shape, np.where(cutoff > 0.5, 0, np.inf))[:, 0]
        elpd = least[:, 0] + np.log(weighted / weight)
    return Criteria(elpd, pareto_k, lppd, np.vecdot(centred, centred) / (draws - 1), mean)


def relative_efficiency(posterior: xr.Dataset) -> float:
    """The parameters' mean ESS a draw, as ArviZ takes it."""
    if posterior.sizes["chain"] == 1:
        return 1.0
    flat = [x.values.reshape(*x.shape[:2], -1) for x in posterior.values()]
    step = -(-sum(x.shape[2] for x in flat) // _MAX_PARAMETERS)
    chosen = np.concatenate([x[..., ::step] for x in flat], 2).transpose(2, 0, 1)
    return float(mean_ess(chosen[np.isfinite(chosen).all((1, 2))]).mean() / draw_count(posterior))


def assess(fitted: Fitted) -> Criteria:
    """Memory holds five numbers an observation, and a piece a core."""
    found, efficiency = np.empty((len(Criteria._fields), fitted.size)), relative_efficiency(fitted.posterior)

    def fill(piece: Callable[[], Piece]) -> None:
        rows, values = piece()
        if len(rows):
            found[:, rows] = pointwise_criteria(values, efficiency)

    with start_runtime() as runtime:
        runtime.map(fill, fitted.pointwise(fitted.posterior))
    return Criteria(*found)
