"""Every way to get flow, by name. Each is imported only when it is chosen."""

from pathlib import Path

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.plugins import resolve
from spflow_jax.types import FlowMethod

METHODS = {
    "rigid": "spflow_jax.methods.rigid.pipeline.fit_scene",
    "network": "spflow_jax.methods.network.load_network",
    "plga": "spflow_jax.labels.pairs.plga_flow",
    "icp": "spflow_jax.methods.baselines.icp.icp_flow",
    "fgr": "spflow_jax.methods.baselines.fgr.fgr_flow",
    "cpd": "spflow_jax.methods.baselines.cpd.cpd_flow",
    "zero": "spflow_jax.methods.baselines.zero.zero_flow",
}


def method_name(method: str | None, checkpoint: str | Path | None) -> str:
    """The method that a user's two options ask for: a checkpoint alone implies `network`."""
    name = method or ("rigid" if checkpoint is None else "network")
    if name not in METHODS and "." not in name:
        raise unknown_name("method", name, METHODS)
    if checkpoint is not None and name != "network":
        raise SpflowError(f"The method '{name}' takes no checkpoint. Leave one of the two out.")
    return name


def find_method(name: str, checkpoint: str | Path | None, axes: str | None) -> FlowMethod:
    """The function behind a name, for clouds in the frame `axes`. Only a network depends on the frame."""
    found = resolve(METHODS.get(name, name), "method")
    return found(checkpoint, axes) if name == "network" else found
