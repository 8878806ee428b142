"""The engines on models with exact answers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from support import assert_same_moments, moments, z_limit

import lnr_jax
from lnr_jax.inference import sites
from lnr_jax.inference.effects import StandIn, transport, unskew
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.sites import factor_by_person

# Half of the people are measured well and half hardly at all, so neither centring nor non-centring suits.
ERRORS = np.tile([0.05, 3.0], 6)
SCORES = np.random.default_rng(0).normal(1, np.hypot(0.6, ERRORS))


def scores_model(errors, scores):
    mean, sd = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("sd", dist.HalfNormal(1))
    with numpyro.plate("people", len(errors)):
        ability = numpyro.sample("ability", dist.Normal(mean, sd))
        numpyro.sample("score", dist.Normal(ability, errors), obs=scores)


def exact_scores_posterior():
    """By quadrature over mean and sd, with the abilities integrated out."""
    mean, sd = (x.reshape(-1, 1) for x in np.meshgrid(np.linspace(-3, 5, 400), np.linspace(0.005, 4, 400)))
    weight = (
        stats.norm(mean, np.hypot(sd, ERRORS)).pdf(SCORES).prod(1)
        * stats.norm.pdf(mean / 5)[:, 0]
        * stats.norm.pdf(sd)[:, 0]
    )
    variance = 1 / (sd**-2 + ERRORS**-2)
    centre = np.hstack([mean, sd, variance * (mean / sd**2 + SCORES / ERRORS**2)])
    first, second = (np.average(x, 0, weight) for x in (centre, centre**2 + np.pad(variance, ((0, 0), (2, 0)))))
    return pd.DataFrame({"mean": first, "sd": np.sqrt(second - first**2)})


def fit_scores(**inference):
    return lnr_jax.fit_numpyro(scores_model, ERRORS, scores=SCORES, plate="people", inference=inference, progress=False)


def assert_exact(fit):
    draws = fit.posterior["posterior"]
    assert fit.converged
    assert_same_moments(moments(np.dstack([draws["mean"], draws["sd"], draws["ability"]])), exact_scores_posterior())


@pytest.mark.parametrize("vectorise_chains", [False, True])
@pytest.mark.parametrize("method", ["hmc", "nuts", "numpyro"])
def test_each_engine_finds_the_exact_posterior(method, vectorise_chains):
    assert_exact(fit_scores(method=method, vectorise_chains=vectorise_chains, min_ess=2000))


def test_sites_too_large_for_the_arrow_are_still_sampled_exactly(monkeypatch):
    monkeypatch.setattr(sites, "MAX_BLOCK", 0)
    assert_exact(fit_scores(min_ess=2000))


def test_the_seed_decides_the_draws():
    first, again, other = (fit_scores(method="hmc", seed=seed).posterior["posterior"]["sd"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert (first.values[:, :100] != other.values[:, :100]).all()


def test_a_short_run_says_that_it_has_not_converged():
    with pytest.warns(lnr_jax.ConvergenceWarning, match="ESS"):
        fit = fit_scores(method="hmc", max_draws=33)
    assert not fit.converged
    assert fit.posterior["posterior"].sizes["draw"] == fit.posterior["sample_stats"].sizes["draw"] == 33


@pytest.mark.parametrize("correlated", [False, True])
def test_effects_carry_their_jacobian(x64, correlated):
    rng = np.random.default_rng(0)
    mean, half, z = rng.normal(size=3), rng.normal(size=(4, 3, 3)), rng.normal(size=(4, 3))
    root = np.diag([0.5, 1e-3, 2]) @ (np.tril(rng.normal(size=(3, 3)), -1) * correlated + np.eye(3))
    prior = (
        dist.MultivariateNormal(mean, scale_tril=root) if correlated else dist.Normal(mean, np.diag(root)).to_event(1)
    )
    stand_in = StandIn(*rng.normal(size=(2, 4, 3)), half @ half.mT)
    found, terms = transport(prior.expand((4,)), z, stand_in)
    jacobian = np.stack(
        [transport(prior.expand((4,)), z + unit, stand_in)[0].value - found.value for unit in np.eye(3)], 2
    )
    np.testing.assert_allclose(found.root, jacobian, atol=1e-12)
    np.testing.assert_allclose(terms, prior.log_prob(found.value) + np.linalg.slogdet(jacobian)[1])


def test_skewed_effects_carry_their_jacobian_and_can_be_undone(x64):
    rng = np.random.default_rng(0)
    half, z = rng.normal(size=(1, 3, 3)), 4 * rng.normal(size=(1, 3))
    prior = dist.MultivariateNormal(rng.normal(size=3), scale_tril=np.array([[0.5, 0, 0], [0, 1, 0], [0, 0.4, 2]]))
    skewed = partial(
        transport, prior.expand((1,)), stand_in=StandIn(*rng.normal(size=(2, 1, 3)), half @ half.mT), skewed=True
    )
    (found, terms), jacobian = skewed(z), jax.jacobian(lambda z: skewed(z[None])[0].value[0])(z[0])
    np.testing.assert_allclose(terms, prior.log_prob(found.value) + np.linalg.slogdet(jacobian)[1])
    np.testing.assert_allclose(np.linalg.solve(found.root[0], unskew(np.asarray(found.value - found.mean))[0]), z[0])
    assert not np.allclose(jacobian, found.root[0], atol=0.01)


def test_chains_in_separate_modes_stop_early(monkeypatch):
    def program():
        x = numpyro.sample("x", dist.Normal(0, 10))
        numpyro.factor("two modes", -50 * (jnp.abs(x) - 5) ** 2)

    monkeypatch.setattr(
        "lnr_jax.inference.whitened.disperse", lambda *_: [np.array([x]) for x in (-5.0, 5.0, 5.0, 5.0)]
    )
    with pytest.warns(lnr_jax.ConvergenceWarning, match="still far apart after 750 draws"):
        lnr_jax.fit_numpyro(program, start={"x": 5}, progress=False)


def test_jumps_weigh_separated_modes_correctly():
    """The modes are 12 sds apart, which no trajectory crosses."""
    share = np.array([0.2, 0.5, 0.9])

    def program(share):
        with numpyro.plate("person", 3):
            x = numpyro.sample("x", dist.ImproperUniform(dist.constraints.real, (), ()))
        terms = jnp.logaddexp(jnp.log1p(-share) - x**2 / 2, jnp.log(share) - (x - 12) ** 2 / 2)
        factor_by_person("modes", terms, jnp.arange(3))

    outcome = run_engine(
        Model(program, share, "person", multimodal="x", whitens_well=True),
        lnr_jax.Inference(draws=5000),
        Progress(show=False),
    )
    found = moments(outcome.posterior["x"] > 6)
    assert (found.mcse_mean < 0.04).all()
    assert (np.abs(found["mean"] - share) < z_limit(3) * found.mcse_mean).all()


def test_variational_is_trusted_where_it_is_right():
    x = np.random.default_rng(0).normal(2, 1, (200, 2))
    y = x @ [1.0, -0.5] + np.random.default_rng(1).normal(size=200)

    def program():
        numpyro.sample("y", dist.Normal(x @ numpyro.sample("b", dist.Normal(0, 1).expand([2])), 1), obs=y)

    fit = lnr_jax.fit_numpyro(program, inference={"method": "variational", "draws": 4000}, progress=False)
    covariance = np.linalg.inv(x.T @ x + np.eye(2))
    assert fit.converged
    assert_same_moments(
        moments(fit.posterior["posterior"]["b"]), {"mean": covariance @ x.T @ y, "sd": np.diag(covariance) ** 0.5}
    )


def test_variational_is_distrusted_where_it_is_wrong():
    def banana():
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.sample("y", dist.Laplace(x**2, 0.3))

    with pytest.warns(lnr_jax.ConvergenceWarning, match="Do not trust"):
        lnr_jax.fit_numpyro(banana, inference={"method": "variational"}, progress=False)


def test_discrete_sites_are_refused():
    with pytest.raises(lnr_jax.InputError, match="'coin' is discrete"):
        lnr_jax.fit_numpyro(lambda: numpyro.sample("coin", dist.Bernoulli(0.5)), progress=False)


def test_gibbs_is_refused_without_a_family():
    with pytest.raises(lnr_jax.InputError, match="conjugate"):
        fit_scores(method="gibbs")
