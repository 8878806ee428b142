"""The consensus family's pieces against mpmath, SciPy and enumeration."""

from itertools import permutations, product

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.infer.util import log_density
from scipy import optimize, special, stats
from support import FALSE_ALARM, panel, shared_file

from lnr_jax import LatentTruthRater, consensus
from lnr_jax.consensus.checks import Dispersion
from lnr_jax.consensus.model import ConsensusModel
from lnr_jax.consensus.priors import bend
from lnr_jax.consensus.scree import MAX_INFORMANTS, Scree, choose_panel, eigenvalues
from lnr_jax.consensus.starts import rough_fit
from lnr_jax.consensus.variables import Reporter
from lnr_jax.inference.runtime import start_runtime


def scipy_probabilities(truth, threshold, competence, difficulty, scale_bias, shift_bias):
    cuts = scale_bias * np.array([-np.inf, *threshold, np.inf]) + shift_bias
    return np.diff(stats.norm.cdf(cuts, truth, (difficulty / competence) ** 0.5))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
@pytest.mark.parametrize(
    "ends",
    [
        (9, 10),
        (-10, -9),
        (40, 41),
        (-0.5, 0.5),
        (-8, 30),
        (3, 3.005),
        (-15, -14.98),
        (1, 1 + 2**-17),
        (-0.04, 0.05),
        (-0.05, 0.06),
    ],
)
def test_intervals_match_mpmath_in_both_tails(x64, dtype, tolerance, ends):
    threshold = jnp.array(ends, dtype)

    def exact(truth, scale):
        lower, upper = (scale * mpmath.mpf(x) - truth for x in threshold.tolist())
        return mpmath.log(mpmath.ncdf(-lower) - mpmath.ncdf(-upper))

    def ours(point):
        return consensus.log_prob(1, point[0], threshold, 1, scale_bias=point[1])

    point = jnp.array([0, 1], dtype)
    found = [ours(point), *jax.grad(ours)(point), *jax.hessian(ours)(point)[0]]
    with mpmath.workdps(120):
        expected = [float(mpmath.diff(exact, (0, 1), order)) for order in ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1))]
    assert found[0].dtype == dtype
    # Each derivative across a narrow interval divides the rounding of its ends by its width.
    rounding = 20 * np.finfo(dtype).eps * max(map(abs, ends)) ** 2 / (ends[1] - ends[0])
    np.testing.assert_allclose(found[0], expected[0], tolerance / 10)
    np.testing.assert_allclose(found[1:], expected[1:], tolerance, tolerance + rounding)


@pytest.mark.parametrize("threshold", [[0.0], [-1.2, 0.1, 1.1]])
def test_the_distribution_follows_scipy_and_samples_itself(threshold):
    arguments = 0.4, threshold, 1.7, 0.8, 1.3, -0.2
    distribution, expected = jax.jit(lambda d: d)(LatentTruthRater(*arguments)), scipy_probabilities(*arguments)
    np.testing.assert_allclose(np.exp(consensus.category_log_probs(*arguments)), expected, 1e-5)
    assert distribution.log_prob(jnp.array([-1, np.nan, len(expected)])).tolist() == [0, 0, -np.inf]
    draws = handlers.seed(sample, 0)("y", distribution, sample_shape=(20_000,))
    assert stats.chisquare(np.bincount(draws), expected * len(draws)).pvalue > FALSE_ALARM
    slopes = jax.grad(lambda x: consensus.log_prob(jnp.array([0, np.nan, len(threshold)]), *x).sum())(arguments)
    assert np.isfinite(jax.tree.leaves(slopes)).all()


def enumerated(ratings, x, anchor):
    """The appendix's joint density at the sites `x`, summed over every assignment of cultures; and the memberships."""
    unit, people = np.sqrt(x["competence_mean"]), len(ratings.people)
    steps = np.pad(x["gaps"].cumsum(1), ((0, 0), (1, 0)))
    threshold, difficulty = steps - steps.mean(1, keepdims=True), np.exp(x["log_difficulty"])
    truth = x["position"] / unit[:, None] + (x["truth_mean"] if anchor is None else threshold[[0, 1], anchor])[:, None]

    def gamma(value, shape, rate):
        return stats.gamma.logpdf(value, shape, scale=1 / rate).sum()

    shared = (
        stats.norm.logpdf(truth.T, x["truth_mean"], x["truth_precision"] ** -0.5).sum()
        - truth.shape[1] * np.log(unit).sum()
    )
    shared += (
        stats.norm.logpdf(x["truth_mean"], 0, 10**0.5).sum()
        + gamma(x["competence_mean"], 4, 4)
        + gamma(x["competence_precision"], 4, 4)
    )
    shared += sum(gamma(x[f"{name}_precision"], 1, 0.1) for name in ("truth", "scale_bias", "shift_bias", "difficulty"))
    shared += gamma(difficulty, *[x["difficulty_precision"]] * 2) + x["log_difficulty"].sum()
    shared += sum(
        special.logsumexp([stats.norm.logpdf(p[:-1], 0, 10**0.5).sum() for p in permutations(g)]) for g in threshold
    )
    assignments, terms = list(product(range(len(unit)), repeat=people)), []
    for cultures in assignments:
        total = np.log(x["share"][list(cultures)]).sum()
        for i, (v, (shift, log_competence, log_scale)) in enumerate(zip(cultures, x["informant"], strict=True)):
            mean, precision = x["competence_mean"][v], x["competence_precision"][v]
            competence, scale, shift = mean * np.exp(log_competence), np.exp(log_scale), shift / unit[v]
            total += gamma(competence, mean**2 * precision, mean * precision) + gamma(
                scale, *[x["scale_bias_precision"][v]] * 2
            )
            total += stats.norm.logpdf(shift, 0, x["shift_bias_precision"][v] ** -0.5) + np.log(
                competence * scale / unit[v]
            )
            for k, code in zip(ratings.item[ratings.person == i], ratings.code[ratings.person == i], strict=True):
                total += np.log(
                    scipy_probabilities(truth[v, k], threshold[v], competence, difficulty[k], scale, shift)[code]
                )
        terms.append(total)
    return shared + special.logsumexp(terms), special.softmax(terms) @ (np.array(assignments) == 0)


