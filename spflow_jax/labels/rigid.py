"""The rigid refiner: matches become one rigid motion for each segment, and the source is matched again."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from spflow_jax.geometry.rigid import fit_rigid_groups
from spflow_jax.labels.config import LabelConfig, RigidConfig
from spflow_jax.labels.dense import map_blocks, product, row_argmax, squared_distances
from spflow_jax.labels.group_fit import Evidence, GroupFit, Groups, fit_groups, move
from spflow_jax.labels.transport import Matches, match, match_cheapest
from spflow_jax.types import Cloud

Vectors = Float[Array, "n 3"]
_BLOCK_ROWS = 512


def refine_rigidly(
    source: Cloud, target: Cloud, flow: Vectors, groups: Groups, config: LabelConfig
) -> tuple[Vectors, Float[Array, "n"], Matches]:
    """Labels for every point, their weights, and the seeds' last matches. `target` holds only seeds."""
    first, predicted = slice(config.densify.seeds), source.points + flow * config.prewarp
    seeds, partners, normals = source.take(first), jnp.asarray(target.points), jnp.asarray(target.normals)
    groups = _regroup(source.points, predicted, groups, first, config.rigid)
    sliding = jnp.array(config.rigid.sliding, jnp.float32)

    def one_round(warped: Vectors, number: Int[Array, ""]) -> tuple[Vectors, tuple[GroupFit, Matches]]:
        matchers = (partial(matcher, config=config) for matcher in (match, match_cheapest))
        matches = jax.lax.cond(number == 0, *matchers, seeds._replace(points=warped), target)
        # The plane halfway between two normals cancels the curvature between their points.
        own, theirs = jnp.asarray(seeds.normals), normals[matches.partner]
        between = (theirs + jnp.sign((theirs * own).sum(axis=1, keepdims=True)) * own) / 2
        trust = matches.confidence * matches.labelled
        evidence = Evidence(warped, partners[matches.partner], between, trust, sliding[number])
        fit = fit_groups(seeds.points, groups[first], evidence, config.rigid)
        stride = jnp.where(number == 0, config.rigid.overshoot, 1)
        return warped + stride * (fit.move(seeds.points, groups[first]) - warped), (fit, matches)

    _, rounds = jax.lax.scan(one_round, predicted[first], jnp.arange(len(sliding)))
    fit, matches = jax.tree.map(lambda stacked: stacked[-1], rounds)
    landed = fit.move(source.points, groups)
    reach = config.rigid.partner_distance**2
    has_partner = map_blocks(
        lambda block: (squared_distances(block, partners) < reach).any(axis=1), landed, _BLOCK_ROWS
    )
    return landed - source.points, has_partner.astype(jnp.float32), matches


def _regroup(
    points: Vectors, predicted: Vectors, groups: Groups, first: slice, config: RigidConfig
) -> Groups:
    """Touching objects share pieces. A point changes piece if another explains its flow far better."""
    pieces, seeds, ends = groups[:, 2] - config.first_piece, points[first], predicted[first]
    members = weights = jax.nn.one_hot(pieces[first], config.pieces, axis=0)
    for _ in range(2):
        motions = fit_rigid_groups(seeds, ends, weights, 1e-3, product)
        misses = jnp.square(move(motions[pieces[first]], seeds) - ends).sum(axis=1)
        weights = members / (1 + misses / config.prediction_tolerance**2)
    sizes = members.sum(axis=1)
    centres = product(members, seeds) / jnp.maximum(sizes, 1)[:, None]
    rows = jnp.pad(points, ((0, 0), (0, 1)), constant_values=1)
    errors = sum(
        jnp.square(product(rows, motions[:, axis].T) - predicted[:, axis, None]) for axis in range(3)
    )
    costs = jnp.where(sizes > 2, 4 * errors + 3e-4 * squared_distances(points, centres), jnp.inf)
    own = jnp.square(move(motions[pieces], points) - predicted).sum(axis=1)
    chosen = jnp.where(costs.min(axis=1) + config.prediction_tolerance**2 < own, row_argmax(-costs), pieces)
    return jnp.zeros((config.pieces, 3), groups.dtype).at[pieces].set(groups)[chosen]
