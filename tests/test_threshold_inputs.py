"""Questionnaires as people have them, and the commands."""

import numpy as np
import pandas as pd
import pytest
from ratings_oracle import log_likelihood, questionnaire
from support import CONFIGS, ROOT, run, shared_file, z_limit

import lnr_jax
from lnr_jax import InputError, Thresholds

ANSWERS = questionnaire(np.random.default_rng(0), 300, [[-1.6, -0.4, 0.4, 1.5]] * 5)
WORDS = ["Never", "Rarely", "Sometimes", "Often", "Always"]


def fit(answers, model=None, inference=None, **data):
    data = {"scale": [1, 5]} | data
    return lnr_jax.fit(Thresholds(**model or {}), answers, data=data, inference=inference, progress=False)


@pytest.fixture(scope="module")
def plain():
    return fit(ANSWERS)


@pytest.mark.parametrize(
    ("answers", "data"),
    [
        (ANSWERS - 1, {"scale": [0, 4]}),
        (ANSWERS - 3.0, {"scale": [-2, 2]}),
        (ANSWERS.map(lambda code: f" {WORDS[code - 1].upper()}"), {"scale": WORDS}),
        (ANSWERS.assign(q2=6 - ANSWERS.q2), {"reverse": "Q2"}),
        (ANSWERS.sample(frac=1, random_state=0).assign(age=30), {"ignore": "age"}),
        (ANSWERS.rename_axis("id").reset_index().melt("id"), {"person": "id", "item": "variable", "response": "value"}),
    ],
)
def test_coding_order_and_layout_do_not_change_the_fit(plain, answers, data):
    pd.testing.assert_frame_equal(fit(answers, **data).summary(), plain.summary())


@pytest.mark.parametrize(
    ("answers", "model", "data", "message"),
    [
        (ANSWERS.replace({"q3": {1: 99}}), {}, {}, "'99' in column 'q3' is not on the scale 1 to 5.*data.missing"),
        (ANSWERS.assign(id=range(1, 301)), {}, {}, "column 'id'.*data.person"),
        (ANSWERS.assign(person=7), {}, {}, "row 2.*earlier row"),
        (ANSWERS.assign(q4=3), {}, {}, "same one from everyone.*q4"),
        (ANSWERS.assign(q4=np.nan), {}, {}, "no answers.*q4"),
        (ANSWERS.assign(q2=6 - ANSWERS.q2), {}, {"reverse": "q5"}, r"q2, q5\. If they are, set data.reverse to \[q2\]"),
        (ANSWERS, {}, {"scale": []}, "data.scale: declare"),
        (ANSWERS, {}, {"missing": 5}, "also on the scale"),
        (ANSWERS, {}, {"reverse": "q7"}, "nothing is named 'q7'"),
        (ANSWERS.assign(g=["a", "b", "NA"] * 100), {"trait": "g"}, {}, r"no answer. Add .g in \['NA'\]"),
        (ANSWERS.assign(g=[20, 30, 99] * 100), {"trait": "g"}, {"missing": 99}, "'99' in column 'g' stands for no"),
        (2 * (ANSWERS > 2) - 1, {}, {"scale": [-1, 1], "missing": 0}, "Use grm"),
        (ANSWERS.clip(2, 3), {}, {"scale": [2, 3]}, "Use grm"),
        (ANSWERS, {"traits": {"a": "q*", "b": ["q1", "q2"]}}, {}, "in 2 traits"),
        (ANSWERS.assign(g=[0, 1] * 150), {"dif": {"by": "g", "items": "q*"}}, {}, "anchors"),
        (ANSWERS.assign(g=[0, 1, np.nan] * 100), {"trait": "g"}, {}, "row 3.*data.exclude"),
        (
            pd.concat([ANSWERS] * 2).reset_index(names="person").melt("person"),
            {},
            {"item": "variable", "response": "value"},
            "more than once",
        ),
    ],
)
def test_mistakes_are_named(answers, model, data, message):
    with pytest.raises(InputError, match=message):
        fit(answers, model, **data)


def test_reversed_conscientiousness_items_are_named():
    with pytest.raises(InputError, match=r"data.reverse to \[C4, C5\]"):
        fit(shared_file("data/bfi.csv"), scale=[1, 6], items="C*")


def test_an_unrelated_item_is_named():
    assert "their trait: q1." in fit(ANSWERS.assign(q1=ANSWERS.q1[::-1].to_numpy())).notes()[0]


