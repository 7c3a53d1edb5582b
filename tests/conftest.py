import os
import tempfile
from pathlib import Path

import pytest

# Two simulated devices, set before JAX starts. Commands that tests launch inherit them.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Many tests train the same tiny network, so they share its compiled step.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _compiled = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _compiled.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"


def _outside_folder(name):
    root = os.environ.get("SPFLOW_TEST_DATA")
    if not root or not (Path(root) / name).is_dir():
        pytest.skip(f"set SPFLOW_TEST_DATA to a folder that holds {name}/")
    return Path(root).resolve() / name


@pytest.fixture(scope="session")
def real_data():
    """Real point clouds, which their licences keep out of this repository."""
    return _outside_folder("data")


@pytest.fixture(scope="session")
def golden():
    """Inputs and outputs of the authors' released code."""
    return _outside_folder("golden")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
