import os
import subprocess
import sys

import pytest

OUTER = """from inner import kernel, start
from steps import STEP
@kernel
def total(x):
    return start() + STEP * x
"""
INNER = "from spflow_jax.geometry.compiled import kernel\n@kernel\ndef start():\n    return {}\n"
# Root may write anywhere, so a read-only install is acted out.
PROGRAM = (
    "import os; os.access = lambda path, mode: 'cache' in str(path); import outer; print(outer.total(1))"
)


@pytest.mark.parametrize(("start", "step"), [(20, 1), (10, 11)])
def test_a_read_only_install_compiles_into_the_cache_and_never_goes_stale(tmp_path, start, step):
    code, cache = tmp_path / "code", tmp_path / "cache"
    code.mkdir()
    (code / "outer.py").write_text(OUTER)
    path = os.pathsep.join([str(code), *sys.path])
    environment = os.environ | {
        "SPFLOW_CACHE": str(cache),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": path,
    }

    def total(start, step):
        (code / "inner.py").write_text(INNER.format(start))
        (code / "steps.py").write_text(f"STEP = {step}")
        return int(subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment))

    assert total(10, 1) == 11 and total(start, step) == 21
    assert list(cache.rglob("*.nbc")) and not list(code.rglob("*.nbc"))
