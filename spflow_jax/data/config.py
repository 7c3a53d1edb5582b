"""Which data set to read, and how to build it."""

from dataclasses import dataclass

from spflow_jax.axes import basis
from spflow_jax.errors import SpflowError, unknown_name

# The import path of each data set's builder.
DATASETS = {
    "synthetic": "tfds_builders.synthetic.SpflowSynthetic",
    "folder": "tfds_builders.folder.SpflowFolder",
    "ft3d_s": "tfds_builders.ft3d_s.SpflowFt3dS",
    "kitti_s": "tfds_builders.kitti_s.SpflowKittiS",
    "kitti_o": "tfds_builders.kitti_o.SpflowKittiO",
    "kitti_t": "tfds_builders.kitti_o.SpflowKittiT",
    "kitti_r": "tfds_builders.kitti_r.SpflowKittiR",
    "lidar_kitti": "tfds_builders.lidar_kitti.SpflowLidarKitti",
    "av2": "tfds_builders.av2.SpflowAv2",
}
SPLITS = ("train", "validation", "test")
SCENE_KINDS = ("mixed", "shapes", "street")
TEACHERS = ("rigid",)


@dataclass(frozen=True)
class DatasetConfig:
    name: str = "synthetic"
    raw: str | None = None  # The folder of raw files. `synthetic` needs none.
    holdout: int = 0  # This many pairs from the end of the training split become the validation split.
    stride: int = 1  # Keep every n-th pair.
    teacher: str | None = None  # Label each pair once, at build time, with this estimator.
    axes: str | None = None  # `folder`: where x, y and z point. Forward, left, up unless given.
    remove_ground: bool = True  # `folder`, and the training split of `av2`.
    scenes: int = 256  # `synthetic`: training scenes.
    kind: str = "mixed"  # `synthetic`: "shapes", "street", or both in turn.
    scene_points: int = 8192  # `synthetic`: points in each cloud.

    def __post_init__(self) -> None:
        if self.name not in DATASETS:
            raise unknown_name("data set", self.name, DATASETS)
        if self.kind not in SCENE_KINDS:
            raise unknown_name("kind of scene", self.kind, SCENE_KINDS)
        if self.teacher is not None and self.teacher not in TEACHERS:
            raise unknown_name("teacher", self.teacher, TEACHERS)
        if self.axes is not None:
            basis(self.axes)
        for option, least in {"holdout": 0, "stride": 1, "scenes": 1, "scene_points": 3}.items():
            if getattr(self, option) < least:
                raise SpflowError(f"data.{option} is {getattr(self, option)}. It must be {least} or more.")
