"""What is too large is refused at once, and nothing that a config or a fit holds is run."""

import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, build, panel, run

import lnr_jax
from lnr_jax import InputError, Race

LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("# long\n" * 100_000, "limit of 500,000 characters", id="size"),
        pytest.param("data: " + "[" * 5000, "limit of 20 levels", id="depth"),
        pytest.param(LAUGHS, "over 50,000 values", id="aliases"),
        ("data: &a {exclude: *a}", "over 50,000 values"),
        ("data: {file: !!python/object/apply:os.getcwd []}", "no tags"),
        ("model: {family: consensus, cultures: 13}", "less than or equal to 12"),
    ],
)
def test_a_config_beyond_the_limits_is_refused(tmp_path, text, message):
    (config := tmp_path / "bad.yaml").write_text(text)
    result = run("fit", config)
    assert result.exit_code == 2
    assert message in result.output


def test_counts_beyond_the_limits_are_refused(trials):
    with pytest.raises(InputError, match="160 response options; the limit is 32"):
        build(trials.assign(response=range(160)))
    with pytest.raises(InputError, match="2 to 101 different categories"):
        panel(pd.DataFrame({"a": [1], "b": [2]}), scale=[0, 10**12])
    with pytest.raises(InputError, match="limit of 1000 characters"):
        build(trials, mu="match + " * 200 + "1")


def test_a_model_beyond_the_memory_is_refused(trials, monkeypatch):
    many = trials.sample(20_000, replace=True, random_state=0).assign(item=np.arange(20_000) % 10_000)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 8e9}))
    with pytest.raises(InputError, match=r"design would need about 12 GB .* has 8\."):
        build(many, mu="item", contrasts={"item": "sum"})
    with pytest.raises(InputError, match=r"parameters in 4096 chains would need"):
        lnr_jax.fit(Race(mu="(1 | item)"), many, inference={"chains": 4096}, progress=False)


def test_opening_a_fit_unpickles_and_starts_nothing():
    events, watched = [], {"pickle.find_class", "subprocess.Popen", "os.system", "os.exec"}
    lnr_jax.load(ROOT / "tests/stored/format-1")  # imports are not the fit's doing
    sys.addaudithook(lambda event, _: event in watched and events.append(event))
    for folder in (ROOT / "tests/stored").iterdir():
        assert len(lnr_jax.load(folder).summary())
    watched.clear()
    assert events == []
