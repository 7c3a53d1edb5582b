"""Every way to get flow, by name. Each is imported only when it is chosen."""

from importlib import import_module
from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.types import Cloud, FlowMethod, Vectors

METHODS = ("rigid", "network", "plga", "icp", "fgr", "cpd", "zero")

_MODULES = {
    "rigid": "estimator.rigid",
    "plga": "labels.pairs",
    "icp": "registration.icp",
    "fgr": "registration.fgr",
    "cpd": "registration.cpd",
}


def zero_flow(source: Cloud, target: Cloud) -> Vectors:
    return np.zeros(source.points.shape, np.float32)


def method_name(method: str | None, checkpoint: str | Path | None) -> str:
    """The method that a user's two options ask for: a checkpoint alone implies `network`."""
    name = method or ("rigid" if checkpoint is None else "network")
    if name not in METHODS:
        raise unknown_name("method", name, METHODS)
    if checkpoint is not None and name != "network":
        raise SpflowError(f"The method '{name}' takes no checkpoint. Leave one of the two out.")
    return name


def load_method(
    method: str | None = None, checkpoint: str | Path | None = None, axes: str | None = None
) -> FlowMethod:
    """The chosen method, for clouds in the frame `axes`. Only a network depends on the frame."""
    name = method_name(method, checkpoint)
    if name == "zero":
        return zero_flow
    if name == "network":
        from spflow_jax.inference import load_network

        return load_network(checkpoint, axes)
    return getattr(import_module(f"spflow_jax.{_MODULES[name]}"), f"{name}_flow")
