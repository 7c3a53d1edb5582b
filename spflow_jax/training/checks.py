"""Refusing a run that could not work, or would learn nothing, before it takes a step."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from spflow_jax.data.dataset import Dataset
from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.labels.cost import COSTS
from spflow_jax.labels.generator import REFINERS
from spflow_jax.labels.transport import SOLVERS
from spflow_jax.losses.protocol import LOSSES, find_loss
from spflow_jax.models.protocol import NETWORKS, build_network
from spflow_jax.plugins import resolve
from spflow_jax.training.config import RunConfig
from spflow_jax.training.pipeline import SAMPLERS, example_maker
from spflow_jax.training.tiles import check_tiles

_CHECKED_PAIRS = 8
# Of a cloud, from its middle to its median point. Sweeps have 5 to 40 m, and a room in millimetres 1,000.
_WIDEST_SPREAD = 250.0


def check_plugins(config: RunConfig) -> None:
    """Import everything that the config names, and check its options against its signature."""
    labels = config.labels
    _check_plugin("network", config.model.name, NETWORKS, {})
    _check_plugin("loss", config.loss.kind, LOSSES, config.loss.options)
    _check_plugin("sampler", config.sampling.name, SAMPLERS, config.sampling.options)
    _check_plugin("refiner", labels.refiner, REFINERS, labels.options)
    _check_plugin("cost", labels.cost.name, COSTS, labels.cost.options)
    _check_plugin("solver", labels.transport.solver, SOLVERS, labels.transport.options)
    build_network(config.model)
    check_tiles(config)
    if "teacher_labels" in find_loss(config.loss).needs and config.data.teacher is None:
        raise SpflowError(
            f"loss.kind={config.loss.kind} trains on stored labels. Set data.teacher=rigid to make them."
        )


def check_data(dataset: Dataset, config: RunConfig) -> None:
    """Whether the data has what the loss needs, and is in metres."""
    needs = find_loss(config.loss).needs
    for need, present in (("true_flow", dataset.has_flow), ("colors", dataset.has_colors)):
        if need in needs and not present:
            raise SpflowError(
                f"loss.kind={config.loss.kind} needs {need.replace('_', ' ')}, and '{dataset.name}' has none."
            )
    make, rng = example_maker(dataset, config, dataset.axes), np.random.default_rng(0)
    for index in range(0, len(dataset), -(-len(dataset) // _CHECKED_PAIRS)):
        points = make(index, rng).source.points
        spread = np.median(np.linalg.norm(points - np.median(points, axis=0), axis=-1))
        if spread > _WIDEST_SPREAD:
            raise SpflowError(
                f"Half the points of a cloud of '{dataset.name}' lie over {spread:,.0f} from its middle, so "
                "they seem to be in millimetres or centimetres. Training needs metres: convert the scans, or "
                "cut them into tiles if they really are that wide."
            )


def _check_plugin(kind: str, name: str, ours: Mapping[str, str], options: Mapping[str, Any]) -> None:
    if name not in ours and not {".", ":"} & set(name):
        raise unknown_name(kind, name, ours)
    found = resolve(ours.get(name, name), kind)
    try:
        if options or not callable(found):
            inspect.signature(found).bind_partial(**options)
    except TypeError as error:
        raise SpflowError(f"The {kind} '{name}' cannot be called with its options: {error}.") from None
