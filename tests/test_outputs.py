"""No command loses an input, a user's file or an earlier result; and what a stored fit gives stays right."""

import errno
import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ratings_oracle import questionnaire
from support import CONFIGS, race_trials, run
from threadpoolctl import threadpool_info, threadpool_limits

import lnr_jax
from lnr_jax import InputError, Thresholds
from lnr_jax.devices import use_device
from lnr_jax.inference.runtime import one_blas_thread
from lnr_jax.run import cli, fitting

TRIALS = race_trials(np.random.default_rng(0), people=3, each=60).assign(trial=np.tile(np.arange(60), 3))
TRIALS["x"] = TRIALS.contrast + 8 * (TRIALS.trial < 15)
CONFIG = """
data: {file: trials.csv, exclude: [trial < 15], derive: {cx: center(x)}, order: trial}
model: {mu: match + cx, sigma: 1, shift: 1, contaminants: false}
inference: {warmup: 50, draws: 25, device: cpu}
report: false
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    TRIALS.to_csv(folder / "trials.csv", index=False)
    (folder / "c.yaml").write_text(CONFIG)
    assert run("fit", folder / "c.yaml", "--out", folder / "fit").exit_code == 3
    answers = questionnaire(np.random.default_rng(0), 100, [[-1, 0, 1]] * 4)
    options = {"data": {"scale": [1, 4]}, "inference": {"device": "cpu"}, "report": False, "progress": False}
    lnr_jax.fit(Thresholds(variant="grm"), answers, out=folder / "survey", **options)
    answers.to_csv(folder / "survey/answers.csv", index_label="person")
    return folder


@pytest.fixture
def here(finished, tmp_path, monkeypatch):
    """The working folder, with a race in `fit`, and a threshold model and its answers in `survey`."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_refused_without_a_trace(folder, arguments, cause):
    before, result = contents(folder), run(*arguments)
    assert result.exit_code == 2 and cause in result.output
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["per_person.csv", "summary.csv", "scree.csv"])
@pytest.mark.parametrize("folder", ["fit", "empty"])
def test_a_fit_never_replaces_its_data(here, monkeypatch, folder, name):
    monkeypatch.setattr(fitting, "run_config", None)
    (here / folder).mkdir(exist_ok=True)
    shutil.copy("trials.csv", data := here / folder / name)
    command = ["fit", "c.yaml", "--data", data, "--out", folder, "--overwrite"]
    assert_refused_without_a_trace(here, command, "never replaced")


def test_a_fit_keeps_aside_what_would_replace_a_users_file(here):
    (here / "mine").mkdir()
    (notes := here / "mine/autocorrelation.csv").write_text("my notes")
    with pytest.raises(InputError, match=r"never replaced.* is whole in"):
        lnr_jax.load("fit").save("mine", overwrite=True)
    assert notes.read_text() == "my notes" and lnr_jax.load(next((here / "mine").glob("unsaved-*"))).has_data


COMMANDS = {
    "score": ["score", "survey", "--data", "survey/ans*.csv"],
    "simulate": ["simulate", CONFIGS / "grm.yaml", "--set", "data.simulate.crossed.person=20"],
    "predict": ["predict", "fit", "x=0"],
    "compare": ["compare", "fit"],
    "report": ["report", "fit"],
}


@pytest.fixture
def plain_report(monkeypatch):
    monkeypatch.setattr("lnr_jax.results.report.draw_all", lambda _: [])


@pytest.mark.parametrize("command", COMMANDS)
def test_overwrite_replaces_only_an_earlier_result_and_only_with_a_whole_one(here, monkeypatch, plain_report, command):
    arguments = [*COMMANDS[command], "--overwrite", "--out"]
    for mine in ("trials.csv", "fit/summary.csv", "survey/answers.csv"):
        assert_refused_without_a_trace(here, [*arguments, mine], "Choose another --out")
    for _ in range(2):
        assert run(*arguments, "result.csv").exit_code in (0, 3)

    def fill_the_disk(path):
        Path(path).write_text("a part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", lambda _, path, **__: fill_the_disk(path))
    monkeypatch.setattr("lnr_jax.files.sync", fill_the_disk)
    assert_refused_without_a_trace(here, [*arguments, "result.csv"], "No space left")


