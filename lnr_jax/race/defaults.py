"""The race model's default formulas, priors and starting values."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from lnr_jax.data.design import Variables
from lnr_jax.data.formula import parse_formula
from lnr_jax.data.labels import label, quoted
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, nearest
from lnr_jax.race.options import Race
from lnr_jax.race.trials import Trials
from lnr_jax.regression.links import IDENTITY, LOG, LOGIT
from lnr_jax.regression.parameter import Parameter

LINKS = {"mu": IDENTITY, "sigma": LOG, "shift": LOG, "contaminant_rate": LOGIT}
_FEW_TRIALS_EACH = 30
_FEW_LEVELS, _FEW_TRIALS_A_LEVEL = 8, 100
_FEW_ERRORS = 10  # it takes about so many to tell the losers' sigma from the winners'
_USUAL_ERRORS = 0.1  # their share of the trials, where it is not known
_TOO_EARLY, _OFTEN_EARLY = 0.15, 0.05  # seconds, and a share of a person's trials


def _by_person(terms: str, trials: Trials, bar: str = "|") -> str:
    return f" + ({terms} {bar} person)" if len(trials.person.levels) > 1 else ""


def _default_mu(trials: Trials) -> str:
    if len(trials.accumulators) == 1:
        return "1" + _by_person("1", trials)
    if trials.accumulators == ["correct", "error"] and trials.stimulus is None:
        return "0 + accumulator" + _by_person("0 + accumulator", trials)
    terms = "0 + accumulator + match"
    # Two options have four means, as words and nonwords differ in both speed and accuracy.
    two_stimuli = len(trials.accumulators) == 2 and trials.key is not None and np.ptp(trials.key) > 0
    both_race = trials.nogo is None and trials.available is None
    stimulus = f" + {quoted(trials.stimulus)}" if trials.stimulus and two_stimuli and both_race else ""
    return terms + stimulus + _by_person(terms, trials)


def anticipators(trials: Trials) -> list[str]:
    """Return the people who often answer before they can have seen the stimulus.

    With a sigma of their own, the race would chase those times with a huge sigma and a shift just below them.
    """
    if np.nanmedian(trials.timed) < 2 * _TOO_EARLY:  # a task that fast has no such bound
        return []
    early = (trials.response >= 0) & (trials.rt < _TOO_EARLY)
    shares = np.bincount(trials.person.codes, early) / np.bincount(trials.person.codes)
    return [trials.person.levels[i] for i in np.flatnonzero(shares > _OFTEN_EARLY)]


def _matching_term(model: Race, trials: Trials, table: Table) -> str | None:
    """The name in formulas of the accumulator that is correct, if there is one."""
    if trials.stimulus is None:
        return None if trials.key is None else "accumulator" if "match" in table.frame else "match"
    explicit = f"match({quoted(trials.stimulus)})"
    if trials.key is None:  # some trials have no correct option
        return explicit if explicit in (model.mu or "") else None
    return explicit if "match" in table.frame else "match"


def _conditions_in(mu: str, trials: Trials, variables: Variables) -> list[str]:
    """The terms for mu's factors that have a few well-filled levels, other than the stimulus and the person."""
    with blame("model", "mu"):
        factors = variables.factors_in([mu])
    terms = [
        term
        for term, factor in factors.items()
        if factor.name not in (trials.stimulus, trials.person.name)
        and len(factor.levels) <= _FEW_LEVELS
        and np.bincount(factor.codes).min() >= _FEW_TRIALS_A_LEVEL
    ]
    return variables.estimable(terms, 2 * _FEW_LEVELS)


