"""The error of the labels themselves, as each part of the generator is added or changed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from experiments.reproduce.labelling import make_labels, sample_size, samples
from experiments.reproduce.tables import PUBLISHED_BASELINES
from spflow_jax.evaluation.metrics import flow_metrics
from spflow_jax.evaluation.scoring import markdown_table
from spflow_jax.labels.config import RECIPES, CostConfig, LabelConfig, TransportConfig, WalkConfig
from spflow_jax.labels.generator import Labels
from spflow_jax.types import FlowMethod, Pair
from tfds_builders import Dataset

PLGA = RECIPES["ft3d_s"]
NO_WALK = replace(PLGA, walk=WalkConfig(steps=0))
_PLGA_ROW = "Walk of 5 steps (PLGA)"
_LABELLED_ROW = "PLGA, unlabelled points left out"


def _matchings(has_colors: bool) -> dict[str, LabelConfig]:
    costs = {"position": CostConfig(normal_weight=0), "position and normal": CostConfig()}
    if has_colors:
        costs["position, normal and colour"] = CostConfig(color_weight=1)
    solvers = {"Nearest": TransportConfig(iterations=0), "Transport": TransportConfig()}
    return {
        f"{solver} by {terms}": replace(NO_WALK, cost=cost, transport=transport)
        for solver, transport in solvers.items()
        for terms, cost in costs.items()
    }


def _variants(pair: Pair, network: FlowMethod | None) -> Iterator[tuple[str, Labels]]:
    for name, config in _matchings(pair.source.colors is not None).items():
        yield name, make_labels(pair, None, config)
    yield "Walk of 1 step", make_labels(pair, None, replace(PLGA, walk=WalkConfig(steps=1)))
    yield _PLGA_ROW, (labels := make_labels(pair, None, PLGA))
    yield "Infinite walk", make_labels(pair, None, replace(PLGA, walk=WalkConfig(steps="infinite")))
    yield _LABELLED_ROW, labels
    trusting = replace(PLGA, transport=TransportConfig(max_squared_distance=np.inf))
    yield "PLGA, every match trusted", make_labels(pair, None, trusting)
    for passes in range(2, 5):
        labels = make_labels(pair, np.asarray(labels.flow), PLGA)
        yield f"Pre-warped by its own labels, pass {passes}", labels
    if network is not None:
        yield "Pre-warped by the network", make_labels(pair, network(pair.source, pair.target), PLGA)
    yield "Pre-warped by the true flow (the floor)", make_labels(pair, pair.flow, PLGA)
    yield "The rigid refiner", make_labels(pair, None, RECIPES["improved"])
    yield "The rigid refiner, pre-warped by the true flow", make_labels(pair, pair.flow, RECIPES["improved"])


def label_ablation(dataset: Dataset, network: FlowMethod | None) -> str:
    """Seeds are scored apart, because densifying smooths labels much as the walk does."""
    count, measured = len(dataset), defaultdict(list)
    for pair in tqdm(samples(dataset), total=count, unit="pair", leave=False, disable=None):
        assert pair.flow is not None
        for name, labels in _variants(pair, network):
            flow, labelled = np.asarray(labels.flow), np.asarray(labels.matches.labelled)
            seeds = np.flatnonzero(labelled) if name == _LABELLED_ROW else np.arange(len(labelled))
            if len(seeds):
                on_seeds = flow_metrics(flow[seeds], pair.flow[seeds])
                densified = np.nan if name == _LABELLED_ROW else flow_metrics(flow, pair.flow).epe
                measured[name].append((labelled.mean(), on_seeds.epe, on_seeds.acc_relaxed, densified))

    rows = []
    for name, values in measured.items():
        share, epe, relaxed, densified = np.mean(values, axis=0)
        published = PUBLISHED_BASELINES["plga"] if (name, dataset.name) == (_PLGA_ROW, "ft3d_s") else np.nan
        lengths = ("-" if np.isnan(length) else f"{length:.3f}" for length in (densified, published))
        rows.append([name, f"{100 * share:.1f}", f"{epe:.3f}", f"{100 * relaxed:.1f}", *lengths])
    header = ("Labels", "Labelled (%)", "Seed EPE (m)", "Seed AR (%)", "Densified EPE (m)", "Published (m)")
    protocol = f"{dataset.describe()}, {count:,} scored, on {sample_size(dataset):,} points of each cloud."
    colour = "" if dataset.has_colors else " This data set has no colour."
    return f"{markdown_table(header, rows)}\n\n{protocol}{colour}"
