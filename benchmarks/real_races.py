"""What the race prints on public studies, beside the raw data's own means; and the evidence for its defaults.

    python benchmarks/real_races.py DATA [STUDY ...] [--out DIR]    # at default settings
    python benchmarks/real_races.py DATA [STUDY ...] --candidates   # short fits of each candidate default

DATA is the folder of the files named below. A study passes if each condition's accuracy is within 1.5 points and each
effect on correct times within 15% or its standard error, or else the verdict on fit names that gap.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import HERE, require

import lnr_jax

ACCURACY_BAR, EFFECT_BAR = 1.5, 0.15
CANDIDATE_TRIALS = 12_000
SHORT = {"warmup": 100, "draws": 40}  # enough for means over thousands of trials


class Study(NamedTuple):
    file: str
    data: dict
    model: dict
    condition: str
    correct: str  # for pandas: whether a row's response is right
    people: int | None = None  # only the first so many
    effects: bool = True  # false where the conditions are items
    within: dict[str, str] | None = None  # each level's reference, if that is not the first level


def slopes(condition: str) -> dict:
    terms = f"0 + accumulator + match * {condition}"
    return {"mu": f"{terms} + ({terms} || person)"}


def test_of(item: str) -> dict:
    mu = f"0 + {item} + {item}:match + (1 | {item}:accumulator) + (1 + match | person)"
    return {"mu": mu, "shift": "1", "contaminants": {"rate": "1"}}


FLANKER = {"person": "person", "stimulus": "direction", "accuracy": "correct"}
TIMED_TEST = {"person": "subject", "response": "choice", "timeout": "missing(choice)", "deadline": 30}
STUDIES = {
    "flanker": Study("flanker.csv.gz", FLANKER, slopes("condition"), "condition", "correct == 1"),
    "flanker_guessers": Study("flanker_guessers.csv.gz", FLANKER, slopes("condition"), "condition", "correct == 1"),
    "stroop": Study(
        "stroop.csv.gz",
        {"person": "subj", "stimulus": "color", "rt": "RT", "time_unit": "ms"},
        {"mu": "0 + accumulator + match * condition + (1 | person)"},
        "condition",
        "correct == 1",
    ),
    "forstmann": Study(
        "forstmann.csv", {"person": "subjects", "stimulus": "S", "response": "R"}, slopes("E"), "E", "S == R"
    ),
    "speed_acc": Study(
        "speed_acc.csv",
        {"person": "id", "stimulus": "stim_cat", "exclude": ["response == 'error'"]},
        slopes("condition"),
        "condition",
        "response == stim_cat",
    ),
    "three_tasks": Study(
        "three_tasks.csv.gz",
        {"person": "ID", "accuracy": "accuracy", "rt": "RT", "time_unit": "ms"},
        {"mu": "0 + accumulator:cell + (0 + accumulator:task || person)"},
        "cell",
        "accuracy == 1",
        within={f"{task} incongruent": f"{task} congruent" for task in ("flanker", "simon", "stroop")},
    ),
    "mars": Study(
        "mars.csv.gz",
        TIMED_TEST | {"stimulus": "key", "derive": {"key": "0"}, "factors": ["item"]},
        test_of("item"),
        "item",
        "choice == 0",
        effects=False,
    ),
    "raven": Study(
        "raven.csv",
        TIMED_TEST
        | {"item": "stimulus", "stimulus": "correct", "available": "accumulator < 6 or stimulus not in ['a11', 'a24']"},
        test_of("stimulus"),
        "stimulus",
        "choice == correct",
        effects=False,
    ),
    "flp": Study(
        "flp.csv.gz",
        {"person": "participant", "stimulus": "condition", "accuracy": "acc", "time_unit": "ms"}
        | {"exclude": ["rt <= 0"], "derive": {"limit": "2000 - 500 * (participant <= 30)"}}
        | {"timeout": "acc == 0 and rt == limit", "deadline": "limit"},
        {},
        "condition",
        "acc == 1",
        people=50,
    ),
}


def read(study: Study, folder: Path) -> pd.DataFrame:
    frame, person = pd.read_csv(folder / study.file), study.data["person"]
    if study.condition == "cell":
        frame["cell"] = frame.task + " " + frame.congruency
    return frame[frame[person].isin(frame[person].unique()[: study.people])]


def raw_means(study: Study, frame: pd.DataFrame, limit: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By pandas alone: each condition's accuracy and mean correct time, and each person's times."""
    ms = frame[study.data.get("rt", "rt")] * (1 if study.data.get("time_unit") == "ms" else 1000)
    frame = frame.assign(ms=ms, right=frame.eval(study.correct), level=frame[study.condition].astype(str))
    if study.file == "flp.csv.gz":
        frame = frame[(frame.ms > 0) & (frame.right | (frame.ms != 2000 - 500 * (frame.participant <= 30)))]
    if study.file == "speed_acc.csv":
        frame = frame[frame.response != "error"]
    frame = frame.dropna(subset=study.data.get("response", "ms"))
    timed = frame[frame.right & (frame.ms <= 1000 * limit)]
    means = {"accuracy": 100 * frame.groupby("level").right.mean(), "ms": timed.groupby("level").ms.mean()}
    return pd.DataFrame(means), timed.pivot_table("ms", study.data["person"], "level")


