"""Scores and a picture of the network in training. Nothing here changes the weights."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from spflow_jax.data.dataset import Dataset
from spflow_jax.evaluation.metrics import flow_metrics
from spflow_jax.evaluation.scoring import Scores, chosen_pairs, evaluate, protocol_samples
from spflow_jax.geometry.neighbours import mismatch_to
from spflow_jax.io.atomic import replacing
from spflow_jax.labels.pairs import label_clouds
from spflow_jax.losses.protocol import find_loss
from spflow_jax.methods.baselines.zero import zero_flow
from spflow_jax.methods.network import network_method
from spflow_jax.models.checkpoints.network import Network, package_version
from spflow_jax.training.config import RunConfig
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.folder import TEST_SCORES
from spflow_jax.training.report import validate_sweeps
from spflow_jax.training.sweeps import SweepDataset
from spflow_jax.types import Pair, Vectors
from spflow_jax.viz import save_flow_picture


def validate(network: Network, dataset: Dataset, config: RunConfig, picture: Path) -> dict[str, float]:
    """Means over some pairs, named after their split, such as `validation/epe`."""
    if isinstance(dataset, SweepDataset):
        return validate_sweeps(network, dataset, config.validation.pairs, picture)
    method = network_method(network, dataset.axes)
    scores: dict[str, list[float]] = defaultdict(list)
    for index in chosen_pairs(dataset, config.validation.pairs):
        pair = next(protocol_samples(dataset[index], dataset.protocol, index))
        flow = method(pair.source, pair.target)
        if not np.isfinite(flow).all():
            raise FloatingPointError("the network's predictions are not finite")
        if not scores:
            save_flow_picture(picture, pair.source.points, pair.target.points, flow, pair.flow, dataset.axes)
        for name, value in _score(pair, flow, config).items():
            scores[name].append(value)
    return {f"{dataset.split}/{name}": float(np.mean(values)) for name, values in scores.items()}


def score_on_test(network: Network, step: int, config: RunConfig) -> dict[str, Scores]:
    """Scores of the network and of zero flow on the split that is scored, which the run's folder keeps."""
    test = load_dataset(config.data)
    if not test.has_flow:
        return {}
    methods = {"zero": zero_flow, "network": network_method(network, test.axes)}
    scores = {name: evaluate(method, test) for name, method in methods.items()}
    record = {"version": package_version(), "step": step} | {n: s.as_dict() for n, s in scores.items()}
    with replacing(Path(config.output) / TEST_SCORES) as draft:
        draft.write_text(json.dumps(record, indent=2) + "\n")
    return scores


def _score(pair: Pair, flow: Vectors, config: RunConfig) -> dict[str, float]:
    scores = {"mismatch": mismatch_to(pair.target.points)(pair.source.points + flow)}
    if pair.flow is not None:
        scores |= flow_metrics(flow, pair.flow)._asdict()
        if "pseudo_labels" in find_loss(config.loss).needs:
            labels = label_clouds(pair.source, pair.target, flow, config.labels)
            scores["label_epe"] = flow_metrics(labels, pair.flow).epe
    return scores
