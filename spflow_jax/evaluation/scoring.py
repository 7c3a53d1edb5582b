"""Scoring any method on any data set that has true flow, by that data set's protocol."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from spflow_jax.data.dataset import Annotation, Dataset
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.class_metrics import ClassScores, ClassTally
from spflow_jax.evaluation.metrics import Metrics, flow_metrics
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

    def as_dict(self) -> dict[str, Any]:
        """The scores by class stand beside the others, where there are any."""
        scores = asdict(self)
        classes = scores.pop("classes")
        return scores | (classes or {})


def protocol_samples(pair: Pair, protocol: Protocol, seed: int) -> Iterator[Pair]:
    """Each sampling of a pair that the protocol scores. Every method gets the same ones."""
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
    """Every pair, or `limit` of them spread evenly: neighbours tend to come from one scene."""
    if limit is not None and limit < 1:
        raise SpflowError(f"The limit is {limit}. Score 1 pair or more.")
    count = min(limit or len(dataset), len(dataset))
    return [index * len(dataset) // count for index in range(count)]


def evaluate(method: FlowMethod, dataset: Dataset, limit: int | None = None) -> Scores:
    """The method sees the two clouds and nothing else. It is called from several threads at once."""
    if not dataset.has_flow:
        raise SpflowError(f"The data set '{dataset.name}' has no true flow to score against.")
    indices = chosen_pairs(dataset, limit)
    rows, tally = [], ClassTally()
    with closing(_predictions(method, dataset, indices)) as predictions:
        count = len(indices) * dataset.protocol.samplings
        for flow, truth, annotation in tqdm(
            predictions, "Scoring", count, leave=False, disable=None, delay=1
        ):
            if annotation is None:
                rows.append(flow_metrics(flow, truth))
            elif annotation.scored.any():  # Protocols with annotations sample nothing, so the rows agree.
                rows.append(flow_metrics(flow[annotation.scored], truth[annotation.scored]))
                tally.add(flow, truth, annotation)
    if not rows:
        raise SpflowError(f"No point of '{dataset.name}' is left to score ({dataset.protocol}).")
    pairs = len(rows) // dataset.protocol.samplings
    epe, acc_strict, acc_relaxed, outliers = np.mean(rows, axis=0).tolist()
    chosen = f", {pairs:,} of them scored" if pairs < len(dataset) else ""
    return Scores(
        epe,
        acc_strict,
        acc_relaxed,
        outliers,
        pairs,
        protocol=f"{dataset.describe()}{chosen}: {dataset.protocol}",
        classes=tally.scores() if dataset.has_annotation else None,
    )


def _predictions(
    method: FlowMethod, dataset: Dataset, indices: list[int]
) -> Generator[tuple[Vectors, Vectors, Annotation | None], None, None]:
    """Each sample's flow, true flow and annotation."""

    def samples() -> Iterator[tuple[str, Pair, Annotation | None]]:
        for index in indices:
            pair, annotation = dataset.annotated(index)
            for sample in protocol_samples(pair, dataset.protocol, index):
                yield dataset.names[index], sample, annotation

    def predict(job: tuple[str, Pair, Annotation | None]) -> tuple[Vectors, Vectors, Annotation | None]:
        name, sample, annotation = job
        assert sample.flow is not None
        return _predict(method, sample, name), sample.flow, annotation

    return map_in_order(predict, samples())


def _predict(method: FlowMethod, pair: Pair, name: str) -> Vectors:
    try:
        flow = np.asarray(method(pair.source, pair.target))
    except SpflowError as error:
        raise SpflowError(f"Pair {name}: {error}") from error
    if flow.shape != pair.source.points.shape:
        raise SpflowError(f"Pair {name} needs flow of shape {pair.source.points.shape}, not {flow.shape}.")
    if not np.isfinite(flow).all():
        raise SpflowError(f"The method's flow for pair {name} is not finite, so it cannot be scored.")
    return flow


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded to read well in a terminal too. The first column is text and the others are figures."""
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


SCORE_COLUMNS = ("EPE (m)", "AS (%)", "AR (%)", "Outliers (%)")


def score_cells(scores: Scores | Metrics) -> list[str]:
    shares = (scores.acc_strict, scores.acc_relaxed, scores.outliers)
    return [f"{scores.epe:.3f}", *(f"{100 * share:.1f}" for share in shares)]


def format_table(scores: Mapping[str, Scores]) -> str:
    """A Markdown table with a row for each name, and the protocol under it."""
    table = markdown_table(("Method", *SCORE_COLUMNS), ([n, *score_cells(s)] for n, s in scores.items()))
    protocols = dict.fromkeys(f"{row.protocol}." for row in scores.values())
    classes = {name: row.classes for name, row in scores.items() if row.classes is not None}
    return "\n\n".join([table, *protocols, *([_class_table(classes)] if classes else [])])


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
