import json
import subprocess
import sys

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from support import CONFIGS, FALSE_ALARM, ROOT, run, z_limit

import lnr_jax
from lnr_jax.run.cli import TEMPLATES
from lnr_jax.run.config import Config, ConfigFile


def test_init_then_fit_recovers_the_simulated_values(tmp_path):
    assert run("init", "race", tmp_path).exit_code == 0
    assert run("fit", tmp_path / "race.yaml", "--set", "report=false").exit_code == 0
    summary = pd.read_csv(tmp_path / "race-fit/summary.csv", index_col=0)
    truth = pd.read_csv(tmp_path / "data.truth.csv", index_col=0).value
    assert list(summary) == ["estimate", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat"]
    assert set(truth.index) == set(summary.index) > {"sigma[1, 0]", "shift[1]", "shift_mean", "contaminant_rate[16]"}
    errors = ((summary.estimate - truth) / summary.sd).filter(regex="^(mu|sigma|log)")
    assert errors.abs().max() < z_limit(len(errors))
    assert run("init", "race", tmp_path).exit_code == 2


def test_the_folder_is_complete_safe_and_opens_again(study):
    assert run("fit", study / "small.yaml", "--out", out := study / "out").exit_code == 0
    record = json.loads((out / "run.json").read_text())
    assert (record["converged"], record["method"], record["device"]) == (True, "hmc", "cpu")
    assert record["seconds"]["sampling"] > 0
    assert record["config"]["model"]["shift"] == "0 + person"
    assert list(pd.read_csv(out / "per_person.csv", keep_default_na=False).person) == ["'=1+1", "<b>x</b>", "NA", "p4"]
    assert "&lt;b&gt;x" in (page := (out / "report.html").read_text())
    assert "<b>" not in page

    loaded, direct = lnr_jax.load(out), lnr_jax.fit_config(study / "small.yaml", progress=False)
    pd.testing.assert_frame_equal(loaded.summary(), direct.summary(), rtol=1e-7)
    xr.testing.assert_equal(loaded.posterior, direct.with_predictive().posterior)
    assert loaded.tables()["person"].loc["NA", "shift upper"] == loaded.summary().upper["shift[NA]"]
    theirs = arviz_stats.summary(loaded.posterior, round_to="none")
    np.testing.assert_allclose(
        theirs[["mean", "sd", "ess_bulk", "r_hat"]], loaded.summary()[["estimate", "sd", "ess_bulk", "r_hat"]], 1e-3
    )


def test_an_earlier_result_is_replaced_only_when_asked(study):
    arguments = "fit", study / "small.yaml", "--out", (out := study / "out")
    assert run(*arguments, "--set", "inference.draws=20").exit_code == 3
    (out / "notes.txt").write_text("mine")
    before = (out / "summary.csv").read_bytes()
    refused = run(*arguments)
    assert (refused.exit_code, (out / "summary.csv").read_bytes()) == (2, before)
    assert "--overwrite" in refused.output
    assert run(*arguments, "--overwrite", "--set", "report=false").exit_code == 0
    assert {file.name for file in out.iterdir()} == {
        "fit_checks.csv",
        "notes.txt",
        "per_person.csv",
        "posterior.nc",
        "run.json",
        "summary.csv",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model:\n  mu: match\n  sigmma: 1\n", ["line 3", "model.sigmma", "Did you mean 'sigma'?"]),
        ("modle: {}\n", ["line 1", "Did you mean 'model'?"]),
        ("data:\n  file: trials.csv\n  rt: rtt\n", ["line 3", "no column 'rtt'", "Did you mean 'rt'?"]),
        ("data: {file: trials.csv}\nmodel:\n  mu: match * conditon\n", ["line 3", "Did you mean 'condition'?"]),
        ("data:\n  file: trials.csv\n  exclude:\n  - rt > 9\n  - rtt > 3\n", ["line 5", "Did you mean 'rt'?"]),
        ("inference:\n  method: nutz\n", ["line 2", "Did you mean 'nuts'?"]),
        ("inference:\n  chains: many\n", ["line 2", "inference.chains", "integer"]),
        ("model:\n  mu: match\n  mu: 1\n", ["line 3", "duplicate key"]),
        ("model: [\n", ["not valid YAML"]),
        ("data:\n  file: absent.csv\n", ["line 2", "absent.csv"]),
        ("model: {}\n", ["there are no data"]),
    ],
)
def test_mistakes_get_their_line_and_the_nearest_name(study, text, expected):
    (config := study / "bad.yaml").write_text(text)
    result = run("fit", config)
    assert result.exit_code == 2
    assert [part for part in expected if part not in result.output] == []
    assert not (study / "bad-fit").exists()


