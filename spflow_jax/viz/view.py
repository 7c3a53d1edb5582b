"""What a picture shows, whichever way it is drawn: thinned, upright points near the origin."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.axes import conversion, vertical_axis
from spflow_jax.errors import SpflowError
from spflow_jax.types import valid_rows

SOURCE_COLOR, TARGET_COLOR = "#1f6fe0", "#000000"
_MOST_POINTS = 60_000
_UPRIGHT = "rfu"  # Seen from above, forward is up the page.


class Shading(NamedTuple):
    """A length for each source point, and the length at which its colour scale ends."""

    name: str
    lengths: Float[np.ndarray, "n"]
    longest: float


class View(NamedTuple):
    """z is up. `labels` name the three coordinates in the user's terms."""

    source: Float[np.ndarray, "n 3"]
    target: Float[np.ndarray, "m 3"]
    moved: Float[np.ndarray, "n 3"]
    shadings: list[Shading]
    labels: list[str]
    title: str


def make_view(
    source: Float[np.ndarray, "n 3"],
    target: Float[np.ndarray, "m 3"],
    flow: Float[np.ndarray, "n 3"],
    truth: Float[np.ndarray, "n 3"] | None,
    residual_flow: Float[np.ndarray, "n 3"] | None,
    axes: str | None,
    title: str,
) -> View:
    source, target, flow = np.asarray(source), np.asarray(target), np.asarray(flow)
    for field in (flow, truth, residual_flow):
        if field is not None and np.shape(field) != source.shape:
            raise SpflowError(
                f"The flow has shape {np.shape(field)}, but the source has {source.shape}. "
                "Give the cloud that this flow was estimated from."
            )
    rows = _shown_rows(source + flow, "source")
    fields = {
        "flow": flow,
        "flow after ego motion": residual_flow,
        "error": None if truth is None else flow - truth,
    }
    shadings = [_shading(name, field[rows]) for name, field in fields.items() if field is not None]
    source, target = source[rows].astype(float), target[_shown_rows(target, "target")].astype(float)
    if axes is None:
        turn = np.roll(np.eye(3), 1 + vertical_axis(source)[0], axis=0)
        labels = ["xyz"[axis] for axis in turn.argmax(axis=0)]
    else:
        turn, labels = conversion(axes, _UPRIGHT), ["right", "forward", "up"]
    # Map coordinates would not survive a browser's float32, nor fit under an axis.
    centre = np.median(source, axis=0) @ turn
    origin = np.where(np.abs(centre) > 100 * np.ptp(source, axis=0).max(), centre.round(), 0.0)
    labels = [f"{label} {-by:+.0f}" if by else label for label, by in zip(labels, origin, strict=True)]
    source, target, moved = (points @ turn - origin for points in (source, target, source + flow[rows]))
    return View(source, target, moved, shadings, labels, title)


def _shown_rows(points: Float[np.ndarray, "n 3"], role: str) -> Int[np.ndarray, "k"]:
    rows = np.flatnonzero(valid_rows(points))
    if not len(rows):
        raise SpflowError(f"The {role} has no finite point to draw.")
    return np.random.default_rng(0).choice(rows, min(len(rows), _MOST_POINTS), replace=False)


def _shading(name: str, vectors: Float[np.ndarray, "n 3"]) -> Shading:
    lengths = np.nan_to_num(np.linalg.norm(vectors, axis=1))
    # A few wild vectors must not flatten the scale, but movers may be a few among many zeros.
    lively = lengths[lengths > lengths.mean()]
    return Shading(name, lengths, float(np.quantile(lively, 0.98) if len(lively) else lengths.max()) or 1.0)
