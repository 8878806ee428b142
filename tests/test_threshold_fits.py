"""Whole threshold fits against mirt, Stan, brute-force integration and known values."""

import json

import numpy as np
import pandas as pd
import pytest
from ratings_oracle import KINDS, log_likelihood, on_a_grid, questionnaire
from scipy import optimize, special, stats
from support import CONFIGS, ROOT, assert_matches_reference, shared_file, workload, z_limit

import lnr_jax
from lnr_jax import Thresholds
from lnr_jax.data.table import Table
from lnr_jax.inference import mml
from lnr_jax.inference.progress import Progress
from lnr_jax.thresholds.study import Study

FIVE = [-1.6, -0.4, 0.4, 1.5]


def fit(answers, data=None, inference=None, **model):
    found = lnr_jax.fit(
        Thresholds(**model), answers, data={"scale": [1, 5]} | (data or {}), inference=inference, progress=False
    )
    assert found.converged
    return found


def assert_matches_mirt(found, path):
    reference, summary = json.loads(path.read_text()), found.summary()
    assert found.run["log_likelihood"] == pytest.approx(reference["log_likelihood"], abs=0.5)
    assert found.run["aic"] == pytest.approx(reference["aic"], abs=1)
    reference["deviation"] = np.ravel(list(reference.get("deviation", {}).values()))
    for name in ("discrimination", "midpoint", "deviation", "style_variance")[
        : 1 if reference["model"] == "grm" else 4
    ]:
        ours = summary.filter(regex=f"^{name}", axis=0)
        assert (abs(ours.estimate - reference[name]) <= ours.sd / 10 + 1e-12).all()
        if name != "deviation":
            np.testing.assert_allclose(ours.sd, reference[f"{name}_se"], 0.01)


@pytest.mark.parametrize("variant", ["stm", "grm"])
def test_the_workload_matches_mirt(variant):
    found = lnr_jax.fit_config(CONFIGS / f"{variant}.yaml", workload("stm")[0], progress=False)
    assert found.converged
    assert_matches_mirt(found, ROOT / f"tests/reference/stm.{variant}.json")


@pytest.mark.parametrize("variant", ["stm", "grm"])
def test_neuroticism_matches_mirt(variant):
    found = fit(shared_file("data/bfi.csv"), {"scale": [1, 6], "items": "N*"}, variant=variant)
    assert_matches_mirt(found, shared_file(f"reference/bfi-n.{variant}.json"))


def test_science_matches_mirts_published_values():
    path, scale = shared_file("data/science.csv"), {"scale": [1, 4]}
    found = fit(path, scale, {"draws": 100_000}, variant="grm")
    assert found.run["log_likelihood"] == pytest.approx(-1608.870, abs=0.01)
    a = found.summary().filter(like="discrimination", axis=0)
    np.testing.assert_allclose(
        a[["estimate", "sd"]].T, [[1.042, 1.226, 2.291, 1.096], [0.188, 0.182, 0.483, 0.183]], atol=0.02
    )
    d = [[4.865, 2.640, -1.466], [2.924, 0.901, -2.267], [5.230, 2.212, -1.962], [3.348, 0.992, -1.688]]
    d_se = [[0.491, 0.223, 0.159], [0.239, 0.143, 0.203], [0.728, 0.356, 0.322], [0.277, 0.141, 0.169]]
    thresholds = found.summary().estimate.filter(like="threshold").to_numpy().reshape(4, 3)
    np.testing.assert_allclose(-a.estimate.to_numpy()[:, None] * thresholds, d, atol=0.02)
    draws = found.posterior["posterior"]
    # The intercepts are skewed in the draws, so their standard error is the width of the central sd.
    central = (draws["discrimination"] * draws["threshold"]).quantile(stats.norm.cdf([-0.5, 0.5]), ("chain", "draw"))
    np.testing.assert_allclose(central[1] - central[0], d_se, atol=0.02)
    new = lnr_jax.score(found, pd.DataFrame([[1, 2, 3, 4]], columns=["Comfort", "Work", "Future", "Benefit"]))
    np.testing.assert_allclose(new[["trait", "trait sd"]], [[-0.350, 0.601]], atol=0.005)
    partial_credit = fit(path, scale, variant="grm", logit="adjacent")
    assert partial_credit.run["log_likelihood"] == pytest.approx(-1612.683, abs=0.01)


