"""Views from above, drawn by Matplotlib: a pair, a whole log, and a log's animation."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from PIL import Image
from scipy.ndimage import minimum_filter

from spflow_jax.geometry.rigid import Points
from spflow_jax.io.ownership import MARK
from spflow_jax.viz.scene import (
    ARROW_SECONDS,
    EDGES,
    GROUND_COLOR,
    SENSOR_COLOR,
    STATIC_COLOR,
    TRAIL_SECONDS,
    Scene,
    speed_colors,
)
from spflow_jax.viz.view import SOURCE_COLOR, TARGET_COLOR, View

# The least and the greatest x and y.
Window = Float[np.ndarray, "2 2"]

_DPI = 100
_MOST_FRAMES = 300  # Of an animation. A longer log drops frames, and keeps its pace.
_MOST_LABELS = 12
_HEADING, _FOOT, _GAP = 36, 52, 8  # Pixels.
_HALO: dict[str, Any] = {
    "path_effects": [withStroke(linewidth=2.5, foreground="white")],
    "size": 9,
    "clip_on": True,
}


def save_pair(path: Path, view: View) -> None:
    """The movers on top, if they are known; beneath, the scans before and after the flow, and lengths."""
    count, width = 2 + len(view.shadings), 1400
    columns = 2 if count == 4 else 3
    side = (width - _GAP) // columns - _GAP
    window = _around(np.quantile(np.concatenate([view.source, view.target]), (0.01, 0.99), axis=0))
    spans = np.ptp(window, axis=0)
    tall = int(side * np.clip(spans[1] / spans[0], 0.6, 1.0))
    top = 800 + _FOOT if view.scene else 0
    figure = _figure(width, _HEADING + top + (count // columns) * (tall + _HEADING) + _GAP, view.title)
    if view.scene:
        [frame] = view.scene.frames
        corners = [corner for box in frame.boxes for corner in (*box.corners, box.centre + box.velocity)]
        near = [corner for corner in corners if np.linalg.norm(corner - frame.focus) < 2 * view.scene.reach]
        middle = np.quantile(view.source, (0.05, 0.95), axis=0)
        panel = _motion_panel(figure, view.scene, 800)
        _draw_motion(panel, view.scene, 0, _around(np.vstack([middle, frame.focus, *near])))
    dot = float(np.clip(150 / np.sqrt(len(view.source)), 0.9, 6))
    panels = []
    for row, column in (divmod(place, columns) for place in range(count)):
        y = 2 * _HEADING + top + row * (tall + _HEADING)
        panels.append(_panel(figure, _GAP + column * (side + _GAP), y, side, tall))
        _look(panels[-1], window)
    for panel, name, points in ((panels[0], "Source", view.source), (panels[1], "Source + flow", view.moved)):
        for cloud, color in ((view.target, TARGET_COLOR), (points, SOURCE_COLOR)):
            panel.plot(*cloud[:, :2].T, "o", color=color, markersize=dot, markeredgewidth=0)
        panel.set_title(f"{name} (blue) and target (black)", fontsize=11)
    for panel, (name, lengths, longest) in zip(panels[2:], view.shadings, strict=True):
        order = np.argsort(lengths)  # The longest end up on top.
        x, y, _ = view.source[order].T
        dots = panel.scatter(x, y, s=dot**2, c=lengths[order], vmin=0, vmax=longest, linewidths=0)
        figure.colorbar(dots, panel.inset_axes((0.62, 0.07, 0.33, 0.025)), orientation="horizontal")
        panel.set_title(f"Length of the {name} (m)", fontsize=11)
    figure.savefig(path, format="png", metadata={"Software": MARK})


def save_overview(path: Path, scene: Scene) -> None:
    """The whole log: every trail, and the movers as they are at its end."""
    foci = np.array([frame.focus for frame in scene.frames])
    figure = _figure(1400, _HEADING + 900 + _FOOT, scene.title)
    window = _around(np.vstack([foci - scene.reach / 2, foci + scene.reach / 2]))
    _draw_motion(_motion_panel(figure, scene, 900), scene, len(foci) - 1, window, np.inf)
    figure.savefig(path, format="png", metadata={"Software": MARK})


def save_animation(path: Path, scene: Scene) -> None:
    """A looping .gif or .webp at the log's own pace. The camera follows a sensor that goes far."""
    shown = range(0, len(scene.frames), -(-len(scene.frames) // _MOST_FRAMES))
    gaps = np.diff([scene.frames[index].time for index in shown]).tolist()
    durations = [max(round(1000 * gap), 20) for gap in [*gaps, *(gaps[-1:] or [0.1])]]
    images = _images(scene, shown)
    if path.suffix.lower() == ".gif":
        palette = _palette()
        images = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    marks: dict[str, Any] = {
        "comment": MARK,
        "xmp": MARK.encode(),
        "quality": 70,
        "method": 2,
        "optimize": False,
    }
    next(images).save(path, save_all=True, append_images=images, duration=durations, loop=0, **marks)


def _images(scene: Scene, shown: range) -> Iterator[Image.Image]:
    figure = _figure(900, _HEADING + 480 + _FOOT, scene.title)
    panel, canvas = _motion_panel(figure, scene, 480), FigureCanvasAgg(figure)
    canvas.draw()
    blank = canvas.copy_from_bbox(figure.bbox)
    foci = np.array([frame.focus[:2] for frame in scene.frames])
    half = scene.reach * np.array([1.0, 0.5])
    if (np.ptp(foci, axis=0) < half).all():
        foci[:] = (foci.min(axis=0) + foci.max(axis=0)) / 2
    for index in shown:
        for artist in (*panel.lines, *panel.collections, *panel.texts, *panel.images):
            artist.remove()
        _draw_motion(panel, scene, index, np.array([foci[index] - half, foci[index] + half]))
        canvas.restore_region(blank)
        figure.draw_artist(panel)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _palette() -> Image.Image:
    """The same colours for all frames, so that a still scene costs nothing after the first."""
    greys = np.linspace(0, 1, 32)[:, None].repeat(3, axis=1)
    colors = np.vstack([speed_colors()[::6], np.frombuffer(bytes.fromhex(SENSOR_COLOR[1:]), np.uint8) / 255])
    table = np.vstack([greys, *(1 - strength * (1 - colors) for strength in (1, 0.7, 0.4))])
    palette = Image.new("P", (1, 1))
    palette.putpalette((255 * table).round().astype(np.uint8).tobytes())
    return palette


def _figure(width: int, height: int, title: str) -> Figure:
    figure = Figure((width / _DPI, height / _DPI), _DPI)
    figure.text(_GAP / width, 1 - _HEADING / 2 / height, title, size=13, va="center", parse_math=False)
    return figure


def _panel(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Placed in pixels from the figure's upper left."""
    across, down = figure.bbox.size
    panel = figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set_color("#bbbbbb")
    return panel


def _motion_panel(figure: Figure, scene: Scene, height: int) -> Axes:
    """An empty panel under the heading, with its legend and its scale of speed beneath."""
    width, foot = figure.bbox.width, _HEADING + height
    panel = _panel(figure, _GAP, _HEADING, width - 2 * _GAP, height)
    ramp = _panel(figure, width - 220, foot + 12, 195, 12)
    figure.colorbar(_speed_scale(scene), ramp, orientation="horizontal").ax.tick_params(labelsize=9)
    ramp.text(-0.04, 0.4, "speed (m/s)", ha="right", va="center", size=9, transform=ramp.transAxes)
    keys = {
        "static": {"color": STATIC_COLOR, "marker": "s", "linestyle": ""},
        "ground": {"color": GROUND_COLOR, "marker": "s", "linestyle": ""},
        "sensor": {"color": SENSOR_COLOR, "marker": "o", "linestyle": ""},
        f"travel in {ARROW_SECONDS:g} s": {"color": speed_colors()[128], "marker": "$→$", "ms": 16, "ls": ""},
    } | ({"trail": {"color": speed_colors()[128], "alpha": 0.5}} if len(scene.frames) > 1 else {})
    handles = [Line2D([], [], **style) for style in keys.values()]
    place = (0, 1 - (foot + 18) / figure.bbox.height)
    style = {"frameon": False, "fontsize": 9, "handletextpad": 0.3, "columnspacing": 1.0}
    figure.legend(handles, list(keys), loc="center left", bbox_to_anchor=place, ncols=5, **style)
    return panel


def _speed_scale(scene: Scene) -> ScalarMappable:
    return ScalarMappable(Normalize(0, scene.top_speed), ListedColormap(speed_colors()))


def _draw_motion(panel: Axes, scene: Scene, index: int, window: Window, past: float = TRAIL_SECONDS) -> None:
    frame, colors = scene.frames[index], _speed_scale(scene).to_rgba
    low, high = _look(panel, window)
    _draw_static(panel, scene, low, high)
    trails, speeds = scene.trails(index, past)
    lines = LineCollection([trail[:, :2] for trail in trails], colors=colors(np.array(speeds)), alpha=0.5)
    panel.add_collection(lines, autolim=False)
    if frame.has_sensor:
        path = np.array([earlier.focus[:2] for earlier in scene.frames[: index + 1]])
        panel.plot(*path.T, color=SENSOR_COLOR, linewidth=1.2)
        panel.plot(*path[-1], "o", color=SENSOR_COLOR, markersize=8, markeredgecolor="white")
    panel.scatter(frame.points[:, 0], frame.points[:, 1], s=5, c=colors(frame.speeds), linewidths=0)
    boxes = [box for box in frame.boxes if ((low < box.centre[:2]) & (box.centre[:2] < high)).all()]
    if boxes:
        tints = colors(np.array([box.speed for box in boxes]))
        edges = np.concatenate([box.corners[EDGES, :2] for box in boxes])
        outlines = LineCollection(list(edges), colors=tints.repeat(len(EDGES), axis=0), linewidths=1)
        panel.add_collection(outlines, autolim=False)
        arrows = np.array([[*box.centre[:2], *ARROW_SECONDS * box.velocity[:2]] for box in boxes]).T
        panel.quiver(*arrows, color=tints, angles="xy", scale_units="xy", scale=1, units="dots", width=2.2)
    taken: list[np.ndarray] = []
    for box in sorted(boxes, key=lambda box: np.hypot(*(box.centre - frame.focus)[:2])):
        below = box.velocity[1] > abs(box.velocity[0])  # Clear of its arrow.
        place = np.array([box.centre[0], box.corners[:, 1].min() if below else box.corners[:, 1].max()])
        pixel = panel.transData.transform(place)
        if len(taken) < _MOST_LABELS and all((np.abs(pixel - other) > (110, 30)).any() for other in taken):
            taken.append(pixel)
            label = f"#{box.id}  {box.speed:.1f} m/s"
            panel.annotate(
                label,
                tuple(place),
                (0, -12 if below else 4),
                textcoords="offset points",
                ha="center",
                **_HALO,
            )
    caption = f"{frame.time:.1f} s" * (len(scene.frames) > 1) + "  poor fit" * frame.poor_fit
    style: dict[str, Any] = _HALO | {"size": 11}
    panel.text(0.012, 0.975, caption, va="top", transform=panel.transAxes, **style)


def _draw_static(panel: Axes, scene: Scene, low: np.ndarray, high: np.ndarray) -> None:
    """As one image of dots two pixels wide, in which the darkest wins."""
    x, y = scene.static[:, 0], scene.static[:, 1]
    rows = np.flatnonzero((x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1]))
    shape = np.array(panel.bbox.size, int)
    across, up = np.minimum((scene.static[rows, :2] - low) / (high - low) * shape, shape - 1).astype(int).T
    image = np.full(shape[::-1], 255)
    np.minimum.at(image, (up, across), scene.greys[rows])
    pixels = minimum_filter(image, 2).astype(np.uint8)[:, :, None].repeat(3, axis=2)
    extent = (low[0], high[0], low[1], high[1])
    panel.imshow(pixels, origin="lower", extent=extent, aspect="auto", interpolation="nearest")


def _around(points: Points) -> Window:
    low, high = points[:, :2].min(axis=0), points[:, :2].max(axis=0)
    margin = 0.06 * (high - low).max() or 1.0
    return np.array([low - margin, high + margin], float)


def _look(panel: Axes, window: Window) -> Window:
    """Widen the window to the panel's shape, show it with a scale bar, and give it back."""
    pixels = np.array(panel.bbox.size)
    half = pixels * (np.ptp(window, axis=0) / pixels).max() / 2
    low, high = window.mean(axis=0) - half, window.mean(axis=0) + half
    panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    decade = 10 ** np.floor(np.log10(0.4 * half[0]))
    length = decade * max(factor for factor in (1, 2, 5) if factor * decade <= 0.4 * half[0] or factor == 1)
    x, y = low + 16 * 2 * half / pixels
    panel.plot([x, x + length], [y, y], color="black", linewidth=2, solid_capstyle="butt", zorder=5)
    panel.annotate(
        f"{length:g} m", (x + length / 2, y), (0, 4), textcoords="offset points", ha="center", size=9
    )
    return np.array([low, high])
