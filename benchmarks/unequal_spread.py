"""Groups that differ only in the trait's spread: how often their styles seem to differ, and the sd beside mirt's.

benchmarks/install_peers.sh
python benchmarks/unequal_spread.py [--sets 100]
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import require
from scipy.special import expit

import lnr_jax

PEOPLE, ITEMS, SD = 800, 8, 1.6  # in each group; and the second group's sd
MIRT = """suppressMessages(library(mirt)); d <- read.csv(commandArgs(TRUE)[1])
fit <- multipleGroup(d[, names(d) != "group"], 1, group = d$group, itemtype = "graded", verbose = FALSE, TOL = 1e-7,
                     invariance = c("slopes", "intercepts", "free_means", "free_var"), quadpts = 121,
                     technical = list(theta_lim = c(-12, 12), NCYCLES = 5000))
cat(sqrt(coef(fit, simplify = TRUE)[[2]]$cov), format(extract.mirt(fit, "logLik"), digits = 10))"""


def make_answers(rng: np.random.Generator) -> pd.DataFrame:
    group = np.repeat(["a", "b"], PEOPLE)
    trait = rng.normal(size=len(group)) * np.where(group == "b", SD, 1)
    style = rng.lognormal(-0.1, 0.2**0.5, len(group))
    thresholds = np.linspace(-0.6, 0.6, ITEMS)[:, None] + style[:, None, None] * np.array([-2, -0.5, 0.5, 2])
    above = expit(1.4 * (trait[:, None, None] - thresholds)) > rng.random((len(group), ITEMS, 1))
    return pd.DataFrame(1 + above.sum(2)).add_prefix("q").assign(group=group)


def fit(answers: pd.DataFrame, **model: str) -> lnr_jax.Fit:
    with warnings.catch_warnings(action="ignore", category=lnr_jax.MisfitWarning):
        return lnr_jax.fit(lnr_jax.Thresholds(trait="group", **model), answers, data={"scale": [1, 5]}, progress=False)


def beside_mirt(answers: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        answers.to_csv(file := Path(folder) / "answers.csv", index=False)
        (script := Path(folder) / "groups.R").write_text(MIRT)
        output = subprocess.run(["Rscript", script, file], check=True, capture_output=True, text=True).stdout
    sd, log_likelihood = map(float, output.split())
    ours = fit(answers, variant="grm")
    row = ours.summary().loc["log_trait_sd_group[b]"]
    print(f"sd {np.exp(row.estimate):.4f}, mirt {sd:.4f}; log-likelihood {ours.run['log_likelihood']:.2f}, ", end="")
    print(f"mirt {log_likelihood:.2f}")
    require(abs(row.estimate - np.log(sd)) < 0.05 * row.sd, "the sd is not mirt's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    sets, rng = parser.parse_args().sets, np.random.default_rng(0)
    beside_mirt(make_answers(rng))
    for title, model in (("one sd", {"trait_sd": "1"}), ("the default", {})):
        fits = (fit(make_answers(rng), style="group", **model) for _ in range(sets))
        rows = pd.DataFrame([{**x.summary().loc["log_style_group[b]"], "misfit": not x.fits_data} for x in fits])
        significant = (rows.lower * rows.upper > 0).sum()
        print(f"With {title}, the styles differ in {significant} of {sets}; the verdict speaks in {rows.misfit.sum()}")
    require(significant <= 0.1 * sets, "that is too many")
