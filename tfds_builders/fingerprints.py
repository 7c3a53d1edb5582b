"""What a build depends on: the content of its raw files, and its options."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import FINGERPRINT_PREFIX
from spflow_jax.io.parallel import map_in_order
from spflow_jax.io.signatures import signature
from tfds_builders.records import Entry

# These say where the data lies, or only choose pairs, which are listed anyway.
_NOT_CONTENT = ("name", "raw", "holdout", "stride", "scenes")


def digest(value: object) -> str:
    """Sixteen hexadecimal digits that stand for a value made of dicts, lists, text and numbers."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def fingerprint(config: DatasetConfig, entries: Sequence[Entry]) -> str:
    """A digest of these pairs' names, time steps and raw bytes, and of the options that shape them.

    Paths, dates, permissions and our own code play no part. Nor do options at their defaults, so that a
    release may add one and saved runs still resume.
    """
    defaults = asdict(DatasetConfig())
    options = {k: v for k, v in asdict(config).items() if v != defaults[k] and k not in _NOT_CONTENT}
    paths = dict.fromkeys(path for entry in entries for path in entry.files)
    signatures = zip(paths, map_in_order(_signature, paths), strict=True)
    # A file's ending decides how its bytes are read.
    files = {path: (path.suffixes[-2:], content) for path, content in signatures}
    pairs = [(e.name, e.dt and round(e.dt, 5), [files[path] for path in e.files]) for e in entries]
    return FINGERPRINT_PREFIX + digest([options, pairs])


def _signature(path: Path) -> str | None:
    try:
        return signature(path)
    except OSError:  # Its pairs are left out until it can be read.
        return None
