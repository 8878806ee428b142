"""What a fit's record says in words."""

from typing import Any

from lnr_jax.errors import listing


def fit_verdict(run: dict[str, Any]) -> str:
    """Return the first sentence of the verdict on fit. Those in `misfits` follow it."""
    if run.get("fits_data") is None:
        return "Whether the model fits the data was not checked."
    if run["fits_data"]:
        return "The model fits the data: no check finds a gap that is both beyond chance and large enough to matter."
    return "MISFIT: the model does not reproduce the data as follows, so be wary of estimates that rest on these."


def _remedy_for_chains(run: dict[str, Any], advice_on_collapse: str) -> str:
    if run["diagnostics"].get("collapsed"):
        general = "Leave out any who did not do the task, or simplify the terms that vary by person."
        return f"{advice_on_collapse} {general}".lstrip()
    usual = (
        "Allow more draws (inference.max_draws), raise inference.target_accept if transitions diverged, or simplify "
        "the terms named."
    )
    if run["diagnostics"].get("apart"):
        usual = "The data may allow two readings: simplify the terms named, or give them firmer priors."
    if people := run.get("stragglers"):
        whose = f"{'person' if len(people) == 1 else 'people'} {listing(people)}"
        return f"The chains mix far worse for {whose} than for the others: look at their data. {usual}"
    return usual


def convergence_verdict(run: dict[str, Any], advice_on_collapse: str) -> str:
    figures, problems = run["diagnostics"], "; ".join(run["problems"])
    if run["method"] == "mml":
        if not run["converged"]:
            return (
                f"NOT CONVERGED: {problems}. Do not report these estimates. Leave inference.points unset, simplify "
                "what is named, or let priors steady it with inference.method set to hmc."
            )
        return (
            f"Converged to the maximum likelihood, with {figures['points']} adaptive {figures['rule']} points a "
            f"dimension. A finer rule moves the estimates by at most {figures['finer_rule_shift_se']:.3f} "
            "standard errors."
        )
    if run["method"] == "variational":
        if not run["converged"]:
            return f"Do not trust this approximation: {problems}. Fit again with inference.method set to auto."
        return (
            f"The approximation passed its check: exact sampling moved no estimate by more than "
            f"{figures['max_shift_sd']:.2f} sd, and no sd by more than a factor of {figures['max_sd_ratio']:.2f}. "
            "Use an MCMC engine for intervals that you publish."
        )
    if not run["converged"]:
        return (
            f"NOT CONVERGED: {problems}. Do not report these estimates. {_remedy_for_chains(run, advice_on_collapse)}"
        )
    return (
        f"Converged with {figures['chains']} chains of {figures['draws']} draws: "
        f"bulk ESS at least {figures['min_ess_bulk']:.0f}, tail ESS at least {figures['min_ess_tail']:.0f}, "
        f"R-hat at most {figures['max_r_hat']:.3f}, {figures['divergences']} divergences."
    )


def notes(run: dict[str, Any]) -> list[str]:
    """Return the warnings, and the criteria and tests that the engines gave."""
    criteria = _likelihood_note(run), _boundary_note(run), _dic_note(run)
    return [*run.get("warnings", []), *filter(None, criteria)]


def _likelihood_note(run: dict[str, Any]) -> str:
    if run["method"] != "mml":
        return ""
    if "aic" not in run:
        return (
            "People count by their sampling weights. The standard errors are sandwich estimates, which allow for the "
            "weights but not for clusters or strata."
        )
    return (
        f"The log-likelihood is {run['log_likelihood']:.2f} (integration error about "
        f"{run['diagnostics']['log_likelihood_error']:.2f}) with {run['parameters']} parameters; AIC is "
        f"{run['aic']:.1f} and BIC {run['bic']:.1f}."
    )


def _boundary_note(run: dict[str, Any]) -> str:
    test = run.get("boundary_test")
    if not test:
        return ""
    p = "p < 1e-300" if test["p"] < 1e-300 else f"p = {test['p']:.2g}"
    text = (
        f"Against the same model with {test['parameter']} at zero, the likelihood-ratio statistic is "
        f"{test['statistic']:.2f}, and {p} with the boundary correction."
    )
    if test["interval"] == "profile":
        text += " The estimate is near zero, so its interval is from the profile likelihood."
    return text


def _dic_note(run: dict[str, Any]) -> str:
    if "dic" not in run:
        return ""
    text = f"DIC is {run['dic']:.1f} (Monte Carlo error {run['dic_mcse']:.1f}), with pD {run['p_d']:.1f}."
    if run["p_d"] < 0:
        text += " A negative pD means that DIC does not suit this posterior."
    return text
