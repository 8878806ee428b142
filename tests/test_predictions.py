"""Predictive draws, and predictions for conditions, against simulation by NumPy."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from support import FALSE_ALARM, fitted, race_trials, run, z_limit

import lnr_jax
from lnr_jax import InputError, Race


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
    assert (
        stats.kstest(made["prior"]["sigma"].values.ravel(), stats.lognorm(1, scale=np.exp(-0.5)).cdf).pvalue
        > FALSE_ALARM
    )


@pytest.fixture(scope="module")
def fit():
    trials = race_trials(np.random.default_rng(0), people=10, each=120).assign(note="private")
    trials = trials.assign(frequency=np.exp(trials.contrast), group=np.where(trials.person < "p4", "a", "b"))
    model = Race(mu="match + match:condition + logs + group + (1 + match | person)", shift="1", contaminants=False)
    data = {"derive": {"logs": "center(log(frequency))"}}
    return lnr_jax.fit(model, trials, data=data, report=False, progress=False), trials


def test_predictions_equal_those_of_simulated_new_people(fit):
    (fit, trials), rng, count = fit, np.random.default_rng(0), 600
    v = fit.posterior["posterior"].to_dataset().stack(sample=("chain", "draw"))
    v = {name: x.values.reshape(-1, x.sizes["sample"])[0, :, None] for name, x in v.items()}
    z = rng.normal(size=(4, len(v["sigma"]), count))
    rho, logs = v["cor_mu_Intercept+match|person"], np.log(5) - np.log(trials.frequency).mean()
    wrong = v["mu_Intercept"] + v["mu_logs"] * logs + v["mu_group"] + v["sd_mu_Intercept|person"] * z[0]
    right = (
        wrong
        + v["mu_match"]
        + v["mu_match:condition"]
        + v["sd_mu_match|person"] * (rho * z[0] + (1 - rho**2) ** 0.5 * z[1])
    )
    finish = np.stack([right, wrong]) + v["sigma"] * z[2:]
    correct, rt = finish[0] < finish[1], 1000 * (v["shift"] + np.exp(finish.min(0)))
    found = fit.predict({"condition": "hard", "frequency": 5, "group": "b"}).droplevel([0, 1, 2])
    for name, values, chosen in (("accuracy", correct, True), ("mean_rt_ms", rt, True), ("error_rt_ms", rt, ~correct)):
        by_draw, row = values.mean(1, where=chosen), found.loc[name]
        assert abs(row.estimate - by_draw.mean()) < z_limit(6) * by_draw.std() * (2 / 1000) ** 0.5, name
        noise = (values.var(1, where=chosen) / np.broadcast_to(chosen, values.shape).sum(1)).mean()
        assert row.sd == pytest.approx(
            (by_draw.var() - noise) ** 0.5, rel=z_limit(6) * (by_draw.var() / row.sd**2) / 1000**0.5
        ), name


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
        == 0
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


def test_a_factor_that_fixes_the_key_or_the_options_is_predicted_on_its_own_trials():
    """The fit's own replicates say what the accuracy is, whether or not it has converged."""
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"person": rng.integers(3, size=3000), "size": rng.choice([2, 4], 3000)})
    trials["measure"] = np.array([*"abcd"])[key := rng.integers(trials["size"])]
    finish = rng.normal(0, 0.5, (3000, 4)) - 0.8 * np.eye(4)[key] + 99 * (np.arange(4) >= trials[["size"]].to_numpy())
    trials = trials.assign(stimulus=key, response=finish.argmin(1), rt=np.exp(finish.min(1)))
    model = Race(mu="1 + match + size + (0 + match | measure)", shift="0", contaminants=False)
    data = {"available": "accumulator < size", "factors": "size"}
    with pytest.warns(lnr_jax.ConvergenceWarning):
        fit = lnr_jax.fit(model, trials, data=data, inference={"draws": 25, "warmup": 50}, progress=False)
    correct = (fit.fitted.beside_replicates("response")[1:] == key).mean(0)
    for name in ("size", "measure"):
        found, expected = fit.predict(name).estimate.xs("accuracy", level=-1), pd.Series(correct).groupby(trials[name])
        errors = found.sort_index().to_numpy() - expected.mean()
        assert (errors.abs() < z_limit(6) * np.sqrt(0.25 / (100 * expected.size())) + 2 / 1024).all()
