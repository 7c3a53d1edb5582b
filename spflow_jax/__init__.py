"""Self-supervised scene flow for point clouds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spflow_jax.errors import SpflowError as SpflowError
    from spflow_jax.estimation import estimate as estimate
    from spflow_jax.io.clouds import read_cloud as read_cloud
    from spflow_jax.labels.pairs import pseudo_labels as pseudo_labels
    from spflow_jax.types import Cloud as Cloud

# Names resolve on first use, so that `spflow --help` and reading a file do not wait for JAX.
_HOMES = {
    "Cloud": "types",
    "SpflowError": "errors",
    "estimate": "estimation",
    "pseudo_labels": "labels.pairs",
    "read_cloud": "io.clouds",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
