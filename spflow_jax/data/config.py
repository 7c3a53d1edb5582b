"""Which data set to read, and how to build it."""

from dataclasses import dataclass, field
from typing import Any

from spflow_jax.axes import basis
from spflow_jax.errors import SpflowError, unknown_name

# Short names for the import paths of our own builders.
DATASETS = {
    "synthetic": "tfds_builders.synthetic.SpflowSynthetic",
    "folder": "tfds_builders.folder.SpflowFolder",
    "logs": "tfds_builders.logs.SpflowLogs",
    "ft3d_s": "tfds_builders.ft3d_s.SpflowFt3dS",
    "kitti_s": "tfds_builders.kitti_s.SpflowKittiS",
    "kitti_o": "tfds_builders.kitti_o.SpflowKittiO",
    "kitti_t": "tfds_builders.kitti_o.SpflowKittiT",
    "kitti_r": "tfds_builders.kitti_r.SpflowKittiR",
    "lidar_kitti": "tfds_builders.lidar_kitti.SpflowLidarKitti",
    "av2": "tfds_builders.av2.SpflowAv2",
    "open_scene_flow": "tfds_builders.open_scene_flow.SpflowOpenSceneFlow",
}
# Logs for SweepFlow, which only training reads.
WHOLE_LOGS = {"sweeps": "tfds_builders.whole_logs.Sweeps", "drives": "tfds_builders.whole_logs.Drives"}
SPLITS = ("train", "validation", "test")
SCENE_KINDS = ("mixed", "shapes", "street")
TEACHERS = ("rigid",)


@dataclass(frozen=True)
class DatasetConfig:
    """The `data.*` settings of a run, and the options of `prepare` and `evaluate`."""

    name: str = "synthetic"  # One of DATASETS or WHOLE_LOGS, or a builder's import path.
    raw: str | None = None  # Where the raw files are. `synthetic` has none.
    holdout: int = 0  # This many pairs from the end of the training split become the validation split.
    stride: int = 1  # Keep every n-th pair.
    teacher: str | None = None  # Label each pair once, at build time, with this estimator.
    axes: str | None = None  # Users' sweeps: where x, y and z point. Forward, left, up unless given.
    remove_ground: bool = True  # From whole sweeps, in the training split.
    scenes: int = 256  # `synthetic`: training scenes. `drives`: logs.
    generated: int = 0  # `sweeps`: generated logs to train on as well, against forgetting what yours lack.
    kind: str = "mixed"  # `synthetic`: "shapes", "street", or both in turn.
    scene_points: int = 8192  # `synthetic`: points in each cloud.
    topic: str | None = None  # `folder`: the PointCloud2 topic, where a recording has several.
    columns: str | None = None  # `folder`: such as "x,y,z,intensity,ring", where the files do not say.
    dt: float | None = None  # `folder`: seconds between scans, in place of the logs' own times.
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # A plug-in's own settings.

    def __post_init__(self) -> None:
        if self.name not in (ours := DATASETS | WHOLE_LOGS) and not {".", ":"} & set(self.name):
            raise unknown_name("data set", self.name, ours)
        if self.kind not in SCENE_KINDS:
            raise unknown_name("kind of scene", self.kind, SCENE_KINDS)
        if self.teacher is not None and self.teacher not in TEACHERS:
            raise unknown_name("teacher", self.teacher, TEACHERS)
        if self.axes is not None:
            basis(self.axes)
        if self.options and self.name in ours:
            raise SpflowError(f"data.options is for plug-ins. The data set '{self.name}' takes none.")
        for option, least in {
            "holdout": 0,
            "generated": 0,
            "stride": 1,
            "scenes": 1,
            "scene_points": 3,
        }.items():
            if getattr(self, option) < least:
                raise SpflowError(f"data.{option} is {getattr(self, option)}. It must be {least} or more.")
