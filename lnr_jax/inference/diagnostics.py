"""Rank-normalised R-hat and effective sample sizes (Vehtari and others, 2021), for many parameters at once.

They equal ArviZ's, which takes parameters one at a time and would cost more than the sampling.
"""

import numpy as np
from jaxtyping import Float
from scipy import fft
from scipy.special import ndtri

Draws = Float[np.ndarray, "parameters chains draws"]
PerParameter = Float[np.ndarray, " parameters"]


def _split(draws: Draws) -> Float[np.ndarray, "parameters half_chains half_draws"]:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], 1)


def _normal_scores(draws: Draws) -> Draws:
    flat = draws.reshape(len(draws), -1)
    count = flat.shape[1]
    order = flat.argsort(1) + count * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    # Refused proposals repeat a draw, and such ties share their mean rank.
    fresh = np.ones(flat.shape, bool)
    fresh[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    ranks = np.arange(count, dtype=np.int32)
    first = np.maximum.accumulate(ranks * fresh, 1)
    last = np.maximum.accumulate(ranks * np.roll(fresh, -1, 1)[:, ::-1], 1)[:, ::-1]  # counted from the end
    by_half_rank = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4)).astype(draws.dtype)
    scores = np.empty(flat.size, draws.dtype)
    scores[order] = by_half_rank.take(first + (count - 1) - last)
    return scores.reshape(draws.shape)


def _r_hat(draws: Draws) -> PerParameter:
    within, between = draws.var(2, ddof=1).mean(1), draws.mean(2).var(1, ddof=1)
    return np.sqrt(between / within + 1 - 1 / draws.shape[2])


def _ess(draws: Draws) -> PerParameter:
    _, chains, length = draws.shape
    means, padded = draws.mean(2), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - means[..., None], padded)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), padded)[:, :length] / length
    variance = covariance[:, :1]
    correlation = 1 - (variance * length / (length - 1) - covariance) / (variance + means.var(1, ddof=1)[:, None])
    correlation[:, 0] = 1
    # Geyer's rule: sum pairs of lags until one is negative, never letting a pair exceed the one before.
    even = correlation[:, : length - 2 : 2]
    pairs = even + correlation[:, 1 : length - 1 : 2]
    kept = np.logical_and.accumulate(pairs > 0, 1)
    kept[:, -1] = False
    end = np.arange(len(draws)), kept.sum(1)
    last = np.where((even[end] > 0) | (pairs[end] >= 0), even[end], 0)
    time = 2 * (np.minimum.accumulate(pairs, 1) * kept).sum(1) - 1 + last
    total = chains * length
    return np.where(variance[:, 0] > 0, total / np.maximum(time, 1 / np.log10(total)), total)


def mean_ess(draws: Draws) -> PerParameter:
    with np.errstate(divide="ignore", invalid="ignore"):
        return _ess(_split(draws))


def quantile(ordered: Float[np.ndarray, "parameters draws"], share: float) -> PerParameter:
    """NumPy's default, for draws that are sorted already."""
    below, part = divmod(share * (ordered.shape[1] - 1), 1)
    return (1 - part) * ordered[:, int(below)] + part * ordered[:, int(below) + (part > 0)]


def diagnose(draws: Draws) -> dict[str, PerParameter]:
    """Return `ess_bulk`, `ess_tail` and `r_hat`, which are NaN for a parameter that never moves."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ordered = np.sort(draws.reshape(len(draws), -1), 1)
        halves = _split(draws)
        scores = _normal_scores(halves)
        median = quantile(ordered if draws.shape[2] % 2 == 0 else np.sort(halves.reshape(len(draws), -1), 1), 0.5)
        deviations = halves - median[:, None, None]
        folded = _normal_scores(np.abs(deviations))
        tails = [
            _ess((halves <= ordered[:, int(share * (ordered.shape[1] - 1)), None, None]).astype(draws.dtype))
            for share in (0.05, 0.95)
        ]
        found = {
            "ess_bulk": _ess(scores),
            "ess_tail": np.minimum(*tails),
            "r_hat": np.maximum(_r_hat(scores), _r_hat(folded)),
        }
    return {name: np.where(ordered[:, 0] < ordered[:, -1], values, np.nan) for name, values in found.items()}
