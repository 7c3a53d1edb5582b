"""Work through many files or pairs on every core, with few results in memory."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# More threads than this only queue for the interpreter, each holding its data.
_MOST_THREADS = 16
_SPARE_THREADS = 2  # They keep the cores busy while others wait for a file or for XLA.
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that this process may use: the least of its affinity, Slurm's grant and cgroup quotas."""
    if sys.version_info >= (3, 13):
        affinity = os.process_cpu_count()  # It also heeds PYTHON_CPU_COUNT, which gives a worker its share.
    else:
        affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return min(limit for limit in (affinity or 1, slurm.isdecimal() and int(slurm), *_quotas()) if limit > 0)


def _quotas() -> Iterator[int]:
    """The CPU quota of this process's cgroup and of each above it, in versions 2 and 1."""
    groups = ["0::/"]
    with suppress(OSError):
        groups += _OWN_CGROUPS.read_text().splitlines()
    for _, controllers, name in (line.split(":", 2) for line in groups):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(name.lstrip("/"))
        for folder in (_CGROUPS / controllers / level for level in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No such level, or a quota of "max".
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                yield math.ceil(int(quota) / int(period))


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """`map` on threads, which runs only a little ahead of its reader."""
    threads = min(usable_cores() + _SPARE_THREADS, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
