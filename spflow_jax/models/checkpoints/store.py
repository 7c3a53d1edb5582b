"""A run's orbax checkpoints: `checkpoints/STEP/` holds `variables`, `optimizer` and `description`."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint.checkpoint_managers import LatestN

from spflow_jax.errors import SpflowError
from spflow_jax.models.checkpoints.network import Network, parse_description

_FOLDER = "checkpoints"


def saved_steps(run: Path) -> list[Path]:
    """The folders of finished checkpoints, oldest first. Orbax gives a folder its number last."""
    found = (folder for folder in (run / _FOLDER).glob("*") if folder.name.isdecimal())
    return sorted(found, key=lambda folder: int(folder.name))


class Saver:
    """Saves in the background, for the one trainer that holds the run's lock.

    Opening it clears away what a killed save left. It keeps the newest `keep` checkpoints, or all with None.
    """

    def __init__(self, run: Path, keep: int | None) -> None:
        options = ocp.CheckpointManagerOptions(
            preservation_policy=LatestN(keep), cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(run.resolve() / _FOLDER, options=options)
        self._step = 0

    def save(self, step: int, network: Network, optimizer: Any, run: dict[str, Any]) -> None:
        """Start a save, once the one before has ended. The next `save` or `close` reports its failure."""
        # NumPy arrays carry no device layout, and are the only pmap outputs that several hosts can save.
        trees = jax.device_get({"variables": network.variables, "optimizer": jax.tree.leaves(optimizer)})
        checksums = {item: _checksum(tree) for item, tree in trees.items()}
        items = {item: ocp.args.StandardSave(tree) for item, tree in trees.items()}
        description = ocp.args.JsonSave({**network.description(), "checksums": checksums, "run": run})
        with self._reporting_failure():
            self._manager.wait_until_finished()
            self._step = step
            self._manager.save(step, args=ocp.args.Composite(description=description, **items), force=True)

    def close(self) -> None:
        with self._reporting_failure():
            self._manager.close()

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
            cause = "the disk is full" if "No space left" in str(error) else _first_line(error)
            raise SpflowError(
                f"Could not save step {self._step} in {self._manager.directory}: {cause}. Earlier "
                "checkpoints are intact; the same command resumes from the newest."
            ) from error


def read_description(folder: Path) -> dict[str, Any]:
    with _reporting_damage(folder):
        return parse_description((folder / "description" / "metadata").read_text(), folder)


def read_item(folder: Path, item: str) -> Any:
    expected = read_description(folder)["checksums"][item]
    with _reporting_damage(folder), ocp.PyTreeCheckpointer() as checkpointer:
        tree = checkpointer.restore(folder.resolve() / item)
        if _checksum(tree) != expected:
            raise ValueError("its checksum does not match")
    return tree


def read_network(path: Path) -> Network:
    """From a run's folder, its `checkpoints` folder or one step's folder."""
    steps = (
        [path]
        if (path / "description").is_dir()
        else saved_steps(path.parent if path.name == _FOLDER else path)
    )
    if not steps:
        raise SpflowError(
            f"{path} holds no checkpoint. Give the `output` folder of a run that has saved one."
        )
    return Network.described(read_description(steps[-1]), read_item(steps[-1], "variables"))


def _checksum(tree: Any) -> int:
    return zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:200]


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except SpflowError:
        raise
    except Exception as error:  # Orbax raises bare Exceptions for unreadable arrays.
        earlier = [step for step in saved_steps(folder.parent.parent) if step.name != folder.name]
        remedy = f"use step {earlier[-1].name}" if earlier else "start again"
        raise SpflowError(
            f"The checkpoint {folder} is damaged ({_first_line(error)}). "
            f"Move it out of {folder.parent} to {remedy}."
        ) from error
