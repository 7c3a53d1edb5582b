"""A trained network with all that is needed to apply it, and its single-file form."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import TypeAdapter

from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import Variables

FORMAT_VERSION = 1
SHIPPED_WEIGHTS = Path(__file__).parents[2] / "weights" / "synthetic.npz"


@dataclass(frozen=True)
class Network:
    variables: Variables
    config: ModelConfig
    axes: str | None  # The frame it was trained in. Without one, clouds are taken as they come.
    points: int  # The cloud size it was trained on.
    data_axes: str | None = None  # Its training data's own frame, which fine-tuning turns into `axes`.

    def description(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "model": asdict(self.config),
            "axes": self.axes,
            "points": self.points,
            "data_axes": self.data_axes,
        }

    @classmethod
    def described(cls, description: dict[str, Any], variables: Variables) -> "Network":
        config = TypeAdapter(ModelConfig).validate_python(description["model"])
        return cls(
            variables, config, description["axes"], description["points"], description.get("data_axes")
        )


def parse_description(text: str, path: Path) -> dict[str, Any]:
    description = json.loads(text)
    if description["format"] > FORMAT_VERSION:
        raise SpflowError(
            f"{path} has checkpoint format {description['format']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade spflow-jax."
        )
    return description


def write_weights(path: Path, network: Network) -> None:
    arrays = {name: np.asarray(array) for name, array in flatten_dict(network.variables, sep="/").items()}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, description=json.dumps(network.description()), allow_pickle=False, **arrays)


def read_weights(path: Path) -> Network:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            description = parse_description(str(stored["description"]), path)
            arrays = {name: stored[name].astype(np.float32) for name in stored if name != "description"}
        return Network.described(description, unflatten_dict(arrays, sep="/"))
    except SpflowError:
        raise
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SpflowError(f"{path} is damaged, or is not a weights file of spflow-jax.") from error
