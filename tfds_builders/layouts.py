"""Finding raw files in folders as people unpack them."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tfds_builders.records import Entry, RawPair


def locate(folder: Path, *names: str) -> Path:
    """The first of `names` that is a folder inside `folder`, or else `folder` itself."""
    return next((folder / name for name in names if (folder / name).is_dir()), folder)


def numbered(folder: Path, ending: str = "") -> list[Path]:
    """What is named by a number and then `ending`, in numerical order. Stray files are passed over."""
    pattern = re.compile(rf"([0-9]+){re.escape(ending)}", re.IGNORECASE)
    paths = [path for path in folder.iterdir() if pattern.fullmatch(path.name)] if folder.is_dir() else []
    return sorted(paths, key=lambda path: (number(path), path.name))


def number(path: Path) -> int:
    """The number that a name starts with."""
    return int(re.split(r"\D", path.name)[0])


def entry(name: str, read: Callable[..., RawPair], *files: Path) -> Entry:
    """The pair that `read(*files)` gives."""
    return Entry(name, files, partial(read, *files))
