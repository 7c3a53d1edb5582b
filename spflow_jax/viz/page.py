"""The view as one HTML file that turns and zooms, and loads nothing from the network."""

from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from plotly.io import to_html

from spflow_jax.viz.view import SOURCE_COLOR, TARGET_COLOR, View

# Named one by one, since plotly's own list has a button that uploads the data.
_TOOLS = ["toImage", "zoom3d", "pan3d", "orbitRotation", "tableRotation", "resetCameraLastSave3d"]
_PAGE = """<!doctype html>
<html lang="en">
<head><meta charset="utf-8"><title>{title}</title><link rel="icon" href="data:,"></head>
<body style="margin: 0; font-family: sans-serif">
<h1 style="margin: 0 12px; font-size: 16px; line-height: 36px; white-space: nowrap">{title}</h1>
{plot}
</body>
</html>
"""


def save_page(path: Path, view: View) -> None:
    traces = [
        _dots("target", view.target, color=TARGET_COLOR),
        _dots("source", view.source, color=SOURCE_COLOR),
        _dots("source + flow", view.moved, color=SOURCE_COLOR),
    ]
    modes = {"source, target": {0, 1}, "source + flow, target": {0, 2}}
    for name, lengths, longest in view.shadings:
        modes[f"length of {name}"] = {len(traces)}
        scale = {"cmin": 0, "cmax": longest, "colorscale": "Viridis", "colorbar": {"len": 0.7}}
        traces.append(_dots(name, view.source, color=lengths.astype(np.float32), **scale))
        traces[-1] |= {"hovertemplate": "%{marker.color:.3f}", "showlegend": False}
    visibilities = [[index in shown for index in range(len(traces))] for shown in modes.values()]
    first = 2
    for trace, visible in zip(traces, visibilities[first], strict=True):
        trace["visible"] = visible
    buttons = [
        {"label": label, "method": "restyle", "args": ["visible", visible]}
        for label, visible in zip(modes, visibilities, strict=True)
    ]
    menu = {"type": "buttons", "direction": "right", "x": 0.01, "xanchor": "left", "y": 1}
    layout = {
        "scene": _fixed_scene(view),
        "updatemenus": [menu | {"buttons": buttons, "active": first}],
        "legend": {"itemsizing": "constant", "x": 1, "xanchor": "right", "y": 0.95},
        "margin": dict.fromkeys("lrtb", 0),
    }
    plot = to_html(
        {"data": traces, "layout": layout},
        config={"displaylogo": False, "modeBarButtons": [_TOOLS]},
        full_html=False,
        default_height="calc(100vh - 36px)",
        div_id="flow",
    )
    path.write_text(_PAGE.format(title=escape(view.title or "Scene flow"), plot=plot), encoding="utf-8")


def _dots(name: str, points: Float[np.ndarray, "n 3"], **marker: Any) -> dict[str, Any]:
    coordinates = dict(zip("xyz", points.T.astype(np.float32), strict=True))
    return {
        "type": "scatter3d",
        "mode": "markers",
        "name": name,
        "marker": {"size": 1.5, **marker},
        **coordinates,
    }


def _fixed_scene(view: View) -> dict[str, Any]:
    """Equal units on all axes, in a box that stays put when the buttons change what is shown."""
    points = np.concatenate([view.source, view.target, view.moved])
    margin = 0.02 * np.ptp(points, axis=0).max() or 1.0
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    scene: dict[str, Any] = {
        f"{axis}axis": {"title": {"text": label}, "range": [start, end], "showspikes": False}
        for axis, label, start, end in zip("xyz", view.labels, low, high, strict=True)
    }
    ratio = dict(zip("xyz", 2 * (high - low) / (high - low).max(), strict=True))
    return scene | {
        "aspectmode": "manual",
        "aspectratio": ratio,
        "camera": {"eye": {"x": 0, "y": -1.6, "z": 1.3}},
    }