def _default_sigma(model: Race, mu: str, trials: Trials, variables: Variables, observed: bool) -> str:
    """Return the default formula for sigma, with only the parts that the data can tell apart.

    With one sigma for all accumulators, errors are as slow as correct responses, and the contaminants are left to
    explain fast ones. With one for all conditions, the part of an effect that lies in the slow tail is lost.
    """
    if any(fnmatchcase("sigma", name.partition("[")[0]) and "sigma" in name for name in model.priors):
        return "1"  # the only model that has a parameter of that name
    match, trials_each = _matching_term(model, trials, variables.table), np.bincount(trials.person.codes)
    errors_each: np.ndarray = trials_each * _USUAL_ERRORS
    if observed and trials.key is not None:
        errors_each = np.bincount(trials.person.codes, (trials.choice >= 0) & (trials.choice != trials.key))
    by_match = f"1 + {match}" if match and errors_each.sum() >= _FEW_ERRORS else "1"
    fixed = " + ".join([by_match, *_conditions_in(mu, trials, variables)])
    if np.median(trials_each) < _FEW_TRIALS_EACH:
        return fixed
    if np.median(errors_each) < _FEW_ERRORS:
        return fixed + _by_person("1", trials)
    # Uncorrelated, since the losers' sigma may hardly vary, and a correlation with it then stalls the chains.
    return fixed + _by_person(by_match, trials, "||" if match else "|")


def with_default_formulas(model: Race, trials: Trials, variables: Variables, observed: bool) -> Race:
    """Return the model with every formula filled in.

    Unless the responses are `observed`, they are placeholders, and only the design counts.
    """
    mu, pooled = model.mu or _default_mu(trials), "1" + _by_person("1", trials)
    update: dict[str, Any] = {
        "mu": mu,
        "sigma": model.sigma or _default_sigma(model, mu, trials, variables, observed),
        "shift": model.shift or (pooled if model.contaminants else "0 + person"),
    }
    if model.usual_sigma is None:
        by_default = model.sigma is None and "| person" in update["sigma"]
        update["usual_sigma"] = anticipators(trials) if by_default else []
    if model.contaminants:
        update["contaminants"] = model.contaminants.model_copy(update={"rate": model.contaminants.rate or pooled})
    return model.model_copy(update=update)


def has_few_trials(model: Race, trials: Trials) -> bool:
    """Whether the mode would overfit each person's shift and contaminant rate, to where chains can barely move."""
    return bool(model.contaminants and np.median(np.bincount(trials.person.codes)) < _FEW_TRIALS_EACH)


def _trials_of(people: list[str], trials: Trials) -> Bool[np.ndarray, " trials"]:
    levels = trials.person.levels
    for name in people:
        if label(name) not in levels:
            raise InputError(f"there is no person {name!r}. {nearest(name, levels)}", ("model", "usual_sigma"))
    return np.isin(levels, [*map(label, people)])[trials.person.codes]


def _parameter(name: str, guess: float | np.ndarray, baseline_prior: str, **other_priors: Any) -> Parameter:
    return Parameter(name, LINKS[name], guess, baseline_prior, **other_priors)


def parameters_of(model: Race, trials: Trials, observed: bool) -> dict[str, tuple[Parameter, str]]:
    """Return each parameter with its formula.

    Guesses and default priors use quantiles, which stray trials barely move.
    """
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
    mu = _parameter("mu", finish, f"normal({typical:.1f}, 2)", effect_sd=2, group_sd=1)
    sigma = _parameter("sigma", 0.5, "normal(-0.5, 1)", effect_sd=0.5, group_sd=0.5, cell_prior="lognormal(-0.5, 1)")
    if model.usual_sigma:
        groupings = {atom.text for group in parse_formula(model.sigma or "1").groups for atom in group.by}
        if not groupings & {"person", trials.person.name}:
            raise InputError("this needs a group term by person in model.sigma.", ("model", "usual_sigma"))
        sigma = replace(sigma, usual=_trials_of(model.usual_sigma, trials))
    parameters = {"mu": (mu, model.mu or ""), "sigma": (sigma, model.sigma or "")}
    if has_shift:
        prior = f"normal({leading:.1f}, 0.5)"
        onset = _parameter("shift", shift, prior, effect_sd=0.5, group_sd=0.5, cell_prior=f"log{prior}")
        if not model.contaminants:  # a time-out is no proof that the race had begun
            ceiling = np.where(trials.response < 0, np.nanmax(rt), trials.intervals[1])
            onset = replace(onset, cell_prior="flat", ceiling=ceiling if observed else None)
        parameters["shift"] = onset, model.shift or ""
    if model.contaminants:
        rate = _parameter(
            "contaminant_rate", 0.01, "normal(-5, 1.5)", effect_sd=1, group_sd=1.5, cell_prior="beta(1, 50)"
        )
        parameters["contaminant_rate"] = rate, model.contaminants.rate or ""
    return parameters
