"""LOO, WAIC, DIC and likelihood-ratio tests, against ArviZ, SciPy and published values."""

import tracemalloc
from dataclasses import replace

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ratings_oracle import questionnaire
from scipy import special, stats
from support import ROOT, fitted, race_trials, run, scipy_log_density, shared_file

import lnr_jax
from lnr_jax import InputError, Race, Thresholds
from lnr_jax.race.fitted import FittedRace
from lnr_jax.results.criteria import assess, pointwise_criteria


@pytest.mark.parametrize("family", ["race", "consensus", "thresholds"])
def test_loo_and_waic_equal_arvizs(family):
    fit = fitted(family)
    found, tree = lnr_jax.compare(fit), fit.with_log_likelihood().posterior
    row, theirs = found.table.iloc[0], arviz_stats.loo(tree, pointwise=True)
    np.testing.assert_allclose(
        row[["elpd_loo", "se", "p_loo"]].astype(float), [theirs.elpd, theirs.se, theirs.p], atol=0.01
    )
    np.testing.assert_allclose(found.pointwise["fit 1", "pareto_k"], theirs.pareto_k, atol=0.01)
    values = next(iter(tree["log_likelihood"].values())).values.reshape(-1, len(found.pointwise))
    lppd = special.logsumexp(values, 0, 1 / len(values)).sum()
    assert row.waic == pytest.approx(-2 * (lppd - values.var(0, ddof=1).sum()), abs=0.01)
    assert row.dic - row.p_d == pytest.approx(-2 * values.sum(1).mean(), abs=0.01 if family != "consensus" else 1)
    assert 0 < row.p_d < len(fit.summary())
    assert f"leaves out one {'trial' if family == 'race' else 'rating'}" in repr(found)


def test_each_draws_trials_add_up_to_the_deviance_that_the_sampler_saw():
    """That fit has time-outs, a window, options that vary and crossed items."""
    tree = fitted("race").with_log_likelihood().posterior
    np.testing.assert_allclose(
        -2 * tree["log_likelihood"]["rt"].sum("trial"), tree["sample_stats"]["deviance"], atol=0.02
    )


def test_a_ratings_log_likelihood_is_that_of_its_reported_parameters():
    fit = fitted("thresholds")
    v, found = fit.posterior["posterior"].to_dataset().isel(chain=1, draw=7), fit.with_log_likelihood().posterior
    seen, ours = found["observed_data"], found["log_likelihood"]["response"].values[1, 7]
    person, item = seen["person"].values, seen["item"].values
    dif = (v["item"].values[item] == "q1") * (person % 2)
    slope = v.discrimination.values[item] * np.exp(dif * v["dif_log_discrimination_group"].item())
    cuts = (v.midpoint.values[item] + dif * v["dif_midpoint_group"].item())[:, None]
    cuts = cuts + v["style"].values[person, None] * v.deviation.values[item]
    above = np.pad(
        special.expit(slope[:, None] * (v.trait.values[person, None] - cuts)), ((0, 0), (1, 1)), constant_values=(1, 0)
    )
    np.testing.assert_allclose(ours, np.log(-np.diff(above))[np.arange(len(item)), seen["response"]], atol=2e-3)


def test_loo_of_the_published_cogmod_draws():
    """They are put in place of our own draws of the same model, so all but the sampling is under test."""
    draws = pd.read_csv(shared_file("reference/speed_acc.cogmod-draws.csv")).to_numpy().reshape(1, -1, 10)
    model = Race(
        mu="0 + accumulator:condition", sigma="0 + accumulator", shift="0 + condition",
        contaminants={"rate": "1", "density": "half_normal(0.2)"},
    )  # fmt: skip
    data = {"person": "id", "exclude": "id > 3 or rt > 2", "derive": {"ok": "response == stim_cat"}, "accuracy": "ok"}
    fit = lnr_jax.fit(model, shared_file("data/speed_acc.csv"), data=data, progress=False)
    ours, conditions = lnr_jax.compare(fit).table.iloc[0], {"condition": ["accuracy", "speed"]}
    published = xr.Dataset(
        {
            "mu_accumulator:condition": (
                ("chain", "draw", "accumulator", "condition"),
                draws[..., :4].reshape(1, -1, 2, 2),
            ),
            "sigma": (("chain", "draw", "accumulator"), draws[..., 4:6]),
            "shift": (("chain", "draw", "condition"), draws[..., 6:8]),
            "contaminant_rate": (("chain", "draw"), draws[..., 8]),
        },
        {"accumulator": ["correct", "error"], **conditions},
    )
    theirs = lnr_jax.compare(replace(fit, posterior=fit.posterior.assign(posterior=xr.DataTree(published)))).table.iloc[
        0
    ]
    assert [theirs.elpd_loo, theirs.p_loo] == pytest.approx([1316.5, 9.9], abs=0.05)
    print(ours, theirs)
    assert ours.elpd_loo == pytest.approx(1316.5, abs=1)  # under other priors


