"""A family from outside the package, as the development page adds it; and the seam that lets it in."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import ROOT, run_examples, z_limit

import lnr_jax
from lnr_jax import Data, Inference, InputError
from lnr_jax.data.table import Table
from lnr_jax.families import FAMILIES
from lnr_jax.measured import FormulaOptions, MeasuredFamily


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the page's examples leave behind, and the folder in which they ran."""
    folder = tmp_path_factory.mktemp("page")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield run_examples("development") | {"folder": folder}
    del FAMILIES["counts"]


def test_its_fit_finds_the_effect_in_the_raw_means(page):
    means = page["table"].groupby("cue").response.agg(["mean", "sum"])
    effect = page["fit"].summary().loc["log_rate_cue[present]"]
    error = np.sqrt((1 / means["sum"]).sum())  # of a log ratio of Poisson counts
    assert effect.estimate == pytest.approx(np.log(means["mean"].present / means["mean"].absent), abs=0.3 * error)
    assert effect.sd == pytest.approx(error, rel=0.1)


def test_its_log_likelihood_is_scipys_at_the_reported_rates(page):
    table, tree = page["table"], page["fit"].with_log_likelihood().posterior
    rates = tree["posterior"]["rate"].isel(chain=1, draw=7)
    by_row = [float(rates.sel(person=str(row.person), cue=row.cue)) for row in table.itertuples()]
    expected = stats.poisson.logpmf(table.response, by_row)
    np.testing.assert_allclose(tree["log_likelihood"]["response"][1, 7], expected, rtol=1e-4)


def test_it_recovers_its_values_and_has_a_report(page):
    effect = page["recovery"].summary().loc["log_rate_cue[present]"]
    assert abs(effect.bias) < z_limit(1) * effect.mean_sd / 10**0.5
    report = (page["folder"] / "counts-fit/report.html").read_text("utf-8")
    assert "The data beside their replicates" in report and "could not be drawn" not in report
    assert "prior_predictive" in lnr_jax.load(page["folder"] / "counts-fit").posterior


def test_its_verdict_names_counts_that_vary_too_much(page):
    table = page["table"].assign(response=np.random.default_rng(0).negative_binomial(1, 0.2, len(page["table"])))
    with pytest.warns(lnr_jax.MisfitWarning, match="misses the responses' sd"):
        lnr_jax.fit(page["model"], table, progress=False)


def test_an_impossible_response_is_refused_by_its_row(page):
    table = page["table"].assign(response=lambda table: table.response.mask(table.index == 5, -1))
    with pytest.raises(InputError, match="is not a possible response"):
        lnr_jax.fit(page["model"], table, progress=False)


def test_its_fit_opens_where_it_is_not_registered_and_says_what_needs_it(page, monkeypatch):
    monkeypatch.delitem(FAMILIES, "counts")
    fit = lnr_jax.load(page["folder"] / "counts-fit")
    assert "log_rate_cue[present]" in repr(fit)
    with pytest.raises(InputError, match="register_family"):
        fit.report()


def test_a_density_that_reads_a_changed_global_is_compiled_again(page):
    exposure, counts = {"hours": 1.0}, page["poisson_counts"]

    def log_prob(parameters, count):
        return counts.log_prob({"rate": parameters["rate"] * exposure["hours"]}, count)

    family = MeasuredFamily(page["Counts"], replace(counts, log_prob=log_prob))

    def form():
        return family.study(Table.from_frame(page["table"]), Data(), page["model"], Inference()).model().form()

    first, again = form(), form()
    exposure["hours"] = 2.0
    assert first == again != form()


def test_a_built_in_family_cannot_be_replaced(page):
    class Impostor(FormulaOptions):
        family: str = "race"

    with pytest.raises(InputError, match="has a family called 'race'"):
        lnr_jax.register_family(MeasuredFamily(Impostor, page["poisson_counts"]))


@pytest.mark.parametrize("folder", ["run", "results", "data"])
def test_the_shared_code_names_no_family(folder):
    """`race_only` is the name of an option that users type."""
    names = re.compile(r"\b(race(?![-_]only)|consensus|thresholds?)\b", re.IGNORECASE)
    files = [file for pattern in ("*.py", "*.j2") for file in (ROOT / "lnr_jax" / folder).rglob(pattern)]
    assert files and [file.name for file in files if names.search(file.read_text("utf-8"))] == []
