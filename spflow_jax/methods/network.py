"""A trained network as a flow method, for clouds of any size in any frame."""

import logging
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from spflow_jax.axes import conversion, guess_axes
from spflow_jax.geometry.ego_motion import dominant_motion
from spflow_jax.geometry.ground import find_ground
from spflow_jax.io.signatures import signature
from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion, flow_motion
from spflow_jax.methods.sweep_flow import sweep_method
from spflow_jax.methods.sweep_pair import is_sweep
from spflow_jax.models.checkpoints import load_checkpoint
from spflow_jax.models.checkpoints.network import SHIPPED_SWEEP_WEIGHTS, SHIPPED_WEIGHTS, Network
from spflow_jax.models.passes import Predictor
from spflow_jax.models.protocol import build_network
from spflow_jax.models.sweep_flow.network import is_sweep_flow
from spflow_jax.types import Cloud, FlowMethod, Vectors

Mask = Bool[np.ndarray, "_"]

_log = logging.getLogger(__name__)
_LEAST_GROUND = 0.1  # Of the points, for a cloud to count as a whole sweep.
_LEAST_REACH = 40.0  # Metres.
_MAP_DISTANCE = 1000.0  # Metres. Coordinates beyond it are a map's, which training moves to the origin.


def load_network(checkpoint: str | Path | None, axes: str | None = None) -> FlowMethod | ScanMethod:
    """Without a checkpoint, the shipped weights: SweepFlow for LiDAR sweeps, FlowNet3D for other clouds.

    `axes` is the frame of the clouds to come, which SweepFlow does not need. By default it is the frame of a
    checkpoint's data; the shipped FlowNet3D guesses it from each source.
    """
    path = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
    return _load_once(path, axes, signature(path) if path and path.exists() else None)


@lru_cache(maxsize=4)
def _load_once(checkpoint: Path | None, axes: str | None, _signature: str | None) -> FlowMethod | ScanMethod:
    """A loop over pairs names the same checkpoint each time, which is read again only if its files change."""
    if checkpoint is None:
        return _shipped(axes)
    network = load_checkpoint(checkpoint)
    if is_sweep_flow(network.config):
        return sweep_method(network)
    if axes is None and network.axes is not None:
        axes = network.data_axes or network.axes
        _log.info("Taking the clouds to have the axes '%s' of the network's training data.", axes)
    return network_method(network, axes)


def _shipped(axes: str | None) -> ScanMethod:
    for_sweeps, network = (
        sweep_method(load_checkpoint(SHIPPED_SWEEP_WEIGHTS)),
        load_checkpoint(SHIPPED_WEIGHTS),
    )
    network = replace(network, variables=jax.device_put(network.variables))

    def for_others(source: Cloud, target: Cloud) -> Vectors:
        return network_method(network, axes or guess_axes(source.points))(source, target)

    def solve(pair: ScanPair) -> SceneMotion:
        # Things may fly over a floor. They stay on it where the scene spreads out along it.
        on_the_ground = pair.source.is_level and is_sweep(pair.source)
        return for_sweeps.solve(pair) if on_the_ground else flow_motion(for_others, pair)

    return ScanMethod(solve)


def network_method(network: Network, axes: str | None = None) -> FlowMethod:
    """A function from two clouds, in metres in the frame `axes`, to the source's (n, 3) flow in that frame.

    Further keyword arguments of that function, such as `dt`, reach a network that has its own `predict`.
    """
    to_trained = conversion(axes, network.axes) if axes and network.axes else np.eye(3, dtype=np.float32)
    module, network = (
        build_network(network.config),
        replace(network, variables=jax.device_put(network.variables)),
    )
    predictor = Predictor(network.variables, network.config, network.points)

    def predict(source: Cloud, target: Cloud, **context: Any) -> Vectors:
        if hasattr(module, "predict"):
            turned = (
                cloud._replace(
                    points=cloud.points @ to_trained,
                    normals=None if cloud.normals is None else cloud.normals @ to_trained,
                )
                for cloud in (source, target)
            )
            return module.predict(network, *turned, **context) @ to_trained.T
        # A network may read absolute coordinates, so the origin is where training had it.
        origin = source.points.mean(axis=0, dtype=np.float64)
        origin *= network.centred or np.abs(origin).max() > _MAP_DISTANCE
        start, goal = (
            ((cloud.points - origin) @ to_trained).astype(np.float32) for cloud in (source, target)
        )
        shown = _standing_near(start, goal) if len(start) > network.points else None
        if shown is None:
            return predictor.flow(start, goal) @ to_trained.T
        own = start[shown[0]]
        found = predictor.flow(own, goal[shown[1]])
        flow = dominant_motion(own, found).flow(start).astype(np.float32)
        flow[shown[0]] = found
        return flow @ to_trained.T

    return predict


def _standing_near(source: Vectors, target: Vectors) -> tuple[Mask, Mask] | None:
    """For whole sweeps, the part that networks train on. Ground and far points get the ego motion."""
    ground = find_ground(source)
    if ground.mean() < _LEAST_GROUND:
        return None
    middle = np.median(source, axis=0)
    own, other = (np.linalg.norm(points - middle, axis=1) for points in (source, target))
    reach = max(_LEAST_REACH, np.quantile(own, 0.9))
    shown = ~ground & (own < reach), ~find_ground(target) & (other < reach)
    return shown if shown[0].any() and shown[1].any() else None
