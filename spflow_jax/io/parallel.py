"""Work through many files or pairs on every core, with few results in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

# More threads than this only queue for the interpreter, each holding its data.
_MOST_THREADS = 16
_SPARE_THREADS = 2  # They keep the cores busy while others wait for a file or for XLA.


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """`map` on threads, which runs only a little ahead of its reader."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min((cores or 1) + _SPARE_THREADS, _MOST_THREADS)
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
