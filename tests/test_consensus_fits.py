"""Whole consensus fits against NumPyro, quadrature and known values."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats
from support import CONFIGS, ROOT, assert_matches_reference, moments, run, shared_file, workload, z_limit
from workloads import WORKLOADS, wide

import lnr_jax
from lnr_jax import Consensus, InputError
from lnr_jax.consensus.study import disagreement

LONG = {"person": "rater", "item": "item", "response": "rating"}


def fit(answers, data=None, inference=None, **model):
    return lnr_jax.fit(
        Consensus(**model), answers, data={"scale": [1, 7]} | (data or {}), inference=inference, progress=False
    )


@cache
def fit_workload(name):
    found = lnr_jax.fit_config(CONFIGS / f"{name}.yaml", workload(name)[0], progress=False)
    assert found.converged
    return found


def passed(found):
    return [check["passed"] for check in found.run["checks"].values()]


def test_one_culture_matches_numpyro_and_passes_its_checks():
    found = fit_workload("ltrm")
    names = "truth", "threshold", "competence", "difficulty", "scale_bias", "shift_bias"
    assert_matches_reference([found.posterior["posterior"][name] for name in names], "ltrm.numpyro.csv")
    assert passed(found) == [True, True]


def test_dic_equals_its_definition():
    found, answers = fit_workload("ltrm"), workload("ltrm")[0].to_numpy()[:, 1:]

    def deviance(x):
        edges = np.array([-np.inf, *x["threshold"].values, np.inf])
        cuts = x["scale_bias"].values[:, None] * edges[[answers - 1, answers]] + x["shift_bias"].values[:, None]
        return (
            -2
            * np.log(
                np.diff(stats.norm.cdf(cuts, x["truth"], np.sqrt(x["difficulty"] / x["competence"]).T), axis=0)
            ).sum()
        )

    draws = found.posterior["posterior"].to_dataset()
    assert draws["deviance"][1, 7] == pytest.approx(deviance(draws.isel(chain=1, draw=7)), 1e-5)
    assert found.run["dic"] == pytest.approx(
        2 * draws["deviance"].values.mean() - deviance(draws.mean(("chain", "draw"))), 1e-5
    )


def assert_recovers_cultures(found, truth):
    assert found.converged
    assert (pd.crosstab(found.tables()["person"].culture.to_numpy(), truth["culture"]).max() == 30).all()


@pytest.mark.slow
def test_three_cultures_are_recovered_with_their_keys(tmp_path):
    found, truth = fit_workload("mc-ltrm"), workload("mc-ltrm")[1]
    assert_recovers_cultures(found, truth)
    assert passed(found) == [True, True]
    found.save(tmp_path)
    tables = {
        name: pd.read_csv(tmp_path / f"{name}.csv", index_col=0) for name in ("per_item", "per_person", "differences")
    }
    keys = 1 + (truth["T"][..., None] > truth["gamma"][:, None]).sum(-1)
    true_keys = {
        ours: keys[theirs - 1] for ours, theirs in zip(tables["per_person"].culture, truth["culture"], strict=True)
    }
    for v, key in true_keys.items():
        ours = tables["per_item"].filter(like=f"answer[{v}]").to_numpy()
        assert (ours[:, 0] == key).mean() > 0.75
        assert ((ours[:, 2] <= key) & (key <= ours[:, 3])).mean() > 0.9
    listed = tables["differences"].query("culture == 1 and `other culture` == 2").index
    apart = pd.Series(np.abs(true_keys[1] - true_keys[2]), tables["per_item"].index)
    assert set(apart.index[apart > 2]) <= set(listed)
    assert (apart[listed] > 0).mean() > 0.9
    pd.testing.assert_frame_equal(
        lnr_jax.load(tmp_path).tables()["differences"], found.tables()["differences"], check_index_type=False
    )


@pytest.mark.slow
def test_each_check_rejects_a_model_that_lacks_what_the_data_have():
    assert passed(fit(workload("mc-ltrm")[0][:45], cultures=2, correlation="pearson"))[0] is False
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(30, 50)) * rng.gamma(1, 1, 50) ** 0.5
    compared = fit(wide(np.clip(4 + rng.normal(size=50) + 1.3 * noise, 1, 7).round()), difficulty="both")
    assert compared.tables()["candidates"].verdict.tolist()[1] == "adequate"
    assert "fails the difficulty check" in compared.tables()["candidates"].verdict.tolist()[0]
    assert "Recommended, and reported here: 1 culture, with difficulty free" in repr(compared)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lnr_jax.ConvergenceWarning")  # for divergences: every item is unanimous
def test_mirrored_cultures_keep_their_labels():
    found = fit(wide(np.array([[1, 1, 5, 5]] * 10 + [[5, 5, 1, 1]] * 10)), {"scale": [1, 5]}, cultures=2)
    people = found.tables()["person"]
    assert [problem for problem in found.run["problems"] if "diverged" not in problem] == []
    assert people.culture.tolist() in ([1] * 10 + [2] * 10, [2] * 10 + [1] * 10)
    assert people["culture probability"].min() > 0.95
    assert found.run["checks"]["cultures"]["passed"] is None


def test_chains_that_disagree_are_reported():
    membership = np.tile(np.eye(2)[[0, 0, 1]], (4, 5, 1, 1))
    membership[3, :, 1] = 0, 1
    draws = xr.Dataset(
        {"membership": (("chain", "draw", "person", "culture"), membership)}, {"person": ["a", "b", "c"]}
    )
    assert disagreement(draws) == ["the chains found different partitions, and disagree on the culture of b"]
    assert not disagreement(draws.isel(chain=[0, 1, 2]))


@pytest.mark.slow
def test_an_ambiguous_informant_has_the_membership_that_quadrature_gives():
    """One culture's truths are the other's moved up, so the last informant's shift bias has a mode for each."""
    rng = np.random.default_rng(0)
    level = rng.normal(size=(2, 30))
    level[1, :24] = level[0, :24] + 1.2
    appraisal = np.repeat(level, 25, axis=0) + rng.normal(0, 0.5, (50, 1)) + rng.normal(0, 0.5, (50, 30))
    last = np.append(level[0, :24] + 0.6 + rng.normal(0, 0.5, 24), [np.nan] * 6)
    codes = np.clip(3.4 + np.vstack([appraisal, last]), 1, 7).round()
    found = fit(wide(codes), inference={"draws": 1500}, cultures=2, difficulty="fixed")
    x, own = found.posterior["posterior"].to_dataset(), codes[-1, :24].astype(int)
    log_e, log_a, b = (
        g.reshape(-1, 1)
        for g in np.meshgrid(np.linspace(-1, 3, 17), np.linspace(-0.8, 0.8, 25), np.linspace(-2, 2, 61))
    )

    def marginal(v):
        mean, precision, a = (
            v["competence_mean"].item(),
            v["competence_precision"].item(),
            v["scale_bias_precision"].item(),
        )
        edges = np.array([-np.inf, *v["threshold"].values, np.inf])
        lower, upper = special.ndtr(
            (np.exp(log_a) * edges[[own - 1, own]][:, None] + b - v["truth"].values[:24]) * np.exp(log_e / 2)
        )
        prior = stats.gamma.pdf(np.exp(log_e), mean**2 * precision, scale=1 / (mean * precision)) * stats.gamma.pdf(
            np.exp(log_a), a, scale=1 / a
        )
        prior *= np.exp(log_e + log_a) * stats.norm.pdf(b, 0, v["shift_bias_precision"].item() ** -0.5)
        return v["share"].item() * (upper - lower).prod(1) @ prior[:, 0]

    weights = np.array(
        [[[marginal(x.isel(chain=c, draw=d, culture=v)) for v in (0, 1)] for d in range(0, 1500, 25)] for c in range(4)]
    )
    exact, ours = moments(weights[..., 0] / weights.sum(2)), moments(x["membership"][:, :, -1, 0])
    assert found.converged
    assert 0.1 < exact["mean"][0] < 0.9
    assert abs(ours["mean"] - exact["mean"])[0] < z_limit(1) * np.hypot(ours.mcse_mean, exact.mcse_mean)[0]


