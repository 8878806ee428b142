"""Data and oracles that share no code with the package."""

import os
import re
import subprocess
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpyro import handlers
from ratings_oracle import questionnaire
from scipy import stats
from typer.testing import CliRunner
from workloads import WORKLOADS

from lnr_jax import Consensus, ConvergenceWarning, Data, Inference, Race, Thresholds, fit
from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.ratings import read_ratings
from lnr_jax.data.sources import open_table
from lnr_jax.families import FAMILIES
from lnr_jax.inference.summary import summarise
from lnr_jax.race.model import RaceModel
from lnr_jax.run.cli import app

SMALL = "data: {file: trials.csv}\nmodel: {mu: match + (1 | person), sigma: 1, contaminants: false}\n"

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"

FALSE_ALARM = 1e-3  # the chance that a statistical test fails although the code is right


def z_limit(comparisons):
    return stats.norm.isf(FALSE_ALARM / 2 / comparisons)


def shared_file(name):
    """Real data and published draws are not ours to ship; they are read from beside the checkout."""
    if not (path := ROOT.parent / "shared" / name).exists():
        pytest.skip(f"{path} is absent")
    return path


def race_trials(rng, people, each):
    person = np.repeat(np.arange(people), each)
    key = rng.integers(2, size=len(person))
    hard = rng.integers(2, size=len(person))
    mu = rng.normal(-0.1, 0.15, (people, 2))[person] - (0.9 - 0.3 * hard)[:, None] * np.eye(2)[key]
    finish = mu + 0.5 * rng.normal(size=mu.shape)
    sides = np.array(["left", "right"])
    return pd.DataFrame({
        "person": [f"p{p + 1}" for p in person],
        "stimulus": sides[key],
        "condition": np.array(["easy", "hard"])[hard],
        "contrast": rng.normal(size=len(person)).round(3),
        "response": sides[finish.argmin(1)],
        "rt": (rng.uniform(0.25, 0.35, people)[person] + np.exp(finish.min(1))).round(4),
    })  # fmt: skip


def scipy_log_density(rt, response, mu, sigma, shift):
    """For trials in rows and accumulators in columns."""
    finish = stats.lognorm(sigma, loc=np.reshape(shift, (-1, 1)), scale=np.exp(mu))
    rt = np.asarray(rt)[:, None]
    won = np.asarray(response)[:, None] == np.arange(np.shape(mu)[-1])
    return np.where(won, finish.logpdf(rt), finish.logsf(rt)).sum(1)


def build(source, precision="float64", data=None, **model):
    options = Data(**(data or {}))
    table = open_table(source, options)
    exclude_and_derive(table, options)
    return RaceModel(table, options, Race(**model), precision)


def study(model, source, **data):
    """A family's checked data and model, just short of fitting."""
    table = open_table(source, options := Data(**data))
    exclude_and_derive(table, options)
    return FAMILIES[model.family].study(table, options, model, Inference(method="hmc"))


def assert_same_model(first, second):
    """Equal arrays and starts give equal draws."""
    jax.tree.map(np.testing.assert_array_equal, (first.arrays, first.model.start), (second.arrays, second.model.start))


def at_a_prior_draw(race):
    """The log-likelihood there, and a look-up of the values that users would see."""

    def run(arrays):
        trace = handlers.trace(handlers.seed(race.program, 3)).get_trace(arrays)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        total = sum(site["fn"].log_factor.sum() for site in sites.values() if site["is_observed"])
        return total, {name: site["value"] for name, site in sites.items()}

    log_likelihood, sites = jax.device_get(jax.jit(run)(race.arrays))
    reported = race.report({name: np.stack([[value] * 2]) for name, value in sites.items()})
    return log_likelihood, summarise(reported, mcmc=False).estimate


