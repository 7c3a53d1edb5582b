"""Argoverse 2's measures by class and speed. As in its evaluators, points are pooled over all pairs."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from spflow_jax.data.argoverse import CATEGORIES
from spflow_jax.data.dataset import Annotation
from spflow_jax.evaluation.metrics import point_errors
from spflow_jax.types import Vectors

# Speeds are in metres a sweep, beyond ego motion.
MOVING_FLOW = 0.05
_BUCKET_STARTS = np.linspace(0, 2, 51)

# Signs, cones, bollards and animals belong to none of these, and the bucketed measure leaves them out.
CLASSES = {
    "background": ("NONE",),
    "car": ("REGULAR_VEHICLE",),
    "other_vehicles": (
        "ARTICULATED_BUS", "BOX_TRUCK", "BUS", "LARGE_VEHICLE", "RAILED_VEHICLE", "SCHOOL_BUS", "TRUCK",
        "TRUCK_CAB", "VEHICULAR_TRAILER",
    ),
    "pedestrian": ("OFFICIAL_SIGNALER", "PEDESTRIAN", "STROLLER", "WHEELCHAIR"),
    "wheeled_vru": ("BICYCLE", "BICYCLIST", "MOTORCYCLE", "MOTORCYCLIST", "WHEELED_DEVICE", "WHEELED_RIDER"),
}  # fmt: skip


@dataclass(frozen=True)
class ClassScores:
    """None stands where no point was of the kind. A mean is over the kinds that had points."""

    three_way_epe: float | None
    moving_foreground_epe: float | None
    static_foreground_epe: float | None
    background_epe: float | None
    bucket_normalised_epe: float | None  # The mean over classes of the next field.
    moving_normalised_epe: dict[str, float | None]  # By class: error over speed, averaged over speed buckets.
    static_epe: dict[str, float | None]  # By class, in the slowest bucket.


class ClassTally:
    """Sums over any number of pairs, in constant memory."""

    def __init__(self) -> None:
        # Points, their error and their speed, by category, moving or not, and speed bucket.
        self._sums = np.zeros((3, len(CATEGORIES), 2, len(_BUCKET_STARTS)))

    def add(self, flow: Vectors, truth: Vectors, annotation: Annotation) -> None:
        """Count the scored points of one pair. Both flows are (n, 3), in metres, ego motion included."""
        scored = annotation.scored
        error = point_errors(flow[scored], truth[scored])[0]
        speed = point_errors(annotation.ego_flow[scored], truth[scored])[0]
        bucket = np.searchsorted(_BUCKET_STARTS, speed, side="right") - 1
        cell = (annotation.category[scored], (speed >= MOVING_FLOW).astype(int), bucket)
        for sums, values in zip(self._sums, (np.ones(len(error)), error, speed), strict=True):
            np.add.at(sums, cell, values)

    def scores(self) -> ClassScores:
        """Over every point added so far."""
        points, errors, _ = self._sums
        moving_foreground, static_foreground, background = np.s_[1:, 1], np.s_[1:, 0], np.s_[0, 0]
        three = [_ratio(errors[k], points[k]) for k in (moving_foreground, static_foreground, background)]
        moving, static = {}, {}
        for name, categories in CLASSES.items():
            points, errors, speeds = self._sums[:, [CATEGORIES.index(c) for c in categories]].sum(axis=(1, 2))
            static[name] = _ratio(errors[0], points[0])
            moving[name] = _mean(map(_ratio, errors[1:], speeds[1:]))
        return ClassScores(_mean(three), three[0], three[1], three[2], _mean(moving.values()), moving, static)


def _ratio(numerators: Float[np.ndarray, "..."], denominators: Float[np.ndarray, "..."]) -> float | None:
    return float(numerators.sum() / denominators.sum()) if denominators.any() else None


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None
