from itertools import pairwise

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, stats
from support import FALSE_ALARM, scipy_log_density, shared_file

from lnr_jax import LognormalRace, race

CASES = {
    "one": {"mu": [-0.5], "sigma": 0.4, "shift": 0.2},
    "two": {"mu": [-1.0, -0.2], "sigma": [0.5, 0.9], "shift": 0.3},
    "four": {"mu": [0.1, -0.3, 0.4, 0.0], "sigma": 0.6, "shift": 0.0},
    "one absent": {"mu": [-0.4, np.nan, 0.1], "sigma": [0.5, 1, 0.7], "shift": 0.1, "available": [True, False, True]},
}


def arguments(case):
    return {name: np.asarray(value) for name, value in CASES[case].items()}


def mpmath_log_density(response, rt, shift, *rest):
    """Log-survival if `response` is None."""
    total, log_time = 0, mpmath.log(rt - shift)
    for i, (mu, sigma) in enumerate(zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True)):
        z = (log_time - mu) / sigma
        total += mpmath.log(mpmath.npdf(z) / sigma) - log_time if i == response else mpmath.log(mpmath.ncdf(-z))
    return total


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("response", [0, 2, None])
def test_value_gradient_and_hessian_match_mpmath(x64, dtype, tolerance, response):
    def ours(x):
        if response is None:
            return race.log_survival(x[0], x[2:5], x[5:], x[1])
        return race.log_density(x[0], response, x[2:5], x[5:], x[1])

    def exact(*x):
        return mpmath_log_density(response, *x)

    compiled = jax.jit(lambda x: (ours(x), jax.grad(ours)(x), jax.hessian(ours)(x)))
    for rt in (0.26, 0.6, 3.0, 1200.0):  # z runs from -14 to 40
        point = np.array([rt, 0.25, -0.9, -0.3, 0.2, 0.2, 0.6, 0.35], dtype)
        orders, at = np.eye(8, dtype=int), [mpmath.mpf(float(x)) for x in point]
        with mpmath.workdps(60):
            gradient = [mpmath.diff(exact, at, tuple(order)) for order in orders]
            hessian = [[mpmath.diff(exact, at, tuple(a + b)) for a in orders] for b in orders]
            expected = [np.array(x, float) for x in (exact(*at), gradient, hessian)]
        for found, wanted in zip(compiled(point), expected, strict=True):
            assert found.dtype == dtype
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", CASES)
def test_density_integrates_to_one_and_to_the_survival(x64, case):
    given = arguments(case)
    total = jax.jit(lambda t: jnp.exp(race.log_density(t, jnp.arange(len(given["mu"])), **given)).sum())
    assert integrate.quad(total, 0, np.inf)[0] == pytest.approx(1, abs=1e-7)
    assert integrate.quad(total, 0.9, np.inf)[0] == pytest.approx(np.exp(race.log_survival(0.9, **given)), abs=1e-7)


