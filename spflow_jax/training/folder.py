"""A run's folder: who may write to it, and which settings may resume it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from flax.traverse_util import flatten_dict

from spflow_jax.data.dataset import Dataset
from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.models.checkpoints.network import package_version
from spflow_jax.training.config import RunConfig
from spflow_jax.training.config_files import RUN_HEADER, current_key

TEST_SCORES = "test_scores.json"
REPORT = "report.md", "report.png"
_FILES = ("config.yaml", "metrics.jsonl", "checkpoints", "best.npz", "picture.png", TEST_SCORES, *REPORT)
# These change how long a run lasts, where things lie or what is recorded. The data itself is fingerprinted.
_FREE_ON_RESUME = (
    "output",
    "data.raw",
    "model.passes",
    "model.static_tolerance",
    "train.epochs",
    "train.steps",
    "train.init_from",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.host_searches",
    "train.profile_steps",
    "validation.",
    "hosts.",
)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder for this run. The system drops the lock when the process dies."""
    settings = folder / "config.yaml"
    if not (settings.is_file() and settings.read_bytes().startswith(RUN_HEADER.encode())):
        # A user's edit may have taken the header, but then the run's checkpoints are there.
        ours = any(folder.glob("checkpoints/*/description"))
        for name in () if ours else _FILES:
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
    """Every setting and this program's version, in a file that works as `--config`."""
    settings = yaml.safe_dump(asdict(config), sort_keys=False, default_flow_style=None)
    with replacing(folder / "config.yaml") as draft:
        draft.write_text(f"{RUN_HEADER}# Version: {package_version()}\n{settings}")


def check_resumable(folder: Path, saved: dict[str, Any], config: RunConfig, dataset: Dataset) -> None:
    """Refuse to continue a run with other settings or data: the result would be neither run."""
    # As plain values, so that nothing which a checkpoint names is imported. Newer keys had their defaults.
    defaults, stored, now = (
        flatten_dict(json.loads(json.dumps(settings)), sep=".")
        for settings in (asdict(RunConfig()), saved["config"], asdict(config))
    )
    before = defaults | {current_key(key): value for key, value in stored.items()}
    changes = [
        f"{key} was {before.get(key, 'not set')} and is now {now.get(key, 'not set')}"
        for key in now | before
        if before.get(key) != now.get(key) and not key.startswith(_FREE_ON_RESUME)
    ]
    if not changes and not dataset.has_fingerprint(saved["fingerprint"]):
        changes = ["the training data has changed"]
    if changes:
        listed = "; ".join(changes[:3]) + (f"; and {len(changes) - 3} more" if len(changes) > 3 else "")
        raise SpflowError(
            f"The run in {folder} cannot be resumed: {listed}. Continue it as it was with --config "
            f"{folder / 'config.yaml'}, or set another `output`, with train.init_from={folder} to start from "
            "its weights."
        )
