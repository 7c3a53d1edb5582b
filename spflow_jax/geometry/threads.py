"""Sharing one scan's work between two cores. Compiled loops hold no GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def together[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """The results of two functions that run side by side."""
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()


def map_together[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on two threads."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))
