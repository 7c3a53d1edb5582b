import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """Builds are keyed by content, so tests that write the same files would share one."""
    monkeypatch.setenv("SPFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
