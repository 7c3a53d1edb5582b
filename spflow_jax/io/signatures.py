"""Telling whether files have changed."""

import hashlib
from pathlib import Path


def signature(path: str | Path) -> str:
    """A digest of a file's bytes, or of the names and bytes of a folder's files. Dates play no part."""
    path = Path(path)
    if path.is_dir():
        listing = [(child.name, signature(child)) for child in sorted(path.iterdir())]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
