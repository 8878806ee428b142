"""Lubbe and Schuster's Tables 1 and 2 beside ours: 100 data sets in each of six conditions, fitted in batches.

    python benchmarks/threshold_paper.py [--seed N] [--replicates N]

`z` is the difference in joint simulation errors. Ours come from a bootstrap over the data sets, and the paper's
are scaled from them, taking its rows of discriminations and deviations to pool the eight items.
 The paper lists the deviations in descending order, so theirs change sign here.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import stats
from workloads import scaled_threshold

from lnr_jax import Data, Inference, Thresholds
from lnr_jax.data.table import Table
from lnr_jax.inference import mml
from lnr_jax.inference.progress import Progress
from lnr_jax.thresholds.study import Study

REPLICATES = 100
CONDITIONS = [(people, variance) for people in (150, 250) for variance in (0.0, 0.15, 0.3)]
# By the pattern that picks our parameters, and then by condition: the mean estimate, the mean standard error, the sd.
PUBLISHED = """
style_variance .008 .018 .012 .155 .037 .037 .294 .055 .054 .005 .014 .008 .152 .029 .031 .293 .042 .046
discrimination 1.002 .252 .213 1.032 .255 .258 1.025 .262 .278 .996 .193 .137 1.005 .194 .186 1.033 .199 .203
midpoint.q1    -1.033 .297 .252 -1.049 .310 .354 -1.043 .313 .328 -1.024 .216 .169 -1.057 .231 .209 -1.025 .228 .237
midpoint.q2    -.716 .254 .237 -.700 .241 .244 -.702 .248 .252 -.660 .181 .147 -.665 .178 .189 -.693 .186 .184
midpoint.q3    -.327 .197 .149 -.350 .204 .217 -.355 .214 .200 -.319 .153 .136 -.346 .156 .156 -.363 .153 .166
midpoint.q4    .013 .188 .181 .011 .193 .204 -.030 .197 .210 -.001 .145 .123 -.013 .147 .151 .001 .142 .136
midpoint.q5    -.003 .192 .163 .024 .192 .195 .024 .205 .187 -.002 .144 .114 -.007 .147 .137 -.003 .146 .132
midpoint.q6    .390 .219 .212 .336 .209 .225 .346 .211 .212 .412 .169 .150 .359 .162 .186 .320 .152 .158
midpoint.q7    .663 .240 .252 .702 .243 .214 .689 .245 .230 .639 .174 .203 .676 .180 .190 .669 .180 .164
midpoint.q8    1.037 .291 .226 1.061 .310 .307 1.089 .325 .287 1.029 .222 .179 1.007 .219 .187 .975 .211 .183
deviation.*,.1 -2.102 .516 .478 -2.098 .539 .577 -2.115 .578 .626 -2.056 .377 .292 -2.069 .397 .406 -2.005 .391 .404
deviation.*,.2 -.522 .141 .127 -.527 .144 .145 -.527 .150 .157 -.513 .104 .094 -.512 .105 .104 -.503 .104 .102
deviation.*,.4 2.097 .517 .471 2.109 .540 .570 2.136 .583 .616 2.060 .377 .288 2.077 .399 .401 2.018 .395 .391
"""
PAPER = {pattern: np.array(values, float) for pattern, *values in map(str.split, PUBLISHED.strip().splitlines())}
STATISTICS = ("mean estimate", "mean standard error", "sd of estimates")


def fit_batch(frames: list[pd.DataFrame]) -> list[mml.Estimate]:
    """A data set in which a category goes unused has another form, and so a batch of its own."""
    options, batches = Inference(method="mml", draws=10), defaultdict(list)
    for frame in frames:
        model, _ = Study(Table.from_frame(frame), Data(scale=[1, 5]), Thresholds(), options).marginal()
        batches[model.conditional].append(model)
    quiet = Progress(show=False)
    return [found for models in batches.values() for found in mml.estimate(models, options, quiet, profile=False)]


def statistics(estimates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Of arrays (data sets, items)."""
    return np.array([np.nanmean(estimates), np.nanmean(errors), np.nanstd(estimates, ddof=1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replicates", type=int, default=REPLICATES, help="ours; the paper has 100")
    args = parser.parse_args()
    rng, began, rows, converged = np.random.default_rng(args.seed), time.perf_counter(), [], 0
    for column, (people, variance) in enumerate(CONDITIONS):
        outcomes = [
            x.outcome
            for x in fit_batch([scaled_threshold(rng, 1, people, variance)[0] for _ in range(args.replicates)])
        ]
        converged += sum(outcome.verdict.converged for outcome in outcomes)
        tables = [pd.concat([outcome.summary[name] for outcome in outcomes], axis=1) for name in ("estimate", "sd")]
        for pattern, published in PAPER.items():
            ours = [table.filter(regex=f"^{pattern}", axis=0).to_numpy().T for table in tables]
            resamples = rng.integers(args.replicates, size=(200, args.replicates))
            error = np.std([statistics(*(x[resample] for x in ours)) for resample in resamples], 0)
            paper = published.reshape(len(CONDITIONS), -1)[column]
            z = (statistics(*ours) - paper) / np.sqrt(
                (1 + args.replicates / REPLICATES) * error**2 + 0.001**2 / 12
            )  # the paper rounds
            rows += [
                (s, pattern, people, variance, *x)
                for s, *x in zip(STATISTICS, statistics(*ours), paper, z, strict=True)
            ]
    table = pd.DataFrame(rows, columns=["statistic", "parameter", "people", "variance", "ours", "paper", "z"])
    for statistic, part in table.groupby("statistic", sort=False):
        cells = part.assign(cell=[f"{x.ours:.3f} {x.paper:6.3f} {x.z:+.1f}" for x in part.itertuples()])
        shown = cells.pivot(index="parameter", columns=["people", "variance"], values="cell").loc[list(PAPER)]
        print(f"\n{statistic}: ours, the paper's, z\n{shown.to_string()}")
    z = table.z[table.variance > 0].abs()
    print(f"\nWith style variance above zero, {(z > 1.96).sum()} of {len(z)} cells have |z| > 1.96.")
    print(f"The largest is {z.max():.1f}; chance exceeds {stats.norm.isf(0.025 / len(z)):.1f} one time in 20.")
    print(f"{converged} of {args.replicates * len(CONDITIONS)} fits converged, in {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