def test_unused_categories_keep_their_numbers():
    answers = ANSWERS.replace({"q1": {1: 2}, "q2": {4: 5}})
    found = fit(answers)
    estimate = found.summary().estimate
    assert found.converged
    assert "q1 (1), q2 (4)" in found.notes()[0]
    assert "cannot be estimated: q1 (1)" in found.notes()[1]
    assert "deviation[q1, 1]" not in estimate
    assert estimate["deviation[q1, 2]"] == pytest.approx(-estimate["deviation[q1, 3]"])
    assert estimate["deviation[q2, 3]"] == estimate["deviation[q2, 4]"]
    whole = pd.concat([pd.Series({"deviation[q1, 1]": -1e6}), estimate])
    assert found.run["log_likelihood"] == pytest.approx(log_likelihood(answers, whole), abs=0.02)
    with pytest.warns(UserWarning, match="nobody in the fit chose"):
        assert lnr_jax.score(found, ANSWERS[ANSWERS.q1 == 1]).answers.max() == 4


def test_an_item_without_a_finite_midpoint_needs_priors_only_with_a_style():
    answers = ANSWERS.assign(q1=ANSWERS.q1.clip(3))
    with pytest.raises(InputError, match="q1 without a finite midpoint"):
        fit(answers, inference={"method": "mml"})
    graded, renumbered = fit(answers, {"variant": "grm"}), fit(answers, {"variant": "grm"}, item_scales={"q1": [3, 5]})
    assert "midpoint[q1]" not in graded.summary().index
    assert graded.summary().loc["threshold[q1, 3]"].tolist()[:2] == pytest.approx(
        renumbered.summary().loc["threshold[q1, 1]"].tolist()[:2], 1e-3
    )
    bayes = fit(answers)
    assert (bayes.run["method"], bayes.converged) == ("hmc", True)


def test_a_copied_item_ends_in_a_verdict():
    with pytest.warns(lnr_jax.ConvergenceWarning):
        found = fit(ANSWERS.assign(q2=ANSWERS.q1), {"variant": "grm"})
    with pytest.warns(lnr_jax.ConvergenceWarning, match="do not report these scores"):
        lnr_jax.score(found, ANSWERS)


@pytest.mark.parametrize("named", [True, False])
def test_scores_keep_the_rows_of_the_file(tmp_path, named):
    answers = ANSWERS.astype(object).assign(**{"person": [f"={i}" for i in range(300)]} if named else {})
    answers.loc[2, list(ANSWERS)], answers.loc[4, "q1"], answers.loc[5, "q2"] = "", "NA", -9
    (data := tmp_path / "data.csv").write_text(answers.to_csv(index=False) + "\n\n")
    settings = "--set", "data.missing=[-9]", "--set", "data.exclude=['q3 == 1 and q4 == 1']"
    assert run("fit", CONFIGS / "stm.yaml", "--data", data, "--out", tmp_path / "fit", *settings).exit_code == 0
    scores, excluded = pd.read_csv(tmp_path / "fit/per_person.csv"), (answers.q3 == 1) & (answers.q4 == 1)
    assert scores.person.tolist() == ([f"'={i}" for i in range(300)] if named else list(range(1, 301)))
    assert scores.answers.tolist() == (answers[list(ANSWERS)].isin(range(1, 6)).sum(axis=1) * ~excluded).tolist()
    assert (scores.trait.isna() == (scores.answers == 0)).all()
    assert scores.trait.corr(ANSWERS.sum(axis=1)) > 0.9

    answers[answers.columns[::-1]].to_csv(new := tmp_path / "new.csv", index=False)
    arguments = "score", tmp_path / "fit", "--data", new, "--out"
    assert run(*arguments, out := tmp_path / "scores.csv").exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv(out), scores, atol=2e-3)
    assert run(*arguments, out).exit_code == run(*arguments, new, "--overwrite").exit_code == 2


def test_scoring_follows_names_keys_and_layout(plain):
    starred = ANSWERS.assign(q1=6 - ANSWERS.q1).rename(columns={"q1": "q*", "q2": "1.0"})
    found, expected = fit(starred, reverse="q*"), plain.tables()["person"].trait
    np.testing.assert_allclose(lnr_jax.score(found, starred).trait, expected, atol=1e-3)
    recoded = starred.assign(**{"q*": ANSWERS.q1})
    np.testing.assert_allclose(lnr_jax.score(found, recoded, data={"reverse": []}).trait, expected, atol=1e-3)
    long = pd.DataFrame({"person": "new", "item": ["q4", "q2"], "response": [5, 3]})
    wide = pd.DataFrame([{"q1": None, "q2": 3, "q3": None, "q4": 5, "q5": None}])
    np.testing.assert_allclose(lnr_jax.score(plain, long, data={"item": "item"}), lnr_jax.score(plain, wide))


