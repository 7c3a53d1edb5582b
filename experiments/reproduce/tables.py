"""Scores beside the published ones."""

from spflow_jax.evaluation.metrics import Metrics
from spflow_jax.evaluation.scoring import SCORE_COLUMNS, Scores, evaluate, markdown_table, score_cells
from spflow_jax.methods.baselines.zero import zero_flow
from spflow_jax.methods.estimation import load_method
from spflow_jax.types import FlowMethod
from tfds_builders import Dataset

# Table 1 of the supplement: EPE on the test split of FT3D_s.
PUBLISHED_BASELINES = {"icp": 0.406, "fgr": 0.402, "cpd": 0.489, "plga": 0.338}
# Self-Point-Flow, as later papers quote it.
PUBLISHED_NETWORK = {
    "ft3d_s": Metrics(0.1009, 0.423, 0.775, 0.606),
    "kitti_s": Metrics(0.1120, 0.528, 0.794, 0.409),
    "kitti_o": Metrics(0.105, 0.417, 0.725, 0.501),
}


def baselines(dataset: Dataset) -> str:
    """The supplement's Table 1."""
    rows = []
    for name, published in {"zero": None, **PUBLISHED_BASELINES}.items():
        scores = evaluate(load_method(name, None, dataset.axes), dataset)
        rows.append([name, f"{published:.3f}" if published else "-", *score_cells(scores)])
    return _with_protocol(
        markdown_table(("Method", "Published EPE (m)", *SCORE_COLUMNS), rows), scores, dataset
    )


def trained_network(dataset: Dataset, network: FlowMethod) -> str:
    """A network's scores beside the published network's."""
    scores = evaluate(network, dataset)
    rows: dict[str, Scores | Metrics] = {
        "Self-Point-Flow, published": PUBLISHED_NETWORK[dataset.name],
        "This checkpoint": scores,
        "Zero flow": evaluate(zero_flow, dataset),
    }
    table = markdown_table(
        ("Method", *SCORE_COLUMNS), ([name, *score_cells(row)] for name, row in rows.items())
    )
    return _with_protocol(table, scores, dataset)


def _with_protocol(table: str, scores: Scores, dataset: Dataset) -> str:
    comparable = dataset.split == "test" and scores.pairs == dataset.expected
    caution = (
        "" if comparable else " The published figures are for the whole test split, so they do not compare."
    )
    return f"{table}\n\n{scores.protocol}.{caution}"
