"""Each feature on a small and a large input of its own, through the command line and through Python.

python benchmarks/features.py [FEATURE ...] [--sizes small large]
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, fit, require, require_truth, rows_of, shown
from workloads import scaled_threshold, wide

import lnr_jax

SIGMA, STYLE_VARIANCE = 0.5, 0.3
SIZES = ("small", "large")


def trials(
    rng: np.random.Generator,
    counts: np.ndarray,
    options: int = 2,
    slope: float = 0,
    item_sd: float = 0,
) -> pd.DataFrame:
    """`counts` has each person's number of trials. One in a hundred is a guess."""
    person, item = np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(n) for n in counts])
    key, x = rng.integers(options, size=counts.max())[item], rng.normal(size=len(person))
    advantage = rng.normal(0.9, 0.2, len(counts))[person] + slope * x + rng.normal(0, item_sd, counts.max())[item]
    mu = rng.normal(0, 0.2, (len(counts), 1))[person] + rng.normal(0, 0.1, (len(counts), options))[person]
    finish = mu - advantage[:, None] * np.eye(options)[key] + SIGMA * rng.normal(size=mu.shape)
    rt, response = rng.lognormal(-1.3, 0.15, len(counts))[person] + np.exp(finish.min(1)), finish.argmin(1)
    guess = rng.random(len(rt)) < 0.01
    rt[guess], response[guess] = (
        np.median(rt) * np.abs(rng.standard_cauchy(guess.sum())) + 0.001,
        rng.integers(options, size=guess.sum()),
    )
    return pd.DataFrame(
        {"person": person, "item": item, "stimulus": key, "x": x.round(3), "response": response, "rt": rt.round(4)}
    )


def crowd_truths(items: int) -> np.ndarray:
    return np.random.default_rng(items).normal(0, 1.5, items)


def crowd(rng: np.random.Generator, raters: int, items: int) -> pd.DataFrame:
    """Eight ratings an item, by raters who differ much in how many they give."""
    keenness = rng.lognormal(0, 1, raters)
    rater = np.concatenate([rng.choice(raters, 8, replace=False, p=keenness / keenness.sum()) for _ in range(items)])
    item = np.repeat(np.arange(items), 8)
    noise = rng.normal(size=len(item)) / np.sqrt(rng.gamma(6, 0.25, raters))[rater]
    appraisal = crowd_truths(items)[item] + noise - rng.normal(0, 0.3, raters)[rater]
    return pd.DataFrame({"person": rater, "item": item, "response": 1 + np.digitize(appraisal, [-1.8, -0.6, 0.6, 1.8])})


def booklets(rng: np.random.Generator, people: int) -> pd.DataFrame:
    """40 items, of which each person answers a quarter."""
    theta, style = rng.normal(size=(people, 1)), rng.lognormal(-STYLE_VARIANCE / 2, STYLE_VARIANCE**0.5, (people, 1, 1))
    latent = theta + rng.logistic(size=(people, 40)) / rng.uniform(0.8, 2, 40)
    answers = 1 + (latent[..., None] > rng.normal(0, 0.6, (40, 1)) + style * np.array([-2, -0.5, 0.5, 2])).sum(2)
    return wide(np.where(rng.random(answers.shape) < 0.25, answers, np.nan))