def test_a_pattern_passes_over_covariates_and_crossed_ones_simulate():
    design = {
        "crossed": {"person": 150, "item": 5, "quality": [1, 2]},
        "parameters": {"trait_quality": 0.8, "discrimination": 1.5, "midpoint": 1},
    }
    model = {"variant": "grm", "trait": "quality"}
    answers, _ = lnr_jax.simulate(Thresholds(**model), data={"scale": [1, 5], "simulate": design})
    found = fit(answers, model, items="q*")
    assert (len(answers), len(found.tables()["item"])) == (300, 5)
    effect = found.summary().loc["trait_quality"]
    assert abs(effect.estimate - 0.8) < z_limit(1) * effect.sd


def test_scoring_refuses_what_the_fit_has_not_seen():
    found = fit(ANSWERS.assign(g=["a", "b"] * 150), {"variant": "grm", "trait": "g"})
    for new, message in (
        (ANSWERS.assign(g="c"), "'c' in column 'g' was not in the fit"),
        (ANSWERS[["q1", "q2"]], "'q3'"),
    ):
        with pytest.raises(InputError, match=message):
            lnr_jax.score(found, new)
    with pytest.raises(InputError, match="race family cannot score new people"):
        lnr_jax.score(ROOT / "tests/stored/format-1", ANSWERS)


@pytest.mark.parametrize("template", ["stm", "grm"])
def test_init_then_fit_recovers_the_simulated_values(tmp_path, template):
    assert run("init", template, tmp_path).exit_code == run("fit", tmp_path / f"{template}.yaml").exit_code == 0
    found, truth = (
        lnr_jax.load(tmp_path / f"{template}-fit"),
        pd.read_csv(tmp_path / "data.truth.csv", index_col=0).value,
    )
    z = ((found.summary().estimate - truth) / found.summary().sd).filter(regex="^(disc|style_)")
    # A midpoint is a ratio, whose error is far from normal. Times the discrimination, it is Fieller's pivot.
    draws = found.posterior["posterior"]
    pivot = (draws["midpoint"] - truth.filter(like="midpoint[").to_numpy()) * draws["discrimination"]
    z = pd.concat([z, (pivot.mean(("chain", "draw")) / pivot.std(("chain", "draw"))).to_series()])
    assert z.notna().all()
    assert z.abs().max() < z_limit(len(z))
    assert np.corrcoef(found.tables()["person"].trait, truth.filter(like="trait["))[0, 1] > 0.75
    assert "standard errors" in (tmp_path / f"{template}-fit/report.html").read_text()


def test_simulating_into_a_table_keeps_its_blanks_keys_and_labels():
    design = ANSWERS.map(lambda code: WORDS[code - 1]).mask(ANSWERS == 2)
    values = {"discrimination": 2, "midpoint": 0, "deviation": [-1, -0.3, 0.3, 1], "style_variance": 0}
    made, _ = lnr_jax.simulate(
        Thresholds(), design, data={"scale": WORDS, "reverse": "q1", "simulate": {"parameters": values}}
    )
    assert made.isna().equals(design.isna())
    codes = made.map(WORDS.index, na_action="ignore").astype(float)
    assert codes.q1.corr(codes.q2) < -0.25 < 0.25 < codes.q3.corr(codes.q2)


def test_a_stored_threshold_fit_opens_whole_and_scores():
    found = lnr_jax.load(ROOT / "tests/stored/format-1-thresholds")
    assert list(found.tables()) == ["person", "item"]
    assert "likelihood-ratio" in repr(found)
    again = lnr_jax.score(found, ROOT / "tests/stored/format-1-thresholds/answers.csv")
    pd.testing.assert_frame_equal(again, found.tables()["person"], atol=2e-3, check_index_type=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model:\n  variant: grm\n", ["line 2", "model.family to be thresholds"]),
        ("model:\n  family: treshold\n", ["line 2", "Did you mean 'thresholds'?"]),
        ("model: {family: thresholds}\ndata:\n  rt: time\n", ["line 3", "data.rt", "no such option"]),
        ("model:\n  family: thresholds\n  variant: gmr\n", ["line 3", "Did you mean 'grm'?"]),
    ],
)
def test_config_mistakes_get_their_line(tmp_path, text, expected):
    (config := tmp_path / "bad.yaml").write_text(text)
    result = run("fit", config)
    assert (result.exit_code, [part for part in expected if part not in result.output]) == (2, [])
