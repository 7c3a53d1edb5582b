"""What a build depends on: the content of its raw files, and its options."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import FINGERPRINT_PREFIX
from spflow_jax.io.atomic import replacing
from spflow_jax.io.cache import cache_folder
from spflow_jax.io.parallel import map_in_order
from spflow_jax.io.signatures import signature
from tfds_builders.records import Entry

# These say where the data lies, or only choose pairs, which are listed anyway.
_NOT_CONTENT = ("name", "raw", "holdout", "stride", "scenes")
# A file system's clock may tick this rarely, so a file as young as this can change and keep its dates.
_CLOCK_TICK_NS = 2_000_000_000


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
    signatures = _signatures(config, dict.fromkeys(path for entry in entries for path in entry.files))
    # A file's ending decides how its bytes are read.
    files = {path: (path.suffixes[-2:], content) for path, content in signatures.items()}
    pairs = [(e.name, e.dt and round(e.dt, 5), [files[path] for path in e.files]) for e in entries]
    return FINGERPRINT_PREFIX + digest([options, pairs])


def _signatures(config: DatasetConfig, paths: Iterable[Path]) -> Mapping[Path, str | None]:
    """Each file's signature, or None if it cannot be read.

    Reading a terabyte at each start would be slow, so a file is read again only once its size or dates
    have changed. No tool can set the change time back.
    """
    index = cache_folder() / "signatures" / f"{digest(Path(config.raw or '').resolve())}.json"
    known: dict[str, list] = {}
    with suppress(OSError, ValueError):
        known = json.loads(index.read_text())
    learnt, started = {}, time.time_ns()

    def sign(path: Path) -> str | None:
        try:
            stats = [file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
            status = [[stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for stat in stats]
            earlier, content = known.get(str(path), (None, None))
            if earlier != status:
                content = signature(path)
                if all(stat.st_ctime_ns < started - _CLOCK_TICK_NS for stat in stats):
                    learnt[str(path)] = [status, content]
        except OSError:
            return None
        return content

    signatures = dict(zip(paths, map_in_order(sign, paths), strict=True))
    if learnt:
        with suppress(OSError), replacing(index) as draft:  # The index only saves time.
            draft.write_text(json.dumps(known | learnt))
    return signatures
