"""The step size and trajectory lengths of the whitened engines, and the pure updates that adapt them."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

GOOD_EFFICIENCY = 0.3  # effective draws a draw, below which trajectories are lengthened
_QUARTER_TURN = math.pi / 2  # after this long, a standard normal's draw is independent of the last
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over the unit interval
_MAX_STEPS = 128
SHORTEST_STEP = 2 * _QUARTER_TURN / _MAX_STEPS  # below this, the limit on steps cuts trajectories short
_LONGEST_STEP = 1.5
_MAX_EXTRA_LENGTH = 12.0
_STUCK = 0.05  # a chain's acceptance rate


class Tuning(NamedTuple):
    step_size: float
    extra_length: float
    """A trajectory lasts 0.5 + u + extra_length * u^2 quarter turns, where u is uniform between 0 and 1."""


def init(*, has_metropolis_steps: bool) -> Tuning:
    """Return the first tuning. Metropolis steps add a cost to each iteration, which longer trajectories spread."""
    return Tuning(step_size=0.5, extra_length=1.5 if has_metropolis_steps else 0.0)


def trajectories(
    tuning: Tuning, iterations: Int[np.ndarray, " iterations"]
) -> tuple[Float[np.ndarray, " iterations"], Int[np.ndarray, " iterations"]]:
    """Return the size and the number of the steps at these iterations, which are the same for all chains."""
    u = iterations * _GOLDEN % 1
    duration = _QUARTER_TURN * (0.5 + u + tuning.extra_length * u * u)
    steps = np.minimum(np.ceil(duration / tuning.step_size), _MAX_STEPS).astype(int)
    return np.minimum(duration / steps, tuning.step_size), steps


def update_step_size(
    tuning: Tuning, acceptance: Float[np.ndarray, "chain draw"], aim: float, gain: float = 1.0, least: float = 0.0
) -> Tuning:
    """Move the step size towards the one whose acceptance rate is `aim`, by the share `gain` of the way in logs.

    The rate is about 2 Phi(-c step^2), which can be solved for the step.
    """
    rates = np.nan_to_num(acceptance).mean(1)
    # A chain that is stuck must slow the others down, or it would never leave.
    rate = rates.min() if rates.min() < _STUCK else rates.mean()
    ratio = math.sqrt(ndtri(aim / 2) / ndtri(np.clip(rate, 0.01, 0.9999) / 2))
    step_size = tuning.step_size * np.clip(ratio, 0.3, 1.5) ** gain
    return tuning._replace(step_size=float(np.clip(step_size, least, _LONGEST_STEP)))


def update_for_mixing(tuning: Tuning, efficiency: float, *, diverging: bool) -> Tuning:
    """Lengthen trajectories if the chains mix slowly, and shorten steps if they diverge or mix very slowly.

    Any step size and length leave the posterior unchanged, so the draws made so far stay valid.
    """
    extra_length = tuning.extra_length
    if efficiency < GOOD_EFFICIENCY:
        mean_length = (1 + extra_length / 3) * min(2, math.sqrt(GOOD_EFFICIENCY / efficiency))
        extra_length = min(_MAX_EXTRA_LENGTH, 3 * (mean_length - 1))
    step_size = tuning.step_size
    if diverging:
        step_size *= 0.7
    elif efficiency < GOOD_EFFICIENCY / 3:  # this often means a stiff region that chains can neither enter nor leave
        step_size *= 0.85
    return Tuning(max(step_size, min(tuning.step_size, SHORTEST_STEP)), extra_length)
