"""One sweep from above, with the movers that each of several models finds."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from spflow_jax.geometry.rigid import Points
from spflow_jax.io.ownership import MARK


def save_comparison(path: Path, points: Points, velocities: Mapping[str, Points], least_speed: float) -> None:
    """A PNG with a panel for each model's (n, 3) velocities, in m/s. `points` are in metres, with z up."""
    speeds = {name: np.linalg.norm(velocity, axis=1) for name, velocity in velocities.items()}
    fastest = max(
        np.quantile(np.concatenate([[2.0], *(s[s >= least_speed] for s in speeds.values())]), 0.98), 2
    )
    reach = np.quantile(np.abs(points[:, :2]).max(axis=1), 0.95) + 1
    figure = Figure((5.6 * len(speeds) + 0.8, 5.8), layout="constrained")
    panels = figure.subplots(1, len(speeds), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (name, speed) in zip(panels, speeds.items(), strict=True):
        moves = speed >= least_speed
        panel.scatter(*points[~moves, :2].T, s=1, c="0.75", linewidths=0)
        dots = panel.scatter(
            *points[moves, :2].T, s=5, c=speed[moves], cmap="turbo", vmin=0, vmax=fastest, linewidths=0
        )
        panel.set(
            title=name,
            aspect="equal",
            xlim=(-reach, reach),
            ylim=(-reach, reach),
            xlabel="Metres from the sensor",
        )
    figure.colorbar(dots, ax=panels, label="Speed (m/s)", shrink=0.8)
    figure.savefig(path, format="png", dpi=100, metadata={"Software": MARK})
