"""The truncated normal against mpmath and SciPy, and the augmentation step against simulated races."""

import jax
import mpmath
import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM

from lnr_jax import truncated_normal
from lnr_jax.numerics.truncated import inverse_log_survival
from lnr_jax.race import augment

BOTH = pytest.mark.parametrize("dtype", [np.float32, np.float64])
BOUNDS = np.array([-np.inf, -40, -6, -1, 0, 0.7, 4, 5.5, 8.5, 9.3, 15, 26.6, 40])


@BOTH
def test_the_inverse_and_its_slope_match_mpmath(x64, dtype):
    log_p = -np.geomspace(1e-25, 1e6, 200).astype(dtype)
    z, slope = jax.jit(jax.vmap(jax.value_and_grad(inverse_log_survival)))(log_p)
    assert z.dtype == slope.dtype == dtype
    eps = np.finfo(dtype).eps
    # In float64 a Newton step passes on the error of log_survival, which is held to 64.
    allowed = eps * (8 if dtype is np.float32 else 64)
    with mpmath.workdps(80):
        for wanted, found, found_slope in zip(log_p.tolist(), z.tolist(), slope.tolist(), strict=True):
            mills = mpmath.ncdf(-found) / mpmath.npdf(found)
            newton_step = (mpmath.log(mpmath.ncdf(-found)) - wanted) * mills
            assert abs(newton_step) < allowed * max(1, abs(found))
            assert abs(found_slope / mills + 1) < eps * (64 + min(found, 0) ** 2)


@BOTH
def test_draws_follow_scipy_from_far_below_to_40_sds_above(x64, dtype):
    lower = (1 + 2 * BOUNDS).astype(dtype)
    draws = jax.jit(truncated_normal, static_argnames="shape")(jax.random.key(0), lower, 1, 2, shape=(100_000, 1))
    assert draws.dtype == dtype
    assert np.isfinite(draws).all() and (draws >= lower).all()
    for column, bound in zip(np.asarray(draws, float).T, BOUNDS, strict=True):
        assert stats.kstest(column, stats.truncnorm(bound, np.inf, 1, 2).cdf).pvalue > FALSE_ALARM / len(BOUNDS)


def test_draws_are_differentiable_at_a_fixed_quantile(x64):
    def draws(mean, sd):
        return truncated_normal(jax.random.key(1), BOUNDS, mean, sd)

    _, slope = jax.jvp(draws, (0.1, 1.2), (1.0, 0.5))
    np.testing.assert_allclose(slope, (draws(0.1 + 1e-6, 1.2 + 5e-7) - draws(0.1 - 1e-6, 1.2 - 5e-7)) / 2e-6, atol=1e-7)
    assert np.isfinite(jax.grad(lambda *x: draws(*x).sum(), (0, 1))(0.1, 1.2)).all()


@BOTH
@pytest.mark.parametrize("deadline", [np.inf, 0.9])
def test_augmented_races_have_their_unconditional_distribution(x64, dtype, deadline):
    """Hiding the losers and drawing them again must give back independent normals."""
    mu, sigma = np.array([-0.8, -0.3, 0.5], dtype), np.array([0.4, 0.7, 1.0], dtype)
    finish = np.random.default_rng(0).normal(mu, sigma, (4, 10_000, 3))
    rt = (0.2 + np.exp(finish.min(2))).astype(dtype)
    rt, response = np.minimum(rt, deadline), np.where(rt > deadline, -1, finish.argmin(2))
    keys = jax.random.split(jax.random.key(0), 4)
    drawn = np.asarray(jax.jit(jax.vmap(augment, (0, 0, 0, None, None, None)))(keys, rt, response, mu, sigma, 0.2))
    assert drawn.dtype == dtype
    answered = response >= 0
    np.testing.assert_allclose(drawn[answered, response[answered]], finish.min(2)[answered], atol=1e-5)
    assert (drawn.min(2) > np.log(rt - 0.2) - 1e-5).all()
    scores = ((drawn - mu) / sigma).reshape(-1, 3)
    for column in (*scores.T, scores.sum(1) / 3**0.5):
        assert stats.kstest(column, "norm").pvalue > FALSE_ALARM / 4


def test_nothing_bounds_an_absent_accumulator_or_a_trial_below_its_shift():
    rt, mu = np.repeat([5.0, 0.1], 5000), np.zeros(2)
    drawn = augment(jax.random.key(0), rt, 0, mu, 1.0, 0.3, available=np.array([True, False]))
    assert stats.kstest(np.concatenate([drawn[:, 1], drawn[5000:, 0]]), "norm").pvalue > FALSE_ALARM


def test_a_response_outside_the_race_or_a_blank_time_gives_nan():
    drawn = augment(jax.random.key(0), [0.8, 0.8, np.nan], [1, 2, -1], np.zeros(2), 0.5, [0.3, 0.3, 0.3])
    assert np.isnan(drawn).tolist() == [[False] * 2, [True] * 2, [True] * 2]