def moments(draws):
    """Means and sds of (chain, draw, ...) draws, flattened, with ArviZ's Monte Carlo errors."""
    draws = np.asarray(draws, float).reshape(*np.shape(draws)[:2], -1)
    mean, sd = draws.mean((0, 1)), draws.std((0, 1), ddof=1)
    # The sd's error comes from the mixing of the squares, which is slower than that of antithetic draws.
    mcse_mean, mcse_variance = (array_stats.mcse(x, 0, 1, method="mean") for x in (draws, (draws - mean) ** 2))
    return pd.DataFrame({"mean": mean, "sd": sd, "mcse_mean": mcse_mean, "mcse_sd": mcse_variance / (2 * sd)})


def assert_same_moments(ours, other):
    """Within joint Monte Carlo error; `other` has no errors if it is exact."""
    for kind in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{kind}"], np.asarray(other.get(f"mcse_{kind}", 0)))
        z = (ours[kind] - np.asarray(other[kind])) / error
        assert z.abs().max() < z_limit(2 * len(ours)), (kind, z.abs().idxmax(), z.abs().max())


def assert_matches_reference(parts, file):
    ours, reference = pd.concat(map(moments, parts), ignore_index=True), pd.read_csv(ROOT / "tests/reference" / file)
    # The files give no error for an sd: ours is rescaled to their effective size, keeping the kurtosis.
    ours_size = (ours.sd / ours.mcse_mean) ** 2
    reference["mcse_sd"] = ours.mcse_sd * np.sqrt(np.maximum(ours_size / reference.ess_bulk, 1))
    assert_same_moments(ours, reference)


def workload(name):
    return WORKLOADS[name](np.random.default_rng(1), 1.0)


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def run_examples(page):
    """Run a page's Python examples in order, and return the names that they define."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.S))
    assert "assert " in code
    names = {"__name__": "examples"}
    exec(code, names)
    return names


def start(*arguments, **environment):
    """The command in a process of its own, with its errors in its output."""
    # A shell's background job ignores Ctrl-C, and the command would inherit that.
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    return subprocess.Popen(
        [sys.executable, "-c", f"{heed_ctrl_c}; from lnr_jax.run.cli import app; app()", *map(str, arguments)],
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment,
    )  # fmt: skip


def finish(process):
    output = process.communicate(timeout=3000)[0]
    return process.returncode, output


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def panel(source, **data):
    options = Data(**data)
    exclude_and_derive(table := open_table(source, options), options)
    return read_ratings(table, options)


@cache
def fitted(family):
    """A small fit with many of the family's features, and a label that must stay text."""
    rng, active = np.random.default_rng(0), "<b>$x$</b>"
    inference = {"draws": 100, "warmup": 100}
    if family == "race":
        trials = race_trials(rng, people=5, each=240).replace({"p1": active})
        trials = trials.assign(item=rng.integers(30, size=1200), options=np.resize([2, 3], 1200))
        trials = trials.assign(response=trials.response.mask(trials.index % 20 == 1, "up").mask(trials.rt > 1.1))
        trials["response"] = trials.response.mask(
            (trials.person == active) & (trials.response != "up") & (trials.rt <= 1.1), trials.stimulus
        )
        model, data = (
            Race(mu="match * condition + (match | person) + (1 | item)"),
            {"accumulators": ["left", "right", "up"]},
        )
        data |= {
            "timeout": "missing(response)",
            "deadline": 1.1,
            "window": [0.4, None],
            "available": "accumulator != 'up' or options == 3",
        }
    elif family == "consensus":
        truths = rng.normal(0, 1.3, (2, 20))[np.arange(16) % 2]
        trials = pd.DataFrame(np.digitize(truths + rng.normal(0, 0.7, truths.shape), [-1, 0, 1]) + 1).add_prefix("q")
        trials, model, data = trials.rename(columns={"q0": active}), Consensus(cultures=2), {"scale": [1, 4]}
    else:
        trials = questionnaire(rng, 150, [[-1.6, -0.4, 0.4, 1.5]] * 5).rename(columns={"q5": active})
        trials = trials.mask(rng.random(trials.shape) < 0.05).assign(group=["a", "b"] * 75)
        model, data = Thresholds(dif={"by": "group", "items": "q1", "discrimination": True}), {"scale": [1, 5]}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(model, trials, data=data, inference=inference | {"method": "hmc"}, progress=False)
