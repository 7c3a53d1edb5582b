"""The input pipeline. A batch is a function of the seed and the step alone, on any number of hosts."""

from collections.abc import Callable, Generator
from functools import cache, partial
from typing import Any

import grain
import jax
import numpy as np

from spflow_jax.axes import conversion
from spflow_jax.data.augmentation import augment, transform
from spflow_jax.data.dataset import Dataset
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.sampling import random_rows
from spflow_jax.io.parallel import usable_cores
from spflow_jax.labels.segments import find_links_on_host
from spflow_jax.losses.protocol import Batch, find_loss
from spflow_jax.models.flownet3d import FlowNet3D
from spflow_jax.models.graph import find_graph_on_host, stack
from spflow_jax.models.protocol import build_network
from spflow_jax.plugins import resolve
from spflow_jax.training.config import RunConfig, SamplingConfig
from spflow_jax.types import Cloud, Pair

SAMPLERS = {
    "random": "spflow_jax.training.pipeline.sample_randomly",
    "tiles": "spflow_jax.training.tiles.sample_tiles",
}

_MOST_THREADS = 16
_MOST_STEPS = 2**31
_conversion = cache(conversion)


def sample_randomly(
    dataset: Dataset, config: RunConfig, axes: str, index: int, rng: np.random.Generator
) -> Batch:
    """Pair `index` as one example in the frame `axes`: sampled, augmented, and with what the loss needs."""
    needs, labels, weights = find_loss(config.loss).needs, None, None
    if "teacher_labels" in needs:
        (source, target, _), (labels, weights) = dataset.with_teacher_labels(index)
    else:
        source, target, truth = dataset[index]
        labels = truth if "true_flow" in needs else None
    seeds = config.labels.densify.seeds if "pseudo_labels" in needs else 0

    def sample(cloud: Cloud, rows: np.ndarray) -> Cloud:
        """The label generator reads the normals and colours of its seeds alone."""
        normals, colors = (
            field.take(rows if name in needs else rows[:seeds], axis=0)
            if field is not None and (seeds or name in needs)
            else None
            for name, field in (("normals", cloud.normals), ("colors", cloud.colors))
        )
        return Cloud(cloud.points.take(rows, axis=0), normals, colors)

    rows, target_rows = (
        random_rows(len(cloud.points), config.sampling.points, rng) for cloud in (source, target)
    )
    pair = Pair(sample(source, rows), sample(target, target_rows), None if labels is None else labels[rows])
    pair = augment(pair, dataset.axes, config.augmentation, rng)
    source, target, labels = _in_training_frame(pair, dataset.axes, axes, config.sampling)
    return Batch(source, target, labels, None if weights is None else weights[rows])


def _in_training_frame(pair: Pair, old: str, new: str, config: SamplingConfig) -> Pair:
    if old == new and not config.centre and config.divide_by == 1:
        return pair
    origin = pair.source.points.mean(axis=0) if config.centre else np.zeros(3)
    rotation, zoom = _conversion(old, new), 1 / config.divide_by
    source, target = (transform(cloud, rotation, zoom, -zoom * origin @ rotation) for cloud in pair[:2])
    return Pair(source, target, None if pair.flow is None else pair.flow @ (zoom * rotation))


def example_maker(
    dataset: Dataset, config: RunConfig, axes: str
) -> Callable[[int, np.random.Generator], Batch]:
    """All the host's work for one example: the sampler's, and any searches that are quicker there."""
    sampler = resolve(SAMPLERS.get(config.sampling.name, config.sampling.name), "sampler")
    module, on_host = build_network(config.model), config.train.host_searches
    on_host = jax.default_backend() == "cpu" if on_host is None else on_host
    find_inputs: Any = getattr(module, "host_inputs", None)
    if on_host and type(module) is FlowNet3D:
        find_inputs = partial(find_graph_on_host, config=config.model)
    find_links = on_host and "pseudo_labels" in find_loss(config.loss).needs

    def make(index: int, rng: np.random.Generator) -> Batch:
        example = sampler(dataset, config, axes, index, rng, **config.sampling.options)
        if not isinstance(example, Batch):
            raise SpflowError(f"The sampler '{config.sampling.name}' must return a spflow_jax.losses.Batch.")
        if find_inputs and example.inputs is None:
            example = example._replace(inputs=find_inputs(example.source.points, example.target.points))
        links = find_links_on_host(example.source.points, config.labels) if find_links else None
        return example._replace(links=links, seed=rng.integers(2**32, dtype=np.uint32))

    return make


def batches(dataset: Dataset, config: RunConfig, axes: str, first_step: int) -> Generator[Batch, None, None]:
    """This host's share of each step's batch, shaped (devices, parts, pairs, ...)."""
    size, shape = config.train.batch_size, (jax.local_device_count(), config.train.accumulate, -1)
    # Hosts take turns along one sequence of examples, so that no two draw the same random numbers.
    share = range(jax.process_index(), size, jax.process_count())
    shuffled = grain.MapDataset.range(len(dataset)).seed(config.seed).shuffle().repeat()
    examples = shuffled.random_map(example_maker(dataset, config, axes))

    def collate(step: int) -> Batch:
        batch = stack([examples[step * size + place] for place in share])
        return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), batch)

    # On a CPU the step needs the cores; an accelerator may need several to keep it fed.
    threads = 1 if jax.default_backend() == "cpu" else min(usable_cores(), _MOST_THREADS)
    steps = grain.MapDataset.range(first_step, _MOST_STEPS).map(collate)
    iterator = iter(steps.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads + 1)))
    try:
        yield from iterator
    finally:
        iterator.close()
