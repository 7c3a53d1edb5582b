"""Finding raw files in folders as people unpack them."""

import re
from pathlib import Path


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


def numbers(ranges: str) -> frozenset[int]:
    """Such as {1, 4, 5, 6} for '1 4-6'."""
    ends = (word.split("-") for word in ranges.split())
    return frozenset(value for end in ends for value in range(int(end[0]), int(end[-1]) + 1))
