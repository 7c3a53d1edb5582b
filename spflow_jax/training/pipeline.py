"""The input pipeline. A batch is a function of the seed and the step alone, on any number of hosts."""

import os
from collections.abc import Generator
from functools import partial
from typing import NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Float, Int

from spflow_jax.axes import conversion
from spflow_jax.data.augmentation import augment, transform
from spflow_jax.data.dataset import Dataset
from spflow_jax.geometry.sampling import random_rows
from spflow_jax.labels.segments import find_groups
from spflow_jax.models.graph import Graph, build_graph, stack
from spflow_jax.training.config import RunConfig
from spflow_jax.types import Cloud, HostOrDevice, Pair

_MOST_THREADS = 16


class Batch(NamedTuple):
    """What a step sees. `labels` are given only to the losses that train on stored labels."""

    source: Cloud
    target: Cloud
    graph: Graph
    labels: Float[HostOrDevice, "*batch n 3"] | None = None
    weights: Float[HostOrDevice, "*batch n"] | None = None
    groups: Int[HostOrDevice, "*batch n 3"] | None = None  # For the rigid refiner.


def make_example(
    dataset: Dataset, config: RunConfig, axes: str, index: int, rng: np.random.Generator
) -> Batch:
    """One pair, sampled and augmented, in the frame `axes`, with its neighbourhoods."""
    labels = weights = None
    if config.loss.kind == "teacher":
        (source, target, _), (labels, weights) = dataset.taught(index)
    else:
        source, target, truth = dataset[index]
        labels = truth if config.loss.kind == "supervised" else None
    rows, target_rows = (
        random_rows(len(cloud.points), config.sampling.points, rng) for cloud in (source, target)
    )
    pair = Pair(source.take(rows), target.take(target_rows), None if labels is None else labels[rows])
    pair = augment(pair, dataset.axes, config.augmentation, rng)
    origin = pair.source.points.mean(axis=0) if config.sampling.centre else np.zeros(3)
    rotation, zoom = conversion(dataset.axes, axes), 1 / config.sampling.divide_by
    source, target = (transform(cloud, rotation, zoom, -zoom * origin @ rotation) for cloud in pair[:2])
    return Batch(
        source,
        target,
        build_graph(source.points, target.points, config.model),
        None if pair.flow is None else pair.flow @ (zoom * rotation),
        None if weights is None else weights[rows],
        find_groups(source.points, config.labels) if config.loss.kind == "pseudo" else None,
    )


def batches(dataset: Dataset, config: RunConfig, axes: str, first_step: int) -> Generator[Batch, None, None]:
    """This host's share of each step's batch, shaped (devices, parts, pairs, ...)."""
    hosts, devices, parts = jax.process_count(), jax.local_device_count(), config.train.accumulate

    def collate(examples: list[Batch]) -> Batch:
        return jax.tree.map(
            lambda array: array.reshape(devices, parts, -1, *array.shape[1:]), stack(examples)
        )

    examples = grain.MapDataset.range(len(dataset)).seed(config.seed).shuffle().repeat()
    # Sharding comes after the random map, or every host would draw the same numbers.
    share = examples.random_map(partial(make_example, dataset, config, axes))[jax.process_index() :: hosts]
    batched = share.batch(config.train.batch_size // hosts, batch_fn=collate)
    # On a CPU the step needs the cores; an accelerator needs them all to keep it fed.
    threads = 1 if jax.default_backend() == "cpu" else min(os.cpu_count() or 1, _MOST_THREADS)
    iterator = iter(batched.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads + 1)))
    iterator.set_state({"next_index": first_step})
    try:
        yield from iterator
    finally:
        iterator.close()
