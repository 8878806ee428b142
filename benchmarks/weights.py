"""Weighted graded response fits beside mirt's, and beside the table with its rows repeated.

    python benchmarks/weights.py science.csv    # any table of answers from 1 to 4, and nothing else

mirt's standard errors take any weights for frequencies, so they are compared only for those.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import require

import lnr_jax

MIRT = """
suppressMessages(library(mirt))
d <- read.csv(commandArgs(TRUE)[1])
fit <- mirt(d[names(d) != "w"], 1, "graded", survey.weights = d$w, SE = TRUE, TOL = 1e-7, verbose = FALSE)
items <- head(coef(fit, printSE = TRUE, IRTpars = TRUE), -1)
found <- do.call(rbind, lapply(items, function(p) data.frame(estimate = p[1, ], sd = p[2, ])))
write.csv(cbind(found, log_likelihood = extract.mirt(fit, "logLik")), row.names = FALSE)
"""


def ours(frame: pd.DataFrame, **data: str) -> pd.DataFrame:
    fit = lnr_jax.fit(lnr_jax.Thresholds(variant="grm"), frame, data={"scale": [1, 4], **data}, progress=False)
    require(fit.converged, "the fit did not converge")
    names = []
    for item in fit.run["scoring"]["items"]:
        names += [f"discrimination[{item}]", *(f"threshold[{item}, {k}]" for k in (1, 2, 3))]
    return fit.summary().loc[names].assign(log_likelihood=fit.run["log_likelihood"]).reset_index(drop=True)


def mirts(frame: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "answers.csv", index=False)
        (script := Path(folder) / "fit.R").write_text(MIRT)
        return pd.read_csv(
            io.BytesIO(subprocess.run(["Rscript", script, path], check=True, capture_output=True).stdout)
        )


def report(title: str, first: pd.DataFrame, second: pd.DataFrame, *, errors: bool = True) -> None:
    shift = ((first.estimate - second.estimate) / first.sd).abs().max()
    ratio, gap = first.sd / second.sd, abs(first.log_likelihood[0] - second.log_likelihood[0])
    print(f"{title}: estimates within {shift:.3f} SE, log-likelihoods within {gap:.3f},", end=" ")
    print(f"SEs {ratio.min():.3f} to {ratio.max():.3f} times theirs")
    require(shift < 0.05 and gap < 0.05 and (not errors or (ratio - 1).abs().max() < 0.02), "they differ")


if __name__ == "__main__":
    people = pd.read_csv(sys.argv[1])
    patterns = people.value_counts().reset_index(name="w")
    counted = ours(patterns, weights="w")
    report("frequencies against the repeated rows", counted, ours(people))
    report("frequencies against mirt", counted, mirts(patterns))
    weights = np.random.default_rng(0).lognormal(0, 0.6, len(people))
    survey = people.assign(w=weights / weights.mean())
    report("sampling weights against mirt", ours(survey, weights="w"), mirts(survey), errors=False)
