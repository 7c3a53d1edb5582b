"""Pictures of clouds and their flow. Nothing here needs a screen."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.atomic import replacing
from spflow_jax.viz.view import make_view

PICTURE_SUFFIXES = (".png", ".html")


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise SpflowError(f"Cannot draw into {path}. End the name with {' or '.join(PICTURE_SUFFIXES)}.")


def save_flow_picture(
    path: str | Path,
    source_points: Float[np.ndarray, "n 3"],
    target_points: Float[np.ndarray, "m 3"],
    flow: Float[np.ndarray, "n 3"],
    truth: Float[np.ndarray, "n 3"] | None = None,
    axes: str | None = None,
    *,
    residual_flow: Float[np.ndarray, "n 3"] | None = None,
    title: str = "",
) -> None:
    """Write a view from above (.png) or a self-contained interactive page (.html).

    Without `axes`, the coordinate that varies least is taken for the height. `truth` adds a view of the
    error. `residual_flow`, the flow left after ego motion, adds a view of what moves by itself.
    """
    path = Path(path)
    check_picture_path(path)
    view = make_view(source_points, target_points, flow, truth, residual_flow, axes, title)
    with replacing(path) as draft:
        if path.suffix.lower() == ".png":
            from spflow_jax.viz.png import save_png

            save_png(draft, view)
        else:
            from spflow_jax.viz.page import save_page

            save_page(draft, view)
