import jax
import numpy as np
import pytest
from jaxtyping import install_import_hook
from shapes import MODULES

# It must come before lnr_jax is imported.
install_import_hook(MODULES, "shapes.checked")

from support import SMALL, race_trials  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Many tests compile the same model, and none should touch the user's cache."""
    folder = str(tmp_path_factory.getbasetemp().parent / "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def trials():
    return race_trials(np.random.default_rng(0), people=4, each=40)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share their cached fits, and so a worker. So do the files that use `support.fitted`."""
    for item in items:
        group = "fitted" if hasattr(item.module, "fitted") else item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def study(tmp_path):
    """A folder with small.yaml and its data, whose labels must stay text."""
    trials = race_trials(np.random.default_rng(0), people=4, each=100)
    trials.replace({"p1": "=1+1", "p2": "<b>x</b>", "p3": "NA"}).to_csv(tmp_path / "trials.csv", index=False)
    (tmp_path / "small.yaml").write_text(SMALL)
    return tmp_path
