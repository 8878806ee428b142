"""The report, in a real browser, and its pictures."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import ROOT, fitted, run

PICTURES = {
    "race": {"distributions", "quantile_probability", "conditional_accuracy", "cell_means", "finishing_times", "shifts"}
    | {"quantile_probability_by_person", "conditional_accuracy_by_person", "guessers"},
    "consensus": {"answer_key", "competence", "biases", "memberships", "scree", "difficulty_check"},
    "thresholds": {"category_curves", "category_use", "style_and_extremes", "trait_shift"},
}
PROBE = """<script>addEventListener("load", () => document.body.dataset.found = JSON.stringify({
    first: document.querySelector("p").className,
    pictures: [...document.images].map(x => [x.parentNode.id, x.naturalWidth, x.width]),
    overflow: document.documentElement.scrollWidth - innerWidth,
    active: document.querySelectorAll("b, [href]:not([href^=data]), [src]:not([src^=data])").length,
    text: document.body.textContent,
}))</script>"""


def in_a_browser(page, folder):
    if not (browser := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.fail("CI must have Chromium") if os.environ.get("NEEDS_BROWSER") else pytest.skip("no Chromium")
    (probed := folder / "probed.html").write_text(page.replace("</html>", PROBE), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    flags += "disable-sync dump-dom window-size=800,900" + " no-sandbox" * (hasattr(os, "geteuid") and not os.geteuid())
    command = [browser, *(f"--{x}" for x in flags.split()), f"--user-data-dir={folder / 'profile'}", probed.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r'data-found="(.*?)"', document)[1]))


@pytest.mark.parametrize("family", PICTURES)
def test_a_report_shows_its_verdict_first_and_all_its_pictures(tmp_path, family):
    page = fitted(family).report()
    assert "could not be drawn" not in page
    found = in_a_browser(page, tmp_path)
    assert found["first"].startswith("verdict")
    assert {name for name, natural, shown in found["pictures"] if natural > shown > 600} == {
        "chains",
        *PICTURES[family],
    }
    assert found["overflow"] <= 0 == found["active"]
    assert all(text in found["text"] for text in ("<b>$x$</b>", "We fitted", "The priors", "lnr-jax 0."))


def test_the_quantile_probability_plot_has_the_datas_quantiles():
    fit = fitted("race")
    figure, trials, table = fit.plots.quantile_probability(by="condition"), fit.fitted.trials, fit.fitted.table.frame
    assert isinstance(figure, Figure)
    (points,) = (line.get_xydata() for line in figure.axes[0].lines if line.get_label() == "hard")
    hard, correct = (table.condition == "hard").to_numpy(), trials.response == trials.key
    for own, chosen in zip(np.split(points, 2), (correct, ~correct & (trials.response >= 0)), strict=True):
        np.testing.assert_allclose(own[:, 0], chosen[hard].mean())
        np.testing.assert_allclose(
            own[:, 1], np.quantile(1000 * trials.rt[hard & chosen], [0.1, 0.3, 0.5, 0.7, 0.9]), 1e-5
        )


def test_a_fit_stored_without_its_data_still_gets_a_report(tmp_path):
    assert run("report", ROOT / "tests/stored/format-1", "--out", out := tmp_path / "page.html").exit_code == 0
    assert 'id="chains"' in out.read_text("utf-8")
    assert run("report", ROOT / "tests/stored/format-1", "--out", out).exit_code == 2


def test_a_report_that_fails_does_not_cost_the_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("lnr_jax.Fit.with_predictive", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fitted("thresholds").save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["method"] == "hmc"
