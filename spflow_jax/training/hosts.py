"""Devices, hosts and signals: what every process of a run must agree on."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from spflow_jax.errors import SpflowError
from spflow_jax.training.config import HostsConfig, TrainConfig

_AGREE_EVERY = 10  # Steps. Asking the other hosts drains the devices' queues.


def join_hosts(config: HostsConfig) -> None:
    """Must come before anything else uses JAX's devices."""
    if config.coordinator is None:
        if config.enabled:
            jax.distributed.initialize()
        return
    if config.count is None or config.index is None or config.index >= config.count:
        raise SpflowError(
            "hosts.coordinator needs hosts.count, and a hosts.index from 0 to one less than that."
        )
    # With everything given there is no cluster to look for, and only the named address is listened on.
    jax.distributed.initialize(
        config.coordinator,
        config.count,
        config.index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=config.coordinator,
    )


def check_batch(config: TrainConfig) -> None:
    """Every device must get the same number of pairs in every part of a step."""
    parts = jax.device_count() * config.accumulate
    if config.batch_size % parts:
        accumulated = f" times train.accumulate={config.accumulate}" if config.accumulate > 1 else ""
        raise SpflowError(
            f"train.batch_size={config.batch_size} is not divisible by {jax.device_count()} "
            f"device(s){accumulated}. Use a multiple of {parts}."
        )


def _agreed(signal_number: int, step: int) -> int:
    if jax.process_count() == 1:
        return signal_number
    return 0 if step % _AGREE_EVERY else int(process_allgather(np.int32(signal_number)).max())


@contextmanager
def deferred_signals() -> Iterator[Callable[[int], int]]:
    """Hold back SIGTERM and Ctrl-C until a step ends.

    The result gives, for a step, the signal that any host got, or 0. A second Ctrl-C stops at once.
    """
    received = [0]

    def note(number: int, _: object) -> None:
        if received[0] and number == signal.SIGINT:
            raise KeyboardInterrupt
        received[0] = number

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda step: _agreed(received[0], step)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
