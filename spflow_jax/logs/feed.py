"""A log's scans on their way to the estimator: read ahead, signed, and with the bad ones left out."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from spflow_jax.errors import SpflowError
from spflow_jax.io.logs import Log
from spflow_jax.types import Cloud, valid_rows

logger = logging.getLogger(__name__)

_AHEAD = 2


class Feed:
    """`causes` says why each scan that was found bad is so, by its index in the log."""

    def __init__(self, scans: Log, settings: str) -> None:
        self.scans = scans
        self.causes: dict[int, str] = {}
        self._signatures: dict[int, str] = {}
        self._digests = [_digest(settings)]

    def label(self, index: int) -> str:
        """What the user calls a scan: its file, if it has one to itself."""
        scan = self.scans[index]
        return scan.path.name if scan.path.name.startswith(scan.name) else scan.name

    def digest(self, count: int) -> str:
        """Of the settings and the first `count` scans. One more than the log has stands for its end."""
        for index in range(len(self._digests) - 1, count):
            link = "end"
            if index < len(self.scans):
                scan = self.scans[index]
                pose = None if scan.pose is None else scan.pose.tolist()
                link = ascii((scan.name, scan.time, pose, self._signature(index)))
            self._digests.append(_digest(self._digests[-1] + link))
        return self._digests[count]

    def read(self, index: int) -> Cloud | None:
        """A scan's cloud, or None if it is bad."""
        if index in self.causes:
            return None
        self._signature(index)  # First, so that a file that changes now is made again by the next run.
        try:
            cloud = self.scans[index].read()
            if valid_rows(cloud.points).any():
                return cloud
            self.causes[index] = f"{self.label(index)} has no points with a return."
        except (SpflowError, OSError) as error:
            self.causes[index] = str(error)
        logger.error("%s", self.causes[index])
        return None

    def clouds(self, start: int) -> Iterator[tuple[int, Cloud]]:
        """The good scans from `start` on, with their indices, read on a thread of their own."""
        with ThreadPoolExecutor(1) as reader:
            requests = ((index, reader.submit(self.read, index)) for index in range(start, len(self.scans)))
            pending = deque(islice(requests, _AHEAD))
            while pending:
                index, request = pending.popleft()
                pending.extend(islice(requests, 1))
                if (cloud := request.result()) is not None:
                    yield index, cloud

    def _signature(self, index: int) -> str:
        if index not in self._signatures:
            self._signatures[index] = self.scans[index].signature()
        return self._signatures[index]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