_SCALE = {"scale": [1, 5]}
_SIGMA = "log_sigma_Intercept", np.log(SIGMA)
# By feature: its two sizes, its data of a size, its config, and a parameter with its true value, or values.
FITS: dict[str, tuple[tuple, Callable, dict, tuple[str, float | Callable]]] = {
    "unbalanced people": ((30, 300), lambda rng, n: trials(rng, 10 + rng.lognormal(5, 1, n).astype(int)), {}, _SIGMA),
    "eight options": ((20, 100), lambda rng, n: trials(rng, np.full(n, 320), options=8), {}, _SIGMA),
    "ten trials each": ((300, 3000), lambda rng, n: trials(rng, np.full(n, 10)), {}, _SIGMA),
    "continuous covariates": (
        (20, 200), lambda rng, n: trials(rng, np.full(n, 400), slope=0.15),
        {"model": {"mu": "0 + accumulator + match * x + (0 + accumulator + match | person)"}}, _SIGMA,
    ),
    "crossed items": (
        (30, 100), lambda rng, n: trials(rng, np.full(n, 6 * n), item_sd=0.2),
        {"model": {"mu": "0 + accumulator + match + (0 + accumulator + match | person) + (0 + match | item)"}}, _SIGMA,
    ),
    "sparse ratings": (
        (150, 1000), lambda rng, n: crowd(rng, n // 5, n),
        {"data": _SCALE | {"item": "item"}, "model": {"family": "consensus", "cultures": 1, "difficulty": "fixed"}},
        ("truth", crowd_truths),
    ),
    "sparse answers": (
        (2000, 30_000), booklets, {"data": _SCALE, "model": {"family": "thresholds"}},
        ("style_variance", STYLE_VARIANCE),
    ),
}  # fmt: skip
FEATURES = (*FITS, "scoring", "LOO and the report")


def timed(work: Callable, *arguments: object, **options: object) -> tuple[object, float]:
    began = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - began


def time_fit(name: str, size: int, folder: Path, python: bool) -> dict:
    sizes, make, config, (parameter, truth) = FITS[name]
    (table := make(np.random.default_rng(size), sizes[size])).to_csv(data := folder / "data.csv", index=False)
    (file := folder / "config.yaml").write_text(json.dumps(config))
    record, timing = fit(file, data, folder / "fit", allowed=(0, 3))
    found = rows_of(folder / "fit/summary.csv", parameter)
    if callable(truth):
        require_truth(found, truth(sizes[size]), name)
    else:
        require(abs(found.estimate - truth) <= 5 * found.sd, f"{name}: {parameter} is not {truth}")
    row = {"rows": len(table), "process_s": timing.seconds, "peak_gb": timing.peak_gb, "converged": record["converged"]}
    row |= {"draws": record["diagnostics"].get("draws"), "min_ess": record["diagnostics"].get("min_ess_bulk")}
    if python:
        fitted, row["python_s"] = timed(lnr_jax.fit_config, file, table, progress=False)
        require(abs(fitted.summary().estimate[found.index] - found.estimate) <= found.sd, f"{name}: Python differs")
    return row


def time_scoring(size: int, folder: Path) -> dict:
    table, truth = scaled_threshold(np.random.default_rng(size), 1, (1000, 200_000)[size])
    table.to_csv(data := folder / "data.csv", index=False)
    lnr_jax.fit(lnr_jax.Thresholds(), table[:1000], data=_SCALE, report=False, progress=False, out=folder / "fit")
    timing = command("score", folder / "fit", data, "--out", folder / "scores.csv")
    scores, seconds = timed(lnr_jax.score, folder / "fit", table)
    for found in (scores, pd.read_csv(folder / "scores.csv")):
        require(np.corrcoef(found["trait"], truth["theta"])[0, 1] > 0.75, "the scores do not follow the true traits")
    return {"rows": len(table), "process_s": timing.seconds, "peak_gb": timing.peak_gb, "python_s": seconds}


def time_workflow(size: int, folder: Path) -> Iterator[tuple[str, dict]]:
    table = trials(np.random.default_rng(size), np.full((20, 200)[size], 300))
    fitted = lnr_jax.fit(lnr_jax.Race(), table, report=False, progress=False, out=(out := folder / "fit"))
    for title, verb, work in (("LOO", "compare", lnr_jax.compare), ("the report", "report", lnr_jax.Fit.report)):
        timing, (found, seconds) = command(verb, out, allowed=(0, 3)), timed(work, fitted)
        if verb == "report":
            require("could not be drawn" not in found, "a picture failed")
        else:  # With so many trials a parameter, LOO is near DIC.
            require(abs(2 * found.table.elpd_loo + fitted.run["dic"]) < 0.01 * len(table), "LOO is far from DIC")
        yield title, {"rows": len(table), "process_s": timing.seconds, "peak_gb": timing.peak_gb, "python_s": seconds}


def measure(features: Sequence[str] = FEATURES, sizes: Sequence[str] = SIZES, python: bool = True) -> Iterator[dict]:
    """The command line starts from an empty cache. Python has imported everything, and compiles what it has not met."""
    for name in features:
        for size in map(SIZES.index, sizes):
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                if name in FITS:
                    rows = [(name, time_fit(name, size, Path(folder), python))]
                else:
                    rows = (
                        [(name, time_scoring(size, Path(folder)))]
                        if name == "scoring"
                        else time_workflow(size, Path(folder))
                    )
                yield from (shown({"work": title, "size": SIZES[size]} | row) for title, row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=FEATURES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--no-python", dest="python", action="store_false", help="time the fits' command line only")
    print(pd.DataFrame(measure(**vars(parser.parse_args()))).to_string(index=False, na_rep=""))
