"""The race model's default formulas, priors and starting values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lnr_jax.race.options import Race
from lnr_jax.race.trials import Trials
from lnr_jax.regression.parameter import IDENTITY, LOG, LOGIT, Parameter

_FEW_TRIALS_EACH = 30


def with_default_formulas(model: Race, trials: Trials) -> Race:
    def pooled(terms: str) -> str:
        return f"{terms} + ({terms} | person)" if len(trials.person.levels) > 1 else terms

    mu = "0 + accumulator + match" if len(trials.accumulators) > 1 else "1"
    if trials.accumulators == ["correct", "error"] and trials.stimulus is None:
        mu = "0 + accumulator"
    update: dict[str, Any] = {"mu": model.mu or pooled(mu), "shift": model.shift or "0 + person"}
    if model.contaminants:
        update["shift"] = model.shift or pooled("1")
        update["contaminants"] = model.contaminants.model_copy(update={"rate": model.contaminants.rate or pooled("1")})
    return model.model_copy(update=update)


def has_few_trials(model: Race, trials: Trials) -> bool:
    """Whether the mode would overfit each person's shift and contaminant rate, to where chains can barely move."""
    return bool(model.contaminants and np.median(np.bincount(trials.person.codes)) < _FEW_TRIALS_EACH)


def parameters_of(model: Race, trials: Trials, observed: bool) -> dict[str, tuple[Parameter, str]]:
    """Each parameter with its formula. Guesses and default priors use quantiles, which stray trials barely move."""
    rt, by_person = trials.timed, pd.Series(trials.timed).groupby(trials.person.codes)
    by_share = by_person.quantile([0, 0.1, 0.5, 0.95]).unstack()
    fastest, fast, middle, slow = by_share.fillna(by_share.median()).to_numpy().T[:, trials.person.codes]
    # A shift that starts near zero can stay there, explaining fast guesses as race trials.
    shift = (0.5 if has_few_trials(model, trials) else 0.7) * fast
    shift = shift if model.contaminants else np.minimum(shift, 0.85 * fastest)
    has_shift = (model.shift or "").strip() != "0"
    lost = np.arange(len(trials.accumulators))[:, None] != trials.choice
    finish = np.log(np.where(np.isnan(rt), middle, rt.clip(fast, slow)) - shift * has_shift) + 0.7 * lost

    typical, leading = np.log(np.nanmedian(rt)), np.log(0.6 * np.nanquantile(rt, 0.1))
    mu = Parameter("mu", IDENTITY, finish, f"normal({typical:.1f}, 2)", 2, 1)
    sigma = Parameter("sigma", LOG, np.full(1, 0.5), "normal(-0.5, 1)", 0.5, 0.5, "lognormal(-0.5, 1)")
    parameters = {"mu": (mu, model.mu or ""), "sigma": (sigma, model.sigma)}
    if has_shift:
        onset = Parameter(
            "shift", LOG, shift, f"normal({leading:.1f}, 0.5)", 0.5, 0.5, f"lognormal({leading:.1f}, 0.5)"
        )
        if not model.contaminants:  # a time-out is no proof that the race had begun
            ceiling = np.where(trials.response < 0, np.nanmax(rt), rt)
            onset = replace(onset, cell_prior="flat", ceiling=ceiling if observed else None)
        parameters["shift"] = onset, model.shift or ""
    if model.contaminants:
        rate = Parameter("contaminant_rate", LOGIT, np.full(1, 0.01), "normal(-5, 1.5)", 1, 1.5, "beta(1, 50)")
        parameters["contaminant_rate"] = rate, model.contaminants.rate or ""
    return parameters
