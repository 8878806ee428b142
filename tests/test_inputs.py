"""Files and tables as people have them: the clean result, or a refusal that names the cause."""

import gzip

import jax
import numpy as np
import pytest
from support import build

from lnr_jax import InputError


def assert_same_model(first, second):
    """Equal arrays and starts give equal draws."""
    jax.tree.map(np.testing.assert_array_equal, (first.arrays, first.model.start), (second.arrays, second.model.start))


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


SAVED = {
    "byte-order mark and CRLF": (lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(), {}),
    "blank rows": (lambda text: (text.replace("\np2", "\n\n,,,,,\np2", 1) + "\n\n").encode(), {}),
    "spaces and capitals": (lambda text: text.replace(",", " , ").replace("rt\n", "RT\n", 1).encode(), {}),
    "semicolons": (lambda text: text.replace(",", ";").replace(".", ",").encode(), {"separator": ";", "decimal": ","}),
    "utf-16": (lambda text: text.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("kind", SAVED)
def test_files_as_saved(trials, tmp_path, kind):
    convert, options = SAVED[kind]
    (path := tmp_path / "trials.csv.gz").write_bytes(gzip.compress(convert(trials.to_csv(index=False))))
    assert_same_model(build(path, data=options), build(trials))


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda text: text.replace(",", ";").encode(), "data.separator"),
        (lambda text: ("My study\n" + text).encode(), "lines above the header"),
        (lambda text: text.replace("p1", "pé").encode("cp1252"), "data.encoding"),
        (lambda text: text.replace("contrast", "rt").encode(), "2 columns named 'rt'"),
        (lambda text: text.splitlines()[0].encode(), "has no rows"),
        (lambda text: b"", "not a table"),
    ],
)
def test_ambiguous_files_are_refused(trials, tmp_path, convert, message):
    (path := tmp_path / "trials.csv").write_bytes(convert(trials.to_csv(index=False)))
    with pytest.raises(InputError, match=message):
        build(path)


@pytest.mark.parametrize(
    ("column", "value", "message", "exclusion"),
    [
        ("rt", "0", "not a possible response time", "rt <= 0"),
        ("rt", "-1", "not a possible response time", "rt <= 0"),
        ("rt", "inf", "not a finite number", "not finite(rt)"),
        ("rt", "NA", "not a finite number", "not finite(rt)"),
        ("contrast", "NA", "not a finite number", "not finite(contrast)"),
        ("person", "", "is blank", "missing(person)"),
        ("response", "error", "not look like one of the options", "response == 'error'"),
        ("stimulus", "Left", "is never a response", None),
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
            lambda t: t.replace({"stimulus": {"right": "Right"}}),
            {"data": {"accumulators": ["left", "right"]}},
            "'Right'",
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
