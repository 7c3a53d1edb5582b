"""What an estimate reports."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

MOVING_SPEED = 0.5  # Metres a second beyond the ego motion, as in Argoverse 2.
POOR_FIT = 0.4


class MovingObject(NamedTuple):
    """A moving object at the source's time, in the source's frame and units."""

    id: int
    centre: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]
    """Length, width and height of the box around the points that the scan shows of it."""
    rotation: Float[np.ndarray, "3 3"]
    """Its columns are the box's axes: along the velocity, to the left, and up."""
    velocity: Float[np.ndarray, "3"]
    """For each second, beyond the ego motion, along the source's axes."""


@dataclass(frozen=True)
class FlowEstimate:
    """One row for each row of the source, in its order, axes and units.

    A row with no return, or on the sensor's own vehicle, has NaN flow, False in the masks, object -1 and
    confidence 0.
    """

    flow: Float[np.ndarray, "n 3"]
    """Where each point has gone, minus where it was. The ego motion is included."""
    ego_motion: Float[np.ndarray, "4 4"]
    """Takes a static point from the source's frame to the target's."""
    residual_flow: Float[np.ndarray, "n 3"]
    """The flow that is left after the ego motion."""
    moving: Bool[np.ndarray, "n"]
    """The point's `velocity` is 0.5 m/s or more."""
    ground: Bool[np.ndarray, "n"]
    object_id: Int[np.ndarray, "n"]
    """0 for the static scene. Moving objects count from 1, and keep their ids along a log."""
    confidence: Float[np.ndarray, "n"]
    """From 0 to 1, and a half where an error of about 0.3 m is to be expected."""
    fit: float
    """From 0 to 1: how much better than chance the scene lands. 0 if the scans leave the ego motion open."""
    dt: float = 0.1
    """Seconds from the source to the target."""
    up: Float[np.ndarray, "3"] | None = None
    """The vertical in the source's frame, if the scan shows one."""
    deskewed: Float[np.ndarray, "n 3"] | None = None
    """With point times, where each point was at the scan's time stamp. The flow starts from there."""
    objects: tuple[MovingObject, ...] = ()

    @property
    def velocity(self) -> Float[np.ndarray, "n 3"]:
        """The residual flow for each second."""
        return self.residual_flow / np.float32(self.dt)

    @property
    def poor_fit(self) -> bool:
        """The scans seem not to show the same scene, or cannot show the motion. Do not trust the flow."""
        return self.fit < POOR_FIT
