"""The workflow for a researcher's own NumPyro model, against one whose answers are exact."""

import pickle

import arviz_stats
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from support import z_limit

import lnr_jax
from lnr_jax import InputError

HEIGHTS = np.random.default_rng(0).normal(0.7, 1, (10, 3))
PAIRS = np.random.default_rng(1).normal(0.7, 1, (6, 2))
PRIOR_SD = 2.0


def one_mean(heights, pairs, centre=0.0, sd=PRIOR_SD):
    """One site broadcasts against its data, and the other has vectors for events and a name that netCDF refuses."""
    mean = numpyro.sample("mean", dist.Normal(centre, sd))
    numpyro.deterministic("twice", 2 * mean)
    numpyro.sample("heights", dist.Normal(mean, 1), obs=heights)
    with numpyro.handlers.scope(prefix="other"), numpyro.plate("pair", len(pairs)):
        numpyro.sample("pairs", dist.Normal(jnp.full(2, mean), 1).to_event(1), obs=pairs)


def fit_own(program, *args, **kwargs):
    return lnr_jax.fit_numpyro(program, *args, inference={"method": "hmc"}, progress=False, **kwargs)


@pytest.fixture(scope="module")
def fit():
    return fit_own(one_mean, HEIGHTS, PAIRS)


def exact_loo(left_out):
    variance = 1 / (PRIOR_SD**-2 + HEIGHTS.size + PAIRS.size - len(left_out))
    mean = variance * (HEIGHTS.sum() + PAIRS.sum() - sum(left_out))
    return stats.multivariate_normal(np.full(len(left_out), mean), np.eye(len(left_out)) + variance).logpdf(left_out)


def test_loo_is_the_exact_one_and_ranks_a_wrong_prior_last(fit):
    comparison = lnr_jax.compare({"wrong": fit_own(one_mean, HEIGHTS, PAIRS, centre=-1.0, sd=0.1), "right": fit})
    assert list(comparison.table.index) == ["right", "wrong"]
    observations = [*HEIGHTS.reshape(-1, 1), *PAIRS]
    # A log-likelihood moves by the residual times the mean's Monte Carlo error.
    mean = fit.summary().loc["mean"]
    errors = [(1 + abs(x - mean.estimate).sum()) * mean.sd / mean.ess_bulk**0.5 for x in observations]
    gaps = comparison.pointwise["right", "elpd_loo"] - [exact_loo(x) for x in observations]
    assert (gaps.abs() < z_limit(len(gaps)) * np.array(errors)).all()


def test_the_log_likelihood_has_a_variable_for_each_site_that_arviz_takes(fit):
    tree = fit.with_log_likelihood().posterior
    mean = tree["posterior"]["mean"].values[..., None, None]
    np.testing.assert_allclose(tree["log_likelihood"]["heights"], stats.norm(mean).logpdf(HEIGHTS), rtol=1e-5)
    np.testing.assert_allclose(tree["log_likelihood"]["other.pairs"], stats.norm(mean).logpdf(PAIRS).sum(-1), rtol=1e-5)
    assert arviz_stats.loo(tree, var_name="heights").n_data_points == HEIGHTS.size


def test_predictive_draws_follow_the_posterior_and_the_prior(fit):
    tree = fit.with_predictive(draws=2000).posterior
    np.testing.assert_array_equal(tree["observed_data"]["other.pairs"], PAIRS)
    for group, predicted in (("posterior", "posterior_predictive"), ("prior", "prior_predictive")):
        noise = (tree[predicted]["heights"] - tree[group]["mean"]).values
        assert noise.shape[2:] == HEIGHTS.shape
        assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3 / 3
    assert stats.kstest(tree["prior"]["twice"].values.ravel(), stats.norm(0, 2 * PRIOR_SD).cdf).pvalue > 1e-3 / 3


def test_it_is_saved_with_its_replicates_and_their_picture(fit, tmp_path):
    fit.save(tmp_path)
    report, opened = (tmp_path / "report.html").read_text("utf-8"), lnr_jax.load(tmp_path)
    assert "The data beside their replicates" in report and "could not be drawn" not in report
    assert opened.posterior["posterior_predictive"]["heights"].shape[2:] == HEIGHTS.shape
    with pytest.raises(InputError, match="does not hold its data and model"):
        lnr_jax.compare(opened, fit)


def test_fits_of_other_data_are_not_compared(fit):
    with pytest.raises(InputError, match="30 of their observations differ"):
        lnr_jax.compare(fit, fit_own(one_mean, HEIGHTS + 1, PAIRS))


