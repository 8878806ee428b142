"""Recovery studies and simulation-based calibration, and the sharing of compiled code that makes them cheap."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ratings_oracle import questionnaire
from support import CONFIGS, race_trials, run, study, z_limit

import lnr_jax
from lnr_jax import Consensus, Race, Thresholds
from lnr_jax.inference import target
from lnr_jax.inference.runtime import Runtime
from lnr_jax.race import density
from lnr_jax.race.program import RaceProgram

RACE_PRIORS = {
    "mu_accumulator": "normal(-0.2, 0.2)", "mu_match": "normal(-0.8, 0.2)", "sd_*": "gamma(6, 30)",
    "sigma": "gamma(25, 50)", "log_shift_Intercept": "normal(-1.3, 0.1)", "logit_*": "normal(-4, 0.5)",
}  # fmt: skip
STUDIES = {
    "race": (
        Race(priors=RACE_PRIORS),
        {"timeout": "missing(response)", "deadline": 1.2},
        {"crossed": {"person": 6, "stimulus": ["left", "right"]}, "repeats": 40},
    ),
    "consensus": (
        Consensus(priors={
            "truth_mean": "normal(0, 0.5)", "truth_precision": "gamma(8, 12)",
            "threshold": "normal(0, 1)", "*_bias_precision": "gamma(8, 0.6)",
            "competence_*": "gamma(16, 10)", "difficulty_precision": "gamma(16, 2)",
        }),
        {"scale": [1, 4]},
        {"crossed": {"person": 12, "item": 15}},
    ),
    "thresholds": (
        Thresholds(priors={
            "discrimination": "lognormal(0.4, 0.2)", "midpoint": "normal(0, 0.5)", "step": "lognormal(-0.4, 0.2)",
            "style_sd": "half_normal(0.5)",
        }),
        {"scale": [1, 4]},
        {"crossed": {"person": 100, "item": 5}},
    ),
}  # fmt: skip


def calibrate(family, replicates):
    model, data, design = STUDIES[family]
    found = lnr_jax.recover(model, data=data | {"simulate": design}, replicates=replicates, progress=False)
    print(found, found.run["seconds"])
    return found


@pytest.mark.slow
@pytest.mark.parametrize("family", STUDIES)
def test_calibration_passes(family):
    found = calibrate(family, 200)
    table = found.summary()
    assert found.passed and "Calibration passes" in found.verdict()
    assert ((table.coverage - 0.95).abs() < z_limit(len(table)) * (0.95 * 0.05 / 200) ** 0.5).all()


@pytest.mark.slow
def test_calibration_fails_for_a_likelihood_that_lets_the_loser_run_late(monkeypatch):
    right = density.losers
    monkeypatch.setattr(target, "_KEPT", {})
    monkeypatch.setattr(density, "losers", lambda x, won: [z - 0.7 if z.dtype != bool else z for z in right(x, won)])
    model = Race(
        mu="0 + accumulator + match",
        shift="1",
        contaminants=False,
        priors={"shift": "uniform(0.2, 0.4)"}
        | {name: RACE_PRIORS[name] for name in ("mu_accumulator", "mu_match", "sigma")},
    )
    found = lnr_jax.recover(model, data={"simulate": STUDIES["race"][2]}, replicates=16, progress=False)
    assert not found.passed
    assert "FAILS" in found.verdict() and "mu_accumulator[left]" in found.verdict()


def test_recover_writes_bias_coverage_and_a_report_for_maximum_likelihood(tmp_path):
    assert run("recover", CONFIGS / "grm.yaml", "--out", tmp_path, "--replicates", 30).exit_code == 0
    table, rows = pd.read_csv(tmp_path / "recovery.csv", index_col=0), pd.read_csv(tmp_path / "replicates.csv")
    own = rows[rows.parameter == "midpoint[q1]"]
    assert (len(own), own.truth.nunique()) == (30, 1)
    assert table.bias["midpoint[q1]"] == pytest.approx((own.estimate - own.truth).mean(), abs=1e-6)
    assert table.coverage["midpoint[q1]"] == pytest.approx(((own.lower <= own.truth) & (own.truth <= own.upper)).mean())
    assert (table.bias.abs() < z_limit(len(table)) * table.rmse / 30**0.5).all()
    assert not json.loads((tmp_path / "run.json").read_text())["calibration"]
    assert (tmp_path / "report.html").read_text().count("<img") == 2


def test_a_fit_that_reuses_anothers_compiled_code_has_the_draws_of_its_own(monkeypatch):
    first, second = (race_trials(np.random.default_rng(0), 4, 60).assign(rt=lambda t, k=k: k * t.rt) for k in (1, 1.5))

    def fit(trials):
        return lnr_jax.fit(Race(mu="match", sigma=1, shift="1"), trials, progress=False).posterior

    monkeypatch.setattr(target, "_KEPT", {})
    fit(first)
    shared = fit(second)
    assert len(target._KEPT) == 1
    target._KEPT.clear()
    xr.testing.assert_equal(shared, fit(second))


def test_models_whose_terms_differ_in_order_do_not_share_their_code():
    answers = questionnaire(np.random.default_rng(0), 60, [[-1, 0, 1]] * 4).assign(a=range(60), b=np.arange(60) % 2)
    first, second = (study(Thresholds(trait=text), answers, scale=[1, 4]).model() for text in ("a + b", "b + a"))
    assert first.form() != second.form()


def test_ten_small_data_sets_within_a_tenth_of_one_size_are_traced_and_compiled_at_most_twice(monkeypatch):
    traces, compiled, run_program, compile_function = [], [], RaceProgram.__call__, Runtime.compile
    monkeypatch.setattr(target, "_KEPT", {})
    monkeypatch.setattr(RaceProgram, "__call__", lambda *given: traces.append(1) or run_program(*given))
    monkeypatch.setattr(Runtime, "compile", lambda *given: compiled.append(1) or compile_function(*given))
    model, counts = Race(mu="match * condition + (1 | person)", sigma=1, contaminants=False), []
    for seed, size in enumerate(np.linspace(900, 1100, 10).astype(int)):
        trials = race_trials(np.random.default_rng(seed), 5, 250).sample(size, random_state=seed)
        lnr_jax.fit(model, trials, progress=False)
        counts.append((len(traces), len(compiled)))
    first, last = np.array(counts)[[0, -1]]
    assert (first > 0).all() and (last <= 2 * first).all()
