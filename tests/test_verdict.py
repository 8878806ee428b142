"""The verdict on fit, and the people whom it and the verdict on convergence name."""

import json
import warnings
from copy import copy

import numpy as np
import pandas as pd
import pytest
from ratings_oracle import questionnaire
from support import ROOT, fitted, run

import lnr_jax
from lnr_jax import Consensus, ConvergenceWarning, MisfitWarning, Race, Thresholds
from lnr_jax.results.adequacy import FALSE_ALARM, Check, Kind, judge_fit, share_check
from lnr_jax.results.stragglers import stragglers

TIMES = Kind("the times", " ms", 0)
SHORT = {"draws": 50, "warmup": 75}
STEPS = [[-1.6, -0.4, 0.4, 1.5]]


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return lnr_jax.fit(*arguments, progress=False, **options)


@pytest.mark.parametrize(("gap", "sd", "speaks"), [(50, 2, True), (5, 0.1, False), (50, 40, False)])
def test_a_gap_must_be_both_beyond_the_replicates_and_large(gap, sd, speaks):
    values = np.vstack([[500 + gap], np.random.default_rng(0).normal(500, sd, (100, 1))])
    misfits, table = judge_fit([Check(TIMES, ["the median"], values, 10, "Try this.")], [])
    assert (
        misfits == ["The model misses the times: the median is 550 ms, and the model gives 500 ms. Try this."] * speaks
    )
    assert table.misfit.sum() == speaks


def test_chance_alone_seldom_speaks_even_for_rare_events_in_many_small_cells():
    rng, alarms, sets = np.random.default_rng(0), 0, 200
    for _ in range(sets):
        hits, totals = rng.binomial(25, 0.02, (41, 200)), np.full((41, 200), 25)
        checks = [share_check(TIMES, [""] * 200, hits, totals, 1e-9, "", None)]
        checks.append(Check(TIMES._replace(title="others"), [""] * 50, rng.normal(size=(41, 50)), 1e-9, ""))
        alarms += bool(judge_fit(checks, []).misfits)
    assert alarms <= sets * FALSE_ALARM + 3.1 * (sets * FALSE_ALARM) ** 0.5


def misfits_if(fit, **observed):
    """Of other data, under the same fit."""
    other = copy(fit.fitted)
    other.observed = other.observed.assign({name: (other.unit, values) for name, values in observed.items()})
    return " ".join(other.adequacy().misfits)


def fast_errors(rng, people=8, each=400):
    """The accumulator that is wrong has a far wider finishing time, as in real tasks."""
    person, key, hard = np.repeat(np.arange(people), each), *rng.integers(2, size=(2, people * each))
    x = rng.uniform(-1, 1, len(key)).round(2)
    right = -1.5 + 0.2 * hard + 0.1 * x + rng.normal(0, 0.15, people)[person] + 0.35 * rng.normal(size=len(key))
    wrong = 0.3 - 0.5 * hard + 1.1 * rng.normal(size=len(key))
    return pd.DataFrame({
        "person": [f"p{p}" for p in person], "stimulus": key, "condition": np.array(["easy", "hard"])[hard], "x": x,
        "response": key ^ (wrong < right), "rt": (0.22 + np.exp(np.minimum(right, wrong))).round(4),
    })  # fmt: skip


MU = "0 + accumulator + match * condition + x + (1 | person)"


@pytest.fixture(scope="module")
def trials():
    return fast_errors(np.random.default_rng(0))


@pytest.fixture(scope="module")
def race(trials):
    return quietly(Race(mu=MU), trials, inference=SHORT)


def test_the_default_race_reproduces_fast_errors_without_calling_them_guesses(race, trials):
    assert race.fits_data is True and race.misfits == []
    assert race.run["formulas"]["sigma"] == "1 + match + condition + (1 + match || person)"
    assert race.summary().estimate["contaminant_rate_median"] < 0.01
    table = race.predict("condition", race_only=True).xs("error_rt_ms", level=-1)
    errors = (1000 * trials.rt[trials.response != trials.stimulus]).groupby(trials.condition)
    assert ((table.estimate - errors.mean()).abs() < 3.5 * errors.sem()).all()


def test_one_sigma_is_called_a_misfit_everywhere_but_in_the_exit_status(trials, tmp_path):
    trials.to_csv(tmp_path / "trials.csv", index=False)
    model = "{mu: 'match * condition', sigma: 1, shift: 1, contaminants: false}"
    (config := tmp_path / "c.yaml").write_text(f"data: {{file: trials.csv}}\nmodel: {model}\n")
    result = run("fit", config, "--quiet", "--out", out := tmp_path / "fit")
    record, page = json.loads((out / "run.json").read_text()), (out / "report.html").read_text("utf-8")
    assert result.exit_code == 0 and record["converged"] and record["fits_data"] is False
    assert all(text in result.output and text[:25] in page for text in ["MISFIT", *record["misfits"]])
    assert "Try a sigma that differs between the correct and the other accumulators" in result.output
    assert '<p class="verdict">' in page and "could not be drawn" not in page
    assert pd.read_csv(out / "fit_checks.csv").misfit.iloc[0] == 1
    assert "MISFIT" in run("predict", out, "condition").output


