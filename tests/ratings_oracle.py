"""The threshold models written from their definitions, sharing no code with the package."""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

KINDS = [(variant, logit) for variant in ("stm", "grm", "prm", "grddm") for logit in ("cumulative", "adjacent")]


def probabilities(variant, logit, trait, a, midpoint, deviation, style):
    """For one item; categories on a new last axis."""
    trait, a, midpoint, style = (np.asarray(x, float)[..., None] for x in (trait, a, midpoint, style))
    logits = {
        "stm": a * (trait - midpoint - style * deviation),
        "grm": a * (trait - midpoint - deviation) + 0 * style,
        "prm": style * a * (trait - midpoint - deviation),
        "grddm": a * style * (trait - midpoint) - deviation,
    }[variant]
    if logit == "adjacent":
        return softmax(np.insert(logits.cumsum(-1), 0, 0, -1), -1)
    return -np.diff(expit(logits), prepend=1, append=0)


def draw(rng, probabilities):
    return 1 + (rng.random((len(probabilities), 1)) > probabilities.cumsum(-1)[:, :-1]).sum(-1)


def questionnaire(rng, people, deviations, variance=0.3, kind=("stm", "cumulative"), trait=None, log_style=0):
    """Answers from 1. `trait` has a column for each item, or one for all."""
    trait = np.broadcast_to(rng.normal(size=(people, 1)) if trait is None else trait, (people, len(deviations)))
    style = np.exp(log_style + rng.normal(-variance / 2, variance**0.5, people))
    midpoints = np.linspace(-0.6, 0.6, len(deviations))
    return pd.DataFrame({
        f"q{j + 1}": draw(rng, probabilities(*kind, trait[:, j], 1.4, midpoints[j], np.array(deviation), style))
        for j, deviation in enumerate(deviations)
    })  # fmt: skip


def on_a_grid(answers, estimate, kind=("stm", "cumulative"), points=121):
    """Each person's log joint density on a fixed grid of trait and log style, with that grid."""
    trait, z = (x.ravel() for x in np.meshgrid(*[np.linspace(-6.5, 6.5, points)] * 2))
    variance = estimate.get("style_variance", 0)
    log_style = estimate.get("log_style_mean", -variance / 2) + variance**0.5 * z
    log_prior = -(trait**2 + z**2) / 2
    joint = np.tile(log_prior - logsumexp(log_prior), (len(answers), 1))
    for item, given in answers.items():
        deviation = estimate.filter(like=f"{'threshold' if kind[0] == 'prm' else 'deviation'}[{item},").to_numpy()
        a, midpoint = estimate.get(f"discrimination[{item}]", 1), estimate.get(f"midpoint[{item}]", 0)
        table = np.log(np.maximum(probabilities(*kind, trait, a, midpoint, deviation, np.exp(log_style)), 1e-300))
        joint[given.notna()] += table.T[given.dropna().to_numpy(int) - 1]
    return joint, trait, log_style


def log_likelihood(answers, estimate, kind=("stm", "cumulative"), points=81):
    return logsumexp(on_a_grid(answers, estimate, kind, points)[0], 1).sum()