@pytest.mark.slow
def test_the_answer_key_beats_the_majority_in_a_simulated_poor_crowd():
    rng = np.random.default_rng(0)
    truth, cuts, poor = rng.normal(0, 1.5, 400), np.array([-1.5, -0.5, 0.5, 1.5]), np.arange(60) >= 20
    item, rater = np.repeat(np.arange(400), 6), rng.integers(60, size=2400)
    appraisal = (
        truth[item] + rng.normal(size=2400) * np.where(poor, 2, 0.4)[rater] + (poor * rng.normal(1, 0.7, 60))[rater]
    )
    table = pd.DataFrame({"item": item, "rater": rater, "rating": 1 + np.searchsorted(cuts, appraisal)})
    found, key = fit(table, {"scale": [1, 5]} | LONG), 1 + np.searchsorted(cuts, truth)
    assert found.converged
    assert (found.tables()["item"].answer.astype(int) == key).mean() > (
        table.groupby("item").rating.agg(lambda x: x.mode()[0]) == key
    ).mean() + 0.1


@pytest.mark.parametrize("template", ["ltrm", pytest.param("mc-ltrm", marks=pytest.mark.slow)])
def test_the_templates_simulate_what_their_truths_say(tmp_path, template):
    assert run("init", template, tmp_path).exit_code == 0
    answers, truth = (
        pd.read_csv(tmp_path / "data.csv", index_col=0),
        pd.read_csv(tmp_path / "data.truth.csv", index_col=0).value,
    )
    culture = (
        truth.filter(like="membership").to_numpy().reshape(90, 3).argmax(1)
        if template == "mc-ltrm"
        else np.zeros(30, int)
    )
    own = {
        name: truth.filter(regex=rf"^{name}\[").to_numpy()
        for name in ("truth", "threshold", "competence", "difficulty", "scale_bias", "shift_bias")
    }
    cuts = own["scale_bias"][:, None] * own["threshold"].reshape(-1, 6)[culture] + own["shift_bias"][:, None]
    sd = np.sqrt(own["difficulty"] / own["competence"][:, None])
    below = stats.norm.cdf(cuts[:, None], own["truth"].reshape(-1, 50)[culture][..., None], sd[..., None])
    z = ((answers.to_numpy()[..., None] <= np.arange(1, 7)) - below).sum((0, 1)) / np.sqrt(
        (below * (1 - below)).sum((0, 1))
    )
    assert np.abs(z).max() < z_limit(6)
    assert set(truth.index) == set(fit_workload(template).summary().index) - {"deviance"}


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        ({"cultures": 4}, {}, "only 3 informants"),
        ({}, {"item_scales": {"q1": [1, 9]}}, "same number of categories"),
        ({"priors": {"truth_mean": "flat"}}, {}, "none can be flat"),
        ({"priors": {"competence": "gamma(1, 1)"}}, {}, "Did you mean 'competence_mean'"),
        ({}, {"items": "q1"}, "at least two items"),
    ],
)
def test_mistakes_are_named(model, data, message):
    with pytest.raises(InputError, match=message):
        fit(wide(np.ones((3, 4), int)), data, **model)


