import jax
import mpmath
import numpy as np
import pytest
from scipy import special

from lnr_jax.numerics.gamma import log_gamma
from lnr_jax.numerics.normal import log_survival

POINTS = [*np.linspace(-12, 12, 97), -1e-6, 1e-6, 9.3, 13.15, 15, 26.6, 37.6, 40, 300, 1e4, 1e8]


def derivatives(z):
    with mpmath.workdps(80):
        z = mpmath.mpf(float(z))
        hazard = mpmath.npdf(z) / mpmath.ncdf(-z)
        value = mpmath.log(mpmath.ncdf(-z)) if z > 0 else mpmath.log1p(-mpmath.ncdf(z))
        return [float(value), float(-hazard), float(-hazard * (hazard - z))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_value_and_two_derivatives_match_mpmath(x64, dtype):
    z = np.array(POINTS, dtype)
    functions = log_survival, jax.grad(log_survival), jax.grad(jax.grad(log_survival))
    ours = np.array([jax.jit(jax.vmap(function))(z) for function in functions]).T
    assert ours.dtype == dtype
    # Below zero the result is proportional to exp(-z^2 / 2), which magnifies the rounding of z^2.
    allowed = np.finfo(dtype).eps * (64 + np.minimum(z, 0) ** 2)
    assert (np.abs(ours / [derivatives(point) for point in z] - 1) < allowed[:, None]).all()


def test_known_tail_values(x64):
    np.testing.assert_allclose(log_survival(np.array([8.5, 15, 40])), [-39.19739643, -116.13138485, -804.60844201])


@pytest.mark.parametrize("z", [-np.inf, -1e30, -50.0])
def test_far_below_the_mean_everything_vanishes(z):
    assert [log_survival(z), jax.grad(log_survival)(z), jax.hessian(log_survival)(z)] == [0, 0, 0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-13)])
def test_log_gamma_and_its_slope_match_scipy(x64, dtype, tolerance):
    x = np.geomspace(1e-8, 1e12, 201).astype(dtype)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_gamma)))(x)
    np.testing.assert_allclose(value, special.gammaln(x.astype(float)), tolerance, tolerance)
    np.testing.assert_allclose(slope, special.digamma(x.astype(float)), tolerance, tolerance)
