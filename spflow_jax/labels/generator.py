"""The label generator: pure functions from clouds and a predicted flow to better labels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from spflow_jax.errors import SpflowError
from spflow_jax.labels.config import LabelConfig
from spflow_jax.labels.densify import densify
from spflow_jax.labels.matches import Labels, Matched
from spflow_jax.labels.transport import match
from spflow_jax.ops.dense import map_batch
from spflow_jax.plugins import resolve
from spflow_jax.types import Cloud

REFINERS = {
    "walk": "spflow_jax.labels.random_walk.refine_by_walk",
    "rigid": "spflow_jax.labels.rigid.refine_rigidly",
}


def label_pair(
    source: Cloud,
    target: Cloud,
    flow: Float[Array, "n 3"],
    config: LabelConfig,
    links: Int[Array, "n k"] | None = None,
) -> Labels:
    """Match, refine and densify. No gradient passes through.

    Args:
        source, target: Shuffled clouds in metres, whose first rows are the seeds. Only those need normals
            and colours.
        flow: The prediction for the source.
        links: What `find_links_on_host` gave, which spares the rigid refiner a search.
    """
    source, target, flow = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, (source, target, flow)))
    first, flow = slice(config.densify.seeds), flow if config.prewarp else jnp.zeros_like(flow)
    seeds, partners = source.take(first), target.take(first)
    matches = match(seeds._replace(points=seeds.points + flow[first]), partners, config)
    raw = partners.points[matches.partner] - seeds.points
    refine = resolve(REFINERS.get(config.refiner, config.refiner), "refiner")
    labels = refine(Matched(source, seeds, partners, flow, matches, raw, links), config, **config.options)
    if isinstance(labels, Labels):
        return labels
    if jnp.shape(labels) not in (raw.shape, flow.shape):
        raise SpflowError(
            f"The refiner '{config.refiner}' gave the shape {jnp.shape(labels)}. It must label the seeds, "
            f"{raw.shape}, or every point, {flow.shape}."
        )
    if len(labels) < len(flow):
        labels = densify(source.points, seeds.points, labels, matches.labelled, config.densify)
    return Labels(labels, jnp.ones(len(labels)), matches)


def label_batch(
    source: Cloud,
    target: Cloud,
    flow: Float[Array, "b n 3"],
    config: LabelConfig,
    links: Int[Array, "b n k"] | None = None,
) -> Labels:
    """`label_pair` along a leading axis."""
    batch = jax.lax.stop_gradient((source, target, flow))
    return map_batch(lambda p, q, f, links: label_pair(p, q, f, config, links), *batch, links)
