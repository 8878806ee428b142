"""New trials for the rows of a design, as its software would record them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.series import Series
from lnr_jax.race.trials import Trials

_MAX_REDRAWS = 60
_HOPELESS = 50  # trials, of which a round brings under a tenth inside the window

Drawn = tuple[Float[np.ndarray, " trials"], Int[np.ndarray, " trials"]]


@dataclass(frozen=True)
class Recorder:
    trials: Trials
    series: Series | None
    contaminant: ContaminantTimes | None

    def _race(
        self, rows: np.ndarray | slice, values: TrialParameters, rho: float | None, rng: np.random.Generator
    ) -> Drawn:
        trials, count = self.trials, len(self.trials.rt)
        mu, sigma = (np.stack([np.broadcast_to(x, count)[rows] for x in by_option]) for by_option in values[:2])
        residuals = sigma * rng.standard_normal(mu.shape)
        finish = mu + (residuals if rho is None or self.series is None else self.series.carry(residuals.T, rho).T)
        offered = np.ones((len(mu), 1), bool) if trials.available is None else trials.available[:, rows]
        finish = finish if trials.available is None else np.where(offered, finish, np.inf)
        response, fastest = np.zeros(mu.shape[1], int), finish[0]
        for option, own in enumerate(finish[1:], 1):  # argmin over so short an axis is far slower
            response[own < fastest], fastest = option, np.minimum(own, fastest)
        rt = np.broadcast_to(values.shift, count)[rows] + np.exp(np.minimum(fastest, 50))
        if values.rate is not None and self.contaminant is not None:
            stray = np.flatnonzero(rng.random(len(rt)) < np.broadcast_to(values.rate, count)[rows])
            ranks = np.broadcast_to(offered, mu.shape)[:, stray].cumsum(0)
            rt[stray], response[stray] = (
                self.contaminant.sample(len(stray), rng),
                (ranks <= rng.integers(ranks[-1])).sum(0),
            )
        return rt, response

    def __call__(self, values: TrialParameters, rho: float | None, rng: np.random.Generator) -> Drawn:
        """Draw each row's time and response, as `Trials` has them. A trial that would be trimmed is drawn again."""
        trials, deadline = self.trials, self.trials.deadline
        assert deadline is not None
        rt, response = np.empty(len(deadline)), np.empty(len(deadline), int)
        rows: np.ndarray | slice = np.s_[:]
        for _ in range(_MAX_REDRAWS):
            time, option = self._race(rows, values, rho, rng)
            limit = deadline[rows]
            late = time > limit
            if trials.nogo is not None:
                late |= option == trials.nogo
            rt[rows] = np.where(late, limit, time)
            response[rows] = np.where(late, -1, option)
            if trials.window is None:
                break
            fast, slow = (rt < trials.window.low) & (response >= 0), rt > trials.window.high
            rows = np.flatnonzero(fast | (slow & ((response >= 0) | (trials.nogo is None))))
            # A wild draw from a prior can leave the window all but empty. Those trials then stay outside it.
            if not len(rows) or (len(time) >= _HOPELESS and len(rows) > 0.9 * len(time)):
                break
        if trials.rounding:
            rt = np.where(response < 0, rt, trials.rounding.middle(rt))
        return rt, response
