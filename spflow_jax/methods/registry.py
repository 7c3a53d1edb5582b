"""Every way to get flow, by name. Each is imported only when it is chosen."""

from pathlib import Path

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.methods.protocol import ScanMethod
from spflow_jax.plugins import resolve
from spflow_jax.types import FlowMethod

Method = FlowMethod | ScanMethod

METHODS = {
    "rigid": "spflow_jax.methods.rigid.pipeline.rigid_motion",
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


def find_method(method: str | Method | None, checkpoint: str | Path | None, axes: str | None) -> Method:
    """The method that the options ask for, for clouds in the frame `axes`. A method stands for itself."""
    if method is not None and not isinstance(method, str):
        return method
    name = method_name(method, checkpoint)
    found = resolve(METHODS.get(name, name), "method")
    if not (callable(found) or isinstance(found, ScanMethod)):
        raise SpflowError(f"The method '{name}' is not a function from two clouds to their flow.")
    return found(checkpoint, axes) if name == "network" else found
