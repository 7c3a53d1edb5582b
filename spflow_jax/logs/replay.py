"""A log's results as a page, an animation or a recording."""

from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import Points
from spflow_jax.logs.manifest import Step
from spflow_jax.logs.results import Results
from spflow_jax.logs.static_map import static_map
from spflow_jax.viz import LOG_SUFFIXES, check_picture_path, save_scene
from spflow_jax.viz.scene import Frame, Stage, level_frame

_MOVER_POINTS = 1_200_000  # In all frames together, which bounds a page's size.


def show_log(
    results: str | Path, path: str | Path, *, scans: slice | None = None, title: str | None = None
) -> None:
    """Draw the static scene of a log, and its movers with their boxes, velocities and trails.

    Args:
        results: The folder that `estimate_log` wrote for one log.
        path: A page (.html), an animation (.gif, .webp), an overview (.png) or a Rerun recording (.rrd).
            Only a file that this program wrote is replaced.
        scans: Which of the log's scans to show, counted from 0, such as `slice(100, 300)`. By default all.
        title: By default the log's name, and its topic if one was chosen.
    """
    path = Path(path)
    check_picture_path(path, LOG_SUFFIXES)
    stored = Results.open(results)
    header = stored.manifest.header
    chosen = range(len(header["files"]) + 1)[scans or slice(None)]
    steps = [step for step in stored.steps if step.source in chosen]
    if not steps:
        raise SpflowError(f"{results} has flow for scans 0 to {stored.steps[-1].source}. Choose among those.")
    frames: list[Frame] = []
    stages: list[Stage] = []

    def add_frame(step: Step, fields: dict[str, np.ndarray], points: Points) -> None:
        known, moving = np.flatnonzero(fields["object_id"] >= 0), fields["moving"]
        some = points[known[:: len(known) // 1000 + 1]]
        if not stages:
            stages.append(Stage(level_frame(stored.up), np.median(some, axis=0), stored.scale))
        sensor, boxes = stored.poses[step.number].translation, stored.sightings[step.number]
        movers = points[moving], fields["velocity"][moving]
        frame = stages[0].frame(*movers, boxes, sensor, some, most=_MOVER_POINTS // len(steps))
        frames.append(
            frame._replace(name=step.name, time=step.time - stored.steps[0].time, poor_fit=step.poor_fit)
        )

    static = static_map(stored, steps, add_frame)
    if title is None:
        title = " ".join(filter(None, [Path(header["log"]).name, header["reading"]["topic"]]))
    save_scene(path, stages[0].scene(title, static.points, static.ground, frames))
