"""Checkpoints of the paper's authors: a PyTorch state dict of the published FlowNet3D."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from spflow_jax.errors import SpflowError
from spflow_jax.models.checkpoints.network import Network
from spflow_jax.models.checkpoints.state_dicts import read_state_dict
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.flownet3d import variable_shapes
from spflow_jax.models.protocol import Variables

# For each of our shared MLPs, the names of layer i's linear map and batch norm there.
_MLPS = {
    **{f"down_{n}": (f"sa{n + 1}.mlp_convs.{{}}", f"sa{n + 1}.mlp_bns.{{}}") for n in range(4)},
    **{f"up_{n}": (f"su{n + 1}.mlp1_convs.{{}}.0", f"su{n + 1}.mlp1_convs.{{}}.1") for n in range(3)},
    **{f"merge_{n}": (f"su{n + 1}.mlp2_convs.{{}}.0", f"su{n + 1}.mlp2_convs.{{}}.1") for n in range(3)},
    "embedding": ("fe_layer.mlp_convs.{}", "fe_layer.mlp_bns.{}"),
    "spread": ("fp.mlp_convs.{}", "fp.mlp_bns.{}"),
    "head": ("conv1", "bn1"),
}
_LINEAR = {"kernel": "weight", "bias": "bias"}
_NORM = {"scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}


def pytorch_name(path: tuple[str, ...]) -> str:
    """The state dict's key for one of our variables, such as ('params', 'head', 'layer0', 'scale')."""
    _, *modules, leaf = path
    if not modules:
        return f"conv2.{_LINEAR[leaf]}"
    linear, norm = (name.format(modules[1].removeprefix("layer")) for name in _MLPS[modules[0]])
    return f"{linear}.{_LINEAR[leaf]}" if leaf in _LINEAR else f"{norm}.{_NORM[leaf]}"


def variables_from_state_dict(state: Mapping[str, np.ndarray]) -> Variables:
    """The published FlowNet3D's variables, from arrays under the authors' names."""
    variables = {}
    for path, expected in flatten_dict(variable_shapes(ModelConfig())).items():
        name = pytorch_name(path)
        if name not in state:
            raise SpflowError(f"it has no '{name}'")
        array = state[name].squeeze().T  # Kernels there are (out, in, 1[, 1]).
        if array.shape != expected.shape:
            raise SpflowError(f"its '{name}' has shape {tuple(state[name].shape)}")
        variables[path] = array.astype(np.float32)
    return unflatten_dict(variables)


def read_pytorch(path: Path) -> Network:
    """Only tensors are read: a file that holds code is refused. It records no axes or cloud size."""
    try:
        # DataParallel saves every key under "module.".
        state = {name.removeprefix("module."): array for name, array in read_state_dict(path).items()}
    except Exception as error:  # The errors for a foreign file share no narrower class.
        raise SpflowError(
            f"{path} is damaged, or holds something other than a state dict of tensors."
        ) from error
    try:
        return Network(variables_from_state_dict(state), ModelConfig(), axes=None, points=8192)
    except SpflowError as error:
        raise SpflowError(f"{path} is not the published FlowNet3D: {error}.") from error
