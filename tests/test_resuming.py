"""Interrupted fits, crowded folders and full disks."""

import errno
import json
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ratings_oracle import questionnaire
from support import ROOT, finish, race_trials, run, start, wait_for

import lnr_jax
from lnr_jax import Consensus, InputError, Race, Thresholds
from lnr_jax.inference.archive import read_archive
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.results.folder import claimed

pytestmark = pytest.mark.filterwarnings("ignore::lnr_jax.ConvergenceWarning")

PLAIN = Race(mu="match + (1 | person)", sigma=1, contaminants=False)


def problem(name):
    rng = np.random.default_rng(0)
    trials, answers = race_trials(rng, 4, 100), questionnaire(rng, 120, [[-1.6, -0.4, 0.4, 1.5]] * 5)
    trials["trial"] = trials.groupby("person").cumcount()
    truths = rng.normal(0, 1.3, (2, 20))[np.arange(16) % 2]  # cultures of one size, so that chance orders them
    ratings = pd.DataFrame(np.digitize(truths + rng.normal(0, 0.9, truths.shape), [-1, 0, 1]) + 1).add_prefix("q")
    return {
        "race": (PLAIN, trials, {}, {"min_ess": 1500}),
        "mml": (Thresholds(), answers, {"scale": [1, 5]}, {}),
        "numpyro": (PLAIN, trials, {}, {"method": "numpyro", "warmup": 300, "draws": 400}),
        "latents": (Race(ar1=True), trials, {"order": "trial"}, {"method": "gibbs", "draws": 200}),
        "candidates": (
            Consensus(cultures=[1, 2], difficulty="fixed"),
            ratings,
            {"scale": [1, 4]},
            {"draws": 600, "warmup": 100},
        ),
    }[name]


def assert_same_fit(first, second):
    for group in {"posterior", "sample_stats"} & set(first.posterior.children):
        xr.testing.assert_identical(first.posterior[group], second.posterior[group])
    pd.testing.assert_frame_equal(first.summary(), second.summary(), check_exact=True)
    assert [first.run.get(name) for name in ("dic", "aic")] == [second.run.get(name) for name in ("dic", "aic")]


@pytest.mark.parametrize(
    ("name", "every"),
    [
        ("race", 4),
        ("mml", 1),
        *(pytest.param(x, 5, marks=pytest.mark.slow) for x in ("numpyro", "latents", "candidates")),
    ],
)
def test_a_fit_that_is_interrupted_again_and_again_ends_as_an_undisturbed_one(
    tmp_path, monkeypatch, capsys, name, every
):
    model, table, data, inference = problem(name)
    options = {"data": data, "inference": inference, "report": False, "progress": False}
    undisturbed, offer, offers = lnr_jax.fit(model, table, **options), Checkpoints.offer, count(1)

    def interrupting(self, state):
        offer(self, state)
        if next(offers) % every == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "offer", interrupting)
    for interruptions in range(100):  # noqa: B007
        try:
            resumed = lnr_jax.fit(model, table, **options, out=tmp_path)
            break
        except KeyboardInterrupt:
            assert not (tmp_path / "run.json").exists()
    assert capsys.readouterr().err.count("Resuming") == interruptions > 2
    assert resumed.run["resumed"] and not list(tmp_path.glob("unfinished*"))
    assert_same_fit(resumed, undisturbed)


def interrupt_once(monkeypatch, *arguments):
    def interrupting(self, state, offer=Checkpoints.offer):
        offer(self, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "offer", interrupting)
        assert run(*arguments).exit_code == 130


def test_only_a_whole_checkpoint_of_the_same_inputs_is_used(study, monkeypatch):
    command = "fit", study / "small.yaml", "--out", (out := study / "out"), "--set", "report=false"
    interrupt_once(monkeypatch, *command)
    (checkpoint,) = out.iterdir()
    assert "Resuming" not in run(*command, "--seed", 1).output
    assert "Resuming" in run(*command, "--overwrite", "--set", "inference.checkpoint_seconds=5").output
    expected = (out / "summary.csv").read_bytes()

    interrupt_once(monkeypatch, *command, "--overwrite")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert "damaged" in run(*command, "--overwrite").output
    assert (out / "summary.csv").read_bytes() == expected

    interrupt_once(monkeypatch, *command, "--overwrite")
    pd.read_csv(file := study / "trials.csv", keep_default_na=False)[1:].to_csv(file, index=False)
    assert "Resuming" not in run(*command, "--overwrite").output


def test_the_same_command_after_its_end_fits_nothing(study):
    command = "fit", study / "small.yaml", "--out", (out := study / "out"), "--set", "report=false"
    first, written = run(*command), (out / "run.json").stat().st_mtime_ns
    again = run(*command)
    assert (again.exit_code, (out / "run.json").stat().st_mtime_ns) == (0, written)
    assert "already" in again.output and again.stdout.splitlines()[-2:] == first.stdout.splitlines()[-2:]


def test_opening_a_checkpoint_runs_no_code(tmp_path):
    outline = {"tuple": ["os", "system", [f"touch {tmp_path / 'ran'}"]]}
    np.savez(file := tmp_path / "x.npz", outline=np.frombuffer(json.dumps(outline).encode(), np.uint8))
    with pytest.raises(TypeError):
        read_archive(file.read_bytes())
    assert not (tmp_path / "ran").exists()


