"""Many logs at once, in processes on this machine or on a Dask cluster."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from tqdm import tqdm

from spflow_jax.errors import SpflowError
from spflow_jax.io.ownership import STATE_FOLDER
from spflow_jax.io.parallel import usable_cores
from spflow_jax.logs.report import LogReport
from spflow_jax.logs.run import run_log
from spflow_jax.logs.settings import Settings

logger = logging.getLogger(__name__)

# What tells numba, BLAS, XLA, the LAZ decoder and our own code how many threads to start.
_THREAD_LIMITS = (
    "PYTHON_CPU_COUNT",
    "NPROC",
    *(f"{name}_NUM_THREADS" for name in ("NUMBA", "OMP", "OPENBLAS", "MKL", "RAYON")),
)
_BAR = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"
_WATCHED = 256  # Logs whose progress is read each second.


class Task(NamedTuple):
    """One log's work. The paths are absolute."""

    log: Path
    output: Path
    settings: Settings
    map: Path | None

    @property
    def gauge(self) -> Path:
        """Where the worker leaves the share that it has done."""
        return self.output / STATE_FOLDER / "progress"


def run_fleet(tasks: list[Task], jobs: int | None, scheduler: str | None) -> list[LogReport]:
    """A report for each task, in their order. A log that fails gets one with an `error`."""
    sizes = [_size(task.log) for task in tasks]
    order = sorted(range(len(tasks)), key=lambda index: -sizes[index])  # No core is left with a long one.
    reports: dict[int, LogReport] = {}
    workers = _cluster(scheduler) if scheduler else worker_pool(min(jobs or usable_cores(), len(tasks)))
    with workers as pool, tqdm(total=sum(sizes), bar_format=_BAR, disable=None, smoothing=0.05) as bar:
        pending = {pool.submit(run_task, tasks[index]): index for index in order}
        began, finished = time.monotonic(), 0
        while pending:
            for future in wait(pending, timeout=1, return_when="FIRST_COMPLETED").done or ():
                index = pending.pop(future)
                error = future.exception()
                reports[index] = _failure(tasks[index], error) if error else future.result()
                finished += sizes[index]
            running = sum(sizes[i] * _share(tasks[i]) for i in islice(pending.values(), _WATCHED))
            count, done = f"{len(reports)} of {len(tasks)} logs", finished + running
            if bar.disable and count != getattr(bar, "desc", None) and reports:  # No terminal: a line a log.
                left = (time.monotonic() - began) * (sum(sizes) - done) / done
                logger.info("%s, %s left", count, tqdm.format_interval(left))
            bar.desc = count
            bar.update(done - bar.n)
    return [reports[index] for index in range(len(tasks))]


def run_task(task: Task) -> LogReport:
    """What a worker does."""
    last = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() > last + 1:
            last = time.monotonic()
            task.gauge.write_text(f"{done / total:.4f}")

    try:
        return run_log(*task, progress)
    finally:
        with suppress(OSError):
            task.gauge.unlink()


def _failure(task: Task, error: BaseException) -> LogReport:
    cause = str(error) if isinstance(error, SpflowError | OSError) else f"{type(error).__name__}: {error}"
    return LogReport(task.log, task.output, error=cause)


def _share(task: Task) -> float:
    try:
        return float(task.gauge.read_text())
    except (OSError, ValueError):
        return 0.0


def _size(log: Path) -> int:
    """Bytes, which stand for the work."""
    return 1 + sum(path.stat().st_size for path in (log, *log.rglob("*")) if path.is_file())


def _end_with(parent: int) -> None:
    """A worker would otherwise outlive a command that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Processes(ThreadPoolExecutor):
    """Each worker is a pool of its own, so that a log that kills one takes no other log with it."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._limits = dict.fromkeys(_THREAD_LIMITS, str(max(usable_cores() // count, 1)))
        self._workers: list[Any] = []
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._stopped = False
        for _ in range(count):
            self._idle.put(self._start())

    def submit(self, function: Any, /, *arguments: Any, **_: Any) -> Any:
        return super().submit(self._call, function, *arguments)

    def stop(self) -> None:
        self._stopped = True
        self.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.shutdown(kill_workers=True)

    def _start(self) -> Any:
        from loky import ProcessPoolExecutor  # Unlike multiprocessing, it needs no `__main__` guard.

        self._workers.append(
            ProcessPoolExecutor(1, env=self._limits, initializer=_end_with, initargs=[os.getpid()])
        )
        return self._workers[-1]

    def _call(self, function: Any, *arguments: Any) -> Any:
        worker = self._idle.get()
        try:
            for _ in range(2):  # The second try resumes where the first was killed.
                with suppress(BrokenExecutor):
                    return worker.submit(function, *arguments).result()
                if self._stopped:
                    break
                worker = self._start()
            raise SpflowError("Its worker died twice, perhaps for lack of memory. Try fewer --jobs.")
        finally:
            self._idle.put(worker)


@contextmanager
def worker_pool(count: int) -> Iterator[_Processes]:
    """So many worker processes, which share the cores and end with this one."""
    pool = _Processes(count)
    try:
        yield pool
    finally:
        pool.stop()


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise SpflowError("A scheduler needs Dask: pip install 'spflow-jax[dask]'.") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpflowError(
            f"No Dask scheduler answers at {address} ({error}). Start `dask scheduler`."
        ) from error
    with client:
        if not client.nthreads():
            logger.warning("Waiting for workers. Start some: dask worker %s --nthreads 1", address)
        yield client.get_executor(pure=False)
