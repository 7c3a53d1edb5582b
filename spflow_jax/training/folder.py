"""A run's folder: who may write to it, and which settings may resume it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from flax.traverse_util import flatten_dict
from pydantic import TypeAdapter

from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.training.config import RunConfig

_HEADER = "# Every setting of this run, written by spflow-jax.\n"
# These change how long a run lasts, where things lie or what is recorded. The data itself is fingerprinted.
_FREE_ON_RESUME = (
    "output",
    "data.raw",
    "model.passes",
    "model.scenery_tolerance",
    "train.epochs",
    "train.steps",
    "train.init_from",
    "train.log_every",
    "train.checkpoint_every",
    "train.profile_steps",
    "validation.",
    "hosts.",
)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder for this run. The system drops the lock when the process dies."""
    settings = folder / "config.yaml"
    if not (settings.is_file() and settings.read_bytes().startswith(_HEADER.encode())):
        # A user's edit may have taken the header, but then the run's checkpoints are there.
        ours = any(folder.glob("checkpoints/*/description"))
        for name in (
            () if ours else ("config.yaml", "metrics.jsonl", "checkpoints", "best.npz", "picture.png")
        ):
            if (folder / name).exists():
                raise SpflowError(
                    f"{folder / name} is not from a training run and would be lost. Set another `output`."
                )
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SpflowError(f"Another run is training in {folder}. Stop it, or set another `output`.") from None
    try:
        yield
    finally:
        lock.release()


def write_config(folder: Path, config: RunConfig) -> None:
    with replacing(folder / "config.yaml") as draft:
        draft.write_text(_HEADER + yaml.safe_dump(asdict(config), sort_keys=False, default_flow_style=None))


def check_resumable(folder: Path, saved: dict[str, Any], config: RunConfig, fingerprint: str) -> None:
    """Refuse to continue a run with other settings or data: the result would be neither run."""
    earlier = TypeAdapter(RunConfig).validate_python(saved["config"])
    before, now = (flatten_dict(asdict(settings), sep=".") for settings in (earlier, config))
    changes = [
        f"{key} was {before[key]} and is now {now[key]}"
        for key in now
        if before[key] != now[key] and not key.startswith(_FREE_ON_RESUME)
    ]
    if not changes and saved["fingerprint"] != fingerprint:
        changes = ["the training data has changed"]
    if changes:
        listed = "; ".join(changes[:3]) + (f"; and {len(changes) - 3} more" if len(changes) > 3 else "")
        raise SpflowError(
            f"The run in {folder} cannot be resumed: {listed}. Set another `output`, "
            f"with train.init_from={folder} to start from its weights."
        )
