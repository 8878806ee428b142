"""The AR(1) density against multivariate normal integrals, and the order of trials as users give it."""

from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats
from support import build, race_trials, z_limit

import lnr_jax
from lnr_jax.race.quantiles import Latents

# A leading gap, an excluded trial, two absent ones, a time-out, a fast guess, a second block and a second person.
TINY = pd.DataFrame(
    [
        ("a", 1, 1, "skip", 0.50), ("a", 1, 2, "left", 0.62), ("a", 1, 3, "right", 0.95), ("a", 1, 4, "skip", 0.7),
        ("a", 1, 5, "", 1.10), ("a", 1, 8, "left", 0.34), ("a", 2, 9, "right", 0.80), ("a", 2, 10, "right", 0.70),
        ("b", 1, 1, "left", 0.75), ("b", 1, 2, "right", 0.15), ("b", 1, 3, "left", 0.58),
    ],
    columns=["person", "block", "trial", "response", "rt"],
)  # fmt: skip
ORDER = {
    "order": "trial",
    "block": "block",
    "exclude": "response == 'skip'",
    "timeout": "missing(response)",
    "deadline": 1.1,
}
MU, SIGMA, SHIFT, RATE = np.array([-0.6, -0.3]), np.array([0.45, 0.7]), 0.25, 0.1


def series_likelihood(series, rho):
    """Sum over which trials are contaminants; in each accumulator, a density of wins times an orthant of losses."""
    steps = np.arange(len(numbers := np.arange(series.trial.min(), series.trial.max() + 1)))
    spread = np.tril(rho ** np.abs(steps[:, None] - steps))
    series = series[series.response != "skip"]
    places, other = np.searchsorted(numbers, series.trial), stats.halfcauchy(scale=0.7)
    covariance, total = (spread @ spread.T)[np.ix_(places, places)], 0
    stray = np.where(series.response == "", other.sf(series.rt), other.pdf(series.rt) / 2)
    for raced in map(np.array, product([False, True], repeat=len(series))):
        if (series.rt[raced] <= SHIFT).any():
            continue
        term, y = np.where(raced, 1 - RATE, RATE * stray).prod(), np.log(np.maximum(series.rt.to_numpy() - SHIFT, 1e-9))
        for side, mu, sigma in zip(("left", "right"), MU, SIGMA, strict=True):
            won, z = raced & (series.response == side).to_numpy(), (y - mu) / sigma
            lost, mean, rest = raced & ~won, np.zeros(len(y)), covariance
            if won.any():
                term *= (
                    stats.multivariate_normal(cov=covariance[won][:, won]).pdf(z[won]) / (sigma * np.exp(y[won])).prod()
                )
                gain = covariance[:, won] @ np.linalg.inv(covariance[won][:, won])
                mean, rest = gain @ z[won], covariance - gain @ covariance[won]
            if lost.any():
                term *= stats.multivariate_normal(cov=rest[lost][:, lost], seed=0).cdf((mean - z)[lost])
        total += term
    return total


def terms_of(race, values, latents=None):
    with handlers.trace() as trace, handlers.substitute(data=values):
        race.program(race.arrays, latents)
    return trace["trials"]["fn"].log_factor, trace["trials"]["infer"]["person"]


@pytest.mark.parametrize("rho", [0.6, -0.5])
@pytest.mark.parametrize("loosened", [False, True])
def test_averaging_over_the_latents_gives_each_persons_likelihood(x64, rho, loosened):
    contaminants = {"rate": "1", "density": "half_cauchy(0.7)"}
    model = {"mu": "0 + accumulator", "sigma": "0 + accumulator", "shift": "1", "contaminants": contaminants}
    race = build(TINY.sample(frac=1, random_state=0), data=ORDER, ar1=True, **model)
    values = {"mu_accumulator": MU, "sigma": SIGMA, "shift": SHIFT, "contaminant_rate": RATE, "rho": rho}
    *shares, coin = np.random.default_rng(0).random((3, 200_000, len(race.halves.odd.filled)))
    latents = Latents(list(np.log(shares)), *((None, coin) if loosened else (coin < 0.5, None)))
    terms, person = jax.jit(jax.vmap(lambda latents: terms_of(race, values, latents)))(latents)
    for code, (_, rows) in enumerate(TINY.groupby("person")):
        own = np.asarray(person[0]) == code
        coins = 0 if loosened else race.halves.odd.filled.reshape(len(own), -1)[own].sum()
        weights = np.exp(np.asarray(terms)[:, own].sum(1)) * 2.0**coins
        expected = np.prod([series_likelihood(series, rho) for _, series in rows.groupby("block")])
        assert stats.sem(weights) < 0.01 * expected
        assert abs(weights.mean() - expected) < z_limit(8) * stats.sem(weights) + 1e-4 * expected


