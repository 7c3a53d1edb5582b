"""Trained networks on disk: orbax checkpoints, single weight files, and the authors' PyTorch files."""

from pathlib import Path

from spflow_jax.errors import SpflowError
from spflow_jax.models.checkpoints.network import Network, read_weights


def load_checkpoint(checkpoint: str | Path) -> Network:
    """The network in a run's folder (its newest step), one step's folder, a .npz file or a .pth file."""
    path = Path(checkpoint).expanduser()
    if path.is_dir():
        from spflow_jax.models.checkpoints.store import read_network

        return read_network(path)
    if not path.exists():
        raise SpflowError(
            f"The checkpoint {path} does not exist. Give a run's folder, or a .npz or .pth file."
        )
    if path.suffix.lower() == ".npz":
        return read_weights(path)
    from spflow_jax.models.checkpoints.pytorch import read_pytorch

    return read_pytorch(path)
