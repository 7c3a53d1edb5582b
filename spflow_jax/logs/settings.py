"""What to do with each log: the options of `estimate_log`, in a form that travels to workers."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from spflow_jax.io.flows import flow_suffix
from spflow_jax.io.signatures import signature
from spflow_jax.logs.stream import Stream
from spflow_jax.methods.registry import METHODS
from spflow_jax.plugins import resolve


@dataclass(frozen=True)
class Settings:
    """`estimating` has keyword arguments of `estimate`, and `reading` those of `open_log`."""

    estimating: dict[str, Any]
    reading: dict[str, Any]
    format: str

    @property
    def scale(self) -> float:
        return self.reading["scale"]

    def check(self) -> None:
        """A wrong option stops the run at once, before any file is touched."""
        flow_suffix(self.format)
        Stream(**self.estimating)

    def description(self) -> str:
        """All that a result depends on but the scans, their times and their poses."""
        facts = {**self.estimating, "format": self.format, "columns": self.reading["columns"]}
        if facts["checkpoint"]:
            facts["checkpoint"] = signature(facts["checkpoint"])
        if facts["method"] not in METHODS:
            with suppress(TypeError, OSError):  # It may have no source file.
                facts["code"] = signature(inspect.getfile(resolve(facts["method"], "method")))
        with suppress(metadata.PackageNotFoundError):
            facts["release"] = metadata.version("spflow-jax")
        return ascii(sorted(facts.items()))


def anywhere(path: str | Path | None, exists: Callable[[Path], bool] = Path.is_file) -> str | None:
    """A file's absolute path, for workers with another working folder. Other names, such as topics, stay."""
    return None if path is None else os.fspath(Path(path).absolute() if exists(Path(path)) else path)