def ragged(kind, seed=0, variance=0.3, people=400):
    """Items with 5, 4 and 3 categories, and missing answers."""
    rng = np.random.default_rng(seed)
    answers = questionnaire(rng, people, [FIVE, FIVE, [-1, 0, 1.2], [-1, 0, 0.8], [-0.6, 0.6]], variance, kind)
    return answers.mask(rng.random(answers.shape) < 0.05), {"item_scales": {"q3": [1, 4], "q4": [1, 4], "q5": [1, 3]}}


@pytest.mark.parametrize(
    ("kind", "constraint"), [*((kind, "median") for kind in KINDS), *((kind, "sum") for kind in KINDS[:2])]
)
def test_every_variant_ends_at_the_maximum_of_the_brute_force_likelihood(kind, constraint):
    answers, data = ragged(kind)
    found = fit(answers, data, variant=kind[0], logit=kind[1], constraint=constraint)
    summary, draws = found.summary(), found.posterior["posterior"].to_dataset().sel(chain=0)
    assert found.run["log_likelihood"] == pytest.approx(
        peak := log_likelihood(answers, summary.estimate, kind), abs=0.02
    )
    if kind[0] != "prm":
        centre = {"median": lambda x: x[1] + x[2], "sum": sum}[constraint]
        assert centre(summary.estimate.filter(like="deviation[q1").to_numpy()) == pytest.approx(0, abs=1e-9)
    for draw in range(3):  # a step along any direction in which the estimates may vary loses likelihood
        values = np.concatenate([x[draw].values.ravel() for x in draws.values()])
        step = (values[~np.isnan(values)] - summary.estimate) / 20
        assert max(log_likelihood(answers, summary.estimate + sign * step, kind) for sign in (-1, 1)) < peak


def test_scores_equal_brute_force_means_and_modes():
    answers, data = ragged(KINDS[0])
    found = fit(answers, data)
    scores, (joint, trait, log_style) = (
        found.tables()["person"],
        on_a_grid(answers[:40], found.summary().estimate, points=401),
    )
    weights = special.softmax(joint, 1)
    for name, values in (("trait", trait), ("style", np.exp(log_style))):
        mean = weights @ values
        np.testing.assert_allclose(scores[name][:40], mean, atol=0.002)
        np.testing.assert_allclose(scores[f"{name} sd"][:40], np.sqrt(weights @ values**2 - mean**2), 0.01)
    for person, (density, row) in enumerate(zip(joint, scores.itertuples(), strict=False)):
        x, y = trait - row[4], log_style - np.log(row[8])
        near = density > density.max() - 0.02
        powers = np.column_stack([x**0, x, y, x * x / 2, x * y, y * y / 2])
        _, *slope, xx, xy, yy = np.linalg.lstsq(powers[near], density[near])[0]
        covariance = -np.linalg.inv([[xx, xy], [xy, yy]])
        np.testing.assert_allclose(covariance @ slope, 0, atol=0.003, err_msg=str(person))
        np.testing.assert_allclose(np.diag(covariance) ** 0.5, [row[5], row[9] / row[8]], 0.02)
    between = scores.trait.var(ddof=0)
    assert found.run["reliability"]["trait"] == pytest.approx(between / (between + (scores["trait sd"] ** 2).mean()))


def models_without_style(count):
    rng, data = np.random.default_rng(0), lnr_jax.Data(scale=[1, 5])
    frames = [questionnaire(rng, 300, [FIVE] * 6, variance=0) for _ in range(count)]
    return frames, [Study(Table.from_frame(x), data, Thresholds(), lnr_jax.Inference()).marginal()[0] for x in frames]


