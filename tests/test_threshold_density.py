import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpyro import handlers, sample
from ratings_oracle import KINDS, probabilities
from scipy import stats
from support import FALSE_ALARM

from lnr_jax import ScaledThreshold, thresholds

DEVIATIONS = {2: [0.0], 4: [-1.0, 0.0, 1.5], 5: [-2.0, -0.5, 0.5, 1.2]}


def test_the_papers_worked_values():
    scaled = thresholds.scale_thresholds(1.0, jnp.array([-1, 0, 1.5]), jnp.array([2, 0.5]))
    np.testing.assert_allclose(scaled, [[-1, 1, 4], [0.5, 1, 1.75]])
    for constraint, expected in (("median", 2), ("sum", 1.25)):
        midpoint, deviation = thresholds.split_thresholds([-2, 1.5, 2.5, 3], constraint)
        assert (midpoint, deviation[0]) == (expected, -2 - expected)
    above = 1 - np.exp(thresholds.category_log_probs(jnp.array([-1.0, 1, 4]), 1, 1, [-1, 0, 1.5], 2)).cumsum(1)
    np.testing.assert_allclose(np.diag(above), 0.5, 1e-6)


def test_the_median_is_by_position_and_ignores_padding():
    assert thresholds.split_thresholds([[0, 5, 1, np.inf], [3, 0, 1, 9]])[0].tolist() == [5, 0.5]


@pytest.mark.parametrize(("variant", "logit"), KINDS)
def test_every_variant_follows_its_definition(x64, variant, logit):
    trait, style = np.random.default_rng(0).lognormal(0, 0.7, (2, 50, 1)) - [[[1.5]], [[0]]]
    padded = np.array([d + [np.inf] * (4 - len(d)) for d in DEVIATIONS.values()])
    ours = np.exp(thresholds.category_log_probs(trait, 1.3, 0.4, padded, style, variant=variant, logit=logit))
    for j, (categories, deviation) in enumerate(DEVIATIONS.items()):
        expected = probabilities(variant, logit, trait[:, 0], 1.3, 0.4, np.array(deviation), style[:, 0])
        np.testing.assert_allclose(ours[:, j], np.pad(expected, ((0, 0), (0, 5 - categories))), 1e-9, 1e-15)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize(("trait", "style"), [(0.5, 1), (-300, 1), (90, 2), (0.1, 1e-6), (3, 40), (0, 0.24), (0, 0.26)])
def test_tails_and_narrow_categories_match_mpmath(x64, dtype, tolerance, trait, style):
    def exact(trait, style):
        above = [1 / (1 + mpmath.exp(style * d - trait)) for d in (-0.5, 0.5)]
        return mpmath.log(above[0] - above[1])

    def ours(point):
        return thresholds.log_prob(2, point[0], 1, 0, jnp.array(DEVIATIONS[5], dtype), point[1])

    point = jnp.array([trait, style], dtype)
    found = [ours(point), *jax.grad(ours)(point), *jax.hessian(ours)(point).ravel()]
    with mpmath.workdps(200):
        orders = (0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)
        expected = [float(mpmath.diff(exact, point.tolist(), order)) for order in orders]
    assert found[0].dtype == dtype
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize("logit", ["cumulative", "adjacent"])
def test_missing_answers_add_nothing_and_impossible_ones_have_no_probability(x64, logit):
    def log_prob(parameters, response):
        return thresholds.log_prob(jnp.array(response), *parameters, logit=logit)

    parameters = 0.3, 1.2, 0.1, jnp.array([-1, 0, 1.5, jnp.inf]), 0.8
    assert log_prob(parameters, [-1, np.nan, 4, 9, -2, 0.5]).tolist() == [0, 0, *[-np.inf] * 4]
    with_blank, without = (jax.grad(lambda p, r=r: log_prob(p, r).sum())(parameters) for r in ([0, np.nan, 3], [0, 3]))
    assert np.isfinite(np.hstack(without)).all()
    np.testing.assert_allclose(np.hstack(with_blank), np.hstack(without), 1e-12)


@pytest.mark.parametrize(("variant", "logit"), KINDS[:3])
def test_the_distribution_samples_its_own_probabilities(variant, logit):
    arguments = jnp.array([-0.5, 1.0]), 1.3, 0.2, np.array(DEVIATIONS[5]), 0.7
    distribution = jax.jit(lambda d: d)(ScaledThreshold(*arguments, variant=variant, logit=logit))
    draws = handlers.seed(sample, 0)("y", distribution, sample_shape=(20_000,))
    expected = probabilities(variant, logit, *arguments)
    assert (distribution.batch_shape, draws.shape) == ((2,), (20_000, 2))
    np.testing.assert_allclose(np.exp(distribution.log_prob(jnp.arange(5)[:, None])).T, expected, 1e-5)
    for own, shares in zip(draws.T, expected, strict=True):
        assert stats.chisquare(np.bincount(own), shares * len(own)).pvalue > FALSE_ALARM / 2