def test_weights_that_are_all_equal_or_all_but_one_zero_give_no_nan():
    values = np.zeros((2, 400), np.float32)
    values[1, 0] = -500
    found = pointwise_criteria(values)
    assert found.elpd_loo[0] == pytest.approx(0, abs=1e-6) and found.elpd_loo[1] == pytest.approx(np.log(400) - 500)
    assert list(found.pareto_k) == [0, np.inf]


def test_memory_does_not_grow_with_draws_times_trials(monkeypatch):
    """Pieces are made as small beside this fit as they are beside a large one."""
    table, config = fitted("race")._reread()
    table.frame = pd.concat([table.frame] * 10, ignore_index=True)
    model = FittedRace(fitted("race"), table, config.data, config.model)
    monkeypatch.setattr("lnr_jax.results.fitted._PIECE", 50_000)
    monkeypatch.setattr("lnr_jax.results.criteria.relative_efficiency", lambda _: 1.0)
    assess(model)
    tracemalloc.start()
    assess(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * model.size * model.posterior["sigma"].size / 2


def test_the_true_model_wins_in_any_order_of_rows_and_other_data_are_refused(tmp_path):
    trials = race_trials(np.random.default_rng(0), people=4, each=200)
    options = {"contaminants": False, "sigma": 1, "shift": "0 + person"}
    tables = {
        "true": trials,
        "lacking": trials.sample(frac=1, random_state=0),
        "other": trials.assign(rt=trials.rt[::-1].values),
    }
    for name, table in tables.items():
        mu = "match + match:condition" if name == "true" else "match"
        lnr_jax.fit(Race(mu=mu, **options), table, report=False, progress=False).save(tmp_path / name)
    result = run("compare", tmp_path / "lacking", tmp_path / "true", "--out", out := tmp_path / "table.csv")
    best, other = (row for _, row in pd.read_csv(out).iterrows())
    assert (result.exit_code, best.fit, best.elpd_diff) == (0, str(tmp_path / "true"), 0)
    assert other.elpd_diff == pytest.approx(other.elpd_loo - best.elpd_loo, abs=1e-3)
    assert other.elpd_diff < -2 * other.diff_se and other.diff_se < other.se / 2
    refused = run("compare", tmp_path / "true", tmp_path / "other")
    assert refused.exit_code == 2 and "different data" in refused.output

    fit = lnr_jax.load(tmp_path / "true")
    v, found = fit.posterior["posterior"].to_dataset().isel(chain=0, draw=0), fit.with_log_likelihood().posterior
    key = (v["mu_match"].item() + v["mu_match:condition"].item() * (trials.condition == "hard")).to_numpy()
    mu = v["mu_Intercept"].item() + key[:, None] * (trials.stimulus.to_numpy()[:, None] == ["left", "right"])
    shift = v["shift"].sel(person=list(trials.person)).values
    expected = scipy_log_density(trials.rt, trials.response == "right", mu, v["sigma"].item(), shift)
    np.testing.assert_allclose(found["log_likelihood"]["rt"][0, 0], expected, atol=1e-3)


def test_maximum_likelihood_fits_get_tests_only_where_they_are_nested():
    answers = questionnaire(np.random.default_rng(0), 300, [[-1.6, -0.4, 0.4, 1.5]] * 5)
    models = {"stm": {}, "grm": {"variant": "grm"}, "equal": {"variant": "grm", "discrimination": "equal"}}
    models["partial credit"] = {"variant": "grm", "logit": "adjacent"}
    fits = {
        name: lnr_jax.fit(Thresholds(**x), answers, data={"scale": [1, 5]}, progress=False)
        for name, x in models.items()
    }
    found = lnr_jax.compare(fits)
    tests = found.tests.set_index(["smaller", "larger"])
    assert set(tests.index) == {("grm", "stm"), ("equal", "stm"), ("equal", "grm")}
    assert tests.p["grm", "stm"] == pytest.approx(fits["stm"].run["boundary_test"]["p"], rel=0.05)
    assert tests.p["equal", "grm"] == pytest.approx(stats.chi2(4).sf(tests.statistic["equal", "grm"]))
    assert found.table.aic.to_dict() == {name: fit.run["aic"] for name, fit in fits.items()}
    with pytest.raises(InputError, match="different data"):
        lnr_jax.compare(fits["grm"], fitted("race"))
    with pytest.raises(InputError, match="does not hold its data"):
        lnr_jax.compare(fits["grm"], ROOT / "tests/stored/format-1-thresholds")