def test_two_runs_cannot_write_one_folder(study):
    with claimed(out := study / "out"), ThreadPoolExecutor(1) as other:
        with pytest.raises(InputError, match="another run is writing"):
            other.submit(lnr_jax.load(ROOT / "tests/stored/format-1").save, out).result()
        status, output = finish(start("fit", study / "small.yaml", "--out", out))
    assert (status, "another run is writing" in output, out.exists()) == (2, True, False)


def test_a_save_that_is_killed_at_any_step_leaves_one_whole_fit(tmp_path, monkeypatch):
    old, new = (lnr_jax.load(ROOT / "tests/stored" / name) for name in ("format-1-consensus", "format-1"))
    for fit in (old, new):
        fit.run["config"]["report"] = False
    old.save(out := tmp_path / "out")
    before, replace, moments = {file.name: file.read_bytes() for file in out.iterdir()}, Path.replace, []

    def photographed(source, destination):
        replace(source, destination)
        moments.append(shutil.copytree(out, tmp_path / f"moment-{len(moments)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", photographed)
        new.save(out, overwrite=True)
    after = {file.name: file.read_bytes() for file in out.iterdir()}
    assert len(moments) == len(before) + len(after)
    for moment in moments:
        assert (moment / "run.json").exists() == (moment == moments[-1])
        with claimed(moment):
            pass
        assert {file.name: file.read_bytes() for file in moment.iterdir()} == (
            after if moment == moments[-1] else before
        )


def test_a_disk_that_fills_up_does_not_cost_the_fit(study, monkeypatch):
    out, write = study / "out", Path.write_bytes

    def full(path, content):
        if out in path.parents:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", full)
    monkeypatch.setattr(tempfile, "tempdir", str(study))
    result = run("fit", study / "small.yaml", "--out", out, "--set", "report=false")
    (spare,) = study.glob("lnr-jax-fit-*")
    assert result.exit_code == 2 and "No space left" in result.output and f"whole in {spare}" in result.output
    assert lnr_jax.load(spare).converged
    assert [file.suffix for file in out.iterdir()] == [".npz"]


def test_a_folder_without_room_is_refused_before_sampling(study, monkeypatch):
    (study / "file").touch()
    assert "cannot write to" in run("fit", study / "small.yaml", "--out", study / "file/out").output
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=1000))
    result = run("fit", study / "small.yaml")
    assert result.exit_code == 2 and "MB free" in result.output and "Warming" not in result.output


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_asking_for_a_gpu_where_there_is_none_is_an_error(study):
    result = run("fit", study / "small.yaml", "--set", "inference.device=gpu")
    assert result.exit_code == 2 and "no GPU" in result.output
    status, output = finish(start("fit", study / "small.yaml", JAX_PLATFORMS="cuda"))
    assert status == 2 and "JAX_PLATFORMS is 'cuda'" in output and "Traceback" not in output
    assert "JAX finds 1 CPU device" in run("fit", study / "small.yaml", "--set", "inference.devices=2").output
    assert not (study / "small-fit").exists()


def test_running_out_of_device_memory_is_explained(study, monkeypatch):
    monkeypatch.setattr("lnr_jax.race.study.run_engine", lambda *_: jax.numpy.ones(2**47).block_until_ready())
    result = run("fit", study / "small.yaml")
    assert result.exit_code == 2 and "ran out of memory" in result.output


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_progress_that_no_timer_has(study, stop):
    command = "fit", study / "small.yaml", "--set", "inference.draws=4000", "--set", "report=false"
    process = start(*command, "--set", "inference.checkpoint_seconds=9999")
    next(line for line in process.stdout if line.startswith("Sampling"))
    process.send_signal(stop)
    assert finish(process)[0] == 130
    assert "Resuming" in run(*command).output
    run(*command, "--out", study / "undisturbed")
    assert_same_fit(*(lnr_jax.load(study / name) for name in ("small-fit", "undisturbed")))


@pytest.mark.slow
def test_twenty_kills_at_random_moments(study):
    """Each is of a fresh run. A few are aimed at the saving, which a uniform moment would seldom hit."""
    command = "fit", study / "small.yaml", "--set", "inference.checkpoint_seconds=0", "--set", "inference.draws=1500"
    command += "--set", "report=false", "--set", "model.contaminants=true", "--out"
    assert finish(start(*command, study / "compiled"))[0] in (0, 3)
    began, (expected, _) = time.monotonic(), finish(start(*command, study / "undisturbed"))
    whole, undisturbed, rng = time.monotonic() - began, lnr_jax.load(study / "undisturbed"), np.random.default_rng(0)
    for kill in range(20):
        process = start(*command, out := study / f"killed-{kill}")
        if kill < 16:
            time.sleep(rng.uniform(0.2, 1) * whole)
        else:
            wait_for(lambda out=out: (out / ".lnr-jax-saving").exists() or (out / "run.json").exists())
            time.sleep(rng.uniform(0, 0.1))
        process.kill()
        finish(process)
        left = sorted(file.name for file in out.glob("*"))
        if "run.json" in left:
            assert_same_fit(lnr_jax.load(out), undisturbed)
        status, output = finish(start(*command, out))
        print(kill, left, "resumed" * ("Resuming" in output))
        assert status == expected
        assert ("Resuming" in output) == (any(name.endswith(".npz") for name in left) and "run.json" not in left)
        assert_same_fit(lnr_jax.load(out), undisturbed)
        assert {file.name for file in out.iterdir()} == {"run.json", *undisturbed.run["files"]}
