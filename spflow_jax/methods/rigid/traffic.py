"""Telling the static scene from traffic that keeps pace with the sensor. Only the roadside can."""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.matching import match
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.geometry.surfels import move_surfels
from spflow_jax.methods.rigid.ego_fit import FEWEST_WITNESSES, SEARCH_SCALES, Sample, Weights, voted_motions
from spflow_jax.methods.rigid.scan import Scan

_ROAD = 8.0  # Metres to either side within which traffic may fill the view.


def off_road(scan: Scan, way: Float[np.ndarray, "3"]) -> Bool[np.ndarray, "surfels"]:
    """The surfels too far to the side of a sensor that travels this `way` to be traffic beside it."""
    if scan.view is None or scan.up is None or np.linalg.norm(way) < 0.3:
        return np.zeros(len(scan.areas), bool)
    offsets = scan.surface.points - scan.sensor
    return np.asarray(np.abs(offsets @ np.cross(scan.up, way)) > _ROAD * np.linalg.norm(way))


def lead_off_road(source: Scan, target: Scan, first: RigidTransform, second: RigidTransform) -> float:
    """How many more 2 m voxels at the roadside the first motion explains than the second."""
    aside = off_road(source, first.translation - second.translation)
    rows = aside & source.non_ground & ~source.surface.vague
    return float(
        source.areas[rows] @ (_costs(source, rows, target, second) - _costs(source, rows, target, first))
    )


def is_traffic(source: Scan, target: Scan, halt: RigidTransform, expected: RigidTransform) -> bool:
    """Whether a halt shows only on the road, though the sensor can see beyond it."""
    sees_beyond = np.count_nonzero(off_road(source, expected.translation)) > 10 * FEWEST_WITNESSES
    return bool(sees_beyond and lead_off_road(source, target, halt, expected) < 3)


def passing_roadside(source: Scan, target: Scan, reach: float) -> tuple[RigidTransform, list[Weights]] | None:
    """For a sensor that seems to stand, the motion that the roadside shows, and its surfels' weights."""
    still, scans = RigidTransform.identity(), (source, target)
    misfits = [np.zeros(len(scan.areas)) for scan in scans]
    for weights, scan, other in zip(misfits, scans, scans[::-1], strict=True):
        rows = scan.non_ground & ~scan.surface.vague
        weights[rows] = scan.areas[rows] * (_costs(scan, rows, other, still) > 0.5)
    for start in voted_motions(source, target, misfits, still, reach, 2) if all(map(np.any, misfits)) else ():
        aside = [scan.ego_weights * (off_road(scan, start.translation) | scan.ground) for scan in scans]
        if all(map(np.any, aside)):
            motion = Sample(source, target, aside, 250).fit(start, SEARCH_SCALES[8:]).motion
            if lead_off_road(source, target, motion, still) > 0.3:
                return motion, aside
    return None


def is_roadside_bare(scan: Scan) -> bool:
    """Whether beside some road through the sensor lies open ground, and nothing that faces along it."""
    surface = scan.surface
    crisp = scan.non_ground & ~surface.vague & (surface.thickness < 0.1)
    for angle in np.arange(8) * np.pi / 8:
        way = np.array([np.cos(angle), np.sin(angle), 0]) @ scan.upright.rotation
        aside = off_road(scan, way)
        facing = np.abs(surface.normals[aside & crisp] @ way) > 0.5
        if np.count_nonzero(facing) < FEWEST_WITNESSES < np.count_nonzero(aside & scan.ground) / 10:
            return True
    return False


def _costs(
    source: Scan, rows: Bool[np.ndarray, "surfels"], target: Scan, motion: RigidTransform
) -> Float[np.ndarray, "rows"]:
    moved = move_surfels(source.surface.surfels[rows], motion.matrix)
    return match(moved, target.surface.surfels, target.surface.tree, 0.05)[0]
