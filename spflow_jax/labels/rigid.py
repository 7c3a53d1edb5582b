"""The rigid refiner: matches become one rigid motion for each segment, and the source is matched again."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from spflow_jax.labels.config import LabelConfig, RigidConfig
from spflow_jax.labels.group_fit import Evidence, GroupFit, Groups, fit_groups, move
from spflow_jax.labels.matches import Labels, Matched, Matches
from spflow_jax.labels.segments import group_points
from spflow_jax.labels.transport import match_cheapest
from spflow_jax.ops import fit_rigid
from spflow_jax.ops.dense import map_blocks, product, row_argmax, squared_distances

Vectors = Float[Array, "n 3"]
_BLOCK_ROWS = 512
# Trust in a match fades around the cost at which the paper's damping silences a point: ε ln(1e8).
_TRUSTED_COST, _FADE = 0.553, 0.03


def refine_rigidly(pair: Matched, config: LabelConfig) -> Labels:
    """Labels for every point, their weights, and the seeds' last matches."""
    source, seeds, target = pair.source, pair.seeds, pair.target
    first, predicted = slice(config.densify.seeds), source.points + pair.flow
    partners, normals = target.points, jnp.asarray(target.normals)
    groups = group_points(source.points, config.rigid, pair.links)
    groups = _regroup(source.points, predicted, groups, first, config.rigid)
    sliding = jnp.array(config.rigid.sliding, jnp.float32)

    def one_round(warped: Vectors, number: Int[Array, ""]) -> tuple[Vectors, tuple[GroupFit, Matches]]:
        matches = jax.lax.cond(
            number == 0,
            lambda: pair.matches,
            lambda: match_cheapest(seeds._replace(points=warped), target, config),
        )
        # The plane halfway between two normals cancels the curvature between their points.
        own, theirs = jnp.asarray(seeds.normals), normals[matches.partner]
        between = (theirs + jnp.sign((theirs * own).sum(axis=1, keepdims=True)) * own) / 2
        trust = jax.nn.sigmoid((_TRUSTED_COST - matches.cost) / _FADE) * matches.labelled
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
    return Labels(landed - source.points, has_partner.astype(jnp.float32), matches)


def _regroup(
    points: Vectors, predicted: Vectors, groups: Groups, first: slice, config: RigidConfig
) -> Groups:
    """Touching objects share pieces. A point changes piece if another explains its flow far better."""
    pieces, seeds, ends = groups[:, 2] - config.first_piece, points[first], predicted[first]
    members = weights = jax.nn.one_hot(pieces[first], config.pieces, axis=0)
    for _ in range(2):
        motions = fit_rigid(seeds, ends, weights, 1e-3)[:, :3]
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
