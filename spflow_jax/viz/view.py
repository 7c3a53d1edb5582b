"""What a picture of one pair shows: its movers, how the flow aligns the scans, and lengths."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import cKDTree

from spflow_jax.axes import conversion, vertical_axis
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import Points
from spflow_jax.types import valid_rows
from spflow_jax.viz.scene import Box, Scene, Stage, level_frame, sample

SOURCE_COLOR, TARGET_COLOR = "#1f6fe0", "#000000"
_MOST_POINTS = 60_000
_UPRIGHT = "rfu"  # Seen from above, forward is up the page.
_USUAL_DT = 0.1


class Shading(NamedTuple):
    """A length for each source point, and the length at which its colour scale ends."""

    name: str
    lengths: Float[np.ndarray, "n"]
    longest: float


class View(NamedTuple):
    """In metres, with z up, and without the ground where that is known. `scene` needs a whole result."""

    title: str
    source: Points
    target: Points
    moved: Points
    shadings: list[Shading]
    scene: Scene | None


def make_view(
    source: Points,
    target: Points,
    fields: Mapping[str, np.ndarray],
    truth: Points | None = None,
    axes: str | None = None,
    title: str = "",
    scale: float = 1.0,
) -> View:
    """`fields` has `flow`, and may have any other array of a flow file."""
    source, target, flow = np.asarray(source), np.asarray(target), np.asarray(fields["flow"])
    for field in (flow, truth):
        if field is not None and np.shape(field) != source.shape:
            raise SpflowError(
                f"The flow has shape {np.shape(field)}, but the source has {source.shape}. "
                "Give the cloud that this flow was estimated from."
            )
    rows, target = _drawable("source", source, flow), target[_drawable("target", target)]
    if axes is not None:
        turn = conversion(axes, _UPRIGHT).T.astype(float)
    elif "up" in fields:
        turn = level_frame(fields["up"])
    else:
        vertical, upward = vertical_axis(source[rows])
        turn = level_frame(np.eye(3)[vertical] * (1 if upward else -1))
    stage, scene = Stage(turn, np.median(source[rows].astype(float), axis=0), scale), None
    target = stage.place(target[sample(len(target), 2 * _MOST_POINTS)])
    if {"residual_flow", "moving", "ground", "object_id"} <= fields.keys():
        scene = _scene(stage, source, fields, rows, title)
        if not fields["ground"][rows].all():  # Its rings would hide all else.
            some = rows[sample(len(rows), _MOST_POINTS)]
            nearest = cKDTree(stage.place(source[some] + flow[some]), balanced_tree=False).query(target)[1]
            rows, target = rows[~fields["ground"][rows]], target[~fields["ground"][some[nearest]]]
    rows, target = rows[sample(len(rows), _MOST_POINTS)], target[sample(len(target), _MOST_POINTS)]
    vectors = {"flow": flow[rows]} | ({} if truth is None else {"error": flow[rows] - truth[rows]})
    shadings = [_shading(name, scale * field) for name, field in vectors.items()]
    start = source[rows].astype(float)
    return View(title, stage.place(start), target, stage.place(start + flow[rows]), shadings, scene)


def _drawable(role: str, points: Points, *fields: Points) -> Int[np.ndarray, "k"]:
    rows = np.flatnonzero(valid_rows(points, *fields))
    if not len(rows):
        raise SpflowError(f"The {role} has no finite point to draw.")
    return rows


def _scene(
    stage: Stage, source: Points, fields: Mapping[str, np.ndarray], rows: Int[np.ndarray, "k"], title: str
) -> Scene:
    # Flow files of release 0.1 have no time step.
    velocity = (fields["velocity"] if "velocity" in fields else fields["residual_flow"] / _USUAL_DT)[rows]
    points, moving = fields.get("deskewed", source)[rows], fields["moving"][rows]
    boxes = _boxes(points[moving], velocity[moving], fields["object_id"][rows][moving], stage.axes)
    frame = stage.frame(points[moving], velocity[moving], boxes, np.zeros(3), points, _MOST_POINTS)
    frame = frame._replace(poor_fit=bool(fields.get("poor_fit")))
    return stage.scene(title, points[~moving], fields["ground"][rows][~moving], [frame])


def _boxes(
    points: Points, velocity: Points, ids: Int[np.ndarray, "n"], level: Float[np.ndarray, "3 3"]
) -> Iterator[Box]:
    """Upright and along the motion. Worked out from the points, since not every flow file has `objects`."""
    order = np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(ids) else ():
        mean = velocity[rows].mean(axis=0)
        heading = np.arctan2(level[1] @ mean, level[0] @ mean)
        forward = np.cos(heading) * level[0] + np.sin(heading) * level[1]
        rotation = np.column_stack([forward, np.cross(level[2], forward), level[2]])
        along = points[rows] @ rotation
        low, high = along.min(axis=0), along.max(axis=0)
        yield Box(ids[rows[0]], rotation @ (low + high) / 2, high - low, rotation, mean)


def _shading(name: str, vectors: Points) -> Shading:
    lengths = np.nan_to_num(np.linalg.norm(vectors, axis=1))
    # A few wild vectors must not flatten the scale, but movers may be a few among many zeros.
    lively = lengths[lengths > lengths.mean()]
    return Shading(name, lengths, float(np.quantile(lively, 0.98) if len(lively) else lengths.max()) or 1.0)
