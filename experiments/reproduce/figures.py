"""The supplement's figures in its colours: a row for each pair, with the two clouds first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.spatial.transform import Rotation

from experiments.reproduce.ablation import NO_WALK
from experiments.reproduce.labelling import make_labels, paper_recipe, samples
from spflow_jax.axes import conversion
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.metrics import accurate, flow_metrics
from spflow_jax.io.ownership import MARK
from spflow_jax.types import FlowMethod, Pair, Vectors
from tfds_builders import Dataset

SOURCE_COLOR, TARGET_COLOR, RIGHT_COLOR, WRONG_COLOR = "#1f6fe0", "#000000", "#00b020", "#f01010"
_MOST_ROWS = 20
_LINES = 700


class View(NamedTuple):
    """Where the camera looks, in degrees: to the left of forward, and down."""

    azimuth: float = 0.0
    elevation: float = 30.0
    zoom: float = 1.0


class Half(NamedTuple):
    """A row for each pair of a data set, with a column for each network, by its title."""

    dataset: Dataset
    networks: Mapping[str, FlowMethod]


class Panel:
    """Looks at the middle of a pair, without perspective."""

    def __init__(self, plot: Axes, pair: Pair, axes: str, view: View) -> None:
        self.plot = plot
        turn = Rotation.from_euler("YX", (-view.azimuth, view.elevation), degrees=True).as_matrix()
        self._to_view = conversion(axes, "ruf") @ turn
        both = self._flat(np.concatenate([pair.source.points, pair.target.points]))
        plot.update_datalim(np.quantile(both, (0.002, 0.998), axis=0))
        plot.autoscale_view()
        plot.set(xticks=[], yticks=[], autoscale_on=False)
        (left, right), (bottom, top) = plot.get_xlim(), plot.get_ylim()
        half = max(right - left, (top - bottom) * 4 / 3) * np.array([-0.5, 0.5]) / view.zoom
        plot.set(xlim=(left + right) / 2 + half, ylim=(bottom + top) / 2 + half * 3 / 4, aspect="equal")

    def points(self, clouds: Mapping[str, Vectors], alpha: float = 1.0) -> None:
        """Clouds by colour. Near points cover far ones."""
        view = np.concatenate(list(clouds.values())) @ self._to_view
        colors = np.repeat(
            to_rgba_array(list(clouds), alpha), [len(cloud) for cloud in clouds.values()], axis=0
        )
        order = np.argsort(-view[:, 2])
        self.plot.scatter(view[order, 0], view[order, 1], s=1.5, c=colors[order], linewidths=0)

    def lines(self, starts: Vectors, ends: Vectors, colors: Sequence[str]) -> None:
        segments = list(np.stack([self._flat(starts), self._flat(ends)], axis=1))
        self.plot.add_collection(LineCollection(segments, colors=colors, linewidths=1), autolim=False)

    def caption(self, flow: Vectors, truth: Vectors) -> None:
        scores = flow_metrics(flow, truth)
        self.plot.set_xlabel(f"EPE {scores.epe:.3f} m, AR {100 * scores.acc_relaxed:.0f}%")

    def _flat(self, points: Vectors) -> Float[np.ndarray, "n 2"]:
        return points @ self._to_view[:, :2]


def prediction_figure(halves: Sequence[Half], view: View) -> Figure:
    """A right point (by relaxed accuracy) is drawn where it was warped, a wrong one where it truly went."""
    figure = _figure({RIGHT_COLOR: "rightly warped", WRONG_COLOR: "true position of a wrong point"})
    for half, pair, panels in _rows(figure, list(halves[0].networks), halves, view):
        assert pair.flow is not None
        start = pair.source.points
        for panel, network in zip(panels, half.networks.values(), strict=True):
            flow = network(pair.source, pair.target)
            right = accurate(flow, pair.flow)
            panel.points(
                {
                    SOURCE_COLOR: start,
                    RIGHT_COLOR: (start + flow)[right],
                    WRONG_COLOR: (start + pair.flow)[~right],
                }
            )
            panel.caption(flow, pair.flow)
    return figure


def label_figure(halves: Sequence[Half], view: View) -> Figure:
    """The labels of some seeds, before and after the walk. Captions score every seed that has one.

    A half's network, if it has one, pre-warps the source.
    """
    figure = _figure({RIGHT_COLOR: "right label", WRONG_COLOR: "wrong label"})
    titles = ["Matched by optimal transport", "Refined by the random walk"]
    for half, pair, panels in _rows(figure, titles, halves, view):
        assert pair.flow is not None
        start, truth, recipe = pair.source.points, pair.flow, paper_recipe(half.dataset)
        guess = next((network(pair.source, pair.target) for network in half.networks.values()), None)
        for panel, config in zip(panels, (replace(recipe, walk=NO_WALK.walk), recipe), strict=True):
            made = make_labels(pair, guess, config)
            labels, labelled = np.asarray(made.flow), np.asarray(made.matches.labelled)
            seeds = np.flatnonzero(labelled | (config is recipe))  # Only the walk gives the others a label.
            panel.points({SOURCE_COLOR: start, TARGET_COLOR: pair.target.points}, alpha=0.15)
            colors = np.where(accurate(labels, truth), RIGHT_COLOR, WRONG_COLOR)
            shown = seeds[seeds < _LINES]
            panel.lines(start[shown], (start + labels)[shown], colors[shown].tolist())
            panel.caption(labels[seeds], truth[seeds])
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """In the format of the path's ending. A PDF is all vectors, with TrueType fonts as venues ask."""
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=100, metadata={"Creator": MARK})


def _figure(meanings: Mapping[str, str]) -> Figure:
    figure = Figure(layout="constrained")
    meanings = {SOURCE_COLOR: "source", TARGET_COLOR: "target", **meanings}
    keys = [
        Line2D([], [], color=color, marker="o", linestyle="", label=text) for color, text in meanings.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def _rows(
    figure: Figure, titles: list[str], halves: Sequence[Half], view: View
) -> Iterator[tuple[Half, Pair, list[Panel]]]:
    """Each pair with its empty panels, once its clouds are drawn."""
    count = sum(len(half.dataset) for half in halves)
    if count > _MOST_ROWS:
        raise SpflowError(f"A figure has room for {_MOST_ROWS} pairs. Lower --limit.")
    figure.set_size_inches(4 * (1 + len(titles)), 3.2 * count + 0.6)
    grid = figure.subplots(count, 1 + len(titles), squeeze=False)
    for plot, title in zip(grid[0], ["Source and target", *titles], strict=True):
        plot.set_title(title)
    rows = iter(grid)
    for half in halves:
        for name, pair in zip(half.dataset.names, samples(half.dataset), strict=True):
            clouds, *panels = (Panel(plot, pair, half.dataset.axes, view) for plot in next(rows))
            clouds.points({SOURCE_COLOR: pair.source.points, TARGET_COLOR: pair.target.points})
            clouds.plot.set_xlabel(f"{half.dataset.name} {name}", parse_math=False)
            yield half, pair, panels
