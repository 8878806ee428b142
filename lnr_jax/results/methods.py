"""How a fit was made, in a paragraph for a paper."""

from typing import Any

from lnr_jax.errors import listing

_ENGINES = {
    "hmc": "Hamiltonian Monte Carlo with jittered trajectory lengths on the whitened posterior (BlackJAX)",
    "nuts": "the No-U-Turn sampler on the whitened posterior (BlackJAX)",
    "gibbs": "Gibbs sampling with latent finishing times, interleaved with Hamiltonian Monte Carlo (BlackJAX)",
    "numpyro": "NumPyro's No-U-Turn sampler",
}


def _estimation(run: dict[str, Any]) -> str:
    figures = run["diagnostics"]
    if run["method"] == "mml":
        return (
            f"Parameters were estimated by marginal maximum likelihood, with adaptive {figures['rule']} quadrature of "
            f"{figures['points']} points a dimension. Standard errors are from the observed information."
        )
    if run["method"] == "variational":
        return "The posterior was approximated by a Gaussian, fitted by variational inference."
    kept = f", of which one in {figures['thin']} was kept" if figures["thin"] > 1 else ""
    text = (
        f"The posterior was sampled by {_ENGINES[run['method']]}, in {figures['chains']} chains of "
        f"{figures['draws']:,} draws after warm-up{kept}."
    )
    if "max_r_hat" in figures:
        text += (
            f" The largest R-hat was {figures['max_r_hat']:.3f}, the smallest bulk and tail effective sample sizes "
            f"were {figures['min_ess_bulk']:.0f} and {figures['min_ess_tail']:.0f}, and {figures['divergences']} "
            "transitions diverged."
        )
    return f"{text} Estimates are posterior means with central 95% intervals."


def _fit_in_words(run: dict[str, Any]) -> str:
    if run.get("fits_data") is None:
        return ""
    outcome = "no gap was" if run["fits_data"] else "SOME GAPS WERE"
    return (
        f"The data were compared with replicates from the fit, and {outcome} both beyond chance and of practical size."
    )


def methods_paragraph(run: dict[str, Any], model: str) -> str:
    left_out = [f"{count:,} ({reason})" for reason, count in run["data"].get("left_out", {}).items() if count]
    priors = [f"{name} ~ {prior}" for name, prior in run.get("priors", {}).items()]
    used = ("lnr-jax", "jax", "optax") if run["method"] == "mml" else ("lnr-jax", "jax", "numpyro", "blackjax")
    versions = listing(f"{name} {run['versions'][name]}" for name in used)
    sentences = [model]
    if left_out:
        sentences.append(f"Rows left out: {'; '.join(left_out)}.")
    if priors:
        sentences.append(f"The priors, with normal distributions given by their sd, were: {'; '.join(priors)}.")
    sentences.append(_estimation(run))
    if not run["converged"]:
        sentences.append("THE FIT DID NOT CONVERGE.")
    sentences += [_fit_in_words(run), f"We used {versions}, with seed {run['config']['inference']['seed']}."]
    return " ".join(filter(None, sentences))
