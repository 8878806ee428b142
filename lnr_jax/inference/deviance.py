"""The deviance information criterion, from the log-densities that the chains have already computed."""

import numpy as np
from jaxtyping import Float

from lnr_jax.inference.diagnostics import diagnose
from lnr_jax.inference.geometry import locate
from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.target import StandIns, Target


class Deviance:
    """Takes every draw after warm-up, including those that are thinned away."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._parts: list[np.ndarray] = []
        self._sums: dict[str, np.ndarray] = {}

    def add(self, draws: SiteDraws, log_likelihood: Float[np.ndarray, "chain draw"]) -> None:
        self._parts.append(-2 * log_likelihood)
        self._sums = {name: self._sums.get(name, 0) + x.sum((0, 1)) for name, x in draws.items()}

    @property
    def draws(self) -> Float[np.ndarray, "chain draw"]:
        return np.concatenate(self._parts, 1)

    def criterion(self, stand_ins: StandIns) -> dict[str, float]:
        target, draws = self._target, self.draws
        position = locate(target, {name: total / draws.size for name, total in self._sums.items()}, stand_ins)
        log_prior = target.sites(position[None, None], stand_ins)[1].item()
        p_d = draws.mean() + 2 * (target.probe(position, stand_ins).log_density - log_prior)
        mcse = 2 * draws.std() / np.sqrt(diagnose(draws[None])["ess_bulk"].item())
        found = {"dic": draws.mean() + p_d, "p_d": p_d, "mean_deviance": draws.mean(), "dic_mcse": mcse}
        return {name: float(value) for name, value in found.items()}
