"""Random changes to a pair that keep its flow right."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from spflow_jax.axes import basis
from spflow_jax.constraints import NonNegative, Share
from spflow_jax.types import Cloud, Pair, Vectors


@dataclass(frozen=True)
class AugmentationConfig:
    """Angles are in degrees. Each change is drawn uniformly up to its limit; the defaults change nothing."""

    reverse: Share = 0.0  # The chance of swapping source and target. Not for pairs with stored labels.
    mirror: Share = 0.0  # The chance of swapping left and right.
    turn: NonNegative = 0.0  # Of both clouds, about the vertical.
    zoom: Share = 0.0  # Of both clouds, as a share of their size.
    # These move the target alone, as if the sensor had moved otherwise.
    shift: tuple[NonNegative, NonNegative, NonNegative] = (0.0, 0.0, 0.0)  # Metres forward, left and up.
    tilt: tuple[NonNegative, NonNegative, NonNegative] = (0.0, 0.0, 0.0)  # Roll, pitch and yaw.
    # The chance of moving the source most of the way along its stored labels, as an earlier pass would.
    prewarp: Share = 0.0


def augment(pair: Pair, axes: str, config: AugmentationConfig, rng: np.random.Generator) -> Pair:
    """A random variant of a pair, in metres in the frame `axes`. Its flow, if any, changes to match."""
    if config == AugmentationConfig():
        return pair
    source, target, flow = pair
    if rng.random() < config.reverse and flow is None:
        source, target = target, source
    frame = basis(axes)
    mirror = np.diag([1, -1 if rng.random() < config.mirror else 1, 1])
    turn = Rotation.from_euler("z", config.turn * rng.uniform(-1, 1), degrees=True).as_matrix()
    tilt = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * config.tilt, degrees=True).as_matrix()
    zoom = 1 + config.zoom * rng.uniform(-1, 1)
    both, later = frame @ mirror @ turn @ frame.T, frame @ tilt @ mirror @ turn @ frame.T
    shift = rng.uniform(-1, 1, 3) * config.shift @ frame.T

    moved = transform(source, both, zoom, np.zeros(3))
    if flow is not None:
        flow = transform(Cloud(source.points + flow), later, zoom, shift).points - moved.points
        if config.prewarp and rng.random() < config.prewarp:
            left = _remainder(moved.points, flow, rng)
            moved, flow = moved._replace(points=moved.points + (flow - left)), left
    return Pair(moved, transform(target, later, zoom, shift), flow)


def _remainder(points: Vectors, flow: Vectors, rng: np.random.Generator) -> Vectors:
    """What a pass might leave to do: some of the scene's motion, more of the objects', and a smooth error."""
    centred = np.column_stack([points - points.mean(axis=0), np.ones(len(points))])
    common = centred @ np.linalg.lstsq(centred, flow, rcond=1e-3)[0]
    waves = np.sin(points @ rng.normal(0, 0.25, (3, 4)) + rng.uniform(0, 2 * np.pi, 4))
    error = waves @ rng.normal(0, rng.uniform(0, 0.1), (4, 3))
    left = rng.normal(0.05, 0.15) * common + rng.uniform(-0.1, 1) * (flow - common) + error
    return left.astype(np.float32)


def transform(
    cloud: Cloud, rotation: Float[np.ndarray, "3 3"], zoom: float, shift: Float[np.ndarray, "3"]
) -> Cloud:
    """The cloud with the points `zoom * points @ rotation + shift`, and normals to match, in float32."""
    points = (cloud.points @ (zoom * rotation) + shift).astype(np.float32)
    normals = None if cloud.normals is None else (cloud.normals @ rotation).astype(np.float32)
    return Cloud(points, normals, cloud.colors)
