"""Times that are known only to an interval."""

import warnings

import jax
import numpy as np
import numpyro
import pytest
from scipy import integrate, stats
from support import at_a_prior_draw, build, race_trials, scipy_log_density, study, z_limit

import lnr_jax
from lnr_jax import InputError, Race
from lnr_jax.race.withholding import log_answered_between

EXACT = race_trials(np.random.default_rng(0), people=6, each=150)
SIMPLE = {"mu": "match", "sigma": 1, "shift": 1}


def rounded(step, how=np.round):
    return EXACT.assign(rt=(how(EXACT.rt / step) * step).round(6))


def by_quadrature(earliest, latest, response, mu, sigma, shift):
    def density(log_time):
        return np.exp(scipy_log_density([np.exp(log_time)], [response], [mu], sigma, 0)[0] + log_time)

    start = np.log(earliest - shift) if earliest > shift else np.log(latest - shift) - 12
    return np.log(integrate.quad(density, start, np.log(latest - shift), epsabs=0, epsrel=1e-9)[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 2e-4)])
def test_the_chance_of_an_interval_is_the_integral_of_the_density(x64, dtype, tolerance):
    rng = np.random.default_rng(1)
    earliest = np.array([0, 0.25, 0.31, 0.5, 1.5, 9.5, 0.5, 0.1])
    latest = earliest + np.array([0.5, 0.06, 0.05, 1, 1, 1, 0.001, 30])
    arguments = earliest, latest, rng.integers(3, size=8), rng.normal(-0.5, 0.5, (8, 3)), rng.uniform(0.3, 1.2, (8, 3))
    expected = [by_quadrature(*own, 0.3) for own in zip(*arguments, strict=True)]
    typed = [x.astype(dtype) if x.dtype == float else x for x in arguments]
    np.testing.assert_allclose(log_answered_between(*typed, dtype(0.3)), expected, atol=tolerance, rtol=tolerance)

    def total(mu, sigma, shift):
        return lnr_jax.race.contaminate(log_answered_between(*typed[:3], mu, sigma, shift), 0.01, -3.0).sum()

    slopes = jax.jit(jax.grad(total, (0, 1, 2)))(*typed[3:], dtype(0.34))  # one interval now ends before the shift
    assert all(np.isfinite(slope).all() for slope in slopes)
    if dtype is np.float64:
        difference = (total(*typed[3:], 0.34 + 1e-6) - total(*typed[3:], 0.34 - 1e-6)) / 2e-6
        np.testing.assert_allclose(slopes[2], difference, rtol=1e-4)


@pytest.mark.parametrize(("rounding", "how", "below"), [("nearest", np.round, 0.1), ("down", np.floor, 0)])
def test_the_model_counts_intervals_contaminants_and_the_window_that_was_really_kept(x64, rounding, how, below):
    trials = rounded(0.2, how)[:150]
    data = {"resolution": 0.2, "rounding": rounding, "window": [0.3, 1.1]}
    race = build(trials, data=data, contaminants={"rate": "1", "density": "exponential(1)"}, **SIMPLE)
    ours, value = at_a_prior_draw(race)

    def chance(earliest, latest, response, key):
        mu = value["mu_Intercept"] + value["mu_match"] * (np.arange(2) == key)
        arguments = earliest, latest, response, mu, value["sigma"], value["shift"]
        own = np.exp(by_quadrature(*arguments)) if latest > value["shift"] else 0
        rate = value["contaminant_rate"]
        return (1 - rate) * own + rate * np.diff(stats.expon.cdf([earliest, latest]))[0] / 2

    kept = sum(chance(0.4 - below, 1.2 - below, response, 0) for response in (0, 1))
    cells = trials[trials.rt.between(0.3, 1.1)].value_counts(["rt", "response", "stimulus"])
    expected = sum(
        count * np.log(chance(rt - below, rt - below + 0.2, int(response == "right"), stimulus == "right") / kept)
        for (rt, response, stimulus), count in cells.items()
    )
    assert ours == pytest.approx(expected, rel=1e-5)


def test_only_a_coarse_step_is_found_and_it_raises_no_false_alarm():
    for step, found in ((0.001, None), (0.01, None), (0.1, 0.1), (0.25, 0.25)):
        rounding = build(rounded(step), **SIMPLE).trials.rounding
        assert (rounding and rounding.step) == found
    many = race_trials(np.random.default_rng(1), people=200, each=40)
    assert "Warning" not in "\n".join(study(Race(**SIMPLE), many.assign(rt=(many.rt * 5).round() / 5)).audit())
    assert "pile up" in "\n".join(study(Race(**SIMPLE), rounded(0.1).assign(rt=lambda x: x.rt.clip(0, 0.6))).audit())
    with pytest.raises(InputError, match="multiples of it"):
        build(EXACT, data={"resolution": 0.1})
    with pytest.raises(InputError, match="needs exact times"):
        build(rounded(0.1).assign(trial=range(900)), data={"order": "trial"}, ar1=True)


def test_simulated_times_are_rounded_as_declared():
    values = {"mu_Intercept": 0, "mu_match": -1, "sigma": 0.6, "shift": 0.3}
    data = {"simulate": {"crossed": {"person": 2, "stimulus": ["a", "b"]}, "repeats": 20, "parameters": values}}
    model = Race(contaminants=False, **SIMPLE)
    exact, coarse = (
        lnr_jax.simulate(model, data=data | own)[0].rt for own in ({}, {"resolution": 0.25, "rounding": "up"})
    )
    np.testing.assert_allclose(coarse, np.ceil(exact * 4) / 4)


def test_draws_that_are_not_finite_stop_a_fit():
    def program():
        numpyro.deterministic("huge", jax.numpy.exp(1e4 * numpyro.sample("x", numpyro.distributions.Normal())))

    with warnings.catch_warnings(action="ignore"):
        fit = lnr_jax.fit_numpyro(program, inference={"max_draws": 1000, "method": "hmc"}, progress=False)
    assert fit.run["diagnostics"]["draws"] == 500 and "not finite" in fit.verdict()


@pytest.mark.slow
def test_whole_seconds_give_the_fit_of_the_exact_times():
    values = {"mu_Intercept": 1.4, "mu_match": -0.85, "sigma": 0.6, "shift": 1.05, "contaminant_rate": 0.01}
    model = Race(contaminants={"rate": "1"}, **SIMPLE)
    design = {"crossed": {"person": 2, "stimulus": ["a", "b"]}, "repeats": 1000, "parameters": values}
    trials = lnr_jax.simulate(model, data={"simulate": design}, seed=1)[0]
    fit = lnr_jax.fit(model, trials.assign(rt=trials.rt.round()), data={"resolution": 1}, progress=False)
    summary = fit.summary().loc[list(values)]
    assert fit.converged and fit.fits_data
    assert ((summary.estimate - list(values.values())).abs() < z_limit(5) * summary.sd).all()
    deviance = -2 * fit.with_log_likelihood().posterior["log_likelihood"]["rt"].sum("trial")
    np.testing.assert_allclose(deviance, fit.posterior["sample_stats"]["deviance"], rtol=1e-4)