@pytest.mark.parametrize("template", [name for name in TEMPLATES if name.startswith("race")])
def test_simulate_makes_data_that_its_config_reads(tmp_path, template):
    config, out = CONFIGS / f"{template}.yaml", tmp_path / "made.csv"
    assert run("simulate", config, "--out", out).exit_code == 0
    assert run("simulate", config, "--out", out).exit_code == 2
    assert run("simulate", config, "--data", out, "--out", out, "--overwrite").exit_code == 2
    assert run("simulate", config, "--data", out, "--out", tmp_path / "again.csv", "--seed", 1).exit_code == 0
    first, second = pd.read_csv(out), pd.read_csv(tmp_path / "again.csv")
    pd.testing.assert_frame_equal(*(x.drop(columns=["rt", "response"]) for x in (first, second)))
    assert (first.rt != second.rt).mean() > 0.99
    assert (first.response == first[ConfigFile(config).config.data.stimulus or "stimulus"]).mean() > 0.6


def test_a_stored_fit_of_format_one_opens_whole():
    fit = lnr_jax.load(ROOT / "tests/stored/format-1")
    assert fit.posterior["posterior"]["sigma"].mean() == pytest.approx(fit.summary().estimate["sigma"])
    assert list(fit.tables()["person"].index) == ["p1", "p2", "p3", "p4"]
    assert "NOT CONVERGED" in repr(fit)


def test_a_stored_fit_with_its_data_gives_what_it_gave_when_it_was_made():
    fit = lnr_jax.load(ROOT / "tests/stored/format-1-data")
    with pytest.warns(lnr_jax.ConvergenceWarning):
        found = lnr_jax.compare(fit).table.iloc[0]
    assert [found.waic, found.dic] == pytest.approx([65.980, 63.250], abs=1e-3)
    assert list(fit.predict("condition").index.unique("condition")) == ["hard", "easy"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_reading_a_config_does_not_import_jax():
    assert (
        python("import sys, lnr_jax.run.cli; print('jax' in sys.modules, 'pandas' in sys.modules)") == "False False\n"
    )


def test_importing_and_fitting_change_no_jax_setting(study):
    code = f"""
import jax
before = dict(jax.config.values)
import lnr_jax
[getattr(lnr_jax, name) for name in lnr_jax.__all__]
print(len(jax.live_arrays()))
lnr_jax.fit_config({str(study / "small.yaml")!r}, progress=False)
print({{name for name, value in before.items() if jax.config.values[name] != value}}, jax.numpy.ones(1).dtype)
"""
    assert python(code) == "0\nset() float32\n"


def test_a_failed_overwrite_loses_neither_fit(tmp_path):
    fit = lnr_jax.load(ROOT / "tests/stored/format-1")
    fit.save(tmp_path)
    (tmp_path / "per_person.csv").unlink()
    (tmp_path / "per_person.csv").mkdir()  # cannot be replaced, like a file that a spreadsheet has locked
    with pytest.raises(lnr_jax.InputError, match="The new fit is whole in"):
        fit.save(tmp_path, overwrite=True)
    for folder in (tmp_path, *tmp_path.glob("unsaved-*")):
        xr.testing.assert_equal(lnr_jax.load(folder).posterior, fit.posterior)


def test_simulated_values_follow_their_own_range_not_the_design_or_the_prior():
    model = lnr_jax.Race(
        mu="1", contaminants=False, priors={"shift": "uniform(0, 2)", "mu_Intercept": "uniform(-3, 3)"}
    )
    design = {"crossed": {"person": 200, "stimulus": 2}, "parameters": {"mu_Intercept": "normal(-1, 0.01)"}}
    _, truth = lnr_jax.simulate(model, data={"simulate": design})
    assert stats.kstest(truth.filter(like="shift"), stats.uniform(0, 2).cdf).pvalue > FALSE_ALARM
    assert truth["mu_Intercept"] < -0.9


def test_the_resolved_config_is_a_config():
    record = lnr_jax.load(ROOT / "tests/stored/format-1").run["config"]
    assert Config.model_validate(record).model_dump(mode="json", exclude_unset=True) == record
