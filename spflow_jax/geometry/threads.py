"""Sharing one scan's work between cores. Compiled loops hold no GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

# Threads start on first use and then stay, since a new one can take longer to start than its job takes.
_helpers = ThreadPoolExecutor(2, "spflow")


def together[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """The results of two functions, run side by side if a helper is free. Calls may nest."""
    other = _helpers.submit(second)
    try:
        result = first()
    finally:
        unstarted = other.cancel()
        if not unstarted:
            other.exception()  # Waits, so that nothing runs on behind an error.
    return result, second() if unstarted else other.result()


def map_together[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on two threads."""
    pending = iter(list(enumerate(items)))

    def work() -> dict[int, Result]:
        return {index: function(item) for index, item in pending}

    own, other = together(work, work)
    return [result for _, result in sorted((own | other).items())]
