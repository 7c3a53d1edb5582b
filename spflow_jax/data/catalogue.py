"""From a config to a data set, building it if need be."""

from pkgutil import resolve_name

from spflow_jax.data.config import DATASETS, SPLITS, DatasetConfig
from spflow_jax.data.dataset import Dataset, Teacher
from spflow_jax.errors import SpflowError, unknown_name


def splits(config: DatasetConfig) -> tuple[str, ...]:
    """The splits that the raw files at hand hold."""
    return tuple(resolve_name(DATASETS[config.name]).find_splits(config))


def load(config: DatasetConfig, split: str | None = None, teacher: Teacher | None = None) -> Dataset:
    """One split, built first unless the cache holds it for these very files and options.

    Without `split` it is the one that is scored: the test split, or the training split where only that is at
    hand. `teacher` is the function that `config.teacher` names.
    """
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if config.teacher is not None and teacher is None:
        raise SpflowError(
            f"data.teacher is '{config.teacher}': load it with spflow_jax.training.distillation.load_dataset."
        )
    builder_class = resolve_name(DATASETS[config.name])
    found = builder_class.find_splits(config)
    split = split or ("test" if "test" in found else "train")
    if split not in found:
        place = f" in {config.raw}" if config.raw else ""
        can_hold_out = split == "validation" and "train" in found
        remedy = " Set data.holdout to the number of training pairs to set aside." if can_hold_out else ""
        raise SpflowError(
            f"The data set '{config.name}'{place} has no {split} split, only: {', '.join(found)}.{remedy}"
        )
    # Only training reads a teacher's labels, so other splits are spared the wait.
    taught_by = teacher if config.teacher and split == "train" else None
    return builder_class(config, split, found[split], taught_by).open()