def test_at_rho_zero_the_density_and_gradient_are_those_of_independent_trials(x64):
    trials = (
        race_trials(np.random.default_rng(0), 3, 150)
        .assign(trial=np.tile(np.arange(150), 3))
        .sample(400, random_state=0)
    )
    model = {"mu": "accumulator + match * contrast", "sigma": "condition", "shift": "0 + person", "contaminants": False}
    plain, linked = (build(trials, data={"order": "trial"}, ar1=ar1, **model) for ar1 in (False, True))
    shares = np.log(np.random.default_rng(1).random((1, len(linked.halves.odd.filled))))
    found, expected = (
        jax.jit(
            jax.value_and_grad(lambda x, race=race, latents=latents: terms_of(race, x | {"rho": 0.0}, latents)[0].sum())
        )(plain.model.start)
        for race, latents in ((linked, Latents(list(shares), None)), (plain, None))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9), found, expected)


def test_simulated_residuals_are_those_of_the_whole_series_with_its_gaps():
    series = build(TINY, data=ORDER, mu="1").series
    spread, steps = series.carry(np.eye(9), 0.6), np.arange(8)
    whole = np.tril(0.6 ** np.abs(steps[:, None] - steps))
    covariance = spread @ spread.T
    np.testing.assert_allclose(covariance[:4, :4], (whole @ whole.T)[np.ix_([1, 2, 4, 7], [1, 2, 4, 7])])
    np.testing.assert_allclose(covariance[4:6, 3:7], [[0, 1, 0.6, 0], [0, 0.6, 1.36, 0]])


@pytest.mark.parametrize(
    ("data", "change", "message"),
    [
        ({"order": None, "block": []}, {}, "Name its column in data.order"),
        ({"order": None}, {}, "name data.order too"),
        ({"order": "trail"}, {}, "Did you mean 'trial'"),
        ({"block": []}, {"trial": lambda x: x.groupby(["person", "block"]).cumcount()}, "row 8.*in data.block"),
        ({}, {"trial": lambda x: x.trial * 10}, "no two trials are consecutive"),
        ({}, {"trial": lambda x: x.trial / 2}, "not a whole number"),
        ({}, {"trial": lambda x: x.trial.where(x.rt != 0.8)}, "row 7.*not a finite number"),
        ({"deadline": "rt"}, {"rt": lambda x: x.rt.where(x.response != "")}, "row 5.*time-out with no deadline"),
        ({"deadline": 1100}, {}, "Check its unit"),
        ({"deadline": 0.11}, {}, "100% of the answers came after"),
        ({"deadline": None}, {}, "need their deadline"),
        ({"timeout": "rt > 1", "deadline": "rt"}, {}, "the cut-off"),
        ({"timeout": None, "deadline": None}, {"rt": lambda x: x.rt.where(x.response != "")}, "as data.timeout"),
        ({"timeout": None, "deadline": 1.1}, {}, "data.timeout"),
        ({"timeout": "rt > 0"}, {}, "leaves no responses"),
    ],
)
def test_a_bad_order_or_deadline_is_refused(data, change, message):
    with pytest.raises(lnr_jax.InputError, match=message):
        build(TINY.assign(**change), data=ORDER | data, mu="1", ar1=True)


@pytest.mark.parametrize("method", ["numpyro", "variational"])
def test_engines_that_need_a_closed_form_are_refused(method):
    with pytest.raises(lnr_jax.InputError, match="closed-form"):
        lnr_jax.fit(lnr_jax.Race(mu="1", ar1=True), TINY, data=ORDER, inference={"method": method}, progress=False)


