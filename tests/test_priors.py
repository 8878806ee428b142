"""Every proper prior integrates to one over its parameter's range."""

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import stats

from lnr_jax import InputError
from lnr_jax.consensus.priors import SortedGaps
from lnr_jax.regression.priors import make_prior

KINDS = {
    "normal(-0.4, 2)": stats.norm(-0.4, 2),
    "normal(-12, 1)": stats.norm(-12, 1),
    "student_t(3, 1, 2)": stats.t(3, 1, 2),
    "cauchy(1, 2)": stats.cauchy(1, 2),
    "half_normal(2)": stats.halfnorm(0, 2),
    "half_cauchy(2)": stats.halfcauchy(0, 2),
    "lognormal(0.3, 0.8)": stats.lognorm(0.8, 0, np.exp(0.3)),
    "exponential(2)": stats.expon(0, 0.5),
    "gamma(3, 2)": stats.gamma(3, 0, 0.5),
    "inv_gamma(3, 2)": stats.invgamma(3, 0, 2),
    "inv_gamma_variance(3, 2)": stats.gengamma(3, -2, 0, 2**0.5),
    "beta(2, 3)": stats.beta(2, 3),
    "uniform(-0.5, 3)": stats.uniform(-0.5, 3.5),
}


@pytest.mark.parametrize("text", KINDS)
def test_a_prior_is_its_distribution_cut_to_the_range(x64, text):
    points, whole = np.array([0.2, 0.55]), KINDS[text]
    for low, high in ((-np.inf, np.inf), (0, np.inf), (0, 1), (0.1, 0.6)):
        expected = whole.logpdf(points) - np.log(whole.sf(low) - whole.sf(high))
        np.testing.assert_allclose(
            make_prior([text], (), low, high).distribution().log_prob(points), expected, 1e-7, 1e-9
        )


@pytest.mark.parametrize(
    ("text", "density"), [("gamma(3, 2)", KINDS["gamma(3, 2)"].pdf(0.2)), ("uniform(0, 4)", 0.25), ("flat", 1)]
)
def test_a_bound_from_the_data_changes_the_support_but_not_the_density(x64, text, density):
    prior = make_prior([text], (2,), 0, ceiling=np.array([0.3, 0.5])).distribution()
    np.testing.assert_array_equal(prior.support.upper_bound, [0.3, 0.5])
    np.testing.assert_allclose(np.exp(prior.log_prob(0.2)), density)


def test_a_prior_whose_mass_in_the_range_rounds_to_zero_is_refused():
    with pytest.raises(InputError, match="no mass in the parameter's range"):
        make_prior(["normal(-50, 1)"], (), 0)


@pytest.mark.parametrize("gaps", [1, 2, 3])
def test_the_prior_on_sorted_thresholds_integrates_to_one(x64, gaps):
    axis, weights = np.polynomial.legendre.leggauss(40)
    grid = np.stack(np.meshgrid(*[7 * (axis + 1)] * gaps), -1)
    total = np.exp(SortedGaps(dist.Normal(0.3, 1), 1, gaps).log_prob(grid))
    for _ in range(gaps):
        total = total @ (7 * weights)
    assert total == pytest.approx(1, abs=1e-6)
