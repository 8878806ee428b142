"""Clusters, containers, Windows, signals and the compilation cache, with mocks for what this machine lacks."""

import os
import signal
import subprocess
import sys
import time
from multiprocessing.process import BaseProcess
from types import SimpleNamespace

import jax
import pytest
from support import wait_for

from lnr_jax import machine
from lnr_jax.errors import InputError
from lnr_jax.run import process
from lnr_jax.run.batch import local, slurm, worker
from lnr_jax.run.batch.options import Slurm


@pytest.fixture
def signals():
    """The handlers are put back afterwards. Meanwhile a stray signal does not end the tests."""
    before = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGTERM, signal.SIGUSR2)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Submits a task to a stand-in for sbatch, and returns the flags and the environment that it got."""
    sbatch = tmp_path / "sbatch"
    sbatch.write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\nenv > {tmp_path}/env\necho Submitted batch job 7\n')
    sbatch.chmod(0o755)
    (tmp_path / "srun").symlink_to(sbatch)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def submit(**options):
        slurm.Cluster(Slurm(**options), tmp_path / "out", print)._submit([[]])
        script, environment = ((tmp_path / name).read_text().splitlines() for name in ("script", "env"))
        flags = [line.removeprefix("#SBATCH --") for line in script if line.startswith("#SBATCH")]
        return flags, {line.partition("=")[0] for line in environment}

    return submit


def test_a_task_can_queue_again_whatever_the_clusters_default(submit):
    assert {"requeue", "signal=USR2@90"} <= set(submit()[0])
    flags, _ = submit(sbatch={"no-requeue": True})
    assert "requeue" not in flags and {"no-requeue", "signal=TERM@90"} <= set(flags)


@pytest.mark.parametrize(
    ("sbatch", "expected"),
    [
        ({}, ["mem=8G"]),
        ({"mem": False}, []),
        ({"mem": "0"}, ["mem=0"]),
        ({"mem-per-cpu": "2G"}, ["mem-per-cpu=2G"]),
        ({"mem_per_gpu": "9G"}, ["mem-per-gpu=9G"]),
    ],
)
def test_a_task_asks_for_memory_in_at_most_one_way(submit, sbatch, expected):
    assert [flag for flag in submit(sbatch=sbatch)[0] if flag.startswith("mem")] == expected


def test_two_amounts_of_memory_are_refused():
    with pytest.raises(ValueError, match="mem-per-cpu too"):
        Slurm(memory_gb=4, sbatch={"mem-per-cpu": "2G"})


def test_tasks_inherit_the_users_settings_but_not_the_job_that_submits_them(submit, monkeypatch):
    of_the_job, settings = {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_NTASKS"}, {"SLURM_CONF", "SBATCH_ACCOUNT"}
    for name in of_the_job | settings:
        monkeypatch.setenv(name, "1")
    assert submit()[1] & (of_the_job | settings) == settings
    assert of_the_job <= os.environ.keys()


@pytest.mark.parametrize("order", [("SIGTERM", "SIGUSR2"), ("SIGUSR2", "SIGTERM")])
def test_a_task_saves_when_it_is_pre_empted_or_out_of_time_and_a_second_signal_waits(signals, monkeypatch, order):
    saved = []

    def fit(jobs, device):
        try:
            signal.raise_signal(signal.Signals[order[0]])
        except BaseException:
            signal.raise_signal(signal.Signals[order[1]])
            saved.append(True)
            raise

    monkeypatch.setattr(worker, "fit", fit)
    monkeypatch.setattr(slurm, "set_up_process", lambda: None)
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit(-1))  # as submitit does, once it has queued the task again
    with pytest.raises(SystemExit):
        slurm._Task()([[]], "auto")
    assert saved


@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGINT])
def test_a_repeated_sigterm_does_not_disturb_the_saving(signals, first):
    saved = []
    with pytest.raises(KeyboardInterrupt), process.interruptible():
        try:
            signal.raise_signal(signal.SIGTERM) if first == signal.SIGTERM else signal.default_int_handler(first, None)
        finally:
            try:
                raise OSError
            except OSError:
                signal.raise_signal(signal.SIGTERM)
            saved.append(True)
    assert saved


def test_sigterm_is_handed_back_unless_it_has_come(signals):
    signal.signal(signal.SIGTERM, own := lambda *_: pytest.fail("the process would die as it leaves"))
    with process.interruptible():
        pass
    assert signal.getsignal(signal.SIGTERM) is own
    with pytest.raises(KeyboardInterrupt), process.interruptible():
        signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)


def test_on_windows_a_worker_saves_before_it_is_ended(tmp_path, monkeypatch):
    def work(_):
        del signal.pthread_kill
        try:
            (tmp_path / "began").touch()
            for _ in range(6000):
                time.sleep(0.01)
        finally:
            (tmp_path / "saved").touch()

    def interrupt(*_, **__):
        wait_for((tmp_path / "began").exists)
        monkeypatch.setattr(local, "wait", wait)
        raise KeyboardInterrupt

    wait = local.wait
    monkeypatch.setattr(local, "wait", interrupt)
    monkeypatch.setattr(BaseProcess, "terminate", lambda self: os.kill(self.pid, signal.SIGKILL))
    with pytest.raises(KeyboardInterrupt), local.Workers([{}]) as workers:
        list(workers.run(work, [[]], print))
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step/task", {"job/memory.max": 9e9, "job/step/memory.max": 20e9, "job/step/task/memory.max": "max"}),
        ("0::/", {"memory.max": 9e9}),
        ("5:cpu:/a\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 9e9, "a/memory.max": 1e9}),
        ("4:memory:/docker/not-mounted", {"memory/memory.limit_in_bytes": 9e9}),
    ],
)
def test_the_memory_is_that_of_the_job_or_container(tmp_path, monkeypatch, membership, limits):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=512e9))
    monkeypatch.setattr(local, "cpu_count", lambda: 64, raising=False)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own", raising=False)
    monkeypatch.setattr(machine, "_ALL_GROUPS", tmp_path, raising=False)
    machine.require_memory(500e9, "this", "")  # as on a system without control groups
    (tmp_path / "own").write_text(membership)
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit if limit == 'max' else int(limit)}\n")
    with pytest.raises(InputError, match=r"about 10 GB of memory, and this job or container has 9\."):
        machine.require_memory(10e9, "this", "")
    assert len(local.environments([], None)) == 2


def in_a_new_process(code, home):
    """After the set-up that the command line does, with its cache under `home`."""
    environment = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(home), "JAX_PLATFORMS": "cpu"}
    code = f"from lnr_jax.run.process import set_up_process\nset_up_process()\n{code}"
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_truncated_entry_of_the_cache_is_written_afresh(tmp_path):
    code = """
import jax, os, pathlib
jax.jit(jax.lax.sin)(1.0)
(entry,) = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
jax.jit(jax.lax.sin)(1.0)
assert entry.stat().st_size > 20
"""
    in_a_new_process(code, tmp_path)


def test_the_cache_loses_its_oldest_entries_beyond_its_limit_and_is_seldom_looked_through(tmp_path):
    (folder := tmp_path / "lnr-jax").mkdir()

    def add(name, age):
        with (folder / name).open("wb") as file:
            file.truncate(900_000_000)  # which takes no room
        os.utime(folder / name, (time.time() - age,) * 2)

    for name, age in {"a-cache": 10, "b-cache": 30, "c-cache": 20, "other": 40}.items():
        add(name, age)
    in_a_new_process("", tmp_path)
    add("d-cache", 0)
    in_a_new_process("", tmp_path)
    assert {file.name for file in folder.glob("[!.]*")} == {"a-cache", "c-cache", "d-cache", "other"}


def test_processes_that_share_a_fit_all_compile_it(monkeypatch):
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: None)
    process.join_processes(None, None, None)
    assert settings["jax_enable_compilation_cache"] is False
