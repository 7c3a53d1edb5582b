"""Pictures of clouds and their motion. Nothing here needs a screen."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import Points
from spflow_jax.io.atomic import replacing
from spflow_jax.io.ownership import check_replaceable
from spflow_jax.viz.scene import Scene
from spflow_jax.viz.view import make_view

PAIR_SUFFIXES = (".png", ".html")
LOG_SUFFIXES = (".html", ".gif", ".webp", ".png", ".rrd")


def check_picture_path(path: Path, suffixes: Sequence[str] = PAIR_SUFFIXES) -> None:
    """Raise SpflowError unless a picture may be written to a path that the user has named."""
    if path.suffix.lower() not in suffixes:
        raise SpflowError(f"Cannot draw into {path}. End the name with {' or '.join(suffixes)}.")
    check_replaceable(path)


def save_flow_picture(
    path: str | Path,
    source_points: Points,
    target_points: Points,
    flow: Points,
    truth: Points | None = None,
    axes: str | None = None,
    *,
    fields: Mapping[str, np.ndarray] | None = None,
    title: str = "",
    scale: float = 1.0,
) -> None:
    """Draw one pair, from above (.png) or as a self-contained interactive page (.html).

    Args:
        path: The file, which is replaced. `check_picture_path` says whether it may be.
        source_points, target_points: (n, 3) and (m, 3), each in its own scan's frame.
        flow: (n, 3), ego motion included.
        truth: The true flow, (n, 3), which adds a view of the error.
        axes: Where x, y and z point, such as "flu". By default the vertical is found from the source.
        fields: The arrays of a flow file, which add the main view: movers in a grey static scene.
        title: Shown above the picture, as plain text.
        scale: Metres per unit.
    """
    path = Path(path)
    view = make_view(
        source_points, target_points, {**(fields or {}), "flow": flow}, truth, axes, title, scale
    )
    with replacing(path) as draft:
        if path.suffix.lower() == ".html":
            from spflow_jax.viz.page import save_page

            save_page(draft, title, view.scene, view)
        else:
            from spflow_jax.viz.figures import save_pair

            save_pair(draft, view)


def save_scene(path: Path, scene: Scene) -> None:
    """Draw a log in the form that `path` ends with, one of `LOG_SUFFIXES`."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".html":
            from spflow_jax.viz.page import save_page

            save_page(draft, scene.title, scene)
        elif suffix == ".rrd":
            from spflow_jax.viz.recording import save_recording

            save_recording(draft, scene)
        else:
            from spflow_jax.viz.figures import save_animation, save_overview

            (save_overview if suffix == ".png" else save_animation)(draft, scene)