def test_scores_are_not_written_where_the_pattern_of_answers_would_find_them(here):
    assert_refused_without_a_trace(here, [*COMMANDS["score"], "--out", "survey/answers-scored.csv"], "among the inputs")


def test_every_grouping_gets_a_file_of_its_own(here):
    fit, titles = lnr_jax.load("fit"), ["a:b", "a_b", "A_b", "é" * 260]
    effects = {
        f"mu_Intercept|{title}": xr.DataArray(np.zeros((4, 25, 1)), {title: [title]}, ["chain", "draw", title])
        for title in titles
    }
    grouped = fit._with({"posterior": fit.posterior["posterior"].to_dataset().assign(effects)})
    replace(grouped, run=fit.run | {"groupings": dict(zip(titles, titles, strict=True))}).save("grouped")
    files = list((here / "grouped").glob("per_*"))
    assert (
        {pd.read_csv(file).columns[0] for file in files} == set(titles) == set(lnr_jax.load("grouped").run["groupings"])
    )
    assert len({file.name.casefold() for file in files}) == len(titles)


def test_an_interrupted_report_is_finished_by_the_same_command(here, monkeypatch, plain_report):
    def interrupt(_):
        raise KeyboardInterrupt

    command = ["fit", "c.yaml", "--out", "reported", "--set", "report=true"]
    with monkeypatch.context() as patch:
        patch.setattr(lnr_jax.Fit, "report", interrupt)
        assert run(*command).exit_code == 130
    monkeypatch.setattr(fitting, "run_config", None)
    assert run(*command).exit_code == 3
    assert (here / "reported/report.html").exists() and "prior" in lnr_jax.load("reported").posterior


