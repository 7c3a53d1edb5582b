"""The view from above, as panels of a PNG."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from spflow_jax.viz.view import SOURCE_COLOR, TARGET_COLOR, View

_PANEL_INCHES = 4.4


def save_png(path: Path, view: View) -> None:
    low, high = np.quantile(np.concatenate([view.source, view.target])[:, :2], (0.005, 0.995), axis=0)
    margin = 0.05 * (high - low).max() or 1.0
    low, high = low - margin, high + margin
    aspect = np.clip((high - low)[1] / (high - low)[0], 0.5, 1.4)
    count = 2 + len(view.shadings)
    columns = 2 if count == 4 else 3
    rows = -(-count // columns)
    figure = Figure(
        (columns * (_PANEL_INCHES + 0.4), rows * (aspect * _PANEL_INCHES + 0.6)), layout="compressed"
    )
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    dot = float(np.clip(150 / np.sqrt(len(view.source)), 0.8, 6))
    for panel, name, points in ((panels[0], "source", view.source), (panels[1], "source + flow", view.moved)):
        for cloud, color in ((view.target, TARGET_COLOR), (points, SOURCE_COLOR)):
            panel.plot(*cloud[:, :2].T, "o", color=color, markersize=dot, markeredgewidth=0)
        panel.set_title(f"{name} (blue), target (black)")
    for panel, (name, lengths, longest) in zip(panels[2:], view.shadings, strict=True):
        order = np.argsort(lengths)  # The longest end up on top.
        x, y, _ = view.source[order].T
        dots = panel.scatter(x, y, s=dot**2, c=lengths[order], vmin=0, vmax=longest, linewidths=0)
        figure.colorbar(dots, ax=panel)
        panel.set_title(f"length of {name}")
    for panel in panels:
        panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel=view.labels[0])
        panel.set_aspect("equal")
    for panel in panels[::columns]:
        panel.set_ylabel(view.labels[1])
    if view.title:
        figure.suptitle(view.title, parse_math=False)
    figure.savefig(path, format="png", dpi=100, bbox_inches="tight")