def gaps(study: Study, frame: pd.DataFrame, fit: lnr_jax.Fit) -> pd.DataFrame:
    """A row for each condition's accuracy, and each effect."""
    raw, by_person = raw_means(study, frame, fit.fitted.time_limit)
    table = fit.predict(study.condition)
    predicted, observed = table.estimate.unstack(), table.observed.unstack()
    same = np.allclose(100 * observed.accuracy[raw.index], raw.accuracy)
    require(same and np.allclose(observed.correct_rt_ms[raw.index], raw.ms), "`observed` is not the raw data's mean")
    rows = [
        (f"accuracy for {study.condition} {level}", value, 100 * predicted.accuracy[level], ACCURACY_BAR)
        for level, value in raw.accuracy.items()
    ]
    references = study.within or dict.fromkeys(raw.index[1:], raw.index[0])
    for level, base in references.items() if study.effects else ():
        effect, error = raw.ms[level] - raw.ms[base], (by_person[level] - by_person[base]).sem()
        ours = predicted.correct_rt_ms[level] - predicted.correct_rt_ms[base]
        rows.append((f"{study.condition} {level} less {base}", effect, ours, max(EFFECT_BAR * abs(effect), error)))
    found = pd.DataFrame(rows, columns=["statistic", "observed", "predicted", "bar"]).set_index("statistic")
    found["gap_in_bars"] = (found.predicted - found.observed).abs() / found.bar
    return found.assign(named=[any(f"{name} " in text for text in fit.misfits) for name in found.index])


def run(study: Study, frame: pd.DataFrame, changes: dict, inference: dict) -> tuple[lnr_jax.Fit, float]:
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = lnr_jax.Race(**study.model | changes)
        fit = lnr_jax.fit(
            model, frame, data=study.data, inference=inference, progress=inference is not SHORT, report=False
        )
    return fit, time.perf_counter() - began


def at_defaults(name: str, frame: pd.DataFrame, out: Path, inference: dict) -> None:
    fit, seconds = run(STUDIES[name], frame, {}, inference)
    fit.save(out / name, overwrite=True)
    table = gaps(STUDIES[name], frame, fit)
    print(f"\n## {name}: {seconds:.0f} s, of which the verdict on fit took {fit.run['seconds']['verdict']:.1f}")
    print(f"sigma: {fit.run['formulas']['sigma']}\n{fit.verdict()}")
    print(table.nlargest(12, "gap_in_bars").sort_index().round(1).to_string())
    print(f"{(table.gap_in_bars > 1).sum()} of {len(table)} miss the bar, and the verdict names", end=" ")
    print((table.named & (table.gap_in_bars > 1)).sum(), flush=True)


def candidates(default: dict) -> dict[str, dict]:
    """Changes to a study's default model, whose record is given: less in sigma, or tighter priors."""
    sigma, priors = default["formulas"]["sigma"], default["priors"]
    by_person = sigma[sigma.index(" + (") :] if "(" in sigma else ""
    usual = default["config"]["model"]["usual_sigma"]
    rarer = {"logit_contaminant_rate_Intercept": "normal(-6, 0.5)", "contaminant_rate": "beta(1, 400)"}
    tighter = {name: "half_normal(0.15)" for name in priors if name.startswith("sd_log_sigma")}
    tighter |= {name: "normal(0, 0.15)" for name in priors if name.startswith("log_sigma") and "Intercept" not in name}
    return {
        "one sigma": {"sigma": "1"},
        "by match": {"sigma": "1 + match"},
        "by match and person": {"sigma": "1 + match" + by_person, "usual_sigma": usual},
        "rarer contaminants": {"priors": {name: x for name, x in rarer.items() if name in priors}},
        "tighter sigmas": {"priors": tighter},
    }


def of_candidates(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """On the study's first people. A candidate whose sigma is the default's is not fitted again."""
    study = STUDIES[name]
    person = frame[study.data["person"]]
    frame = frame[person.isin(person.head(CANDIDATE_TRIALS))]
    default = run(study, frame, {}, SHORT)[0]
    fits, rows = {"default": default}, {}
    for title, changes in candidates(default.run).items():
        same = changes.get("sigma") == default.run["formulas"]["sigma"]
        fits[title] = default if same else run(study, frame, changes, SHORT)[0]
    for title, fit in fits.items():
        rows[title] = {"gap": gaps(study, frame, fit).gap_in_bars.mean(), "dic": fit.run["dic"] - default.run["dic"]}
    print(f"\n## {name}\n{pd.DataFrame(rows).round(2).to_string()}", flush=True)
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"of: {', '.join(STUDIES)}")
    parser.add_argument("--candidates", action="store_true")
    parser.add_argument("--max-draws", type=int, help="replaces inference.max_draws")
    parser.add_argument("--out", type=Path, default=HERE / "out/real")
    args = parser.parse_args()
    frames = {name: read(STUDIES[name], args.data) for name in args.studies}
    if args.candidates:
        means = sum(of_candidates(name, frame) for name, frame in frames.items()) / len(frames)
        print(f"\n## The means, with gaps in units of the bars\n{means.round(2).to_string()}")
        return
    for name, frame in frames.items():
        at_defaults(name, frame, args.out, {"max_draws": args.max_draws} if args.max_draws else {})


if __name__ == "__main__":
    main()
