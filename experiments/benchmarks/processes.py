"""Measuring in fresh processes. Nothing heavy is imported here: a child's peak memory starts from ours."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
_ENOUGH_SECONDS = 2.0


def launch(*command: str | Path, **environment: str) -> tuple[str, float]:
    """A process's output and its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        )
        output = process.stdout.read() if process.stdout else ""
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            errors.seek(0)
            sys.exit(errors.read())
    return output, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def call(function: Callable[..., object], *arguments: object, **environment: str) -> tuple[Any, float]:
    """What a benchmark's function returns in a process of its own, and that process's peak memory in MB."""
    module = f"experiments.benchmarks.{Path(function.__code__.co_filename).stem}"
    code = f"import json, {module} as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    output, peak = launch(sys.executable, "-c", code, PYTHONPATH=str(ROOT), **environment)
    return json.loads(output.splitlines()[-1]), peak


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_seconds(work: Callable[[], object]) -> float:
    """The best of three calls, or of fewer if they are slow."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < _ENOUGH_SECONDS:
        times.append(seconds(work))
    return min(times)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    from spflow_jax.evaluation.scoring import markdown_table  # Only once every child has ended.

    print(markdown_table(header, rows))