@pytest.mark.slow
def test_a_default_fit_recovers_rho_and_the_check_tells_it_from_independence(tmp_path):
    """With contaminants, time-outs, blocks and gaps."""
    truth = {"mu_accumulator": -0.2, "mu_match": -0.8, "sd_mu_Intercept|person": 0.2, "sigma": 0.5, "rho": 0.5}
    truth |= {"log_shift_Intercept": -1.2, "sd_log_shift_Intercept|person": 0.2, "logit_contaminant_rate_Intercept": -4}
    design = {"crossed": {"person": 8, "block": 4, "stimulus": ["left", "right"]}, "repeats": 50, "parameters": truth}
    data = {"order": "trial", "block": "block", "timeout": "missing(response)", "deadline": 1.1}
    model = lnr_jax.Race(mu="0 + accumulator + match + (1 | person)", sigma=1, ar1=True)
    trials, values = lnr_jax.simulate(model, data=data | {"simulate": design}, seed=0)
    assert 0.03 < trials.response.isna().mean() < 0.3
    trials = trials.sample(frac=0.9, random_state=0)
    fit = lnr_jax.fit(model, trials, data=data, progress=False)
    found = fit.summary().loc[["rho", "sigma", "mu_match", *(f"shift[{person}]" for person in range(1, 9))]]
    assert fit.converged
    assert ((found.estimate - values[found.index]).abs() < z_limit(len(found)) * found.sd).all()
    assert "dic" not in fit.run and "deviance" not in fit.posterior["sample_stats"]
    lags = fit.autocorrelation()
    assert list(lags.index) == list(range(1, 21))
    assert ((lags.observed - lags.predicted).abs() < z_limit(20) * lags.sd).all()
    fit.save(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "autocorrelation.csv", index_col=0), lags)
    pd.testing.assert_frame_equal(lnr_jax.load(tmp_path).autocorrelation(), lags)
    assert "Of log response times less their predicted value" in (tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(fit.plots.autocorrelation().axes[0].lines[0].get_ydata(), lags.observed)

    independent = lnr_jax.fit(model.model_copy(update={"ar1": False}), trials, data=data, progress=False)
    assert "At lag 1 it predicts" in repr(independent) and "Consider model.ar1" in repr(independent)


def test_a_derived_order_keeps_its_leading_gap_beside_nameless_columns(tmp_path):
    (tmp_path / "data.csv").write_text(TINY.to_csv(index=False).replace("\n", ",,\n"))
    derived = build(tmp_path / "data.csv", data=ORDER | {"order": "n", "derive": {"n": "trial + 100"}}, mu="1")
    assert list(derived.series.steps) == [2, 1, 2, 3, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(("mu", "derive", "series"), [("match + (1 | id)", {}, 3), ("match", {"person": 1}, 1)])
def test_a_simulated_order_follows_an_inferred_or_derived_person(mu, derive, series):
    design = {"crossed": {"id": 3, "stimulus": ["left", "right"]}, "repeats": 5, "parameters": {"rho": 0.5}}
    data = {"order": "trial", "derive": derive}
    trials, _ = lnr_jax.simulate(lnr_jax.Race(mu=mu), data=data | {"simulate": design})
    assert build(trials, data=data, mu=mu).series.audit() == f"Order: {series} series, with no gaps"


def test_deadlines_that_vary_by_block_are_not_taken_for_autocorrelation():
    trials = race_trials(np.random.default_rng(0), 1, 4000).assign(trial=np.arange(4000))
    trials = trials.assign(limit=np.where(trials.trial // 40 % 2, 0.6, 5))
    data = {"order": "trial", "timeout": "rt > limit", "deadline": "limit"}
    model = lnr_jax.Race(mu="accumulator + match * condition", contaminants=False)
    lags = lnr_jax.fit(model, trials, data=data, progress=False).autocorrelation()
    assert ((lags.observed - lags.predicted).abs() < z_limit(20) * lags.sd).all()
