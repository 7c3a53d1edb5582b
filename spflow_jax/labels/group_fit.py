"""Robust rigid motions for the scene, its segments and their pieces, and the coarsest that each piece needs.

Inside, coordinates come first and points last, so that a CPU vectorises over the points.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float, Int

from spflow_jax.labels.config import RigidConfig
from spflow_jax.ops import fit_rigid
from spflow_jax.ops.dense import product

Vectors = Float[Array, "n 3"]
Motions = Float[Array, "groups 3 4"]
# Each point's group at three levels: the scene, its segment and its piece. All share one numbering.
Groups = Int[Array, "*batch n 3"]
Field = Float[Array, "3 levels n"]
Values = Float[Array, "levels n"]

_DAMPING = 0.1
_HOLD_COST = 0.15  # Of leaving the prediction, beside 1 for missing the partner.
_HANDICAPS = (1.0, 1.05, 1.6)  # A finer level has more freedom to fit chance, so it must fit this much better
_LABEL_COST = 0.3  # and by this many points more.


class GroupFit(NamedTuple):
    motions: Motions
    levels: Int[Array, "groups"]  # For each piece, the level whose motion it follows.

    def move(self, points: Vectors, groups: Groups) -> Vectors:
        chosen = jnp.take_along_axis(groups, self.levels[groups[:, 2:]], axis=1)[:, 0]
        return move(self.motions[chosen], points)


class Evidence(NamedTuple):
    """A point should land on its partner's plane, near the partner, and not far from where it is warped."""

    warped: Vectors
    partners: Vectors
    normals: Vectors
    trust: Float[Array, "n"]
    sliding: Float[Array, ""]  # The weight of the distance along the plane, which also widens tolerances.


def move(motions: Float[Array, "n 3 4"], points: Vectors) -> Vectors:
    """Each point by its own motion [R t]."""
    x, y, z = points.T[:, :, None]
    return motions[..., 0] * x + motions[..., 1] * y + motions[..., 2] * z + motions[..., 3]


def fit_groups(points: Vectors, groups: Groups, evidence: Evidence, config: RigidConfig) -> GroupFit:
    """Starts from each group's warp, and takes reweighted Gauss-Newton steps."""
    bounds = ((0, 1), (1, config.first_piece), (config.first_piece, config.first_piece + config.pieces))
    members = [
        jax.nn.one_hot(own - low, high - low, axis=0)
        for own, (low, high) in zip(groups.T, bounds, strict=True)
    ]
    everyone = jnp.concatenate(members)
    centres = product(everyone, evidence.warped) / jnp.maximum(everyone.sum(axis=1, keepdims=True), 1)
    warped, partners, normals = (vectors.T[:, None] for vectors in evidence[:3])
    trust, sliding = evidence[3:]

    def per_point(values: Float[Array, "groups c"]) -> Float[Array, "c levels n"]:
        return jnp.stack(
            [product(values[slice(*span)].T, own) for span, own in zip(bounds, members, strict=True)], axis=1
        )

    def place(motions: Motions) -> Field:
        own = per_point(motions.reshape(-1, 12)).reshape(3, 4, 3, -1)
        x, y, z = points.T
        return own[:, 0] * x + own[:, 1] * y + own[:, 2] * z + own[:, 3]

    def errors(moved: Field) -> tuple[Values, Values, Values]:
        """The squared misfit, the share of the way to the partner that is outside its rim, and the drift."""
        distance = jnp.sqrt(_dot(partners - moved, partners - moved)) + 1e-6
        beyond = jnp.maximum(distance - config.rim, 0)
        misfit = _dot(partners - moved, normals) ** 2 + sliding * beyond**2
        return misfit, beyond / distance, _dot(warped - moved, warped - moved)

    def improve(_: int, motions: Motions) -> Motions:
        moved = place(motions)
        misfit, outside, drift = errors(moved)
        on_plane = trust / (1 + misfit / (config.tolerance**2 + sliding))
        to_partner = on_plane * 1.6 * sliding * outside
        in_place = config.hold / (1 + drift / config.prediction_tolerance**2)
        gap, arm = partners - moved, moved - per_point(centres)
        force = on_plane * _dot(gap, normals) * normals + to_partner * gap + in_place * (warped - moved)
        terms = _normal_equations(arm, normals, on_plane, to_partner + in_place, force)
        system = jnp.concatenate([product(own, terms[:, level].T) for level, own in enumerate(members)])
        return _step(motions, centres, system.reshape(-1, 7, 6), config.stiffness)

    start = fit_rigid(points, evidence.warped, everyone, 1e-3)[:, :3]
    motions = jax.lax.fori_loop(0, config.steps, improve, start)
    misfit, _, drift = errors(place(motions))
    width = config.tolerance**2 + sliding / 5
    costs = trust * misfit / (misfit + width) + _HOLD_COST * drift / (drift + width + sliding)
    totals = product(members[2], costs.T) * jnp.array(_HANDICAPS) + _LABEL_COST * jnp.arange(3)
    return GroupFit(motions, jnp.pad(totals.argmin(axis=1), (config.first_piece, 0)))


def _normal_equations(
    arm: Field, normals: Field, across: Values, any_way: Values, force: Field
) -> Float[Array, "42 levels n"]:
    """For a turn and a shift: six rows of the matrix, then the right-hand side."""

    def twist(direction: Field) -> Float[Array, "6 levels n"]:
        direction = jnp.broadcast_to(direction, arm.shape)
        return jnp.concatenate([jnp.cross(arm, direction, axis=0), direction])

    rows = [(across, twist(normals)), *((any_way, twist(axis[:, None, None])) for axis in jnp.eye(3))]
    matrix = sum(weight * row[:, None] * row for weight, row in rows)
    return jnp.concatenate([matrix, twist(force)[None]]).reshape(42, *arm.shape[1:])


def _step(
    motions: Motions, centres: Float[Array, "groups 3"], system: Float[Array, "groups 7 6"], stiffness: float
) -> Motions:
    prior = jnp.diag(jnp.repeat(jnp.array([stiffness, _DAMPING]), 3))
    change = jnp.linalg.solve(system[:, :6] + prior, system[:, 6, :, None])[..., 0]
    with jax.default_matmul_precision("highest"):
        turn = Rotation.from_rotvec(change[:, :3]).as_matrix()
    return product(turn, motions.at[..., 3].add(-centres)).at[..., 3].add(centres + change[:, 3:])


def _dot(a: Field, b: Field) -> Values:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
