"""From a config to a data set, building it if need be. Our builders and users' are found alike, by name."""

from collections.abc import Sequence
from typing import Any

from spflow_jax.data.config import DATASETS, SPLITS, WHOLE_LOGS, DatasetConfig
from spflow_jax.data.dataset import Dataset, Teacher
from spflow_jax.data.selection import Selection
from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.plugins import resolve


def splits(config: DatasetConfig) -> tuple[str, ...]:
    """The names of the splits that the raw files at hand hold. Nothing is built."""
    return tuple(_builder(config).find_splits(config))


def load(
    config: DatasetConfig,
    split: str | None = None,
    teacher: Teacher | None = None,
    *,
    limit: int | None = None,
    scenes: Sequence[str] = (),
) -> Dataset:
    """One split, built first unless the cache holds it for this very content and these options.

    Args:
        config: The data set, its raw files and its options.
        split: "train", "validation" or "test". By default the one that is scored: the test split, or the
            training split where only that is at hand.
        teacher: The function that `config.teacher` names.
        limit: Build only this many pairs, spread evenly over the split.
        scenes: Build only the pairs of these names.
    """
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if config.teacher is not None and teacher is None:
        raise SpflowError(
            f"data.teacher is '{config.teacher}': load it with spflow_jax.training.distillation.load_dataset."
        )
    builder = _builder(config)
    found = builder.find_splits(config)
    split = split or ("test" if "test" in found else "train")
    if split not in found:
        place = f" in {config.raw}" if config.raw else ""
        can_hold_out = split == "validation" and "train" in found
        remedy = " Set data.holdout to the number of training pairs to set aside." if can_hold_out else ""
        raise SpflowError(
            f"The data set '{config.name}'{place} has no {split} split, only: {', '.join(found)}.{remedy}"
        )
    # Only training reads a teacher's labels, so other splits are spared the wait.
    teacher = teacher if config.teacher and split == "train" else None
    return builder.open_split(config, split, found[split], teacher, Selection(limit, tuple(scenes)))


def _builder(config: DatasetConfig) -> Any:
    builder = resolve((DATASETS | WHOLE_LOGS).get(config.name, config.name), "data set")
    if not all(hasattr(builder, method) for method in ("find_splits", "open_split")):
        raise SpflowError(f"'{config.name}' is not a data set. Name a subclass of tfds_builders.PairBuilder.")
    return builder
