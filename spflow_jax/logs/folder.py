"""Keeping a folder of results true: the user's files are never touched, and none of ours goes stale."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import is_zipfile

from filelock import FileLock, Timeout

from spflow_jax.io.atomic import is_draft, replacing
from spflow_jax.io.flows import FLOW_FORMATS
from spflow_jax.io.ownership import STATE_FOLDER, check_replaceable, is_ours
from spflow_jax.logs.manifest import Manifest

logger = logging.getLogger(__name__)

POSES, OBJECTS = "poses.txt", "objects.csv"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One run at a time writes into a folder. The lock ends with its process, however that ends."""
    (folder / STATE_FOLDER).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / STATE_FOLDER / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("Waiting for another run that writes into %s.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def check_names(old: Manifest, names: Iterable[str]) -> None:
    """Raise SpflowError if writing any of these names would replace a file of the user's."""
    recorded = _recorded(old)
    for name in names:
        if not (name in recorded and _is_wreck(old.folder / name)):
            check_replaceable(old.folder / name)


def clear(old: Manifest, new: Manifest) -> list[str]:
    """Delete what earlier runs left that `new` does not vouch for. Gives the flow files of unknown origin."""
    folder, planned = new.folder, set(new.header["files"])
    vouched = {step.file for step in new.steps}
    if "inputs" in new.header:
        vouched |= {POSES, OBJECTS, *new.header["maps"]}
    recorded = _recorded(old) | {POSES, OBJECTS} | set(old.header.get("maps", ()))
    strays = []
    for path in sorted(folder.iterdir()):
        if is_draft(path) or (path.name in recorded and _is_wreck(path)):
            path.unlink()
        elif path.name in vouched or not is_ours(path):
            continue
        elif path.name in recorded or path.name in planned:
            path.unlink()
        elif path.suffix.lower() in FLOW_FORMATS.values():
            strays.append(path.name)
    for path in (folder / STATE_FOLDER).iterdir():
        if is_draft(path) or path.suffix == ".json":
            path.unlink()
    return strays


def write_text(path: Path, text: str) -> None:
    """Write a log's table unless it is there already. A .txt has no room for a mark, so a copy is kept."""
    content = text.encode()
    check_replaceable(path)
    if path.is_file() and path.read_bytes() == content:
        return
    path.unlink(missing_ok=True)
    for place in [path.parent / STATE_FOLDER / path.name] * (path.suffix == ".txt") + [path]:
        with replacing(place) as draft:
            draft.write_bytes(content)


def _recorded(manifest: Manifest) -> set[str]:
    """The flow files of earlier runs. Release 0.1 kept a NAME.json for each."""
    records = (manifest.folder / STATE_FOLDER).glob("*.json")
    return {*manifest.header.get("files", ()), *(record.stem for record in records)}


def _is_wreck(path: Path) -> bool:
    """Where we left an .npz, something that is no archive at all is our file, damaged."""
    return path.suffix == ".npz" and path.is_file() and not is_zipfile(path)
