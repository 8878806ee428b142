"""The updates of the step size and the trajectory lengths."""

import numpy as np
import pytest
from scipy import stats

from lnr_jax.inference import tuning
from lnr_jax.inference.tuning import GOOD_EFFICIENCY, SHORTEST_STEP, Tuning


@pytest.mark.parametrize("stiffness", [0.2, 3, 400])
def test_the_step_size_reaches_the_acceptance_rate_that_is_asked_for(stiffness):
    def acceptance(tuned):
        return np.full((4, 5), 2 * stats.norm.sf(stiffness * tuned.step_size**2))

    tuned = tuning.init(has_metropolis_steps=False)
    for _ in range(8):
        tuned = tuning.update_step_size(tuned, acceptance(tuned), 0.9)
    assert acceptance(tuned) == pytest.approx(0.9)


def test_one_stuck_chain_shortens_the_step_of_all_but_not_below_the_least():
    acceptance = np.full((40, 5), 0.99)
    assert tuning.update_step_size(Tuning(0.5, 0), acceptance, 0.9).step_size > 0.5
    acceptance[0] = np.nan
    assert tuning.update_step_size(Tuning(0.5, 0), acceptance, 0.9).step_size < 0.2
    assert tuning.update_step_size(Tuning(0.5, 0), acceptance, 0.9, least=0.4).step_size == 0.4


def test_slow_mixing_lengthens_trajectories_and_divergences_shorten_steps():
    def mean_duration(tuned):
        sizes, counts = tuning.trajectories(tuned, np.arange(2000))
        assert (sizes <= tuned.step_size).all()
        return (sizes * counts).mean()

    first = Tuning(0.5, 0)
    assert mean_duration(first) == pytest.approx(np.pi / 2, rel=0.01)
    assert tuning.update_for_mixing(first, GOOD_EFFICIENCY, diverging=False) == first
    slow = tuning.update_for_mixing(first, GOOD_EFFICIENCY / 2, diverging=False)
    assert mean_duration(slow) == pytest.approx(2**0.5 * np.pi / 2, rel=0.01)
    for _ in range(20):
        first = tuning.update_for_mixing(first, GOOD_EFFICIENCY, diverging=True)
    assert first == Tuning(SHORTEST_STEP, 0)
