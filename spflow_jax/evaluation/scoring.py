"""Scoring any method on any data set that has true flow, by that data set's protocol."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from spflow_jax.data.dataset import Annotation, Dataset, with_time_step
from spflow_jax.data.protocol import Protocol
from spflow_jax.data.selection import Selection
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.class_metrics import ClassScores, ClassTally
from spflow_jax.evaluation.metrics import Metrics, flow_metrics
from spflow_jax.evaluation.predictions import Predictions
from spflow_jax.geometry.sampling import random_rows
from spflow_jax.io.parallel import map_in_order
from spflow_jax.types import FlowMethod, Pair, Vectors


@dataclass(frozen=True)
class Scores:
    """Means over pairs. EPE is in metres and the next three are shares in [0, 1]."""

    epe: float
    acc_strict: float
    acc_relaxed: float
    outliers: float
    pairs: int
    protocol: str
    classes: ClassScores | None = None  # Where the data set has classes.
    scenes: dict[str, Metrics] = field(default_factory=dict, repr=False)  # Each pair's own, by its name.

    def as_dict(self, per_scene: bool = False) -> dict[str, Any]:
        """Plain values for JSON. The scores by class stand beside the others, where there are any."""
        scores = asdict(self)
        classes, scenes = scores.pop("classes"), scores.pop("scenes")
        if per_scene:
            scores["scenes"] = {name: metrics._asdict() for name, metrics in scenes.items()}
        return scores | (classes or {})


def protocol_samples(pair: Pair, protocol: Protocol, seed: int) -> Iterator[Pair]:
    """Each sampling of a pair that the protocol scores. `seed` is the pair's position in its split."""
    rng = np.random.default_rng(seed)
    for _ in range(protocol.samplings):
        source, target, flow = pair
        if protocol.points:
            rows = random_rows(len(source.points), protocol.points, rng)
            source, flow = source.take(rows), None if flow is None else flow[rows]
            target = target.take(random_rows(len(target.points), protocol.points, rng))
        if protocol.centred:
            mean = source.points.mean(axis=0)
            source, target = (cloud._replace(points=cloud.points - mean) for cloud in (source, target))
        yield Pair(source, target, flow)


def chosen_pairs(dataset: Dataset, limit: int | None) -> list[int]:
    """The indices of every pair, or of `limit` of them spread evenly."""
    return Selection(limit).positions(dataset.names)


def evaluate(method: FlowMethod | Predictions, dataset: Dataset, limit: int | None = None) -> Scores:
    """Score a method, or saved predictions, by the data set's protocol.

    Args:
        method: Takes a source and a target, in metres in `dataset.axes`, and gives (n, 3) flow. It also gets
            `dt`, in seconds, if it takes that and the pair has one. Several threads call it at once.
        dataset: A split with true flow.
        limit: Score only this many pairs, spread evenly.
    """
    if not dataset.has_flow:
        raise SpflowError(f"The data set '{dataset.name}' has no true flow to score against.")
    if len(set(dataset.names)) < len(dataset):
        raise SpflowError(f"Some pairs of '{dataset.name}' share a name. Each needs its own to be scored.")
    indices, scenes, tally = chosen_pairs(dataset, limit), {}, ClassTally()
    # The pairs fill the cores, and BLAS's own threads would only wait for one another.
    with (
        threadpool_limits(1, "blas"),
        closing(map_in_order(partial(_samples, method, dataset), indices)) as results,
    ):
        progress = tqdm(indices, "Scoring", leave=False, disable=None, delay=1)
        for index, samples in zip(progress, results, strict=True):
            if samples:
                means = np.mean([flow_metrics(flow, truth) for flow, truth, _ in samples], axis=0)
                scenes[dataset.names[index]] = Metrics(*means.tolist())
            for flow, truth, annotation in samples:
                if annotation is not None:
                    tally.add(flow, truth, annotation)
    if not scenes:
        raise SpflowError(f"No point of '{dataset.name}' is left to score ({dataset.protocol}).")
    epe, acc_strict, acc_relaxed, outliers = np.mean(list(scenes.values()), axis=0).tolist()
    chosen = f", {len(scenes):,} of them scored" if len(scenes) < dataset.found else ""
    protocol = f"{dataset.describe()}{chosen}: {dataset.protocol}"
    classes = tally.scores() if dataset.has_annotation else None
    return Scores(epe, acc_strict, acc_relaxed, outliers, len(scenes), protocol, classes, scenes)


