"""A scene as one HTML file that turns, zooms and plays, and loads nothing from the network."""

import json
from base64 import b64encode
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from matplotlib import colormaps

from spflow_jax.geometry.rigid import Points
from spflow_jax.io.ownership import MARK
from spflow_jax.viz import scene as style
from spflow_jax.viz.scene import Frame, Scene
from spflow_jax.viz.view import SOURCE_COLOR, TARGET_COLOR, View


def save_page(path: Path, title: str, scene: Scene | None, pair: View | None = None) -> None:
    """The page has a view of the scene's motion, then those of the pair. It needs one of the two."""
    views = [_motion(scene)] if scene else []
    if pair:
        views += _comparisons(pair)
    if scene:
        focus, reach = scene.frames[0].focus, scene.reach
    elif pair:
        focus = np.median(pair.source, axis=0)
        reach = float(np.quantile(np.linalg.norm(pair.source - focus, axis=1), 0.95)) or 1.0
    content = {
        "views": views,
        "frames": [_frame(frame, scene.top_speed) for frame in scene.frames] if scene else [],
        "focus": focus.tolist(),
        "reach": reach,
        "edges": style.EDGES,
        "seconds": {"trail": style.TRAIL_SECONDS, "arrow": style.ARROW_SECONDS},
        "sensorColor": style.SENSOR_COLOR,
        "palettes": {
            "grey": _hex(np.linspace((0, 0, 0), (1, 1, 1), 256)),
            "speed": _hex(style.speed_colors()),
            "length": _hex(colormaps["viridis"](np.arange(256))[:, :3]),
            "source": [SOURCE_COLOR],
            "target": [TARGET_COLOR],
        },
    }
    folder = files("spflow_jax.viz")
    page = Template((folder / "page.html").read_text("utf-8")).substitute(
        mark=MARK,
        title=escape(title or "Scene flow"),
        content=json.dumps(content, separators=(",", ":")).replace(
            "<", "\\u003c"
        ),  # No name ends the script.
        script=(folder / "page.js").read_text("utf-8"),
    )
    path.write_text(page, "utf-8", "replace", newline="\n")


def _motion(scene: Scene) -> dict[str, Any]:
    keys = [("static", style.STATIC_COLOR), ("ground", style.GROUND_COLOR), ("sensor", style.SENSOR_COLOR)]
    return {
        "name": "Movers",
        "clouds": [_cloud(scene.static, "grey", scene.greys)],
        "keys": keys,
        "ramp": {"label": "speed (m/s)", "palette": "speed", "top": scene.top_speed},
        "motion": True,
    }


def _comparisons(pair: View) -> list[dict[str, Any]]:
    views: list[dict[str, Any]] = [
        {
            "name": f"{name.capitalize()} and target",
            "clouds": [_cloud(pair.target, "target"), _cloud(points, "source")],
            "keys": [(name, SOURCE_COLOR), ("target", TARGET_COLOR)],
        }
        for name, points in (("source", pair.source), ("source + flow", pair.moved))
    ]
    for name, lengths, longest in pair.shadings:
        ramp = {"label": f"length of the {name} (m)", "palette": "length", "top": longest}
        cloud = _cloud(pair.source, "length", 255 * lengths / longest)
        views.append({"name": name.capitalize(), "clouds": [cloud], "keys": [], "ramp": ramp})
    return views


def _frame(frame: Frame, top_speed: float) -> dict[str, Any]:
    def rounded(values: np.ndarray) -> list[Any]:
        return values.astype(float).round(2).tolist()

    return {
        "name": frame.name,
        "time": frame.time,
        "poorFit": frame.poor_fit,
        "focus": rounded(frame.focus),
        "hasSensor": frame.has_sensor,
        "cloud": _cloud(frame.points, "speed", 255 * frame.speeds / top_speed),
        "boxes": [
            [box.id, rounded(box.centre), rounded((box.rotation * box.size).T), rounded(box.velocity)]
            for box in frame.boxes
        ],
    }


def _cloud(points: Points, palette: str, shades: np.ndarray | None = None) -> dict[str, Any]:
    """Seven bytes a point: 16 bits on each axis of the cloud's bounds, and a place in the palette."""
    low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else np.zeros((2, 3))
    step = np.maximum(high - low, 1e-6) / 65535
    shades = np.zeros(len(points)) if shades is None else shades
    return {
        "low": low.tolist(),
        "step": step.tolist(),
        "points": b64encode(((points - low) / step).round().astype("<u2").tobytes()).decode(),
        "shades": b64encode(shades.clip(0, 255).astype(np.uint8).tobytes()).decode(),
        "palette": palette,
    }


def _hex(colors: np.ndarray) -> list[str]:
    return [f"#{row.tobytes().hex()}" for row in (255 * colors).round().astype(np.uint8)]