def random_sites(rng, people, items):
    positive = ("truth", "competence", "scale_bias", "shift_bias")
    return {f"{name}_precision": rng.lognormal(0.5, 0.4, 2) for name in positive} | {
        "competence_mean": rng.lognormal(0, 0.4, 2),
        "difficulty_precision": rng.lognormal(),
        "share": rng.dirichlet([3, 3]),
        "truth_mean": rng.normal(0, 0.5, 2),
        "gaps": rng.lognormal(0, 0.3, (2, 2)),
        "position": rng.normal(size=(2, items)),
        "straight_difficulty": rng.normal(0, 0.4, items),
        "informant": rng.normal(0, 0.4, (people, 3)),
    }


def sparse_ratings(rng, people, items):
    """With blanks and repeats."""
    cells = rng.integers([people, items, 4], size=(30, 3))
    return panel(pd.DataFrame(cells, columns=["person", "item", "response"]), scale=[0, 3], item="item")


@pytest.mark.parametrize(("people", "items", "from_mean"), [(4, 3, False), (3, 5, True)])
def test_the_summed_out_density_equals_enumeration(x64, monkeypatch, people, items, from_mean):
    monkeypatch.setattr("lnr_jax.consensus.model.MAX_SHARED", 0 if from_mean else 700)
    rng = np.random.default_rng(0)
    ratings, differences = sparse_ratings(rng, people, items), []
    model = ConsensusModel(ratings, rough_fit(ratings, 2, 0), True, {}, "float64")

    @jax.jit
    def ours(sites):
        value, trace = log_density(model.program, (jax.device_put(model.arrays),), {}, sites)
        return value, trace["membership"]["value"][:, 0]

    for _ in range(3):
        sites = random_sites(rng, people, items)
        (value, membership), bent = ours(sites), np.vectorize(lambda x: float(bend(x)[0]))
        logs = np.column_stack([sites["informant"][:, 0], bent(sites["informant"][:, 1:])])
        on_logs = sites | {"informant": logs, "log_difficulty": bent(sites["straight_difficulty"])}
        expected, expected_membership = enumerated(ratings, on_logs, None if from_mean else model.arrays.anchor)
        straight = np.append(sites["straight_difficulty"], sites["informant"][:, 1:])
        expected += np.log((bent(straight + 1e-5) - bent(straight - 1e-5)) / 2e-5).sum()
        np.testing.assert_allclose(membership, expected_membership, 1e-8)
        differences.append(value - expected)
    # The enumeration is a density of the thresholds. From two of them to a culture's two gaps, the Jacobian is 3.
    np.testing.assert_allclose(differences, -2 * np.log(3), atol=1e-8)


def test_a_grid_with_blanks_has_the_density_of_its_tiles_and_the_slopes_of_its_differences(x64, monkeypatch):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(product(range(4), range(5)), columns=["person", "item"]).drop([2, 11, 19])
    ratings = panel(cells.assign(response=np.arange(17) % 4), scale=[0, 3], item="item")
    sites, models = random_sites(rng, 4, 5), []
    for most_items in (5, 0):
        monkeypatch.setattr("lnr_jax.consensus.model._MOST_GRID_ITEMS", most_items)
        models.append(ConsensusModel(ratings, rough_fit(ratings, 2, 0), True, {}, "float64"))
    grid, tiles = (lambda x, m=m: log_density(m.program, (jax.device_put(m.arrays),), {}, x)[0] for m in models)
    assert [m.arrays.item.shape[1] == 1 for m in models] == [True, False]
    (value, slopes), tiles = jax.jit(jax.value_and_grad(grid))(sites), jax.jit(tiles)
    np.testing.assert_allclose(value, tiles(sites), 1e-12)
    for name in sites.keys() - {"share"}:
        step = 1e-6 * rng.normal(size=np.shape(sites[name]))
        ahead, behind = (tiles(sites | {name: sites[name] + x}) for x in (step, -step))
        np.testing.assert_allclose(np.sum(slopes[name] * step), (ahead - behind) / 2, 1e-6, 1e-12, err_msg=name)


