"""Telling whether files have changed, without reading them."""

from pathlib import Path


def stamps(path: str | Path | None) -> list[str]:
    """Name, size and time of change of a file, or of every file in a folder."""
    files = [] if path is None else [Path(path), *sorted(Path(path).rglob("*"))]
    found = ((file.name, file.stat()) for file in files if file.is_file())
    return [f"{name} {stat.st_size} {stat.st_mtime_ns}" for name, stat in found]
