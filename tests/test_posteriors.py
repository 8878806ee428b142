"""Whole race fits against Stan, NumPyro, quadrature and published results."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import (
    CONFIGS,
    FALSE_ALARM,
    assert_matches_reference,
    assert_same_moments,
    moments,
    race_trials,
    scipy_log_density,
    shared_file,
    workload,
    z_limit,
)

import lnr_jax


@cache
def fit_workload(name, method="auto", *settings):
    config, settings = CONFIGS / f"{name.removesuffix('-strong')}.yaml", [f"inference.method={method}", *settings]
    fit = lnr_jax.fit_config(config, workload(name)[0], settings=settings, progress=False)
    assert fit.converged
    return fit


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.mark.parametrize("method", ["auto", *slow("gibbs", "nuts", "numpyro")])
def test_race_irt_matches_stan_and_numpyro(method):
    x = fit_workload("race-irt", method).posterior["posterior"]
    parts = x["mu_item:accumulator"], x["ability"], x["shift"], x["sigma"] ** 2, x["sd_mu_match|person"] ** 2
    assert_matches_reference(parts, "race-irt.stan.csv")
    assert_matches_reference(parts, "race-irt.numpyro.csv")


@pytest.mark.parametrize("method", ["auto", *slow("gibbs")])
def test_race_lexical_matches_numpyro(method):
    x = fit_workload("race-lexical", method).posterior["posterior"]
    conditions = [f"c{c:02}" for c in range(1, 16)]
    kinds = x["mu_accumulator:stimulus"].sel(stimulus=["word"] * 3 + ["nonword"] * 12).values
    parts = (
        kinds + x["mu_accumulator|condition"].sel(condition=conditions).values.swapaxes(2, 3),
        x["mu_accumulator|person"].values.swapaxes(2, 3),
        x["shift"],
        x["sigma"] ** 2,
        x["sd_mu_accumulator|person:condition"] ** 2,
        x["sd_mu_accumulator|person"] ** 2,
    )
    assert_matches_reference(parts, "race-lexical.numpyro.csv")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["race-irt", "race-lexical"])
def test_gibbs_and_nuts_agree_on_every_parameter(name):
    draws = (fit_workload(name, method).posterior["posterior"].data_vars.values() for method in ("gibbs", "nuts"))
    assert_same_moments(*(pd.concat(map(moments, variables), ignore_index=True) for variables in draws))


def test_abilities_and_difficulties():
    (table, truth), fit = workload("race-irt"), fit_workload("race-irt", "auto")
    x, is_key = fit.posterior["posterior"], np.eye(3, dtype=bool)[table.groupby("item").key.first() - 1]
    alpha = x["mu_item:accumulator"].values
    np.testing.assert_allclose(x["difficulty"], alpha[..., is_key] - np.where(is_key, np.inf, alpha).min(3), atol=1e-6)
    found = stats.pearsonr(fit.tables()["person"].ability, truth["beta"]).confidence_interval(1 - FALSE_ALARM)
    assert found.high > 0.95
    assert list(fit.tables()["item"].difficulty) == list(fit.summary().estimate.filter(like="difficulty["))


def test_dic_is_the_papers():
    (table, _), fit = workload("race-irt"), fit_workload("race-irt", "auto")
    person, item, key, response = (table[name].to_numpy() - 1 for name in ("person", "item", "key", "response"))
    x, deviances = fit.posterior["posterior"].to_dataset(), fit.posterior["sample_stats"]["deviance"].values

    def deviance(x):
        mu = x["mu_item:accumulator"].values[item] - x["ability"].values[person, None] * np.eye(3)[key]
        return -2 * scipy_log_density(table.rt, response, mu, float(x["sigma"]), x["shift"].values[person]).sum()

    for chain, draw in ((0, 0), (3, 77)):
        assert deviances[chain, draw] == pytest.approx(deviance(x.isel(chain=chain, draw=draw)), abs=0.01)
    p_d = deviances.mean() - deviance(x.astype(float).mean(("chain", "draw")))
    assert [fit.run["p_d"], fit.run["dic"]] == pytest.approx([p_d, deviances.mean() + p_d], abs=0.01)


@pytest.mark.slow
def test_dic_prefers_shifts():
    shifted, plain = fit_workload("race-lexical", "auto").run, fit_workload("race-lexical", "auto", "model.shift=0").run
    assert plain["dic"] - shifted["dic"] > z_limit(1) * np.hypot(plain["dic_mcse"], shifted["dic_mcse"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "gibbs"])
@pytest.mark.parametrize("name", ["race-lexical-ar-strong", "race-lexical-ar"])
def test_rho_and_sigma_are_recovered(name, method):
    found, truth = fit_workload(name, method).summary().loc[["rho", "sigma"]], workload(name)[1]
    assert ((found.estimate - [truth["rho"], truth["sigma"]]).abs() < z_limit(2) * found.sd).all()
    assert found.estimate["rho"] > z_limit(1) * found.sd["rho"]
    lags = fit_workload(name, method).autocorrelation()
    assert ((lags.observed - lags.predicted).abs() < z_limit(20) * lags.sd).all()


@pytest.mark.slow
def test_ar1_converges_on_real_data_and_shows_its_misfit():
    fit = lnr_jax.fit_config(CONFIGS / "dots.yaml", shared_file("data/dots.csv"))
    assert fit.converged
    assert "AR(1) is not enough" in fit.notes()[0]


@pytest.mark.slow
def test_a_guess_and_a_pause_move_no_shift_by_its_sd():
    clean = race_trials(np.random.default_rng(0), people=8, each=200)
    spoiled = pd.concat([clean, clean.iloc[[0, 300]].assign(rt=[0.03, 1200.0])])
    fits = [lnr_jax.fit(lnr_jax.Race(), table, progress=False) for table in (clean, spoiled)]
    before, after = (fit.summary().filter(regex="^shift", axis=0) for fit in fits)
    assert all(fit.converged for fit in fits)
    assert len(before) == 10
    assert ((after.estimate - before.estimate).abs() < before.sd).all()


def test_an_ambiguous_persons_two_shifts_get_the_weights_of_quadrature():
    """A few fast trials are either guesses, or the leading edge of a race with a smaller shift."""
    times = 0.4 + stats.lognorm(0.5, scale=0.3).ppf((np.arange(60) + 0.5) / 60)
    rt = np.concatenate([times, [0.30, 0.31]])
    table = pd.DataFrame({"person": np.repeat([1, 2], [62, 60]), "response": "go", "rt": np.concatenate([rt, times])})
    model = lnr_jax.Race(
        mu="0 + (1 | person)",
        shift="0 + person",
        contaminants={"rate": "1", "density": "half_cauchy(0.6)"},
        priors={
            "sd_*": "uniform(0.9999, 1.0001)", "sigma": "uniform(0.4499, 0.4501)",
            "contaminant_rate": "uniform(0.00019999, 0.00020001)", "shift": "uniform(0, 0.6)",
        },
    )  # fmt: skip
    shift, mu = np.meshgrid(np.linspace(0.0005, 0.5995, 600), np.linspace(-2, 0, 300))
    race = stats.lognorm(0.45, shift[..., None], np.exp(mu)[..., None]).pdf(rt)
    weight = ((0.9998 * race + 0.0002 * stats.halfcauchy(scale=0.6).pdf(rt)).prod(2) * stats.norm.pdf(mu)).sum(0)
    expected = weight[shift[0] > 0.32].sum() / weight.sum()
    assert 0.1 < expected < 0.9
    fit = lnr_jax.fit(model, table, inference={"min_ess": 1000}, progress=False)
    found = moments(fit.posterior["posterior"]["shift"].sel(person="1") > 0.32).iloc[0]
    assert abs(found["mean"] - expected) < z_limit(1) * found.mcse_mean


@pytest.mark.slow
@pytest.mark.parametrize("defaults", [False, True])
@pytest.mark.parametrize(("config", "file"), [("forstmann", "forstmann"), ("speed-acc", "speed_acc")])
def test_real_data_converge(config, file, defaults):
    settings = ["model.mu=null"] * defaults
    assert lnr_jax.fit_config(CONFIGS / f"{config}.yaml", shared_file(f"data/{file}.csv"), settings=settings).converged


@pytest.mark.slow
def test_the_published_fit_of_the_british_lexicon_project():
    """Within the book's rounding, plus Monte Carlo error at the least ESS that either side would accept."""
    fit = lnr_jax.fit_config(CONFIGS / "blp.yaml", shared_file("data/blp.csv"))
    ours, ms = fit.summary(), np.log(1000)
    published = {
        "mu_accumulator[word]": (6.36 - ms, 6.23 - ms, 6.50 - ms),
        "mu_accumulator[non-word]": (6.02 - ms, 5.91 - ms, 6.14 - ms),
        "mu_accumulator:lexicality[word]": (0.61,),
        "mu_accumulator:rarity[word]": (0.13,),
        "mu_accumulator:lexicality[non-word]": (-0.23,),
        "mu_accumulator:rarity[non-word]": (-0.12,),
        "sigma": (0.62, 0.61, 0.62),
        "shift": (0.3157, 0.3125, 0.3186),
    }
    assert fit.converged
    for name, values in published.items():
        row, rounding = ours.loc[name], 0.00005 if name == "shift" else 0.005
        # A 2.5% quantile has 2.7 times the Monte Carlo error of a mean.
        for found, wanted, factor in zip(row[["estimate", "lower", "upper"]], values, (1, 2.7, 2.7), strict=False):
            assert (
                abs(found - wanted) < rounding + z_limit(16) * factor * row.sd * (1 / 400 + 1 / row.ess_bulk) ** 0.5
            ), name