def test_a_race_is_checked_by_condition_and_along_covariates(race, trials):
    rt, response = trials.rt.to_numpy(), trials.response.to_numpy()
    slower = misfits_if(race, rt=rt + 0.03 * (trials.condition == "hard").to_numpy())
    assert "condition hard less easy (correct responses) is" in slower
    bent = misfits_if(race, rt=rt + 0.15 * (trials.x.to_numpy() ** 2 - 1 / 3))
    assert "the median of correct responses for x " in bent and "I(x^2)" in bent
    wrong = (trials.index % 8 == 0) & (trials.condition == "easy")
    assert "accuracy for condition easy is" in misfits_if(race, response=np.where(wrong, 1 - trials.stimulus, response))


def test_the_one_person_behind_a_gap_is_named_and_nobody_behind_a_common_one(race, trials):
    def wrong_on(rows):
        return misfits_if(race, response=np.where(rows, 1 - trials.stimulus, trials.response))

    assert "gap comes from person p3:" in wrong_on((trials.person == "p3") & (trials.index % 2 == 0))
    common = wrong_on(trials.index % 16 == 0)
    assert "misses the accuracy" in common and "comes from" not in common


def test_time_outs_that_the_model_predicts_and_the_data_lack_are_named():
    fit = fitted("race")
    trials, late = fit.fitted.trials, fit.fitted.trials.response < 0
    assert late.mean() > 0.05 and "time-outs" not in " ".join(fit.misfits)
    late[late.argmax()] = False
    hurried = misfits_if(fit, response=np.where(late, trials.key, trials.response))
    assert "misses the time-outs: the share of time-outs is 0.1%" in hurried


def test_a_wording_factor_is_a_misfit_that_python_warns_of():
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 1)) * 1.2 * (np.arange(8) < 2)
    answers = questionnaire(rng, 1500, STEPS * 8, trait=trait)
    with pytest.warns(MisfitWarning, match="the correlation of q1 and q2 is"):
        fit = lnr_jax.fit(Thresholds(), answers, data={"scale": [1, 5]}, progress=False)
    checks = fit.tables()["fit_checks"]
    assert checks.observed["the correlation of q1 and q2"] == pytest.approx(answers.q1.corr(answers.q2), abs=1e-5)
    assert checks.observed["the share of '2' for q3"] == pytest.approx(100 * (answers.q3 == 2).mean())
    true = quietly(Thresholds(), questionnaire(rng, 1500, STEPS * 8), data={"scale": [1, 5]})
    assert true.fits_data and '<p class="verdict passed">' in true.report()


def test_the_key_stands_against_careless_raters_who_are_named():
    rng = np.random.default_rng(0)
    truth, cuts = rng.normal(0, 1.5, 40), [-1.5, -0.5, 0.5, 1.5]
    codes, key = np.digitize(truth + rng.normal(0, 0.6, (20, 40)), cuts) + 1, np.digitize(truth, cuts) + 1
    codes[:3], codes[0, 0], codes[3], codes[4] = 5, 4, 6 - codes[3], rng.integers(1, 6, 40)
    codes[5] = np.where(truth > 0, 5, 1)
    fit = quietly(Consensus(), pd.DataFrame(codes).add_prefix("q"), data={"scale": [1, 5]}, inference=SHORT)
    tables = fit.tables()
    assert tables["person"].flag.tolist() == [*["one answer"] * 3, "reversed", "unrelated", "only the ends", *[""] * 14]
    # Fourteen good raters place a truth within 0.17, so that one further from every cut is beyond doubt.
    clear = np.abs(truth[:, None] - cuts).min(1) > 2 * 0.17
    assert (tables["item"].answer.astype(int) == key)[clear].all() and clear.sum() > 15
    assert fit.fits_data is False and "informants 1, 2, 3 gave one answer" in fit.misfits[0]


def test_a_check_that_fails_does_not_cost_the_fit(monkeypatch):
    monkeypatch.setattr("lnr_jax.results.fitted.judge_fit", lambda *_: 1 / 0)
    fit = quietly(Thresholds(), questionnaire(np.random.default_rng(0), 1500, STEPS * 8), data={"scale": [1, 5]})
    assert fit.converged and fit.fits_data is None and "could not be checked" in " ".join(fit.notes())
    assert '<p class="verdict unchecked">' in fit.report()


def test_a_fit_from_before_the_verdict_is_unchecked_until_asked():
    fit = lnr_jax.load(ROOT / "tests/stored/format-1-data")
    assert fit.fits_data is None and "not checked" in fit.verdict()
    assert fit.with_checks().fits_data is not None and "not checked" not in fit.report()


def test_a_person_who_alone_mixes_badly_is_named(race):
    summary = race.summary().assign(ess_bulk=900.0, ess_tail=900.0)
    summary.loc["shift[p5]", "ess_bulk"] = 12
    assert stragglers(type(race)(race.posterior, race.run, summary)) == ["p5"]
    summary.loc["mu_match", "ess_bulk"] = 5
    assert stragglers(type(race)(race.posterior, race.run, summary)) == []


@pytest.mark.slow
def test_a_collapsed_warm_up_stops_at_once_and_names_the_cause():
    """One person's guesses fall on a screen's frames, where a wide sigma and a shift just below make a spike."""
    trials = fast_errors(rng := np.random.default_rng(0), people=5, each=100)
    guesses = trials.person == "p2"
    trials.loc[guesses, "rt"] = np.ceil(rng.lognormal(0, 1.2, guesses.sum())) / 60 + rng.uniform(0, 1e-5, guesses.sum())
    with pytest.warns(ConvergenceWarning, match="warm-up collapsed.* for person p2;"):
        fit = lnr_jax.fit(Race(mu="match + (1 | person)", sigma="match + (1 | person)"), trials, progress=False)
    assert fit.run["diagnostics"]["draws"] < 50
