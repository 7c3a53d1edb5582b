"""Signatures, the cache folder and the count of cores, on machines that are set up in other ways."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from spflow_jax.io import parallel, signatures
from spflow_jax.io.cache import cache_folder
from spflow_jax.io.signatures import signature

CONTENT = bytes(100_000)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("SPFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(signatures, "_SETTLING", 2 * 10**7)
    (tmp_path / "scan.bin").write_bytes(CONTENT)
    time.sleep(0.03)
    return tmp_path / "scan.bin"


def test_a_signature_is_remembered_until_the_bytes_may_have_changed(file, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(signature, [file] * 8)) == {DIGEST}
    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", None)
        assert signature(file) == DIGEST
    file.chmod(0o600)
    assert signature(file) == signature(shutil.copy(file, file.with_name("copy.bin"))) == DIGEST
    before = file.stat()
    file.write_bytes(b"1" + CONTENT[1:])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.03)
    assert signature(file) != DIGEST


def test_a_file_that_was_just_written_is_not_remembered(file, monkeypatch):
    monkeypatch.setattr(signatures, "_SETTLING", 10**11)
    assert signature(file) == DIGEST and not list(cache_folder().iterdir())


def test_a_signature_needs_no_working_cache(file):
    (cache_folder() / "digests").touch()
    assert signature(file) == signature(file) == DIGEST


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX owners")
def test_without_a_writable_home_the_cache_is_a_private_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("SPFLOW_CACHE", str(tmp_path / "home/cache"))
    for name in ("own", "shared"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "own"))
    assert cache_folder() == tmp_path / f"own/spflow-jax-{os.getuid()}"
    (cache_folder() / "compiled").touch()

    (open_to_all := tmp_path / f"shared/spflow-jax-{os.getuid()}").mkdir()
    open_to_all.chmod(0o777)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "shared"))
    assert cache_folder() == cache_folder() != open_to_all and cache_folder().is_dir()


@pytest.mark.parametrize(
    ("slurm", "own", "files", "cores"),
    [
        ("", "0::/", {"cpu.max": "max 100000"}, 64),
        ("6", "0::/", {}, 6),
        ("6", "0::/elsewhere", {"cpu.max": "250000 100000"}, 3),
        ("", "0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        (
            "",
            "4:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("", "4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_are_those_that_slurm_and_the_container_grant(tmp_path, monkeypatch, slurm, own, files, cores):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(parallel, "_CGROUPS", tmp_path)
    monkeypatch.setattr(parallel, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert parallel.usable_cores() == cores


def test_kernels_are_cached_outside_a_read_only_install_and_follow_the_files_that_they_inline(tmp_path):
    (install := tmp_path / "install").mkdir()
    opening = "from spflow_jax.geometry.compiled import kernel\n"
    (install / "outer.py").write_text(f"{opening}from inner import f\n@kernel\ndef g():\n    return 2 * f()")
    # Root may write anywhere, so the folder is made to look read-only.
    script = f"""
import os, sys
os.access = lambda path, mode, access=os.access: str(path) != {str(install)!r} and access(path, mode)
sys.path.append({str(install)!r})
import outer
print(outer.g(), len(outer.g.stats.cache_hits))
"""
    answers = []
    for value in (1, 1, 4):
        (install / "inner.py").write_text(f"{opening}@kernel\ndef f():\n    return {value}")
        answers.append(subprocess.check_output([sys.executable, "-B", "-c", script], text=True).split())
    assert answers == [["2", "0"], ["2", "1"], ["8", "0"]]
    assert {path.name for path in install.iterdir()} == {"inner.py", "outer.py"}