@pytest.mark.slow
def test_without_style_the_fits_converge_and_the_test_has_its_null_distribution():
    frames, models = models_without_style(120)
    batch = mml.estimate(models, lnr_jax.Inference(draws=10), Progress(show=False), profile=False)
    assert all(found.outcome.verdict.converged for found in batch)
    p = np.array([found.outcome.criteria["boundary_test"]["p"] for found in batch])
    assert abs((p == 1).sum() - 60) < z_limit(2) * 120**0.5 / 2
    assert stats.kstest(p[p < 1], stats.uniform(0, 0.5).cdf).pvalue > 5e-4
    for i in (p.argmax(), p.argmin()):
        alone, together = fit(frames[i]), batch[i].outcome.summary
        assert (abs(alone.summary().estimate - together.estimate) <= together.sd / 20).all()
        assert (alone.summary().estimate["style_variance"] == 0) == (p[i] == 1)
        graded = fit(frames[i], variant="grm").run["log_likelihood"]
        assert alone.run["boundary_test"]["statistic"] == pytest.approx(
            2 * (alone.run["log_likelihood"] - graded), abs=0.02
        )


@pytest.mark.parametrize("variance", [0, 0.25])
def test_the_profile_interval_ends_where_a_brute_force_profile_does(variance):
    answers = questionnaire(np.random.default_rng(1), 500, [[-0.8, 0.8]] * 4, variance)
    found = fit(answers, {"scale": [1, 3]})
    estimate, interval = found.summary().estimate, found.summary().loc["style_variance", ["lower", "upper"]]
    patterns = answers.value_counts().reset_index()

    def loss(x, variance):
        trial = estimate.copy()
        trial.iloc[:17] = [variance, *x[:8], *np.outer(x[8:], [-1, 1]).ravel()]
        return -special.logsumexp(on_a_grid(patterns[list(answers)], trial, points=31)[0], 1) @ patterns["count"]

    assert found.run["boundary_test"]["interval"] == "profile"
    assert (interval.lower == 0) == (found.run["boundary_test"]["statistic"] < stats.chi2.ppf(0.95, 1))
    for end in interval[interval > 0]:
        best = optimize.minimize(loss, [*estimate.iloc[1:9], *estimate.iloc[10:17:2]], end, tol=0.01).fun
        assert 2 * (found.run["log_likelihood"] + best) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.1)


def test_too_few_points_are_raised_by_default_and_reported_when_fixed():
    rng = np.random.default_rng(0)
    answers = questionnaire(rng, 3000, [FIVE] * 4, 0.6, trait=2.5 * rng.normal(size=(3000, 1)))
    assert fit(answers).run["diagnostics"]["points"] > 5
    with pytest.warns(lnr_jax.ConvergenceWarning, match="more than 3 points would move"):
        lnr_jax.fit(Thresholds(), answers, data={"scale": [1, 5]}, inference={"points": 3}, progress=False)


def with_extensions(traits, people=1500):
    rng = np.random.default_rng(traits)
    group, age = rng.integers(2, size=people), rng.normal(40, 10, people)
    trait = rng.multivariate_normal(np.zeros(traits), 0.6 * np.eye(traits) + 0.4, people) + 0.03 * (
        age[:, None] - age.mean()
    )
    trait = np.repeat(trait + 0.5 * group[:, None], 4, axis=1)
    trait[:, 1] -= 0.4 * group
    answers = questionnaire(rng, people, [FIVE] * 4 * traits, trait=trait, log_style=-0.3 * group)
    model = {
        "traits": {f"t{t}": list(answers)[4 * t : 4 * t + 4] for t in range(traits)},
        "trait": "center(age) + group",
        "dif": {"by": "group", "items": ["q2", "q3"], "discrimination": True},
    }
    truth = {
        "style_variance": 0.3, "trait_correlation": 0.4, "trait_center": 0.03, "trait_group": 0.5,
        "discrimination": 1.4, "log_style_group": -0.3, "dif_midpoint_group[q2": 0.4, "dif_midpoint_group[q3": 0,
        "dif_log_discrimination": 0,
    }  # fmt: skip
    return answers.assign(age=age, group=np.array(["a", "b"])[group]), model, truth


