import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from lnr_jax.inference.chains import Stats
from lnr_jax.inference.convergence import judge
from lnr_jax.inference.diagnostics import diagnose
from lnr_jax.inference.draws import KeptDraws
from lnr_jax.inference.model import PER_UNIT
from lnr_jax.inference.summary import summarise


@pytest.mark.parametrize("length", [20, 301, 1000])
def test_diagnostics_equal_arviz(length):
    rng = np.random.default_rng(length)
    draws = np.array([lfilter([1], [1, -rho], rng.normal(size=(4, length))) for rho in (-0.6, 0, 0.5, 0.9, 0.999)])
    draws = np.concatenate([draws, draws.round(), np.exp(draws / 3), draws + np.arange(4)[:, None]])
    ours = diagnose(draws)
    np.testing.assert_allclose(ours["r_hat"], array_stats.rhat(draws), rtol=1e-9)
    np.testing.assert_allclose(ours["ess_bulk"], array_stats.ess(draws), rtol=1e-9)
    np.testing.assert_allclose(ours["ess_tail"], array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rtol=1e-9)


def posterior(chains=4, draws=1000, offset=0.0):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(chains, draws)) + offset * (np.arange(chains) == 0)[:, None]
    return xr.Dataset({
        "shared": (("chain", "draw"), shared),
        "fixed": (("chain", "draw"), np.ones((chains, draws))),
        "own": (("chain", "draw", "person"), rng.normal(size=(chains, draws, 300)), {PER_UNIT: 1}),
    })  # fmt: skip


@pytest.mark.parametrize(
    ("options", "divergences", "problem"),
    [
        ({}, 8, None),
        ({}, 9, "diverged"),
        ({"chains": 3}, 0, "4 chains"),
        ({"draws": 90}, 0, "ESS"),
        ({"offset": 0.45}, 0, "R-hat"),
    ],
)
def test_each_rule_of_convergence(options, divergences, problem):
    draws = posterior(**options)
    summary = summarise(draws, mcmc=True)
    verdict = judge(summary, draws, divergences, 4000, 400)
    assert pd.isna(summary.r_hat["fixed"])
    assert verdict.converged if problem is None else problem in " ".join(verdict.problems)


def test_draws_are_thinned_evenly_once_they_outgrow_memory(monkeypatch):
    monkeypatch.setattr("lnr_jax.inference.draws.MAX_STORED", 9000)
    draws = KeptDraws()
    for first in range(0, 7000, 35):
        part = xr.Dataset({"x": (("chain", "draw"), np.tile(np.arange(first, first + 35), (4, 1)))})
        draws = draws.add(part, Stats(*np.zeros((6, 4, 35))), {}, np.zeros((4, 35)))
    (kept,), (stats,) = draws.joined()[:2]
    np.testing.assert_array_equal(kept.x[0], np.arange(0, 7000, 4))
    assert stats.diverging.shape == (4, 7000)
