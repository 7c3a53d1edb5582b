import pytest
from known_logs import Oracle, street, write_log

from spflow_jax.logs import run


@pytest.fixture
def drive(tmp_path):
    """Twelve generated scans, named 0 to 11."""
    return write_log(tmp_path / "drive", street())


@pytest.fixture
def oracle(monkeypatch):
    stand_in = Oracle(street())
    monkeypatch.setattr(run, "track_log", stand_in)
    return stand_in