def test_switched_labels_are_undone_draw_by_draw():
    rng = np.random.default_rng(0)
    ratings, switched = sparse_ratings(rng, 4, 3), rng.random((2, 20)) < 0.5
    one = random_sites(rng, 4, 3) | {
        "membership": np.eye(2)[[1, 1, 1, 0]],
        "truth": rng.normal(size=(2, 3)),
        "threshold": rng.normal(size=(2, 3)),
        "informant_logs": rng.normal(size=(4, 2)),
    }
    same = {name: np.broadcast_to(x, (2, 20, *np.shape(x))).copy() for name, x in one.items()}
    mixed = {name: x.copy() for name, x in same.items()}
    for name, x in mixed.items():
        if 2 in x.shape[2:] and name != "informant_logs":
            x[switched] = np.flip(x[switched], 2 if name == "membership" else 1)
    reporter = Reporter(ratings)
    expected = reporter(same)
    assert reporter(mixed).identical(expected)
    assert expected["membership"][0, 0, :, 0].values.tolist() == [1, 1, 1, 0]


def scipy_polychoric(table):
    table = table[table.any(1)][:, table.any(0)]
    h, k = (np.clip(stats.norm.ppf(np.append(0, x.cumsum() / x.sum())), -9, 9) for x in (table.sum(1), table.sum(0)))

    def loss(rho):
        corners = stats.multivariate_normal([0, 0], [[1, rho], [rho, 1]]).cdf(
            np.stack(np.meshgrid(h, k, indexing="ij"), -1)
        )
        return -special.xlogy(table, np.maximum(np.diff(np.diff(corners).T).T, 1e-300)).sum()

    return optimize.minimize_scalar(loss, bounds=(-0.995, 0.995), options={"xatol": 1e-7}).x


@pytest.mark.parametrize("categories", [2, 4, 7])
def test_polychoric_correlations_equal_scipys_maximum(x64, categories):
    rng, tables = np.random.default_rng(categories), []
    for rho in np.linspace(-0.95, 0.95, 20):
        pairs = rng.multivariate_normal([0, 0.4], [[1, rho], [rho, 1]], 50)
        tables.append(np.histogram2d(*pairs.T, [[-9, *np.linspace(-2, 2, categories + 1)[1:-1], 9]] * 2)[0])
    tables = [table for table in tables if categories > 2 or table.all()]  # with an empty cell, 2 x 2 has no maximum
    np.testing.assert_allclose(consensus.polychoric(np.array(tables)), [*map(scipy_polychoric, tables)], atol=1e-4)
    assert consensus.polychoric(np.eye(categories)) > 0.99
    assert np.isnan(consensus.polychoric(np.outer(np.eye(categories)[0], np.ones(categories))))


@pytest.mark.parametrize("method", ["pearson", "polychoric"])
def test_the_scree_is_that_of_a_minimum_residual_factor(method):
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(np.clip(3 + rng.normal(size=40) + rng.normal(0, 0.9, (6, 40)), 1, 5).round()).mask(
        rng.random((6, 40)) < 0.1
    )
    ratings = panel(answers, scale=[1, 5])
    with start_runtime() as runtime:
        (ours,) = Scree(ratings, choose_panel(ratings), method, runtime).correlations(ratings.code[None])

    def reference(x, y):
        return scipy_polychoric(pd.crosstab(x, y).to_numpy())

    expected = answers.T.corr("pearson" if method == "pearson" else reference).to_numpy()
    np.testing.assert_allclose(ours + np.eye(6), expected, atol=1e-4)
    loadings = optimize.least_squares(lambda x: (ours - np.outer(x, x))[np.triu_indices(6, 1)], np.full(6, 0.5)).x
    np.testing.assert_allclose(eigenvalues(ours), np.linalg.eigvalsh(ours + np.diag(loadings**2))[::-1], atol=1e-5)


def test_the_panel_is_limited_and_shares_its_items():
    answers = np.ones((200, 30))
    answers[:100, :12], answers[100:, 15:] = np.nan, np.nan
    chosen = choose_panel(panel(pd.DataFrame(answers), scale=[1, 2]))
    assert (len(chosen), chosen.max() < 100) == (MAX_INFORMANTS, True)


def test_the_panel_takes_in_a_group_that_skips_an_item():
    answers = np.ones((140, 30))
    answers[70:, 0] = np.nan
    assert 25 < (choose_panel(panel(pd.DataFrame(answers), scale=[1, 2])) >= 70).sum() < 35


def test_the_variance_dispersion_index_of_raterdata():
    ratings = panel(shared_file("data/raterdata.csv"), scale=[1, 5])
    assert Dispersion(ratings, np.zeros(25, int), 1)(ratings.code) == pytest.approx(0.541907, abs=5e-7)
