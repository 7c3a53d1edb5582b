"""The settings of the `rigid` method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RigidConfig:
    """Lengths are in metres and times in seconds. Costs are in surfels: one that fits nothing costs 1."""

    voxel_size: float = 0.1
    surfels: int = 16_000  # Off the ground. Beyond this, high and crowded parts get larger voxels.
    object_speed: float = 40.0  # The fastest object, beyond the ego motion.
    sensor_speed: float = 50.0
    window: float = 0.5  # How far before and after a pair other scans of a log are consulted.
    memory: float = 1.0  # How long an unseen object keeps its id.
    searches: int = 20  # Segments in a pass, besides those that tracks expect. Twice that without tracks.
    segment_gap: float = 0.5  # Surfels this near belong to one segment.
    potts_weight: float = 0.3  # The cost of giving two touching surfels different motions.
    label_cost: float = 3.0  # The least cost of one more moving object.
    free_space_weight: float = 0.5  # The cost of calling a surfel static that another scan saw through.


DEFAULTS = RigidConfig()
