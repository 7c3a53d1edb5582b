"""Telling whether files have changed, by their content, without reading them again each time."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from spflow_jax.io.cache import cache_folder

# Smaller files are read about as fast as a remembered digest.
_SMALLEST = 1 << 16
# File systems round their times, so a file may change again without a trace for this many nanoseconds.
_SETTLING = 3 * 10**9


def signature(path: str | Path) -> str:
    """A digest of a file's bytes, or of the names and bytes of a folder's files. Dates play no part."""
    path = Path(path)
    if path.is_dir():
        listing = [(child.name, signature(child)) for child in sorted(path.iterdir())]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()
    with path.open("rb") as file:
        memo = memo_path(path, "digests")
        digest = recall(memo)
        if len(digest) != 64:
            digest = hashlib.file_digest(file, "sha256").hexdigest().encode()
            remember(memo, digest)
    return digest.decode()


def memo_path(path: Path, subject: str) -> Path | None:
    """Where the cache keeps a result for the file as it is now, or None if it should keep none.

    Any write moves a file's ctime, which no program can set back as it can the mtime.
    """
    status = path.stat()
    is_settled = time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) > _SETTLING
    if status.st_size < _SMALLEST or not is_settled or os.name == "nt":  # There, ctime is the creation.
        return None
    # With the path, because machines that share a cache number their devices alike.
    state = (
        path.absolute(),
        status.st_dev,
        status.st_ino,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    )
    key = hashlib.sha256(ascii(state).encode()).hexdigest()
    with suppress(OSError):
        return cache_folder() / subject / key[:2] / key[2:]
    return None


def recall(memo: Path | None) -> bytes:
    """What was remembered, or nothing."""
    with suppress(OSError):
        return memo.read_bytes() if memo else b""
    return b""


def remember(memo: Path | None, content: bytes) -> None:
    """Stores a result whole, even while other processes do. A full or read-only cache only costs time."""
    if memo:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            draft = memo.with_suffix(f".{os.urandom(8).hex()}")
            draft.write_bytes(content)
            draft.replace(memo)
