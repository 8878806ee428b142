import re
import runpy

from support import ROOT


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.S)), names)
    assert names["fit"].converged
    assert names["own"].converged


def test_the_config_reference_is_current():
    assert runpy.run_path(ROOT / "docs/write_config.py")["page"]() == (ROOT / "docs/config.md").read_text("utf-8")
