"""Stan's time for a value and gradient of race-lexical on one core: its own clock, over its own count of steps."""

import re
from pathlib import Path

import pandas as pd
from common import script, shown
from peers import arrays, stan_model
from workloads import write


def measure(out: Path) -> list[dict]:
    """Stan's figure is in float64, and includes the priors, which are a fortieth of the terms."""
    table = pd.read_csv(write("race-lexical", out))
    fit = stan_model("race_lexical", out).sample(
        arrays("race_lexical", table), chains=1, iter_warmup=0, iter_sampling=20, adapt_engaged=False, step_size=1e-5,
        max_treedepth=5, inits=0.1, seed=1, show_progress=False,
    )  # fmt: skip
    seconds = float(re.findall(r" ([\d.]+) seconds \(Sampling\)", Path(fit.csv_files[0]).read_text())[0])
    theirs = 1e9 * seconds / (fit.method_variables()["n_leapfrog__"] + 1).sum() / len(table)
    rows = [x for x in script("kernels.py", "--families", "race", "--shapes", "paperx1") if x["work"] != "value"]
    return [shown(row | {"peer": "Stan", "peer_ns": float(theirs), "ratio": float(theirs / row["ns"])}) for row in rows]
