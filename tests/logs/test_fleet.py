"""Many logs at once. The method is a plug-in that can kill its own worker."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest
from known_logs import contents, spflow, street, write_log

from spflow_jax.io.parallel import usable_cores
from spflow_jax.logs.estimation import estimate_log

PLUG_IN = """
import json, os, signal
from pathlib import Path
from threadpoolctl import threadpool_info

HERE = Path(__file__).parent

def flow(source, target):
    import numba
    threads = [numba.config.NUMBA_NUM_THREADS, *(pool["num_threads"] for pool in threadpool_info())]
    (HERE / f"threads-{os.getpid()}").write_text(json.dumps(threads))
    for fuse in sorted(HERE.glob(f"fuse-{len(source.points)}-*")):
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return 0 * source.points + 0.1
"""
LOGS = {"a": slice(0, 6), "b/early": slice(6, 9), "b/late": slice(9, 12)}


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    sweeps = [sweep._replace(cloud=sweep.cloud.take(slice(2000 + i))) for i, sweep in enumerate(street())]
    for name, span in LOGS.items():
        write_log(tmp_path / "logs" / name, sweeps[span])
    (tmp_path / "mortal.py").write_text(PLUG_IN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mortal", raising=False)
    monkeypatch.chdir(tmp_path)
    for name in LOGS:
        estimate_log(f"logs/{name}", f"alone/{name}", "mortal.flow", map=f"alone/{name}/map.ply")
    (tmp_path / f"threads-{os.getpid()}").unlink()
    return tmp_path


def light_fuses(folder, sweep, count):
    """The worker that reaches this sweep, which it knows by its size, dies `count` times."""
    for number in range(count):
        (folder / f"fuse-{2000 + sweep}-{number}").touch()


def test_logs_that_fail_or_kill_their_worker_do_not_stop_the_rest(fleet, capsys):
    write_log(fleet / "logs/broken", street()[:2])
    (fleet / "logs/broken/1.npy").write_text("?")
    light_fuses(fleet, 3, 1)
    light_fuses(fleet, 7, 2)
    words = ("estimate", "logs", "-o", "out", "--method", "mortal.flow", "--map", "map.ply", "--jobs", 2)
    assert spflow(*words) == 1
    printed = capsys.readouterr()
    assert "early: failed. Its worker died twice" in printed.out and "no two good scans" in printed.out
    assert re.search(r"\d of 4 logs, \d\d:\d\d left", printed.err) and "2 of 4 logs failed" in printed.err
    assert not list(fleet.glob("fuse-*"))
    for report in fleet.glob("threads-*"):
        assert max(json.loads(report.read_text() or "[1]")) <= max(usable_cores() // 2, 1)

    for path in (fleet / "logs/broken").iterdir():
        path.unlink()
    assert spflow(*words) == 0
    assert [int(count) > 0 for count in re.findall(r"(\d+) written", capsys.readouterr().out)] == [0, 1, 0]
    for name in LOGS:
        assert contents(fleet / "out" / name) == contents(fleet / "alone" / name)


def test_workers_end_with_a_command_that_is_killed(fleet):
    psutil = pytest.importorskip("psutil")
    (fleet / "stuck.py").write_text(
        "import time\ndef flow(*clouds):\n open('busy', 'w').close()\n time.sleep(99)"
    )
    words = ["-m", "spflow_jax", "estimate", "logs", "-o", "out", "--method", "stuck.flow", "--jobs", "1"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with psutil.Popen([sys.executable, *words], env=environment) as command:
        while not (fleet / "busy").exists() and command.poll() is None:
            time.sleep(0.1)
        [worker] = [child for child in command.children() if "--process-name" in child.cmdline()]
        command.kill()
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_one_file_of_times_cannot_serve_many_logs(fleet, capsys):
    (fleet / "clock.txt").write_text("0\n1\n2\n")
    assert spflow("estimate", "logs", "-o", "out", "--times", "clock.txt") == 1
    assert "cannot serve 3 logs" in capsys.readouterr().err


def test_a_cluster_that_loses_a_worker_gives_the_local_results(fleet):
    distributed = pytest.importorskip("distributed")
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", fleet / "scheduler.json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", fleet / "scratch"]
    light_fuses(fleet, 3, 1)
    with ExitStack() as stack:
        processes = []
        for words in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *words, *common]
            processes.append(
                stack.enter_context(subprocess.Popen(command, env=environment, cwd=fleet.parent))
            )
            stack.callback(processes[-1].kill)
        client = stack.enter_context(
            distributed.Client(scheduler_file=str(fleet / "scheduler.json"), timeout=60)
        )
        client.wait_for_workers(2, timeout=60)
        options = ("--method", "mortal.flow", "--map", "map.ply", "--scheduler", client.scheduler.address)
        assert spflow("estimate", "logs", "-o", "out", *options) == 0
        assert sorted(process.poll() or 0 for process in processes) == [-9, 0, 0]
    for name in LOGS:
        assert contents(fleet / "out" / name) == contents(fleet / "alone" / name)
