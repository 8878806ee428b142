"""Predictive draws, and predictions for conditions, against simulation by NumPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from support import FALSE_ALARM, fitted, race_trials, run, z_limit

import lnr_jax
from lnr_jax import InputError, Race
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.deadlines import infer_deadlines
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.outcomes import Recording, expected_outcomes
from lnr_jax.race.series import Series
from lnr_jax.race.trials import Trials
from lnr_jax.race.window import Window


@pytest.mark.parametrize("family", ["race", "consensus", "thresholds"])
def test_predictive_groups_are_arvizs_and_resemble_the_data(family):
    tree = fitted(family).with_predictive().posterior
    name = "rt" if family == "race" else "response"
    observed, replicates = tree["observed_data"][name], tree["posterior_predictive"][name]
    assert replicates.dims == tree["prior_predictive"][name].dims == ("chain", "draw", *observed.dims)
    assert tree["posterior"].to_dataset().sel(draw=replicates.draw).sizes["draw"] == 25
    assert set(tree["prior"]) >= set(tree["posterior"]) - {"deviance"}
    for statistic in (np.mean, np.std):
        made = statistic(replicates.values, axis=2)
        assert abs(statistic(observed.values) - made.mean()) < z_limit(2) * made.std()
    assert tree["prior_predictive"][name].mean(observed.dims).std() > 3 * replicates.mean(observed.dims).std()


def test_replicated_trials_keep_to_the_design():
    fit = fitted("race")
    made, design = fit.with_predictive(400).posterior, fit.fitted.table.frame
    rt, response = (made["posterior_predictive"][name].values.reshape(400, -1) for name in ("rt", "response"))
    assert rt.min() >= 0.4 and rt.max() == np.float32(1.1)
    assert ((response == -1) == (rt == np.float32(1.1))).mean() > 0.9999
    assert not (response == 2)[:, design.options == 2].any() and (response == 2).any()
    assert stats.kstest(made["prior"]["log_sigma_Intercept"].values.ravel(), stats.norm(-0.5).cdf).pvalue > FALSE_ALARM


@pytest.fixture(scope="module")
def fit():
    """Three people, crossed with items, and with a covariate that differs on every trial."""
    trials = race_trials(np.random.default_rng(0), people=3, each=400).assign(note="private")
    trials = trials.assign(frequency=np.exp(trials.contrast), group=np.where(trials.person < "p3", "a", "b"))
    trials = trials.assign(item=np.arange(1200) % 50)
    model = Race(
        mu="match + match:condition + match:logs + group + (1 | person) + (0 + match | item)",
        sigma="match + (1 | person)",
        shift="1",
        contaminants={"rate": "1", "density": "half_normal(2)"},
        contrasts={"condition": "treatment(hard)"},
        priors={"contaminant_rate": "beta(50, 1000)"},
    )
    data, short = {"derive": {"logs": "center(log(frequency))"}}, {"draws": 50, "warmup": 75}
    with warnings.catch_warnings(action="ignore"):
        return lnr_jax.fit(model, trials, data=data, inference=short, report=False, progress=False), trials


def brute_force(fit, trials, rng, contaminants):
    """Whether a response is correct, and its ms, on every trial under every draw; from the reported names alone."""
    draws = fit.posterior["posterior"].to_dataset().stack(sample=("chain", "draw"))
    v = {name: x.transpose(..., "sample").squeeze() for name, x in draws.items()}
    person, item = {"person": trials.person.to_numpy()}, {"item": trials.item.astype(str).to_numpy()}
    easy, second, logs = (x.to_numpy()[:, None] for x in (trials.condition == "easy", trials.group == "b", trials.logs))
    wrong = v["mu_Intercept"].values + v["mu_group"].values * second + v["mu_Intercept|person"].sel(person).values
    right = wrong + v["mu_match"].values + v["mu_match:condition"].values * easy + v["mu_match:logs"].values * logs
    right = right + v["mu_match|item"].sel(item).values
    sigma = np.exp(v["log_sigma_Intercept"].values + v["log_sigma_Intercept|person"].sel(person).values)
    z = rng.normal(size=(2, 10, *right.shape))
    right, wrong = right + sigma * np.exp(v["log_sigma_match"].values) * z[0], wrong + sigma * z[1]
    correct, rt = right < wrong, v["shift"].values + np.exp(np.minimum(right, wrong))
    stray = contaminants & (rng.random(rt.shape) < v["contaminant_rate"].values)
    return np.where(stray, rng.random(rt.shape) < 0.5, correct), 1000 * np.where(stray, np.abs(2 * z[0]), rt)


@pytest.mark.parametrize("race_only", [False, True])
@pytest.mark.parametrize("wanted", [{"condition": "easy"}, {"frequency": 5.0, "group": "a"}, {"person": "p2"}])
def test_predictions_equal_simulation_from_the_same_draws(fit, wanted, race_only):
    (fit, trials), rng = fit, np.random.default_rng(0)
    rows = trials.query(" and ".join(f"{x} == '{wanted[x]}'" for x in wanted.keys() & {"group", "person"}) or "rt > 0")
    rows = rows.assign(**wanted).assign(logs=lambda x: np.log(x.frequency) - trials.contrast.mean())
    correct, ms = brute_force(fit, rows, rng, not race_only)
    found, timed = fit.predict(wanted, race_only=race_only).droplevel(list(wanted)), ms <= 1000 * fit.fitted.time_limit
    measures = {"accuracy": (correct, ms > 0), "mean_rt_ms": (ms, timed), "error_rt_ms": (ms, timed & ~correct)}
    for name, (values, chosen) in measures.items():
        by_draw, error = values.mean((0, 1), where=chosen), values[chosen].std() / chosen.sum() ** 0.5
        assert abs(found.estimate[name] - by_draw.mean()) < z_limit(18) * error, name
        if "person" in wanted:  # for whom no weights on people widen the interval
            noise = error * len(by_draw) ** 0.5
            assert abs(np.hypot(found.sd[name], noise) - by_draw.std()) < z_limit(18) * error, name


def test_the_interval_allows_for_having_sampled_the_people_and_the_estimate_has_no_noise(fit):
    table = fit[0].predict({"person": None, "condition": "easy"}).xs("mean_rt_ms", level=-1)
    first, second = (fit[0].predict({"condition": "easy"}, seed).loc["easy", "mean_rt_ms"] for seed in (0, 1))
    assert first.estimate == second.estimate and first.sd != second.sd
    between = table.estimate.var(ddof=0) / (len(table) + 1)  # of a mean under flat Dirichlet weights
    slack = z_limit(2) * (2 / 200) ** 0.5
    assert (1 - slack) * between < first.sd**2 < (1 + slack) * (between + (table.sd**2).mean())


def test_observed_is_the_raw_mean_and_contrasts_are_from_the_models_reference(fit):
    fit, trials = fit
    correct = trials.response == trials.stimulus
    raw = {"accuracy": correct, "correct_rt_ms": 1000 * trials.rt[correct], "share[left]": trials.response == "left"}
    levels, contrast = fit.predict("condition").observed, fit.contrast("condition").observed
    for name, values in raw.items():
        means = values.groupby(trials.condition).mean()
        assert levels["hard", name] == pytest.approx(means["hard"])
        assert contrast["easy - hard", name] == pytest.approx(means["easy"] - means["hard"])
    assert fit.predict({"frequency": 1234}).observed.isna().all()
    assert fit.predict({"person": None, "group": None}).index.droplevel(-1).nunique() == 3


@pytest.mark.parametrize("race_only", [False, True])
def test_predictions_far_beyond_the_data_are_finite(fit, race_only):
    table = fit[0].contrast({"frequency": [1, 1e-300, 1e300]}, race_only=race_only)
    assert np.isfinite(table.drop(columns="observed")).all(axis=None) and "accuracy" in table.index.levels[-1]


@pytest.mark.parametrize("nogo", [None, 2])
@pytest.mark.parametrize("sigmas", [[0.5, 0.5, 0.5], [0.15, 2.5, 1.0]])
def test_a_trials_outcomes_under_a_window_and_a_deadline_equal_simulation(nogo, sigmas):
    rng, count, mu, one = np.random.default_rng(0), 2_000_000, np.array([-0.8, 0.3, -0.2]), np.ones(1)
    finish = 0.2 + np.exp(mu + np.array(sigmas) * rng.normal(size=(count, 3)))
    stray = rng.random(count) < 0.1
    rt = np.where(stray, 0.6 * np.abs(rng.standard_cauchy(count)), finish.min(1))
    option = np.where(stray, rng.integers(3, size=count), finish.argmin(1))
    silent = (rt > 0.9) | (option == nogo)
    kept = silent | (rt >= 0.35)
    choice, timed = np.where(silent, -1 if nogo is None else nogo, option)[kept], (~silent & (rt <= 0.7))[kept]
    chosen = choice == np.arange(3)[:, None]

    window = Window(0.35 * one, np.inf * one)
    trials = Trials(one, np.zeros(1, int), [*"abc"], None, None, 0.9 * one, nogo, None, window, None)
    recording = Recording.of(trials, ContaminantTimes("half_cauchy(0.6)", one), 0.7)
    values = [np.full((1, 1), x, np.float32) for x in (*mu, *sigmas, 0.2, 0.1)]
    found = expected_outcomes(TrialParameters(values[:3], values[3:6], *values[6:]), recording, nogo)
    for ours, terms in zip(found, (chosen, chosen & timed, (chosen & timed) * rt[kept], choice < 0), strict=True):
        assert (np.abs(np.ravel(ours) - terms.mean(-1)) <= z_limit(40) * terms.std(-1) / kept.sum() ** 0.5).all()


def test_under_ar1_a_trial_inherits_the_variance_of_those_before_it():
    rng, count = np.random.default_rng(0), 200_000
    series = Series(np.array([2, 0, 3, 1]), np.array([1, 1, 3, 2]), np.array([False, True, True, False]))
    sigma = np.array([[0.2], [0.9], [0.5], [0.3]])
    made = series.carry(sigma * rng.normal(size=(4, count)), 0.6).var(1)
    np.testing.assert_allclose(
        (series.inherited_variance(sigma**2, 0.6) + sigma**2)[:, 0], made, z_limit(4) * (2 / count) ** 0.5
    )


@pytest.mark.filterwarnings("ignore::lnr_jax.ConvergenceWarning")
def test_predictions_equal_replicates_under_ar1_with_deadlines_that_only_time_outs_give():
    trials = race_trials(np.random.default_rng(0), people=1, each=1500).assign(trial=range(1500))
    deadline = np.where(trials.condition == "easy", 0.7, 1.0)
    trials = trials.assign(response=trials.response.mask(trials.rt > deadline), rt=np.minimum(trials.rt, deadline))
    priors = {"rho": "uniform(0.69, 0.7)", "log_sigma_match": "normal(-1, 0.01)"}
    model = Race(mu="match * condition", sigma="match", ar1=True, shift=1, contaminants=False, priors=priors)
    data = {"order": "trial", "timeout": "missing(response)", "deadline": "rt"}
    fit = lnr_jax.fit(model, trials, data=data, inference={"draws": 25, "warmup": 50}, progress=False)
    np.testing.assert_array_equal(fit.fitted.deadlines[0], deadline)
    rt, response = (fit.fitted.beside_replicates(name)[1:] for name in ("rt", "response"))
    found, errors = fit.predict("person").estimate["p1"], (response >= 0) & (response != fit.fitted.trials.key)
    for name, by_draw in {"timeouts": (response < 0).mean(1), "error_rt_ms": 1000 * rt.mean(1, where=errors)}.items():
        assert abs(found[name] - by_draw.mean()) < z_limit(2) * by_draw.std() / len(by_draw) ** 0.5, name


def test_deadlines_that_differ_from_trial_to_trial_are_not_guessed():
    rt, person = np.random.default_rng(0).uniform(0.5, 1, 40), np.arange(40) % 2
    assert not infer_deadlines(rt, rt > 0.7, person, [])[1]
    assert infer_deadlines(1 + person + rt / 100, rt > 0.7, person, [])[1]


def test_a_contrast_is_the_difference_of_predictions_and_survives_saving(fit, tmp_path):
    (fit, _), wanted = fit, {"condition": ["easy", "hard"], "person": "p2"}
    levels, contrast = fit.predict(wanted).estimate, fit.contrast(wanted).loc["hard - easy", "p2"]
    pd.testing.assert_series_equal(contrast.estimate, levels["hard", "p2"] - levels["easy", "p2"])
    assert contrast.upper["accuracy"] < 0 < contrast.lower["mean_rt_ms"]
    fit.save(tmp_path / "fit")
    assert (
        run(
            "predict", tmp_path / "fit", "condition=easy,hard", "person=p2", "--contrast", "--out", tmp_path / "c.csv"
        ).exit_code
        == 3  # its chains are short
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "c.csv").estimate, contrast.estimate, rtol=1e-6)
    assert b"private" not in (tmp_path / "fit/posterior.nc").read_bytes()
    xr.testing.assert_equal(*(x.with_predictive(8).posterior for x in (fit, lnr_jax.load(tmp_path / "fit"))))


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ("note", "does not depend on a column 'note'"),
        ({"condition": "medium"}, "no condition 'medium'"),
        ("frequency", "give the values"),
        ({"frequency": "high"}, "not a finite number"),
        ({"person": "p2", "group": "b"}, "rules out"),
    ],
)
def test_conditions_that_the_fit_cannot_speak_of_are_refused(fit, conditions, message):
    with pytest.raises(InputError, match=message):
        fit[0].predict(conditions)


def test_a_list_of_columns_is_told_the_form_that_works(fit):
    with pytest.raises(InputError, match=r"are a list\. Give .* a dictionary"):
        fit[0].predict(["condition"])


def test_a_factor_that_fixes_the_key_or_the_options_is_predicted_on_its_own_trials():
    """The fit's own replicates say what the accuracy is, whether or not it has converged."""
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"person": rng.integers(3, size=3000), "size": rng.choice([2, 4], 3000)})
    trials["measure"] = np.array([*"abcd"])[key := rng.integers(trials["size"])]
    finish = rng.normal(0, 0.5, (3000, 4)) - 0.8 * np.eye(4)[key] + 99 * (np.arange(4) >= trials[["size"]].to_numpy())
    trials = trials.assign(stimulus=key, response=finish.argmin(1), rt=np.exp(finish.min(1)))
    model = Race(mu="1 + match + size + (0 + match | measure)", sigma=1, shift="0", contaminants=False)
    data = {"available": "accumulator < size", "factors": "size"}
    with pytest.warns(lnr_jax.ConvergenceWarning):
        fit = lnr_jax.fit(model, trials, data=data, inference={"draws": 25, "warmup": 50}, progress=False)
    correct = (fit.fitted.beside_replicates("response")[1:] == key).mean(0)
    for name in ("size", "measure"):
        found, expected = fit.predict(name).estimate.xs("accuracy", level=-1), pd.Series(correct).groupby(trials[name])
        errors = found.sort_index().to_numpy() - expected.mean()
        assert (errors.abs() < z_limit(6) * np.sqrt(0.25 / (100 * expected.size())) + 2 / 1024).all()
