"""One fit on four CPU devices, and in two processes on loopback."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import CONFIGS, ROOT, assert_same_moments, finish, moments, start, wait_for, workload

import lnr_jax

FAMILIES = ["race", "consensus", "thresholds"]
ROUNDING = 1e-11  # float64 sums in another order


def devices(count):
    return {"XLA_FLAGS": f"--xla_force_host_platform_device_count={count}", "JAX_PLATFORMS": "cpu"}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def compare(count, *arguments):
    environment = os.environ | devices(count) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, ROOT / "tests/sharded.py", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def assert_agrees(process, parts):
    status, output = finish(process)
    assert status == 0
    print(found := json.loads(output.splitlines()[-1]))
    assert max(found["log_density"], found["gradient"]) < ROUNDING
    assert found["share"] < 1.25 / parts


@pytest.mark.parametrize("family", ["race", *(pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES[1:])])
def test_four_devices_give_the_log_density_and_gradient_of_one(family):
    assert_agrees(compare(4, family, 4), 4)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_two_processes_give_the_log_density_and_gradient_of_one(family):
    address = free_address()
    for process in [compare(1, family, 2, address, number) for number in range(2)]:
        assert_agrees(process, 2)


def assert_same_posterior(first, second):
    fits = [lnr_jax.load(folder) for folder in (first, second)]
    assert all(fit.converged for fit in fits)
    assert_same_moments(*(pd.concat(map(moments, x.posterior["posterior"].values()), ignore_index=True) for x in fits))


def command(study):
    return "fit", study / "small.yaml", "--set", "report=false", "--out"


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "layout"), [([], (4, 1)), (["--set", "inference.data_parts=2"], (2, 2))])
def test_four_devices_give_the_same_posterior(study, settings, layout):
    finish(start(*command(study), study / "one"))
    _, output = finish(start(*command(study), study / "four", "--set", "inference.devices=4", *settings, **devices(4)))
    assert "Groups of chains: {}; parts of the data: {}".format(*layout) in output
    assert_same_posterior(study / "one", study / "four")


@pytest.mark.slow
@pytest.mark.parametrize("parts", [1, 2])
def test_two_processes_give_the_same_posterior_although_they_are_killed(study, parts):
    def both():
        joining = "--coordinator", free_address(), "--processes", 2, "--set", "inference.checkpoint_seconds=1"
        joining += "--set", f"inference.data_parts={parts}"
        return [start(*command(study), study / "two", *joining, "--process", i, **devices(1)) for i in range(2)]

    finish(start(*command(study), study / "one"))
    killed = both()
    wait_for(lambda: list(study.glob("two/*.npz")))
    for process in killed:
        process.kill()
        finish(process)
    (first, output), (second, _) = map(finish, both())
    assert (first, second) == (0, 0), output
    assert "Resuming" in output and "Spread over 2 devices" in output
    assert_same_posterior(study / "one", study / "two")
    assert [(status, "exists" in output) for status, output in map(finish, both())] == [(2, True)] * 2


@pytest.mark.slow
def test_four_devices_give_the_same_maximum(tmp_path):
    workload("stm")[0][:1001].to_csv(data := tmp_path / "answers.csv", index=False)
    arguments = "fit", CONFIGS / "stm.yaml", "--data", data, "--set", "report=false", "--out"
    assert finish(start(*arguments, tmp_path / "one"))[0] == 0
    assert finish(start(*arguments, tmp_path / "four", "--set", "inference.devices=4", **devices(4)))[0] == 0
    one, four = (lnr_jax.load(tmp_path / name) for name in ("one", "four"))
    # Each search ends within a hundredth of a standard error of the maximum.
    assert ((one.summary().estimate - four.summary().estimate).abs() <= 0.02 * one.summary().sd + 1e-9).all()
    np.testing.assert_allclose(four.summary().sd, one.summary().sd, 0.01, 1e-9)
    assert four.run["log_likelihood"] == pytest.approx(one.run["log_likelihood"], abs=0.02)