@pytest.mark.parametrize(
    ("traits", "method"),
    [(2, "mml"), pytest.param(3, "auto", marks=pytest.mark.slow), pytest.param(2, "hmc", marks=pytest.mark.slow)],
)
def test_traits_covariates_and_dif_are_recovered(traits, method):
    answers, model, truth = with_extensions(traits, 1500 if method != "hmc" else 600)
    found = fit(answers, inference={"method": method}, **model)
    rows = {start: found.summary()[found.summary().index.str.startswith(start)] for start in truth}
    assert all(map(len, rows.values()))
    z = pd.concat([(x.estimate - truth[start]) / x.sd for start, x in rows.items()])
    assert z.abs().max() < z_limit(len(z))
    # One person alone is coded with the fit's levels and mean age. MCMC's means also carry the items' uncertainty.
    alone, own = lnr_jax.score(found, answers[7:8]), found.tables()["person"][7:8]
    np.testing.assert_allclose(alone, own, atol=0.1 if method == "hmc" else 0.02)


@pytest.mark.slow
def test_three_traits_without_style_converge_at_the_boundary():
    rng = np.random.default_rng(0)
    trait = np.repeat(rng.multivariate_normal(np.zeros(3), 0.7 * np.eye(3) + 0.3, 500), 4, axis=1)
    for _ in range(4):
        answers = questionnaire(rng, 500, [FIVE] * 12, variance=0, trait=trait)
        found = fit(answers, traits={t: list(answers)[4 * t : 4 * t + 4] for t in range(3)})
        assert found.run["boundary_test"]["p"] > 2e-4
        assert 0 < found.summary().upper["style_variance"] < 0.1


def test_the_spherical_rule_agrees_with_the_product_rule(monkeypatch):
    answers, model, _ = with_extensions(2)
    product = fit(answers, **model)
    monkeypatch.setattr("lnr_jax.numerics.quadrature.MAX_PRODUCT_DIMENSIONS", 2)
    monkeypatch.setattr("lnr_jax.inference.integration.make_rule", lnr_jax.numerics.quadrature.make_rule.__wrapped__)
    spherical = fit(answers, **model)
    assert (spherical.run["diagnostics"]["rule"], product.run["diagnostics"]["rule"]) == (
        "spherical-radial",
        "Gauss-Hermite",
    )
    assert spherical.run["log_likelihood"] == pytest.approx(product.run["log_likelihood"], abs=0.5)
    assert (abs(spherical.summary().estimate - product.summary().estimate) <= product.summary().sd / 10).all()
    np.testing.assert_allclose(spherical.summary().sd, product.summary().sd, 0.02)


@pytest.mark.parametrize("method", ["hmc", *(pytest.param(x, marks=pytest.mark.slow) for x in ("nuts", "numpyro"))])
def test_the_posterior_matches_stan(method):
    settings = [f"inference.method={method}"]
    found = lnr_jax.fit_config(CONFIGS / "stm-bayes.yaml", workload("stm-small")[0], settings=settings, progress=False)
    assert found.converged
    x = found.posterior["posterior"]
    assert_matches_reference(
        [x["discrimination"], x["midpoint"], x["deviation"], x["style_variance"] ** 0.5], "stm-small.stan.csv"
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_mcmc_and_maximum_likelihood_agree_for_every_variant(kind):
    answers, data = ragged(kind, people=3000)  # enough for the priors and the posterior's skew to fade
    bayes, likelihood = (fit(answers, data, {"method": m}, variant=kind[0], logit=kind[1]) for m in ("hmc", "mml"))
    difference = (bayes.summary().estimate - likelihood.summary().estimate) / likelihood.summary().sd
    assert difference.drop(difference.filter(regex=r"deviation\[q[34], 2").index).abs().max() < 1
    assert bayes.tables()["person"].trait.corr(likelihood.tables()["person"].trait) > 0.995


@pytest.mark.slow
def test_big_five_converges():
    assert lnr_jax.fit_config(CONFIGS / "big5.yaml", shared_file("data/big5.csv.gz"), progress=False).converged
