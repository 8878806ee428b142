"""The deviance information criterion, from the log-densities that the chains have already computed."""

import numpy as np
from jaxtyping import Float

from lnr_jax.inference.diagnostics import diagnose
from lnr_jax.inference.geometry import locate
from lnr_jax.inference.target import StandIns, Target


def criterion(
    target: Target, stand_ins: StandIns, deviance: Float[np.ndarray, "chain draw"], means: dict[str, np.ndarray]
) -> dict[str, float]:
    """Return DIC and its parts, from the sites' means and the deviance of every draw, thinned away or not."""
    position = locate(target, means, stand_ins)
    log_prior = target.sites(position[None, None], stand_ins)[1].item()
    p_d = deviance.mean() + 2 * (target.probe(position, stand_ins).log_density - log_prior)
    mcse = 2 * deviance.std() / np.sqrt(diagnose(deviance[None])["ess_bulk"].item())
    found = {"dic": deviance.mean() + p_d, "p_d": p_d, "mean_deviance": deviance.mean(), "dic_mcse": mcse}
    return {name: float(value) for name, value in found.items()}