def test_a_stored_consensus_fit_opens_whole():
    found = lnr_jax.load(ROOT / "tests/stored/format-1-consensus")
    assert set(found.tables()) == {"item", "person", "scree", "differences"}
    assert {"answer[1]", "truth[2] upper"} <= set(found.tables()["item"])
    assert "culture check" in repr(found)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 11))
def test_the_comparison_picks_three_cultures(seed):
    answers, truth = WORKLOADS["mc-ltrm"](np.random.default_rng(seed), 1.0)
    found = fit(answers, cultures=[1, 2, 3, 4]) if seed == 1 else fit(answers, cultures=[1, 2, 3], difficulty="free")
    assert (found.run["cultures"], found.run["recommended"]) == (3, True)
    assert_recovers_cultures(found, truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "cultures", "data"),
    [
        ("raterdata", 1, {"scale": [1, 5]}),
        ("hotcold", 2, {"scale": [0, 1]}),
        ("anesthesia", 1, {"scale": [1, 4]} | LONG),
        ("trolley", 1, {"person": "id", "ignore": ["age", "male", "edu"]}),
    ],
)
def test_real_data_converge(file, cultures, data):
    assert fit(shared_file(f"data/{file}.csv"), data, cultures=cultures).converged


@pytest.mark.slow
def test_a_sparse_crowd_beats_its_majority_vote():
    found = fit(shared_file("data/web_relevance.csv"), {"scale": [1, 5]} | LONG)
    gold = pd.read_csv(shared_file("data/web_relevance_truth.csv"), dtype={"item": str}, index_col="item").truth
    key = found.tables()["item"].loc[gold.index]
    assert found.converged
    assert key.truth.corr(gold) >= 0.92
    assert (key.answer.astype(int) == gold).mean() >= 0.74  # the majority vote has 0.731
