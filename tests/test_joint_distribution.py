"""Geweke's test of whole iterations: sweeps, conjugate draws, Metropolis steps and the gradient step together.

Parameters from the prior and data from those parameters are a draw from the joint distribution. Right transitions
leave that unchanged, so over many such pairs no function of them can drift.
"""

import jax
import numpy as np
import pandas as pd
import pytest
from blackjax.mcmc.hmc import HMCState
from numpyro import handlers
from scipy import stats
from support import z_limit

from lnr_jax import Data, Race
from lnr_jax.data.table import Table
from lnr_jax.inference.effects import StandIn
from lnr_jax.inference.geometry import Geometry, locate
from lnr_jax.inference.kernels import Chain, Plan, build_kernel
from lnr_jax.inference.model import Inputs
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.target import Target
from lnr_jax.numerics.arrow import Arrow
from lnr_jax.race import autoregression
from lnr_jax.race.halves import split_series
from lnr_jax.race.likelihood import Observed
from lnr_jax.race.model import RaceModel
from lnr_jax.race.sweep import LatentSweep, with_sweep

PEOPLE, LENGTH, DEADLINE, CONTAMINANT = 3, 18, 1.3, stats.halfcauchy(scale=0.7)
WHOLE = pd.DataFrame({
    "person": np.repeat(np.arange(PEOPLE), LENGTH), "trial": np.tile(np.arange(LENGTH), PEOPLE),
    "item": np.random.default_rng(0).integers(2, size=PEOPLE * LENGTH),
    "x": np.random.default_rng(1).normal(size=PEOPLE * LENGTH), "rt": 1.0,
    "response": np.resize([0, 1], PEOPLE * LENGTH),
})  # fmt: skip
KEPT = ~WHOLE.index.isin([4, 11, 12, 25, 35])
PRIORS = {
    "mu_*": "normal(-0.2, 0.3)",
    "sigma": "inv_gamma_variance(8, 2)",
    "shift": "uniform(0.1, 0.4)",
    "rho": "uniform(0.3, 0.9)",
}
PAPER = Race(
    mu="0 + accumulator + (0 + accumulator || item) + (0 + accumulator || person:item)", shift="0 + person",
    contaminants=False, ar1=True, priors=PRIORS | {"sd_*": "inv_gamma_variance(6, 0.3)"},
)  # fmt: skip
GENERAL = Race(
    mu="0 + accumulator + x + (0 + accumulator | person)", sigma="0 + accumulator", shift="0 + person",
    contaminants={"rate": "1", "density": "half_cauchy(0.7)"}, ar1=True,
    priors=PRIORS | {"mu_x": "student_t(9, 0, 0.1)", "sd_*": "gamma(6, 24)", "contaminant_rate": "beta(4, 16)"},
)  # fmt: skip


def simulate(model, v, rng):
    """Every trial, one after another, of which the kept ones are returned."""
    person, item, x = (WHOLE[column].to_numpy() for column in ("person", "item", "x"))
    if model.contaminants:
        mu = v["mu_accumulator|person"][0, person] + v["mu_x"] * x[:, None]
    else:
        mu = v["mu_accumulator|item"][item] + v["mu_accumulator|person:item"][item, person]
    u = v["sigma"] * rng.normal(size=(PEOPLE, LENGTH, 2))
    for j in range(1, LENGTH):
        u[:, j] += v.get("rho", 0) * u[:, j - 1]
    finish = mu + u.reshape(-1, 2)
    rt, response = v["shift"][person] + np.exp(finish.min(1)), finish.argmin(1)
    if not model.contaminants:
        return Observed(rt[KEPT], response[KEPT], None, None)
    stray = rng.random(len(rt)) < v["contaminant_rate"]
    rt[stray], response[stray] = np.abs(0.7 * rng.standard_cauchy(stray.sum())), rng.integers(2, size=stray.sum())
    late, rt = rt > DEADLINE, np.minimum(rt, DEADLINE)
    log_other = np.where(late, CONTAMINANT.logsf(rt), CONTAMINANT.logpdf(rt) - np.log(2))
    return Observed(rt[KEPT], np.where(late, -1, response)[KEPT], late[KEPT], log_other[KEPT])


