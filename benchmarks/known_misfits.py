"""Whether the verdict on fit speaks against models that public studies contradict, and what it costs.

    python benchmarks/known_misfits.py DATA [CASE ...]

DATA is the folder of the files named below. The races have one sigma, which was the default of release 0.1.0.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from common import require
from real_races import FLANKER, STUDIES, slopes

import lnr_jax
from lnr_jax import Race, Thresholds

MOST_ADDED = 0.2  # of the time that the fit takes without the verdict
CUT_SHORT = {"draws": 100}  # for fits that take many minutes to converge
TERMS = "0 + accumulator + match * condition"
CORRELATED = Race(mu=f"{TERMS} + ({TERMS} | person)", sigma="1")
SELF_ESTEEM = {"scale": [1, 4], "missing": [0], "ignore": ["gender", "age"], "reverse": ["Q3", "Q5", "Q8", "Q9", "Q10"]}


class Case(NamedTuple):
    file: str
    model: Race | Thresholds
    data: dict
    people: int | None = None  # only the first so many
    inference: dict | None = None


CASES = {
    "flanker": Case("flanker.csv.gz", CORRELATED, FLANKER | {"only": {"visit": 1}}, inference=CUT_SHORT),
    "flanker_11": Case("flanker.csv.gz", CORRELATED, FLANKER | {"only": {"visit": 1}}, people=11),
    "flanker_guessers": Case("flanker_guessers.csv.gz", Race(**slopes("condition"), sigma="1"), FLANKER),
    "stroop": Case("stroop.csv.gz", Race(**STUDIES["stroop"].model, sigma="1"), STUDIES["stroop"].data, people=50),
    "mars": Case("mars.csv.gz", Race(**STUDIES["mars"].model, sigma="1"), STUDIES["mars"].data, inference=CUT_SHORT),
    "rse": Case("rse.csv.gz", Thresholds(), SELF_ESTEEM),
}


def check(name: str, folder: Path) -> None:
    case = CASES[name]
    frame = pd.read_csv(folder / case.file)
    if case.people:
        person = frame[case.data["person"]]
        frame = frame[person.isin(person.unique()[: case.people])]
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fit = lnr_jax.fit(case.model, frame, data=case.data, inference=case.inference, progress=False)
    verdict = fit.run["seconds"]["verdict"]
    rest = time.perf_counter() - began - verdict
    print(f"\n## {name}: {rest:.1f} s, and {verdict / rest:.0%} more for the verdict\n{fit.verdict()}", flush=True)
    require(fit.fits_data is False, "the verdict on fit is silent")
    require(verdict <= MOST_ADDED * rest, "the verdict takes too long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of: {', '.join(CASES)}")
    args = parser.parse_args()
    for name in args.cases:
        check(name, args.data)
