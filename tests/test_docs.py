import re
import runpy

import pytest
from support import ROOT


@pytest.mark.parametrize(
    "page",
    ["python", pytest.param("tutorials/race", marks=pytest.mark.slow), "tutorials/consensus", "tutorials/thresholds"],
)
def test_the_examples_run_and_their_assertions_hold(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.S))
    assert "assert " in code
    exec(code, {})


def test_the_config_reference_is_current():
    assert runpy.run_path(ROOT / "docs/write_config.py")["page"]() == (ROOT / "docs/config.md").read_text("utf-8")