@pytest.mark.parametrize("contaminated", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_simulated_trials_follow_the_density(x64, case, contaminated):
    extra = {"contaminant_rate": 0.2, "contaminant": dist.HalfCauchy(0.5)} if contaminated else {}
    distribution = LognormalRace(**arguments(case), **extra, validate_args=False)
    rt, response = np.asarray(distribution.sample(jax.random.key(1), (50_000,))).T
    edges, options = [0, 0.4, 0.5, 0.6, 0.8, 1.0, 1.4, np.inf], np.flatnonzero(np.isfinite(CASES[case]["mu"]))
    density = jax.jit(lambda t, option: jnp.exp(distribution.log_prob(jnp.stack([t, option]))))
    expected = [integrate.quad(density, a, b, (float(o),))[0] for o in options for a, b in pairwise(edges)]
    observed = np.concatenate([np.histogram(rt[response == option], edges)[0] for option in options])
    assert observed.sum() == len(rt)
    assert stats.chisquare(observed, np.array(expected) * len(rt)).pvalue > FALSE_ALARM


def test_broadcasting_and_vmap_match_scipy(x64):
    rng = np.random.default_rng(0)
    rt, response, shift = 0.4 + rng.random(50), rng.integers(3, size=50), 0.3 * rng.random(50)
    mu, sigma = rng.normal(size=(50, 3)), 0.3 + rng.random(3)
    expected = scipy_log_density(rt, response, mu, sigma, shift)
    np.testing.assert_allclose(race.log_density(rt, response, mu, sigma, shift), expected)
    np.testing.assert_allclose(jax.vmap(race.log_density, (0, 0, 0, None, 0))(rt, response, mu, sigma, shift), expected)
    assert race.log_density(rt[:, None], response[:, None], mu[:7], 0.5).shape == (50, 7)


def test_the_number_of_accumulators_may_vary_by_trial():
    absent = {"available": np.array([[1, 1, 1], [0, 1, 1]], bool)}
    mu = np.array([[0.0, -0.5, 0.3], [np.nan, -0.5, 0.3]])
    expected = [race.log_density(0.8, 2, mu[0], 0.5), race.log_density(0.8, 1, mu[1, 1:], 0.5)]
    np.testing.assert_allclose(race.log_density(0.8, 2, mu, 0.5, **absent), expected, rtol=1e-6)
    gradients = jax.grad(lambda *x: race.log_density(0.8, 2, *x, **absent).sum(), (0, 1))(mu, 0.5)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert race.log_density(0.8, 0, mu, 0.5, **absent)[1] == -np.inf


@pytest.mark.parametrize(("rt", "response"), [(0.3, 0), (0.1, 1), (np.inf, 0), (0.8, 2), (0.8, -1)])
def test_impossible_trials_leave_finite_derivatives_in_a_mixture(rt, response):
    def mixed(x):
        return race.contaminate(race.log_density(rt, response, x[:2], x[2], x[3]), x[4], -1.0)

    x = jnp.array([0.0, -0.5, 0.5, 0.3, 0.01])
    assert mixed(x) == pytest.approx(np.log(0.01) - 1)
    np.testing.assert_allclose(jax.grad(mixed)(x), [0, 0, 0, 0, 100], rtol=1e-5)
    assert np.isfinite(jax.hessian(mixed)(x)).all()


def test_survival_at_the_edges():
    def survival(mu):
        return race.log_survival(jnp.array([0.1, np.inf, np.nan]), mu, 0.5, 0.3)

    np.testing.assert_array_equal(survival(jnp.zeros(2)), [0, -np.inf, np.nan])
    assert not jax.jacfwd(survival)(jnp.zeros(2))[:2].any()


def test_distribution_shapes_and_pytree():
    distribution = LognormalRace(jnp.zeros((5, 3)), jnp.ones(3), jnp.zeros((4, 1)))
    value = distribution.sample(jax.random.key(0), (2,))
    assert (distribution.batch_shape, value.shape) == ((4, 5), (2, 4, 5, 2))
    np.testing.assert_allclose(jax.jit(lambda d: d.log_prob(value))(distribution), distribution.log_prob(value), 1e-5)
    assert distribution.expand((6, 4, 5)).sample(jax.random.key(0)).shape == (6, 4, 5, 2)


def test_log_likelihood_of_each_published_cogmod_draw(x64):
    draws = pd.read_csv(shared_file("reference/speed_acc.cogmod-draws.csv"))
    table = pd.read_csv(shared_file("data/speed_acc.csv")).query("id <= 3 and rt <= 2")
    speed, error = (table.condition == "speed").to_numpy(int), (table.response != table.stim_cat).to_numpy(int)

    def log_likelihood(x):
        mu, sigma, shift = x[:4].reshape(2, 2).T[speed], x[4:6], x[6:8][speed]
        model = LognormalRace(mu, sigma, shift, contaminant_rate=x[8], contaminant=dist.HalfNormal(0.2))
        return model.log_prob(np.stack([table.rt, error], -1)).sum()

    assert len(table) == 4620
    np.testing.assert_allclose(jax.lax.map(log_likelihood, draws.to_numpy()), draws.log_likelihood, rtol=0, atol=1e-4)
