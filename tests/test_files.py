"""Files as people save them, for trials and for ratings: the clean result, or a refusal that names the remedy."""

import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
import xarray as xr
from ratings_oracle import questionnaire
from support import assert_same_model, build, panel, race_trials

from lnr_jax import Data, InputError, Race
from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.sources import open_table
from lnr_jax.data.stored import restore_table, store_table
from lnr_jax.race.model import RaceModel
from lnr_jax.run.config import ConfigFile

TRIALS = race_trials(np.random.default_rng(0), people=4, each=40)
ANSWERS = questionnaire(np.random.default_rng(0), 30, [[-1.6, -0.4, 0.4, 1.5]] * 5)
ANSWERS = ANSWERS.astype("Int64").mask(np.eye(30, 5, dtype=bool)).assign(person=[f"{i:03}" for i in range(30)])
MU = "match + condition + contrast"


def assert_same_ratings(first, second):
    for name in ("person", "item", "code", "people"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def as_text(convert, **style):
    return lambda frame, path: path.write_bytes(convert(frame.to_csv(index=False, **style)))


def two_sheets(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["by hand"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


def plain(frame):
    return frame.astype(
        {name: float if x.dtype == "Int64" else object for name, x in frame.items() if x.dtype != float}
    )


SAVED = {
    "mark and CRLF.csv": (as_text(lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode()), {}),
    "blank rows.csv": (as_text(lambda text: ("\n" + text.replace("\n", "\n\n,,,,,\n", 3) + "\n\n").encode()), {}),
    "spaces and capitals.csv": (as_text(lambda text: text.replace(",", " , ").upper().encode()), {}),
    "semicolons.csv": (as_text(str.encode, sep=";", decimal=","), {}),
    "semicolons and points.csv": (as_text(str.encode, sep=";"), {}),
    "quoted decimal commas.csv": (as_text(str.encode, decimal=","), {}),
    "trailing commas.csv": (as_text(lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1).encode()), {}),
    "tabs.tsv.gz": (as_text(lambda text: gzip.compress(text.encode()), sep="\t"), {}),
    "unicode.txt": (as_text(lambda text: text.encode("utf-16"), sep="\t"), {"encoding": "utf-16"}),
    "title.csv": (as_text(lambda text: f"My study, 2026\n\n{text}".encode(), sep=";"), {"header_row": 3}),
    "survey.csv": (as_text(lambda text: text.replace("\n", "\nHow often?\n{}\n", 1).encode()), {"first_row": 4}),
    "book.xlsx": (lambda frame, path: frame.to_excel(path, index=False), {}),
    "sheets.xlsx": (two_sheets, {"sheet": "Data"}),
    "table.parquet": (lambda frame, path: frame.set_index("person").to_parquet(path), {}),
    "table.sav": (lambda frame, path: pyreadstat.write_sav(plain(frame), path), {}),
    "table.RDS": (lambda frame, path: rdata.write_rds(path, plain(frame)), {}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_gives_the_clean_result(tmp_path, name):
    save, options = SAVED[name]
    save(TRIALS, path := tmp_path / name)
    assert_same_model(build(path, data=options, mu=MU), build(TRIALS, mu=MU))
    save(ANSWERS, path)
    assert_same_ratings(panel(path, scale=[1, 5], **options), panel(ANSWERS, scale=[1, 5]))


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("title.csv", SAVED["title.csv"][0], "line 1 .* data.header_row .* probably 3"),
        ("padded title.csv", as_text(lambda text: f"My study,,,,,\n{text}".encode()), "probably 2"),
        ("survey.csv", SAVED["survey.csv"][0], "line 2.*data.first_row"),
        ("sheets.xlsx", two_sheets, "data.sheet: .* About, Data"),
        ("unicode.txt", SAVED["unicode.txt"][0], "data.encoding"),
        ("spaces.txt", as_text(str.encode, sep=" "), "data.separator"),
        ("row names.csv", lambda frame, path: frame.to_csv(path, index_label=False), "more fields than the header"),
        ("empty.csv", lambda _, path: path.touch(), "empty"),
        ("header.csv", lambda frame, path: frame[:0].to_csv(path, index=False), "no rows"),
        *((f"damaged.{ending}", as_text(str.encode), "cannot read") for ending in ("xlsx", "sav", "rds", "pq", "gz")),
        ("vector.rds", lambda _, path: rdata.write_rds(path, np.ones(3)), "not hold a data frame"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_remedy(tmp_path, name, save, message):
    for frame, read in ((TRIALS, build), (ANSWERS.drop(columns="person"), lambda path: panel(path, scale=[1, 5]))):
        save(frame, path := tmp_path / name)
        with pytest.raises(InputError, match=message):
            read(path)


@pytest.mark.parametrize(("mark", "separator"), [(",", ","), (".", ";")])
def test_a_thousands_mark_is_never_guessed_or_taken_for_a_missing_time(tmp_path, mark, separator):
    trials = TRIALS.assign(rt=(1000 * TRIALS.rt).round().astype(int))
    written = trials.assign(rt=trials.rt.map(lambda rt: f"{rt:,}".replace(",", mark)))
    written.to_csv(path := tmp_path / "trials.csv", sep=separator, index=False)
    data = {"time_unit": "ms", "exclude": "not finite(rt)"}
    with pytest.raises(InputError, match=r"data\.thousands"):
        build(path, data=data)
    assert_same_model(build(path, data=data | {"thousands": mark}), build(trials, data=data))


def test_letter_case_matters_only_where_it_could_tell_labels_apart():
    shouted = TRIALS.assign(stimulus=TRIALS.stimulus.str.upper())
    assert_same_model(
        build(shouted, data={"exclude": "condition == 'HARD'"}), build(TRIALS.query("condition == 'easy'"))
    )
    mixed = TRIALS.assign(condition=TRIALS.condition.mask(TRIALS.index < 9, TRIALS.condition.str.title()))
    with pytest.raises(InputError, match=r"row 1 .* only in letter case\. Set data\.letter_case"):
        build(mixed, mu=MU)
    assert_same_model(build(mixed, data={"letter_case": "ignore"}, mu=MU), build(TRIALS, mu=MU))
    assert "4 levels" in build(mixed, data={"letter_case": "matters"}, mu=MU).coding["condition"]


def test_spss_codes_serve_as_numbers_and_as_their_labels(tmp_path):
    words, path = dict(enumerate(["Never", "Rarely", "Sometimes", "Often", "Always"], 1)), tmp_path / "table.sav"
    labels = dict.fromkeys(ANSWERS.columns[:5], words | {99: "Refused"})
    pyreadstat.write_sav(plain(ANSWERS.fillna(99)), path, variable_value_labels=labels)
    for data in (
        {"scale": [1, 5], "missing": 99},
        *({"scale": list(words.values()), "missing": x} for x in ("refused", 99)),
    ):
        assert_same_ratings(panel(path, **data), panel(ANSWERS, scale=[1, 5]))
    coded = plain(TRIALS).assign(condition=1.0 + (TRIALS.condition == "hard"))
    pyreadstat.write_sav(coded, path, variable_value_labels={"condition": {1: "easy", 2: "hard"}})
    assert_same_model(build(path, mu=MU), build(TRIALS, mu=MU))
    assert_same_model(*(build(path, data={"exclude": f"condition == {x}"}) for x in (2, "'hard'")))


def test_a_pattern_reads_a_file_a_person(tmp_path):
    (folder := tmp_path / "study [1]").mkdir()
    for number, (person, own) in enumerate(TRIALS.groupby("person")):
        own = own.drop(columns="person").iloc[:, :: (-1) ** number].rename(columns=str.upper if number else str)
        own.to_csv(folder / f"{person}.csv", index=False)
    found = build(pattern := folder / "p*.csv", mu=MU)
    assert_same_model(found, build(TRIALS, mu=MU))
    assert found.trials.person.shown == ["p1", "p2", "p3", "p4"]

    (last := folder / "p4.csv").write_text(last.read_text().replace("\n", "\n-", 1))
    with pytest.raises(InputError, match=r"p4\.csv, line 2: '-"):
        build(pattern)
    last.write_text(last.read_text().replace("RT", "time"))
    with pytest.raises(InputError, match=r"'rt' is in only some .*p4\.csv"):
        build(pattern, data={"timeout": "missing(rt)", "deadline": 3})
    with pytest.raises(InputError, match="no file matches"):
        build(folder / "*.tsv")


def test_a_pattern_of_ratings_keeps_the_files_own_people(tmp_path):
    for name, part in (("site1", ANSWERS[:12]), ("site2", ANSWERS[12:])):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    assert_same_ratings(panel(tmp_path / "*.csv", scale=[1, 5]), panel(ANSWERS, scale=[1, 5]))


def test_stray_quotes_do_not_swallow_trials(tmp_path):
    words = TRIALS.assign(word="the").astype(str)
    words.loc[[10, 60], "word"] = '"The', 'end."'
    (path := tmp_path / "trials.tsv").write_text("\n".join(map("\t".join, [words.columns, *words.to_numpy()])))
    with pytest.raises(InputError, match="line 12 opens a quote"):
        build(path)


def test_decimal_commas_make_no_difference_to_labels_or_between_files(tmp_path):
    trials = TRIALS.assign(soa=np.resize([0.25, 0.5, 0.75], 160))
    for number, (person, own) in enumerate(trials.groupby("person")):
        own.to_csv(tmp_path / f"{person}.csv", index=False, **({"sep": ";", "decimal": ","} if number % 2 else {}))
    trials.to_csv(tmp_path / "all.txt", index=False, sep=";", decimal=",")
    for path in ("p*.csv", "all.txt"):
        assert_same_model(build(tmp_path / path, mu="C(soa)"), build(trials, mu="C(soa)"))


def test_a_config_keeps_a_labels_spelling(tmp_path):
    (path := tmp_path / "config.yaml").write_text("data: {accumulators: [007, 1.10, 1.1]}\ninference: {seed: 010}")
    config = ConfigFile(path).config
    assert (config.data.accumulators, config.inference.seed) == (["007", "1.10", "1.1"], 10)


@pytest.mark.parametrize("name", ["trials.sav", "trials.csv"])
def test_the_stored_table_reads_as_its_source_did_and_holds_nothing_else(tmp_path, name):
    trials = TRIALS.assign(limit=np.resize([1000, 2000], 160), rt=(1000 * TRIALS.rt).round(), age=987.5)
    trials["response"] = (1.0 + (trials.response == "right")).mask(trials.rt > trials.limit, 9)
    if name.endswith("sav"):
        labels = {"response": {1: "left", 2: "right"}, "limit": {1000: "short", 2000: "long"}}
        pyreadstat.write_sav(plain(trials), path := tmp_path / name, variable_value_labels=labels)
    else:
        written = trials.replace({"stimulus": {"left": 1, "right": 2}, "limit": {1000: "1.000", 2000: "2.000"}})
        written.to_csv(path := tmp_path / name, sep=";", decimal=",", index=False)
    data = Data(timeout="response == 9", deadline="limit", time_unit="ms", thousands=".", derive={"old": "age > 40"})
    exclude_and_derive(table := open_table(path, data), data)
    first = RaceModel(table, data, model := Race(mu="match + C(limit) + contrast"))
    store_table(table).to_netcdf(tmp_path / "table.nc", engine="h5netcdf")
    again = restore_table(xr.load_dataset(tmp_path / "table.nc", engine="h5netcdf"), None)
    assert_same_model(RaceModel(again, data, model), first)
    assert again.blank("age").all() and again.blank("condition").all()