def drift(model, method, replicates=1500, iterations=15):
    """The z-score of the mean change in each coordinate, and in its square."""
    rng = np.random.default_rng(0)
    race = RaceModel(Table.from_frame(WHOLE[KEPT]), Data(order="trial"), model, "float64", observed=False)
    with start_runtime(1) as runtime:
        target = Target(with_sweep(race, conjugate=method == "gibbs"), runtime)
        size, sweep = target.partition.size, LatentSweep(race.program)
        stand_ins = {
            name: StandIn(zeros + 0.1, zeros - 0.5, flat + 3 * np.eye(zeros.shape[1]) + 1)
            for name, (zeros, _, flat) in target.non_centred.items()
        }
        geometry = Geometry(stand_ins, Arrow.diagonal(target.partition, np.full(size, 0.2)))
        common = jax.device_put((geometry, geometry.root.inverse() if method == "gibbs" else None))
        kernel = build_kernel(target, "hmc")

        @jax.jit
        def draw_prior(seed):
            trace = handlers.trace(handlers.seed(race.program.sample_parameters, seed)).get_trace(race.arrays)
            return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

        @jax.jit
        def follow(seed, values, position, arrays):
            keys = jax.random.split(jax.random.key(seed), 20 + iterations)
            latents, _ = jax.lax.scan(
                lambda latents, key: (sweep(key, values, Inputs(arrays, latents))[1], None),
                target.data.latents,
                keys[:20],
            )
            inputs = Inputs(arrays, latents)
            plans = Plan(jax.random.key_data(keys[20:]), np.full(iterations, 0.6), np.full(iterations, 3))
            chain = Chain(HMCState(np.zeros(size), 0.0, np.zeros(size)), latents)
            _, history = kernel(chain, plans, position, *common, inputs)
            return history.positions[-1], history.stats.acceptance_rate.mean()

        def one(seed):
            values = jax.device_get(draw_prior(seed))
            observed = simulate(model, values, rng)
            arrays = target.data.data._replace(
                observed=jax.tree.map(lambda x: x[race.tiles.trial], observed),
                halves=split_series(race.chain, race.trials.person.codes, race.tiles, observed),
            )
            start = locate(target, values, stand_ins)
            end, acceptance = jax.device_get(follow(seed, values, start, arrays))
            return start, end, acceptance

        start, end, acceptance = map(np.array, zip(*map(one, range(replicates)), strict=True))
    assert acceptance.mean() > 0.5 and ((end - start).std(0) > 0.3 * start.std(0)).all()
    start, end = start - start.mean(0), end - start.mean(0)
    changes = np.hstack([end - start, end**2 - start**2])
    return changes.mean(0) / stats.sem(changes)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        pytest.param(PAPER, "gibbs", id="paper"),
        pytest.param(GENERAL, "gibbs", id="general", marks=pytest.mark.slow),
        pytest.param(GENERAL, "hmc", id="general-hmc", marks=pytest.mark.slow),
        pytest.param(GENERAL.model_copy(update={"ar1": False}), "gibbs", id="independent", marks=pytest.mark.slow),
    ],
)
def test_iterations_leave_the_joint_distribution_unchanged(model, method):
    z = drift(model, method)
    assert np.abs(z).max() < z_limit(len(z))


@pytest.mark.slow
def test_the_update_as_printed_fails(monkeypatch):
    """The paper draws a loser given the trial before it alone."""
    right = LatentSweep.__call__

    def printed(before, step, *_):
        return autoregression.Between(step.link * before, step.variance, None, None)

    def sweep(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(autoregression, "between", printed)
            return right(*arguments)

    monkeypatch.setattr(LatentSweep, "__call__", sweep)
    z = drift(PAPER, "gibbs")
    assert np.abs(z).max() > z_limit(len(z))
