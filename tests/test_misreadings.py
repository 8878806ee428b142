"""Inputs that could be read as something else without a word: the right reading, or a message that names the cause."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from ratings_oracle import questionnaire
from support import assert_same_model, at_a_prior_draw, build, panel, race_trials, scipy_log_density, study

import lnr_jax
from lnr_jax import Consensus, Data, InputError, Race, Thresholds
from lnr_jax.data.sources import hash_source, open_table
from lnr_jax.data.stored import restore_table, store_table
from lnr_jax.data.table import Table
from lnr_jax.run.config import ConfigFile
from lnr_jax.thresholds.questionnaire import Questionnaire

HERE = Path(__file__).parent
TRIALS = race_trials(np.random.default_rng(0), people=4, each=60)
ANSWERS = questionnaire(np.random.default_rng(0), 200, [[-1.6, -0.4, 0.4, 1.5]] * 6)
SLOW = TRIALS.rt > 0.9
MU = "match + condition + contrast"


def audit(frame, model=None, **data):
    return "\n".join(study(model or Race(mu=MU, sigma=1), frame, **data).audit())


def table(source, **data):
    return open_table(source, Data(**data))


NO_RESPONSE = {
    "a time of 0": (TRIALS.assign(rt=TRIALS.rt.mask(SLOW, 0)), {}, "rt <= 0"),
    "a time of -1": (TRIALS.assign(rt=TRIALS.rt.mask(SLOW, -1)), {}, "rt <= 0"),
    "no time": (TRIALS.assign(rt=TRIALS.rt.mask(SLOW)), {}, "not finite(rt)"),
    "no response": (TRIALS.assign(response=TRIALS.response.mask(SLOW)), {}, "missing(response)"),
    "a word": (TRIALS.assign(response=TRIALS.response.mask(SLOW, "miss")), {}, "response == 'miss'"),
    "no option": (
        TRIALS.assign(response=TRIALS.response.mask(SLOW, "9")),
        {"accumulators": ["left", "right"]},
        "response not in ['left', 'right']",
    ),
    "an accuracy of -1": (
        TRIALS.assign(right=np.where(SLOW, -1, TRIALS.response == TRIALS.stimulus)),
        {"accuracy": "right"},
        "right not in [0, 1]",
    ),
}


@pytest.mark.parametrize("coding", NO_RESPONSE)
def test_time_outs_are_offered_first_and_leaving_them_out_is_named_as_a_bias(coding):
    frame, data, condition = NO_RESPONSE[coding]
    with pytest.raises(InputError, match=r"data\.timeout.*bias.*data\.exclude") as refusal:
        build(frame, data=data)
    assert f'"{condition}" as data.timeout' in str(refusal.value)
    advised = build(frame, data=data | {"timeout": condition, "deadline": 0.9}, mu=MU)
    assert_same_model(advised, build(TRIALS, data={"timeout": "rt > 0.9", "deadline": 0.9}, mu=MU))
    bias = f"{SLOW.sum()} trials that seem to have had no response"
    assert bias in audit(frame, exclude=condition, **data)
    assert bias in audit(frame.assign(late=SLOW), exclude="late == 1", **data)


def test_a_window_does_not_hide_time_outs_and_other_exclusions_raise_no_alarm():
    frame = NO_RESPONSE["a time of 0"][0]
    assert "had no response" in audit(frame, window=[0.2, None])
    with_practice = frame.assign(practice=frame.index % 60 < 20)
    assert "had no response" not in audit(with_practice, exclude="practice == 1", timeout="rt == 0", deadline=0.9)


def test_r_classes_mean_what_they_mean_in_r():
    """The file is written by classes.R."""
    read = table(HERE / "files/classes.rds")
    np.testing.assert_array_equal(read.numbers_or_nan("age"), [20, np.nan, 30, np.nan])
    np.testing.assert_array_equal(read.numbers_or_nan("answer"), [1, 5, np.nan, 2])
    assert not read.holds_numbers("group") and read.factor("group").levels == ["control", "adhd"]
    assert list(read.texts("id")[1]) == ["9007199254740993", "9007199254740994", "", "7"]
    assert list(read.texts("kind")[1]) == ["b", "", "a"]
    assert list(read.texts("word")[1]) == ["é", "", "NA", "x"]
    np.testing.assert_allclose(read.numbers("z"), (np.arange(4) - 1.5) / np.std(np.arange(4), ddof=1))
    np.testing.assert_allclose(read.numbers("time"), [30, 60, 90, 120])
    assert read.texts("day")[1][0].startswith("2024-01-05")
    for name, cause in (("money", "R class currency"), ("nested", "a list"), ("twice", "2 columns named")):
        with pytest.raises(InputError, match=cause):
            read.column(name)


def test_an_r_workspace_gives_its_frames_and_matrices():
    with pytest.raises(InputError, match=r"data\.sheet: .* trials, answers"):
        table(path := HERE / "files/workspace.RData")
    assert table(path, sheet="trials").numbers("rt").tolist() == [0.5, 0.6]
    ratings = panel(path, sheet="answers", scale=[1, 3])
    assert (ratings.items, ratings.code.tolist()) == (["q1", "q2"], [0, 1, 2, 2, 0])


@pytest.mark.parametrize(("cell", "shown"), [("#REF!", "#REF!"), ("=6-A3", "=6-A3")])
def test_a_workbooks_errors_and_uncomputed_formulas_are_not_missing_answers(tmp_path, cell, shown):
    answers = ANSWERS[:9].astype(object)
    answers.iloc[1, 2] = cell
    answers.to_excel(path := tmp_path / "book.xlsx", index=False)
    with pytest.raises(InputError, match=f"row 3: '{shown}' in column 'q3'"):
        panel(path, scale=[1, 5])


def test_a_formula_that_gave_a_blank_is_a_missing_answer(tmp_path):
    pd.DataFrame({"q1": [1, 2], "q2": ['=""', 2]}).to_excel(tmp_path / "draft.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "draft.xlsx") as draft, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        for name in draft.namelist():
            book.writestr(name, draft.read(name).replace(b'<c r="B2">', b'<c r="B2" t="str">'))
    assert len(panel(tmp_path / "book.xlsx", scale=[1, 2]).code) == 3


@pytest.mark.parametrize(
    ("model", "clash"),
    [
        ({"trait": "correlation"}, "trait_correlation"),
        ({"trait": "name"}, "trait_name"),
        ({"variant": "prm", "style": "mean"}, "log_style_mean"),
        ({"trait": "Intercept"}, "Intercept"),
    ],
)
def test_no_covariate_hides_a_parameter(model, clash):
    frame = ANSWERS.assign(**dict.fromkeys(["correlation", "name", "mean", "Intercept"], np.sin(np.arange(200))))
    model = Thresholds(traits={"a": ["q1", "q2", "q3"], "b": ["q4", "q5", "q6"]}, **model)
    with pytest.raises(InputError, match=f"would be named '{clash}'"):
        lnr_jax.fit(model, frame, data={"scale": [1, 5]}, progress=False)


@pytest.mark.parametrize(
    ("columns", "mu", "cause"),
    [
        ({"Intercept": TRIALS.contrast}, "match + Intercept", "named 'Intercept'"),
        ({"mu_match": TRIALS.condition}, "match + (1 | mu_match)", "named 'mu_match'"),
        ({"condition[hard]": TRIALS.contrast}, "condition + `condition[hard]`", r"named 'mu_condition\[hard\]'"),
        ({"a": ["x, y", "x"] * 120, "b": ["z", "y, z"] * 120}, "match + (1 | a:b)", r"\[x, y, z\]"),
        ({"condition": ["a\0", "b"] * 120}, "match + condition", "no result can store"),
    ],
)
def test_names_that_a_race_could_not_save_are_refused_before_the_fit(monkeypatch, columns, mu, cause):
    monkeypatch.setattr("lnr_jax.race.study.run_engine", None)
    with pytest.raises(InputError, match=cause):
        lnr_jax.fit(Race(mu=mu), TRIALS.assign(**columns), progress=False)


def test_the_audit_says_whether_a_predictor_varies_within_people():
    frame = TRIALS.assign(group=np.repeat(["a", "b"], 120), visit=np.r_[np.zeros(200), np.ones(40)])
    model = Race(mu="match + group + visit", sigma=1)
    assert "group varies between people" in audit(frame, model)
    assert "visit varies within 1 of the 4 people" in audit(frame, model)
    assert "group varies within people" in audit(frame.replace({"p3": "p1", "p4": "p2"}), model)


def test_ids_that_are_equal_as_numbers_are_refused_until_the_config_says():
    plain = TRIALS.assign(person=TRIALS.person.str[1])
    padded = plain.assign(person=plain.person.mask(plain.index % 60 < 20, "00" + plain.person))
    with pytest.raises(InputError, match=r"'001' .* differs from '1' .* data\.zero_padding"):
        build(padded)
    assert_same_model(build(padded, data={"zero_padding": "ignore"}), build(plain))
    assert len(build(padded, data={"zero_padding": "matters"}).trials.person.levels) == 8
    with pytest.raises(InputError, match=r"data\.zero_padding"):
        panel(ANSWERS[:3].assign(person=["1.1", "1.10", "2"]), scale=[1, 5])


def test_a_label_in_two_widths_is_refused_unless_a_stored_fit_has_it():
    wide = "p\N{FULLWIDTH DIGIT ONE}"
    assert wide in build(TRIALS.replace({"p1": wide})).trials.person.levels
    mixed = TRIALS.assign(person=TRIALS.person.mask(TRIALS.index == 2, wide))
    with pytest.raises(InputError, match=f"row 3: '{wide}' in column 'person' has full-width"):
        build(mixed)
    fitted_by_an_older_release = replace(Table.from_frame(mixed), stored=True)
    fitted_by_an_older_release.factor("person")
    assert len(restore_table(store_table(fitted_by_an_older_release), None).factor("person").levels) == 5


def survey(path, descriptions, answers=ANSWERS[:20]):
    above = pd.DataFrame([[text] * answers.shape[1] for text in descriptions], columns=answers.columns)
    pd.concat([above, answers]).to_csv(path, index=False)
    return path


def test_cells_with_line_breaks_move_no_row_and_no_message(tmp_path):
    path = survey(tmp_path / "survey.csv", ["How far\ndo you agree?", "{}"])  # the data begin on line 10, in row 4
    for first in (4, 10):
        assert len(read := table(path, first_row=first)) == 20 and not read.doubts
    assert "line 10. If that is not meant, set it to 10" in table(path, first_row=11).doubts[0]
    survey(path, ["How far\ndo you agree?"], ANSWERS[:20].mask(np.eye(20, 6, -2, bool), 9))
    assert "looks like data" in table(path, first_row=4).doubts[0]
    with pytest.raises(InputError, match=r"line 11: '9'"):
        panel(path, first_row=3, scale=[1, 5])


def test_a_config_keeps_labels_as_they_were_typed(tmp_path):
    typed = ["1_1", "01_02", "12E4", "2024-01-05", "0x1F", "1e3"]
    (path := tmp_path / "c.yaml").write_text(
        f"data: {{factors: [{', '.join(typed)}], key: {{1_1: a, 11: b}}, deadline: 1_500, accumulators: [-1, +1]}}\n"
        "model: {contaminants: no}\ninference: {max_draws: 20_000, target_accept: 9e-1, min_ess: 1e3}"
    )
    config = ConfigFile(path).config
    assert (config.data.factors, config.data.key) == (typed, {"1_1": "a", "11": "b"})
    assert (config.data.accumulators, config.model.contaminants) == (["-1", "1"], None)
    assert (config.inference.max_draws, config.inference.target_accept, config.inference.min_ess) == (20000, 0.9, 1000)
    race = build(TRIALS, data={"timeout": "rt > 1.5", "deadline": f"{config.data.deadline} / 1000"})
    assert (race.trials.deadline == 1.5).all()


def test_options_cannot_change_behind_their_fingerprint():
    data = Data(ignore=["a"], item_scales={"q": [1, 3]})
    copied = data.model_copy(update={"reverse": ["b"]})
    for change in (Data().ignore.append, data.ignore.append, data.item_scales["q"].append, copied.reverse.remove):
        with pytest.raises(TypeError, match="cannot be changed"):
            change("b")
    with pytest.raises(TypeError, match="cannot be changed"):
        Race().priors["sigma"] = "flat"


def test_a_polars_frame_is_read_and_fingerprinted_as_a_pandas_one():
    frame = pl.from_pandas(TRIALS).with_columns(pl.col("condition").cast(pl.Categorical))
    assert_same_model(build(frame.reverse(), mu=MU), build(TRIALS, mu=MU))
    assert len({"", hash_source(frame), hash_source(frame[1:])}) == 3
    ids = table(pl.DataFrame({"id": [2**60 + 1, None, 2**60], "x": 1})).texts("id")[1]
    assert list(ids) == [str(2**60 + 1), "", str(2**60)]


@pytest.fixture
def scoring():
    """A stored fit, and some answers for it."""
    fit = lnr_jax.load(HERE / "stored/format-1-thresholds")
    return fit, pd.read_csv(HERE / "stored/format-1-thresholds/answers.csv")[:12]


def test_scoring_warns_of_answers_and_people_that_it_does_not_use(scoring, tmp_path):
    fit, answers = scoring
    items = fit.run["scoring"]["items"]
    long = answers.assign(who=range(12)).melt([*answers.columns.difference(items), "who"], items, "what", "response")
    with pytest.warns(UserWarning) as caught:
        lnr_jax.score(fit, long.replace({"what": {items[0]: "q01"}}), data={"person": "who", "item": "what"})
    assert "q01 are not used" in str(caught[0].message) and items[0] in str(caught[1].message)
    fit.run["config"]["data"]["first_row"] = 4
    answers.to_csv(tmp_path / "plain.csv", index=False)
    with pytest.warns(UserWarning, match="skips what looks like data"):
        lnr_jax.score(fit, tmp_path / "plain.csv")


def test_a_new_persons_level_is_found_in_any_letter_case():
    options, new = Data(scale=[1, 5]), ANSWERS[:4].assign(sex=["M", "F", "F", "M"])
    read = Questionnaire(open_table(new, options), options, Thresholds(trait="sex", trait_sd=1), {"sex": ["f", "m"]})
    assert read.designs["trait"].matrix.tolist() == [[1, 0, 0, 1]]


def test_one_response_throughout_is_named():
    simple, model = TRIALS[["person", "rt"]].assign(response="space"), Race()
    assert "race of one accumulator" in audit(simple, model)
    assert "race of one accumulator" not in audit(simple, model, accumulators=["space"])


def test_a_number_with_a_comma_and_with_a_point_is_not_pooled(tmp_path):
    TRIALS.assign(dose=["1,5", "1.5", "2"] * 80).to_csv(path := tmp_path / "trials.csv", index=False)
    with pytest.raises(InputError, match="also occurs with a point"):
        build(path, mu="C(dose)")
    assert len(build(path, data={"decimal": ".", "only": {"dose": "1,5"}}).trials.rt) == 80


def test_raters_may_be_the_columns():
    wide = ANSWERS[:8].set_axis([f"r{i}" for i in range(8)]).mask(np.eye(8, 6, dtype=bool))
    turned = wide.T.rename_axis("item").reset_index().assign(note="by hand")
    ours, plain = panel(turned, scale=[1, 5], raters="r*"), panel(wide.reset_index(names="person"), scale=[1, 5])
    assert (list(ours.people), ours.items) == (list(plain.people), plain.items)
    assert {*zip(ours.person, ours.item, ours.code, strict=True)} == {
        *zip(plain.person, plain.item, plain.code, strict=True)
    }
    assert "8, with 5 to 6 answers" in audit(
        turned.drop(columns=["item", "note"]), Consensus(), scale=[1, 5], raters="*"
    )


def test_psychopys_lists_are_read_as_their_values(tmp_path):
    listed = TRIALS.assign(
        rt=("[" + TRIALS.rt.astype(str) + "]").mask(SLOW), response=("['" + TRIALS.response + "']").mask(SLOW, "None")
    )
    listed.to_csv(path := tmp_path / "trials.csv", index=False)
    data = {"timeout": "response == 'None'", "deadline": 0.9}
    plain = build(TRIALS, data={"timeout": "rt > 0.9", "deadline": 0.9}, mu=MU)
    assert_same_model(build(path, data=data, mu=MU), plain)
    listed.loc[(~SLOW).idxmax(), "rt"] = "[0.5, 0.7]"
    with pytest.raises(InputError, match="several times"):
        build(listed, data=data)


def test_the_advice_on_a_very_slow_task_gives_its_fit():
    slow = TRIALS.assign(rt=300 * TRIALS.rt)
    with pytest.raises(InputError, match=r"really takes .* \{minutes: rt / 60\}"):
        build(slow)
    race = build(slow, data={"derive": {"minutes": "rt / 60"}, "rt": "minutes", "time_unit": "min"})
    np.testing.assert_allclose(race.trials.rt, slow.rt)


@pytest.mark.parametrize("unit", ["s", "ms"])
def test_durations_know_their_unit(unit):
    durations = TRIALS.assign(rt=pd.to_timedelta(TRIALS.rt, "s"))
    np.testing.assert_allclose(build(durations, data={"time_unit": unit}).trials.rt, TRIALS.rt)


def test_numpys_values_serve_as_options_and_a_misplaced_table_is_named():
    assert Data(scale=[np.int64(1), np.int64(5)]) == Data(scale=np.array([1, 5])) == Data(scale=[1, 5])
    for call in (lnr_jax.fit, lnr_jax.simulate, lnr_jax.recover):
        with pytest.raises(InputError, match="second argument"):
            call(Race(), data=TRIALS)


def test_sum_contrasts_cost_one_column_a_trial_however_many_levels_there_are(x64):
    frame = TRIALS.assign(word=[f"w{i}" for i in np.arange(240) % 12])
    race = build(frame, mu="match * word", contrasts={"word": "sum"}, sigma=1, shift=0, contaminants=False)
    assert len(race.predictors["mu"].slots) == 4
    ours, value = at_a_prior_draw(race)

    def effects(name):
        named = [value[f"{name}[w{i}]"] for i in range(11)]
        return np.array([*named, -sum(named)])[np.arange(240) % 12, None]

    match = frame.stimulus.to_numpy()[:, None] == np.array(["left", "right"])
    mu = value["mu_Intercept"] + effects("mu_word") + match * (value["mu_match"] + effects("mu_match:word"))
    assert ours == pytest.approx(scipy_log_density(frame.rt, frame.response == "right", mu, value["sigma"], 0).sum())


def test_absurd_sizes_are_refused_at_once():
    with pytest.raises(InputError, match="chains more than"):
        build(TRIALS.assign(x=1), data={"derive": {"y": "+".join("x" * 490)}})
    assert build(TRIALS.assign(x=TRIALS.contrast), mu=f"center({'+'.join('x' * 220)})").coding
    with pytest.raises(InputError, match="at most"):
        lnr_jax.recover(Race(), TRIALS, replicates=10**11)
    with pytest.raises(InputError, match="at most"):
        lnr_jax.load(HERE / "stored/format-1-data").with_predictive(10**9)


@pytest.mark.parametrize("record", [[], {"format_version": 1}, "text", {"format_version": "one"}])
def test_a_damaged_record_is_named(tmp_path, record):
    shutil.copytree(HERE / "stored/format-1", tmp_path / "fit")
    (tmp_path / "fit/run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="cannot open"):
        lnr_jax.load(tmp_path / "fit")


def test_a_latent_site_inside_scan_is_refused_by_name():
    import numpyro
    from numpyro import distributions as dist
    from numpyro.contrib.control_flow import scan

    def program(y):
        sd = numpyro.sample("sd", dist.HalfNormal(1))
        scan(lambda last, _: (numpyro.sample("state", dist.Normal(last, sd)), None), 0.0, y)

    with pytest.raises(InputError, match="'state' is inside scan"):
        lnr_jax.fit_numpyro(program, np.zeros(5), progress=False)
