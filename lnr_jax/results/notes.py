"""What a fit's record says in words."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

from lnr_jax.errors import listing

_FALSE_ALARM = 0.05  # over all lags


def fit_verdict(run: dict[str, Any]) -> str:
    """Its first sentence. Those in `misfits` follow it."""
    if run.get("fits_data") is None:
        return "Whether the model fits the data was not checked."
    if run["fits_data"]:
        return "The model fits the data: no check finds a gap that is both beyond chance and large enough to matter."
    return "MISFIT: the model does not reproduce the data as follows, so be wary of estimates that rest on these."


def _remedy_for_chains(run: dict[str, Any]) -> str:
    if run["diagnostics"].get("collapsed"):
        own_sigma = "|" in run.get("formulas", {}).get("sigma", "")
        return (
            "List any people named in model.usual_sigma. " * own_sigma
            + "Leave out any who did not do the task, or simplify the terms that vary by person."
        )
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


def convergence_verdict(run: dict[str, Any]) -> str:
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
        return f"NOT CONVERGED: {problems}. Do not report these estimates. {_remedy_for_chains(run)}"
    return (
        f"Converged with {figures['chains']} chains of {figures['draws']} draws: "
        f"bulk ESS at least {figures['min_ess_bulk']:.0f}, tail ESS at least {figures['min_ess_tail']:.0f}, "
        f"R-hat at most {figures['max_r_hat']:.3f}, {figures['divergences']} divergences."
    )


def notes(run: dict[str, Any]) -> list[str]:
    makers = (
        _prior_note,
        _likelihood_note,
        _boundary_note,
        _dic_note,
        _reliability_note,
        _autocorrelation_note,
        _culture_note,
        _difficulty_note,
        _choice_note,
    )
    return [*run.get("warnings", []), *(note for make in makers if (note := make(run)))]


def _prior_note(run: dict[str, Any]) -> str:
    if not (names := run.get("rest_on_priors")):
        return ""
    return (
        "These estimates rest on the prior, or on the rest of their group, since an accumulator that they describe "
        f"never won, as when a person makes no errors: {listing(names)}. run.json lists them as rest_on_priors."
    )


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
    if not (test := run.get("boundary_test")):
        return ""
    p = "p < 1e-300" if test["p"] < 1e-300 else f"p = {test['p']:.2g}"
    text = (
        f"Against the same model with {test['parameter']} at zero, the likelihood-ratio statistic is "
        f"{test['statistic']:.2f}, and {p} with the boundary correction."
    )
    return text + " The estimate is near zero, so its interval is from the profile likelihood." * (
        test["interval"] == "profile"
    )


def _reliability_note(run: dict[str, Any]) -> str:
    values = [f"{name} {value:.2f}" for name, value in run.get("reliability", {}).items()]
    return f"Reliability of the scores: {', '.join(values)}." if values else ""


def _dic_note(run: dict[str, Any]) -> str:
    if "dic" not in run:
        return ""
    text = f"DIC is {run['dic']:.1f} (Monte Carlo error {run['dic_mcse']:.1f}), with pD {run['p_d']:.1f}."
    return text + " A negative pD means that DIC does not suit this posterior." * (run["p_d"] < 0)


def _check_note(run: dict[str, Any], name: str, title: str, detail: Callable[[dict], str], advice: str) -> str:
    if not (check := run.get("checks", {}).get(name)):
        return ""
    if check["passed"] is None:
        return f"The {title} cannot be assessed: {check['reason']}."
    text = f"The {title} {'passes' if check['passed'] else 'FAILS'}, with p = {check['p']:.3f} ({detail(check)})."
    return text if check["passed"] else f"{text} {advice}"


def _culture_note(run: dict[str, Any]) -> str:
    def detail(check: dict) -> str:
        return "{correlation} correlations of {informants} of the {of} informants; worst eigenvalue {z:+.1f} sd".format(
            **check
        )

    advice = "The informants agree in more ways than the model has; try more cultures."
    return _check_note(run, "cultures", "culture check", detail, advice)


def _difficulty_note(run: dict[str, Any]) -> str:
    def detail(check: dict) -> str:
        each = zip(check["cultures"], check["vdi"], check["percentile"], strict=True)
        return "variance dispersion index " + "; ".join(
            f"{index:.6g} at percentile {percentile:.0f}" + f" in culture {v}" * (run["cultures"] > 1)
            for v, index, percentile in each
        )

    return _check_note(run, "difficulty", "item difficulty check", detail, difficulty_advice(run))


def difficulty_advice(run: dict[str, Any]) -> str:
    return (
        "Try model.difficulty set to free." if run.get("difficulty") == "fixed" else "Try another number of cultures."
    )


def _choice_note(run: dict[str, Any]) -> str:
    if "candidates" not in run:
        return ""
    chosen = f"{run['cultures']} culture{'s' * (run['cultures'] > 1)}, with difficulty {run['difficulty']}"
    if not run["recommended"]:
        return f"No candidate is adequate, so none is recommended. These results are for {chosen}, by DIC."
    unchecked = run["checks"]["cultures"]["passed"] is None
    return f"Recommended, and reported here: {chosen}." + " Without the culture check, DIC chose it." * unchecked


def _autocorrelation_note(run: dict[str, Any]) -> str:
    if not (rows := run.get("autocorrelation")):
        return ""
    limit = NormalDist().inv_cdf(1 - _FALSE_ALARM / 2 / len(rows))
    if not (missed := [row for row in rows if abs(row["observed"] - row["predicted"]) > limit * row["sd"]]):
        return f"The model accounts for the autocorrelation of the response times, to lag {rows[-1]['lag']}."
    worst = max(missed, key=lambda row: abs(row["observed"] - row["predicted"]))
    advice = "AR(1) is not enough" if run["config"]["model"]["ar1"] else "Consider model.ar1"
    return (
        f"The model misses the autocorrelation of the response times at {len(missed)} of {len(rows)} lags. At lag "
        f"{worst['lag']} it predicts {worst['predicted']:.3f}, and the data have {worst['observed']:.3f}. "
        f"{advice}: intervals may be too narrow."
    )
