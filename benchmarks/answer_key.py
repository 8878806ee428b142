"""The consensus answer key beside each item's mode, on simulated panels with raters who do not do the task.

python benchmarks/answer_key.py [--panels 20] [--seed 0]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import require

import lnr_jax

KINDS = ("none", "constant", "near-constant", "random", "reversed", "extreme")
RATERS, ITEMS, CUTS = 18, 40, np.array([-1.5, -0.5, 0.5, 1.5])
SHORT = {"warmup": 150, "draws": 100}


def make_panel(rng: np.random.Generator, kind: str, careless: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Ratings from 1 to 5, whose first rows are the careless raters', and the true key."""
    truth, column = rng.normal(0, 1.5, ITEMS), (RATERS, 1)
    appraisal = truth + rng.normal(size=(RATERS, ITEMS)) / np.sqrt(rng.gamma(5, 0.5, column))
    codes = np.digitize((appraisal - rng.normal(0, 0.25, column)) / rng.gamma(40, 1 / 40, column), CUTS) + 1
    own, favourite = codes[:careless], rng.integers(1, 6)
    at_random = rng.integers(1, 6, own.shape)
    codes[:careless] = {
        "none": own,
        "constant": favourite,
        "near-constant": np.where(rng.random(own.shape) < 0.05, at_random, favourite),
        "random": at_random,
        "reversed": 6 - own,
        "extreme": np.where(appraisal[:careless] > 0, 5, 1),
    }[kind]
    return pd.DataFrame(codes).add_prefix("i"), np.digitize(truth, CUTS) + 1


def fit_panel(panel: pd.DataFrame) -> lnr_jax.Fit:
    with warnings.catch_warnings(action="ignore"):
        return lnr_jax.fit(lnr_jax.Consensus(), panel, data={"scale": [1, 5]}, inference=SHORT, progress=False)


def score(rng: np.random.Generator, kind: str, careless: int) -> dict[str, float]:
    panel, key = make_panel(rng, kind, careless)
    tables, is_careless = fit_panel(panel).tables(), (np.arange(RATERS) < careless) & (kind != "none")
    counts = np.stack([(panel == code).sum() for code in range(1, 6)])
    tied = counts == counts.max(0)
    named = tables["person"]["flag"].to_numpy() != ""
    return {
        "key": 100 * (tables["item"].answer.astype(int) == key).mean(),
        "mode": 100 * (tied[key - 1, np.arange(ITEMS)] / tied.sum(0)).mean(),
        "careless": is_careless.sum(),
        "of them named": (named & is_careless).sum(),
        "others named": (named & ~is_careless).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    for kind in KINDS:
        # From a sixth to a third of the raters.
        means = pd.DataFrame(score(rng, kind, 3 + panel % 4) for panel in range(args.panels)).mean()
        print(f"{kind}: {', '.join(f'{name} {value:.1f}' for name, value in means.items())}", flush=True)
        require(means["key"] >= means["mode"], "the key is worse than the mode")


if __name__ == "__main__":
    main()