def _samples(
    method: FlowMethod | Predictions, dataset: Dataset, index: int
) -> list[tuple[Vectors, Vectors, Annotation | None]]:
    """The flow, true flow and annotation of the scored points, for each sampling of a pair that has any."""
    name, (pair, annotation) = dataset.names[index], dataset.annotated(index)
    assert pair.flow is not None
    saved = method[index] if isinstance(method, Predictions) else None
    numbered = pair._replace(flow=np.arange(len(pair.flow)))  # So that each sample tells its rows.
    samples = []
    for source, target, rows in protocol_samples(numbered, dataset.protocol, dataset.positions[index]):
        assert rows is not None
        if saved is not None:
            flow = saved[rows]
        else:
            assert callable(method)
            try:
                flow = np.asarray(with_time_step(method, dataset.time_steps[index])(source, target))
            except SpflowError as error:
                raise SpflowError(f"Pair {name}: {error}") from error
        if flow.shape != source.points.shape:
            raise SpflowError(f"Pair {name} needs flow of shape {source.points.shape}, not {flow.shape}.")
        if annotation is not None:
            flow, rows = flow[annotation.scored[rows]], rows[annotation.scored[rows]]
        if missing := int((~np.isfinite(flow).all(axis=1)).sum()):
            raise SpflowError(
                f"The flow for pair {name} is not finite at {missing:,} points that are scored."
            )
        if len(rows):
            classes = None if annotation is None else Annotation(*(part[rows] for part in annotation))
            samples.append((flow, pair.flow[rows], classes))
    return samples


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded to read well in a terminal too. The first column is text and the others are figures."""
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


SCORE_COLUMNS = ("EPE (m)", "AS (%)", "AR (%)", "Outliers (%)")


def score_cells(scores: Scores | Metrics) -> list[str]:
    """The cells under `SCORE_COLUMNS`."""
    shares = (scores.acc_strict, scores.acc_relaxed, scores.outliers)
    return [f"{scores.epe:.3f}", *(f"{100 * share:.1f}" for share in shares)]


def format_table(scores: Mapping[str, Scores]) -> str:
    """A Markdown table with a row for each name, and the protocol under it."""
    table = markdown_table(("Method", *SCORE_COLUMNS), ([n, *score_cells(s)] for n, s in scores.items()))
    protocols = dict.fromkeys(f"{row.protocol}." for row in scores.values())
    classes = {name: row.classes for name, row in scores.items() if row.classes is not None}
    return "\n\n".join([table, *protocols, *([_class_table(classes)] if classes else [])])


def format_scenes(scores: Mapping[str, Scores]) -> str:
    """A Markdown table with a row for each scene and each name."""
    rows = (
        [scene if len(scores) == 1 else f"{scene}, {name}", *score_cells(row.scenes[scene])]
        for scene in next(iter(scores.values())).scenes
        for name, row in scores.items()
    )
    return markdown_table(("Scene", *SCORE_COLUMNS), rows)


def _class_table(scores: Mapping[str, ClassScores]) -> str:
    columns = {
        "Three-way (m)": "three_way_epe",
        "Moving (m)": "moving_foreground_epe",
        "Static (m)": "static_foreground_epe",
        "Background (m)": "background_epe",
        "Bucket-normalised": "bucket_normalised_epe",
    }
    values = {name: [getattr(row, field) for field in columns.values()] for name, row in scores.items()}
    rows = ([name, *("-" if v is None else f"{v:.3f}" for v in row)] for name, row in values.items())
    return f"{markdown_table(('Method', *columns), rows)}\n\nEPE by class, pooled over all scored points."