def test_an_interrupted_command_leaves_without_waiting_for_its_threads(here, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    left = []
    monkeypatch.setattr(fitting, "fit_into", interrupt)
    monkeypatch.setattr("os._exit", left.append)
    with pytest.raises(SystemExit):
        cli.app(["fit", "c.yaml"])
    assert left == [130]


def test_the_other_processes_wait_until_the_first_has_saved(here, monkeypatch):
    fit, saved_at_meetings = lnr_jax.load("fit"), []

    def meet(work):
        result = work()
        saved_at_meetings.append((here / "shared/run.json").exists())
        return result

    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(fitting, "same_in_all_processes", lambda _: True)
    monkeypatch.setattr(fitting, "from_first_process", meet)
    monkeypatch.setattr(fitting, "run_config", lambda *_: fit)
    assert run("fit", "c.yaml", "--out", "shared", "--set", "inference.devices=all").exit_code == 3
    assert saved_at_meetings[-1] and not saved_at_meetings[0]


def test_a_centred_covariate_is_predicted_from_the_fitted_rows_and_a_wrong_mean_is_mended(here):
    fit, mean = lnr_jax.load("fit"), TRIALS.x[TRIALS.trial >= 15].mean()
    right = fit.predict({"cx": [2 - mean]}).estimate.to_numpy()
    np.testing.assert_allclose(fit.predict({"x": [2]}).estimate, right, rtol=1e-5)
    about = json.loads(fit.posterior["source"].attrs["about"])
    assert about["moments"]["x"][0] == pytest.approx(mean)
    about["moments"]["x"] = [TRIALS.x.mean(), TRIALS.x.std()]  # as release 0.1 stored them
    fit.posterior["source"].attrs["about"] = json.dumps(about)
    np.testing.assert_allclose(replace(fit).predict({"x": [2]}).estimate, right, rtol=1e-5)


def test_arvizs_plots_take_our_groups(here):
    import arviz_plots
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    fit = lnr_jax.load("fit")
    tree = fit.with_log_likelihood().with_predictive().posterior
    other_order = fit.with_predictive(8).with_log_likelihood().posterior
    for own in (tree, other_order):
        assert own["posterior_predictive"]["rt"].shape == own["log_likelihood"]["rt"].shape == (4, 25, 135)
    assert np.isfinite(arviz_stats.loo_pit(tree, var_names="rt")["rt"]).all()
    for plot, name in ((arviz_plots.plot_trace, "sigma"), (arviz_plots.plot_loo_pit, "rt")):
        assert plot(tree, var_names=[name], backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


def test_predict_refuses_a_column_that_is_given_twice(here):
    assert_refused_without_a_trace(here, ["predict", "fit", "x=0", "x=1"], "given twice")


@pytest.mark.parametrize(
    ("folder", "change", "cause"),
    [("fit", {"window": [0.01, 50]}, "window"), ("survey", {"scale": [1, 3, 2, 4]}, "order on the scale")],
)
def test_fits_that_saw_the_same_rows_differently_are_not_compared(here, folder, change, cause):
    first, second = lnr_jax.load(folder), lnr_jax.load(folder)
    second.run["config"]["data"] |= change
    with pytest.raises(InputError, match=f"differ in their .*{cause}"), warnings.catch_warnings(action="ignore"):
        lnr_jax.compare(first, second)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_keeps_to_the_cpu_that_its_config_asks_for(here, monkeypatch, plain_report, command):
    asked = []
    monkeypatch.setattr("lnr_jax.devices._find", asked.append)
    monkeypatch.setattr("os.environ", environment := {k: x for k, x in cli.os.environ.items() if k != "JAX_PLATFORMS"})
    settings = ["--set", "inference.device=cpu"] if command == "simulate" else []
    assert run(*COMMANDS[command], *settings, "--out", "result.csv").exit_code in (0, 3)
    assert set(asked) == {"cpu"} and environment["JAX_PLATFORMS"] == "cpu"


def test_predictive_draws_have_full_precision_and_need_no_gpu(here, monkeypatch):
    fit, seen = lnr_jax.load("fit"), []
    fit.run["config"]["inference"]["device"] = "gpu"
    monkeypatch.setattr(type(fit.fitted), "log_likelihood", lambda _: seen.append(jax.default_matmul_precision.value))
    fit.with_log_likelihood()
    assert seen == ["highest"]


@pytest.mark.parametrize("kind", ["auto", "gpu"])
def test_a_gpu_that_fails_to_start_is_reported_with_its_cause(monkeypatch, kind):
    def busy(backend=None):
        if backend == "gpu":
            raise RuntimeError(
                "Unknown backend: 'gpu' requested, but no platforms that are instances of gpu are present"
            )
        raise RuntimeError("Unable to initialize backend 'cuda': CUDA_ERROR_DEVICE_UNAVAILABLE (set JAX_PLATFORMS=cpu)")

    monkeypatch.setattr(jax, "local_devices", busy)
    with pytest.raises(InputError, match=r"could not start.*UNAVAILABLE \(set JAX_PLATFORMS=cpu"), use_device(kind):
        pass


def test_overlapping_fits_give_blas_its_threads_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread, one_blas_thread
    with first():  # which loads the libraries
        pass
    with threadpool_limits(2, "blas"):
        before = threads()
        (first := first()).__enter__()
        (second := second()).__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_windows_gets_its_patterns_unexpanded_and_quotes_that_cmd_understands(here, monkeypatch):
    given = {}
    monkeypatch.setattr("typer.Typer.__call__", lambda _, **options: given.update(options))
    cli.app()
    assert given == {"windows_expand_args": False}
    monkeypatch.setattr("sys.platform", "win32")
    assert [*map(cli._for_the_shell, [r"study\race.yaml", r"my study\race.yaml"])] == [
        r"study\race.yaml",
        r'"my study\race.yaml"',
    ]
