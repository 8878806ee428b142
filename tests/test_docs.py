import runpy

import pytest
from support import ROOT, run_examples


@pytest.mark.parametrize(
    "page",
    ["python", pytest.param("tutorials/race", marks=pytest.mark.slow), "tutorials/consensus", "tutorials/thresholds"],
)
def test_the_examples_run_and_their_assertions_hold(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_config_reference_is_current():
    assert runpy.run_path(ROOT / "docs/write_config.py")["page"]() == (ROOT / "docs/config.md").read_text("utf-8")
