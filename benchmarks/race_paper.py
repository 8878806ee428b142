"""Rerun both applications of Rouder and others on simulated data, and set our figures beside the paper's.

    python benchmarks/race_paper.py [--method gibbs] [--seed N]

The paper's data and true values are not public, so the two columns should agree in kind, not in digits.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import WORKLOADS

import lnr_jax

CONFIGS = Path(__file__).parents[1] / "configs"
Rows = list[tuple[str, str, str]]


def fit(config: str, table: pd.DataFrame, *settings: str) -> lnr_jax.Fit:
    began = time.perf_counter()
    found = lnr_jax.fit_config(CONFIGS / f"{config}.yaml", table, settings=settings, progress=False)
    print(f"{config} {' '.join(settings)}, {time.perf_counter() - began:.0f} s. {found.verdict()}", flush=True)
    return found


def mixing(found: lnr_jax.Fit, paper_ess: int, paper_draws: int, paper_r_hat: str) -> Rows:
    figures, ess = found.run["diagnostics"], found.summary().ess_bulk.median()
    draws = figures["chains"] * figures["draws"]
    return [
        ("median ESS / iterations", f"{paper_ess:,} / {paper_draws:,}", f"{ess:,.0f} / {draws:,}"),
        ("largest R-hat", paper_r_hat, f"{figures['max_r_hat']:.3f}"),
    ]


def testing(seed: int, method: str) -> Rows:
    table, truth = WORKLOADS["race-irt"](np.random.default_rng(seed), 1.0)
    found = fit("race-irt", table, method)
    ability, difficulty = found.tables()["person"].ability, found.tables()["item"].difficulty
    is_key = np.eye(3, dtype=bool)[table.groupby("item").key.first() - 1]
    true_difficulty = truth["alpha"][is_key] - np.where(is_key, np.inf, truth["alpha"]).min(1)
    correct = table.response == table.key
    pairs = (
        ("ability with truth", "0.96", ability, truth["beta"]),
        ("ability with accuracy", "0.98", ability, correct.groupby(table.person).mean()),
        ("difficulty with truth", "0.88", difficulty, true_difficulty),
        ("difficulty with error rate", "0.96", difficulty, 1 - correct.groupby(table.item).mean()),
    )
    rows = [(f"correlation of {name}", paper, f"{np.corrcoef(x, y)[0, 1]:.2f}") for name, paper, x, y in pairs]
    return rows + mixing(found, 6403, 25_000, "1.007")


def lexical_decision(seed: int, method: str) -> Rows:
    """As in the paper, DIC is that of the models without AR(1)."""
    table, _ = WORKLOADS["race-lexical-ar"](np.random.default_rng(seed), 1.0)
    found = fit("race-lexical-ar", table, method)
    rho = found.summary().loc["rho"]
    shifted, plain = (fit("race-lexical", table, method, *more).run for more in ([], ["model.shift=0"]))
    return [
        ("rho (0.07 here)", "about 0.07", f"{rho.estimate:.3f} [{rho.lower:.3f}, {rho.upper:.3f}]"),
        *mixing(found, 10_400, 50_000, "1.004"),
        ("DIC without shifts", "-68,897", f"{plain['dic']:,.0f}"),
        ("DIC with shifts", "-77,374", f"{shifted['dic']:,.0f}"),
        ("DIC in favour of shifts", "8,477", f"{plain['dic'] - shifted['dic']:,.0f}"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", default="gibbs")
    parser.add_argument("--seed", type=int, default=1, help="of the simulated data")
    args = parser.parse_args()
    for application in (testing, lexical_decision):
        rows = application(args.seed, f"inference.method={args.method}")
        table = pd.DataFrame(rows, columns=[application.__name__.replace("_", " "), "paper", "lnr_jax"])
        print(f"\n{table.to_string(index=False)}\n")


if __name__ == "__main__":
    main()