def test_a_factor_is_no_observation_so_its_fit_is_saved_without_predictions(tmp_path):
    def program():
        with numpyro.plate("rows", 3):
            numpyro.factor("terms", -(numpyro.sample("x", dist.Normal()) ** 2))

    fit = fit_own(program)
    fit.save(tmp_path)
    assert "could not be drawn" not in (tmp_path / "report.html").read_text("utf-8")
    for step in (fit.with_predictive, fit.with_log_likelihood, lambda: lnr_jax.compare(fit)):
        with pytest.raises(InputError, match="terms are factors"):
            step()


def test_an_improper_prior_leaves_out_only_the_priors_draws_and_slow_sites_are_named(capsys, monkeypatch):
    def program(heights):
        mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
        with numpyro.plate("columns", 3):
            sd = numpyro.sample("sd", dist.LogNormal(0, 0.3))
        numpyro.sample("heights", dist.Normal(mean, sd), obs=heights)

    monkeypatch.setattr("lnr_jax.inference.sites.MAX_SHARED", 1)
    tree = lnr_jax.fit_numpyro(program, HEIGHTS, inference={"method": "hmc"}).with_predictive().posterior
    assert "posterior_predictive" in tree and "prior" not in tree
    said = capsys.readouterr().err
    assert "mixing may be slow: sd" in said and "write them non-centred: sd" in said


def test_a_later_change_to_its_data_or_globals_does_not_reach_a_fit_and_it_can_be_pickled():
    heights, noise = HEIGHTS.copy(), {"sd": 1.0}

    def program(heights):
        numpyro.sample("heights", dist.Normal(numpyro.sample("mean", dist.Normal()), noise["sd"]), obs=heights)

    fit = fit_own(program, heights)
    heights += 5
    noise["sd"] = 10.0
    tree = fit.with_log_likelihood().posterior
    expected = stats.norm(tree["posterior"]["mean"].values[..., None, None]).logpdf(HEIGHTS)
    np.testing.assert_allclose(tree["log_likelihood"]["heights"], expected, rtol=1e-5)
    assert pickle.loads(pickle.dumps(fit)).summary().equals(fit.summary())


def test_masked_observations_do_not_count_and_large_values_keep_their_digits(tmp_path):
    origin, seen = 2_459_000.1, np.arange(40) % 2 == 0
    days = np.where(seen, np.random.default_rng(0).normal(origin, 0.01, 40), 0)

    def program(days, seen):
        mean = numpyro.sample("mean", dist.Normal().mask(False))
        with numpyro.plate("rows", 40), numpyro.handlers.mask(mask=seen):
            numpyro.sample("days", dist.Normal(mean, 0.01), obs=days)

    fit = fit_own(program, days, seen, start={"mean": origin})
    others = (days.sum() - days[seen]) / 19
    exact = stats.norm(others, 0.01 * (20 / 19) ** 0.5).logpdf(days[seen])
    mean = fit.summary().loc["mean"]
    errors = (1 + abs(days[seen] - others) / 0.01) * 20**-0.5 / mean.ess_bulk**0.5
    assert (abs(lnr_jax.compare(fit).pointwise["fit 1", "elpd_loo"] - exact) < z_limit(20) * errors).all()
    fit.save(tmp_path)
    tree = lnr_jax.load(tmp_path).posterior
    assert "prior" not in tree and "could not be drawn" not in (tmp_path / "report.html").read_text("utf-8")
    assert (tree["observed_data"]["days"].notnull() == seen).all()
    assert (tree["posterior_predictive"]["days"].notnull() == seen).all()


def test_a_site_that_cannot_be_sampled_leaves_loo_and_the_report(tmp_path):
    def program(counts):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        numpyro.sample("counts", dist.Multinomial(counts.sum(-1), shares), obs=counts)

    fit = fit_own(program, np.random.default_rng(0).integers(1, 9, (12, 3)))
    fit.save(tmp_path)
    assert (tmp_path / "report.html").exists() and len(lnr_jax.compare(fit).pointwise) == 12
    with pytest.raises(InputError, match="cannot be sampled"):
        fit.with_predictive()


def test_a_soft_constraint_is_not_taken_for_an_observation():
    def program(heights):
        means = numpyro.sample("means", dist.Normal().expand([3]))
        numpyro.sample("sum", dist.Normal(0, 0.1), obs=means.sum())
        numpyro.sample("heights", dist.Normal(means), obs=heights)

    with pytest.raises(InputError, match="the terms of sum are"):
        lnr_jax.compare(fit_own(program, HEIGHTS))
