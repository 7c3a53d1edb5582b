"""The record, in a folder of results, of what each file there was made from."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.io.ownership import STATE_FOLDER

_VERSION = 1


class Step(NamedTuple):
    """One pair of scans. `source`, `target` and `skipped` count the log's scans from 0."""

    number: int
    source: int
    target: int
    name: str
    time: float
    file: str
    signature: str
    """Of the flow file."""
    seen: int
    """How many of the log's scans the result depends on."""
    inputs: str
    """A digest of those scans and of the settings."""
    skipped: list[int]
    """The bad scans that the estimator was led past."""
    bookmark: str
    """The signature of the file that holds the estimator's state after this step."""
    pose: list[list[float]] | None
    """The source's, if one was given."""
    ego_motion: list[list[float]]
    poor_fit: bool
    up: list[float] | None
    objects: Float[np.ndarray, "objects 20"]
    """The numbers of each `MovingObject`, then how many points it has."""


@dataclass
class Manifest:
    """One JSON line of header, then one for each step, so that a step costs the same in any log.

    The header holds `files`, the flow files that the run may write; `log` and `reading`, which open its
    scans; `scale`, `axes` and `compact`; and, once the run has ended, `inputs` and `maps`.
    """

    folder: Path
    header: dict[str, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.folder / STATE_FOLDER / "manifest.jsonl"

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        """What is recorded, up to the line that a killed run left unfinished. It may be nothing."""
        manifest = cls(folder)
        with suppress(FileNotFoundError, ValueError, TypeError), manifest.path.open("rb") as lines:
            manifest.header = dict(json.loads(lines.readline()))
            for line in lines:
                step = Step(**json.loads(line))
                manifest._place(step._replace(objects=np.array(step.objects)))
        if manifest.header.pop("version", 0) > _VERSION:
            raise SpflowError(f"{folder} holds results of a newer spflow-jax. Upgrade to use them.")
        return manifest

    def save(self) -> None:
        with replacing(self.path) as draft, draft.open("w") as lines:
            lines.write(_line({"version": _VERSION, **self.header}))
            lines.writelines(_line(step._asdict()) for step in self.steps)

    def append(self, step: Step) -> None:
        """Record a new step, or one that was made again."""
        with self.path.open("a") as lines:
            lines.write(_line(step._asdict()))
        self._place(step)

    def _place(self, step: Step) -> None:
        self.steps[step.number : step.number + 1] = [step]


def bookmark_path(folder: Path, number: int) -> Path:
    """Bookmarks are large and seldom read, so they stay out of the manifest, and out of memory."""
    return folder / STATE_FOLDER / "bookmarks" / f"{number}.json"


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record, default=np.ndarray.tolist) + "\n"
