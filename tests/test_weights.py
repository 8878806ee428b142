"""Frequency and sampling weights for the threshold family."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from ratings_oracle import questionnaire
from scipy import special, stats
from support import panel, z_limit

import lnr_jax
from lnr_jax import InputError, Thresholds
from lnr_jax.data.ratings import read_ratings
from lnr_jax.data.sources import open_table

SCALE = {"scale": [1, 3]}
PEOPLE = questionnaire(np.random.default_rng(0), 600, [[-0.8, 0.7]] * 4).assign(x=np.resize([0, 0, 1], 600))
PATTERNS = PEOPLE.value_counts().reset_index(name="freq")
WEIGHTS = np.random.default_rng(1).lognormal(3, 0.6, 600)
GRADED = Thresholds(variant="grm")


def fit(model, frame, **data):
    return lnr_jax.fit(model, frame, data=SCALE | data, progress=False)


@cache
def surveyed():
    return fit(GRADED, PEOPLE.assign(w=WEIGHTS), weights="w", ignore="x")


def test_frequencies_give_the_fit_of_the_expanded_table():
    model = Thresholds(variant="grm", trait="center(x)", trait_sd=1)
    counted, expanded = fit(model, PATTERNS, weights="freq"), fit(model, PEOPLE)
    pd.testing.assert_frame_equal(counted.summary(), expanded.summary(), rtol=1e-4, atol=1e-5)
    assert counted.run["bic"] == pytest.approx(expanded.run["bic"]) and counted.fits_data is not None
    assert counted.run["reliability"] == pytest.approx(expanded.run["reliability"], rel=1e-4)
    scores = lnr_jax.score(counted, PATTERNS.drop(columns="freq"))
    pd.testing.assert_frame_equal(counted.tables()["person"], scores, atol=1e-3, check_index_type=False)


def test_a_long_table_repeats_whole_people():
    long = PATTERNS.reset_index(names="person").melt(["person", "freq", "x"], var_name="item", value_name="response")
    ratings = panel(long, item="item", weights="freq", **SCALE)
    assert np.bincount(ratings.person).tolist() == [4] * 600
    with pytest.raises(InputError, match="A person has one weight"):
        panel(long.assign(freq=long.index + 1), item="item", weights="freq", **SCALE)


def test_a_table_of_patterns_is_never_fitted_as_people_without_a_word():
    with pytest.raises(InputError, match=r"data\.weights.*data\.ignore"):
        panel(PATTERNS, ignore="x", **SCALE)
    patterns = PEOPLE.drop(columns="x").value_counts().reset_index(name="freq")
    for frame, doubts in ((patterns, 1), (PEOPLE, 0)):
        options = lnr_jax.Data(items="q*", **SCALE)
        read_ratings(table := open_table(frame, options), options)
        assert sum("data.weights" in doubt for doubt in table.doubts) == doubts


@pytest.mark.parametrize(
    ("weights", "options", "cause"),
    [
        (-WEIGHTS, {}, "is not a weight"),
        (np.where(WEIGHTS > 60, np.nan, WEIGHTS), {}, "is not a weight"),
        (0, {}, "every weight is 0"),
        (WEIGHTS, {"weights_are": "frequency"}, "is not a count"),
        (10**12, {}, "GB of memory"),
    ],
)
def test_weights_that_cannot_be_meant_are_refused(weights, options, cause):
    with pytest.raises(InputError, match=cause):
        panel(PEOPLE.assign(w=weights), weights="w", ignore="x", **options, **SCALE)


def test_sampling_weights_give_the_weighted_maximum_and_its_sandwich():
    """Against a fixed grid and finite differences."""
    names = [f"discrimination[q{j}]" for j in range(1, 5)] + [
        f"threshold[q{j}, {k}]" for j in range(1, 5) for k in (1, 2)
    ]
    summary, answers, grid = (
        surveyed().summary().loc[names],
        PEOPLE.filter(like="q").to_numpy() - 1,
        np.linspace(-7, 7, 99),
    )

    def by_person(values):
        above = special.expit(values[:4, None, None] * (grid - values[4:].reshape(4, 2, 1)))
        chances = -np.diff(above, axis=1, prepend=1, append=0)
        return np.log(chances[np.arange(4), answers].prod(1) @ stats.norm.pdf(grid))

    def slopes(function, values):
        return np.array([function(values + h) - function(values - h) for h in 1e-4 * np.eye(12)]) / 2e-4

    scores = slopes(by_person, summary.estimate.to_numpy()) * WEIGHTS
    bread = np.linalg.inv(slopes(lambda values: slopes(by_person, values) @ WEIGHTS, summary.estimate.to_numpy()))
    assert (np.abs(bread @ scores.sum(1)) < 0.05 * summary.sd).all()
    np.testing.assert_allclose(summary.sd, np.sqrt(np.diag(bread @ scores @ scores.T @ bread)), rtol=0.02)


def test_sampling_weights_are_kept_from_what_does_not_hold_under_them():
    assert "aic" not in surveyed().run and "sandwich" in surveyed().methods()
    with pytest.raises(InputError, match="do not hold under the sampling weights"):
        lnr_jax.compare(surveyed())
    with pytest.raises(InputError, match="need mml"):
        fit(Thresholds(priors={"midpoint": "normal(0, 1)"}), PEOPLE.assign(w=WEIGHTS), weights="w", ignore="x")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variance", [0, 0.3])
def test_a_biased_sample_has_honest_intervals_tests_and_verdicts(variance):
    """People with high first answers are five times as likely to be asked."""
    values = {"discrimination": 1.5, "midpoint": 0, "deviation": [-1.5, -0.5, 0.5, 1.5], "style_variance": variance}
    design, sets = {"crossed": {"person": 2500, "item": 6}, "parameters": values}, 100
    covered, rejected, alarms = 0, 0, 0
    for seed in range(sets):
        population = lnr_jax.simulate(Thresholds(), data={"scale": [1, 5], "simulate": design}, seed=seed)[0]
        chance = np.where(population.q1 > 3, 0.75, 0.15)
        sample = population.assign(w=1 / chance)[np.random.default_rng(seed).random(2500) < chance]
        found = fit(Thresholds(), sample, weights="w", scale=[1, 5])
        interval = found.summary().loc[["midpoint[q1]", "style_variance"]]
        covered += ((interval.lower <= [0, variance]) & (interval.upper >= [0, variance])).to_numpy()
        rejected += found.run["boundary_test"]["p"] < 0.05
        alarms += not found.fits_data
    most = 0.05 * sets + z_limit(8) * np.sqrt(0.05 * 0.95 * sets)
    assert (sets - covered < most).all() and alarms < most
    assert rejected < most if variance == 0 else rejected > 0.9 * sets
