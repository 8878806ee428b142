"""Tables of trials as people have them: the clean result, or a refusal that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from support import assert_same_model, build, race_trials, study

from lnr_jax import Data, InputError, Race
from lnr_jax.data.sources import open_table


@pytest.mark.parametrize(("left", "right"), [(0, 1), (-1, 1), (1.0, 2.0), (False, True), ("a", "b")])
def test_response_coding_makes_no_difference(trials, left, right):
    codes = {"left": left, "right": right}
    recoded = trials.assign(response=trials.response.map(codes), stimulus=trials.stimulus.map(codes))
    assert_same_model(build(recoded), build(trials))


def test_responses_written_as_decimals_match_a_key_of_integers(trials):
    recoded = trials.replace({"response": {"left": "4.0", "right": "5.0"}, "stimulus": {"left": "4", "right": "5"}})
    assert_same_model(build(recoded), build(trials))


def test_accuracy_with_the_stimulus_gives_the_choices(trials):
    scored = trials.assign(correct=trials.response == trials.stimulus).drop(columns="response")
    assert_same_model(build(scored, data={"accuracy": "correct"}), build(trials))
    assert build(scored.drop(columns="stimulus"), data={"accuracy": "correct"}).trials.accumulators == [
        "correct",
        "error",
    ]


def test_units_and_row_order_make_no_difference(trials):
    changed = trials.assign(rt=trials.rt * 1000).sample(frac=1, random_state=0)
    assert_same_model(build(changed, data={"time_unit": "ms"}), build(trials))


def test_the_only_grouping_names_the_person(trials):
    assert build(trials.rename(columns={"person": "id"}), mu="match + (match | id)").trials.person.name == "id"


@pytest.mark.parametrize(
    ("column", "value", "message", "exclusion"),
    [
        ("rt", "0", "not a possible response time", "rt <= 0"),
        ("rt", "-1", "not a possible response time", "rt <= 0"),
        ("rt", "inf", "not a finite number", "not finite(rt)"),
        ("rt", "NA", "not a finite number", "not finite(rt)"),
        ("contrast", "NA", "not a finite number", "not finite(contrast)"),
        ("contrast", "(0.5)", "not a plain number", None),
        ("person", "", "is blank", "missing(person)"),
        ("response", "error", "not look like one of the options", "response == 'error'"),
        ("stimulus", "lft", "is never a response", None),
    ],
)
def test_a_bad_cell_is_refused_by_line_with_a_remedy_that_works(trials, tmp_path, column, value, message, exclusion):
    spoiled = trials.astype(str)
    spoiled.loc[6, column] = value
    spoiled.to_csv(path := tmp_path / "trials.csv", index=False)
    with pytest.raises(InputError, match=f"trials.csv, line 8: .*{message}") as caught:
        build(path, mu="match + contrast")
    if exclusion:
        assert exclusion in str(caught.value)
        excluded = build(path, data={"exclude": [exclusion]}, mu="match + contrast")
        assert_same_model(excluded, build(trials.drop(6), mu="match + contrast"))


@pytest.mark.parametrize(("factor", "unit", "suggested"), [(1000, "s", "to ms"), (1, "ms", "to s")])
def test_wrong_units_are_refused(trials, factor, unit, suggested):
    with pytest.raises(InputError, match=suggested):
        build(trials.assign(rt=trials.rt * factor), data={"time_unit": unit})


def test_text_that_looks_missing_stays_text(trials, tmp_path):
    trials.replace({"easy": "NA", "hard": "nan"}).to_csv(path := tmp_path / "trials.csv", index=False)
    assert build(path, mu="0 + condition").coding["condition"] == "factor with 2 levels"


def test_person_in_a_formula_is_always_the_declared_column(trials):
    other = trials.rename(columns={"person": "subject"}).assign(person=np.arange(len(trials)) % 3)
    assert build(other, data={"person": "subject"}).groupings == {"person": "subject"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda t: t.replace({"stimulus": {"right": "rihgt"}}),
            {"data": {"accumulators": ["left", "right"]}},
            "'rihgt'",
        ),
        (lambda t: t.assign(match="same"), {}, "Rename the column"),
        (lambda t: t.rename(columns={"person": "subject"}), {"mu": "(1 | condition)"}, "Did you mean 'subject'"),
        (
            lambda t: t.assign(response=t.response.mask(t.rt > 0.8, "NA")),
            {"mu": "1", "data": {"stimulus": False}},
            "'NA'",
        ),
        (lambda t: t.assign(contrast=t.contrast.mask(t.rt > 0.8)), {"mu": "I(contrast > 0)"}, "undefined"),
        (
            lambda t: t.assign(response=t.response.mask(t.rt > 0.8)),
            {"data": {"derive": {"ok": "response == stimulus"}, "accuracy": "ok"}},
            "not a finite number",
        ),
    ],
)
def test_what_would_quietly_change_the_model_is_refused(trials, change, options, message):
    with pytest.raises(InputError, match=message):
        build(change(trials), **options)


def test_an_empty_contaminants_section_means_the_defaults(trials):
    assert "contaminant_rate" in build(trials, contaminants=None).predictors


def test_a_shift_formula_starts_below_the_fastest_time(trials):
    trials.loc[0, "rt"] = 0.1
    start = build(trials, shift="condition", contaminants=False).model.start
    assert np.exp(start["log_shift_Intercept"] + start["log_shift_condition"] * (trials.condition[0] == "hard")) < 0.1


@pytest.mark.parametrize(
    ("change", "data", "warning"),
    [
        (lambda t: t.assign(rt=t.rt.clip(upper=0.8)), {}, "pile up at the longest time of 4 of the 4 people"),
        (lambda t: t[t.rt < 0.9], {}, "end abruptly at 0.8"),
        (lambda t: t, {"exclude": "rt > 0.9"}, "Use data.window"),
        (lambda t: pd.concat([t, t[t.person == "p2"]]), {}, "every time twice.*: p2."),
        (lambda t: pd.concat([t, t[t.person == "p2"].assign(person="p9")]), {}, "another person's times: p2, p9"),
        (lambda t: t.assign(rt=t.rt.mask(t.index < 40, t.rt / 10)), {}, "within 0.2 s: p1."),
        (lambda t: t.assign(response=t.response.mask(t.person == "p3", "left")), {}, "below chance: p3."),
    ],
)
def test_the_audit_says_what_looks_wrong_and_nothing_else(change, data, warning):
    clean = race_trials(np.random.default_rng(0), people=4, each=400)
    (found,) = (line for line in study(Race(), change(clean), **data).audit() if line.startswith("Warning"))
    assert re.search(warning, found)
    assert "Warning" not in str(study(Race(), clean).audit())


def test_one_persons_times_in_another_unit_are_refused(trials):
    with pytest.raises(InputError, match=r"row 41 .* one unit"):
        build(trials.assign(rt=trials.rt.mask(trials.person == "p2", 1000 * trials.rt)))


def test_a_row_a_person_with_a_key_gives_the_trials():
    trials = race_trials(np.random.default_rng(0), people=20, each=6).assign(item=np.resize([*"abcdef"], 120))
    key = dict(zip("abcdef", ["left", "right"] * 3, strict=True))
    wide = trials.pivot(index="person", columns="item", values=["response", "rt"])
    wide.columns = [f"q{item}{'_time' * (kind == 'rt')}" for kind, item in wide.columns]
    data, mu = {"wide": {"response": "q*", "rt": "q*_time"}, "key": key}, "match + (match | item)"
    assert_same_model(build(wide, data=data, mu=mu), build(trials.assign(stimulus=trials.item.map(key)), mu=mu))
    assert "of another kind: qc" in str(open_table(wide.drop(columns="qc_time"), Data(**data)).audit())
    with pytest.raises(InputError, match="'f' in column 'item' has no key"):
        build(wide, data=data | {"key": dict(list(key.items())[:5])})


def test_codes_for_no_response_are_not_absorbed(trials):
    signed = trials.replace({"left": -1, "right": 1})
    with pytest.raises(InputError, match="'0' in column 'response' does not look like"):
        build(signed.assign(response=signed.response.mask(signed.index < 6, 0)))
    with pytest.raises(InputError, match="not a possible response time"):
        build(trials.assign(rt=trials.rt.mask(trials.index < 6, -1)), data={"window": [None, 3]})


def test_single_precision_unused_arrays_and_an_empty_flag_make_no_difference(trials):
    trials, data = trials.assign(rt=trials.rt.clip(upper=0.9)), {"timeout": "rt >= 0.9", "deadline": 0.9}
    other = trials.astype({"rt": np.float32}).assign(bad=None).set_index("person").rename_axis("Person")
    other.insert(0, "path", list(np.ones((160, 3))))
    assert_same_model(build(other, data=data | {"exclude": "bad == 1"}), build(trials, data=data))
