"""How often the verdict on fit speaks against a model that is true, at a small size and at ten times that.

    python benchmarks/false_alarms.py [FAMILY ...] [--sets 100] [--scales 1 10]

Each data set is simulated from the model that is then fitted. The chains are short, which can only add alarms.
"""

import argparse
import warnings

from common import require

import lnr_jax
from lnr_jax.families import family_named

MOST = 0.05
SHORT = {"warmup": 60, "draws": 25}


def race(scale: int) -> tuple:
    values = {"mu_accumulator": 0.1, "mu_match": -1.3, "mu_condition": 0, "mu_match:condition": 0.2, "mu_x": 0.05}
    values |= {"sd_mu_Intercept|person": 0.2, "log_shift_Intercept": -1.4, "sd_log_shift_Intercept|person": 0.15}
    values |= {"log_sigma_Intercept": -0.1, "log_sigma_match": -0.7, "log_sigma_condition": 0.1}
    values |= {"sd_log_sigma_Intercept|person": 0.15, "sd_log_sigma_match|person": 0.15}
    values |= {"logit_contaminant_rate_Intercept": -4.5, "sd_logit_contaminant_rate_Intercept|person": 0.7}
    crossed = {"person": 8, "condition": ["easy", "hard"], "stimulus": ["left", "right"], "x": [-1, 0, 1]}
    sigma = "1 + match + condition + (1 + match || person)"
    model = lnr_jax.Race(mu="0 + accumulator + match * condition + x + (1 | person)", sigma=sigma)
    data = {"timeout": "missing(response)", "deadline": 1.2}
    return model, data, {"crossed": crossed, "repeats": 10 * scale, "parameters": values}, SHORT


def consensus(scale: int) -> tuple:
    values = {"truth_mean": 0, "truth_precision": 0.4, "competence_mean": 1.5, "competence_precision": 2.5}
    values |= {"scale_bias_precision": 16, "shift_bias_precision": 8, "difficulty_precision": 4}
    values |= {"threshold": [-1.5, -0.5, 0.5, 1.5]}
    design = {"crossed": {"person": 15 * scale, "item": 25}, "parameters": values}
    return lnr_jax.Consensus(), {"scale": [1, 5]}, design, SHORT


def thresholds(scale: int) -> tuple:
    values = {"discrimination": 1.4, "midpoint": [-0.6, 0, 0.6], "deviation": [-2, -0.5, 0.5, 2], "style_variance": 0.3}
    values |= {"trait_group": 0.3, "log_trait_sd_group": 0.3}
    design = {"crossed": {"person": 150 * scale, "group": ["a", "b"], "item": 8}, "parameters": values}
    return lnr_jax.Thresholds(trait="group"), {"scale": [1, 5]}, design, {}


FAMILIES = {"race": race, "consensus": consensus, "thresholds": thresholds}


def count_alarms(family: str, scale: int, sets: int) -> int:
    model, data, design, inference = FAMILIES[family](scale)
    simulator = family_named(family).simulator(None, lnr_jax.Data(**data, simulate=design), model)
    alarms = 0
    for seed in range(sets):
        table = simulator(1000 * scale + seed)[0].frame
        with warnings.catch_warnings(action="ignore"):
            fit = lnr_jax.fit(model, table, data=data, inference=inference, progress=False)
        require(fit.fits_data is not None, f"the fit was not checked: {fit.run['warnings']}")
        alarms += not fit.fits_data
        for text in fit.misfits:
            print(f"  seed {seed}: {text[:170]}", flush=True)
    return alarms


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    args = parser.parse_args()
    for family in args.families:
        for scale in args.scales:
            alarms = count_alarms(family, scale, args.sets)
            print(f"{family} at {scale} times the size: {alarms} alarms in {args.sets}", flush=True)
            require(alarms <= MOST * args.sets, "that is too many")
