"""The scans around a source and what is known of the target, in the forms that compiled loops take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numba.typed import List

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.free_space import BLIND, RangeImage
from spflow_jax.geometry.kdtree import Tree
from spflow_jax.geometry.matrices import Vector
from spflow_jax.geometry.rigid import Matrix, RigidTransform
from spflow_jax.geometry.segments import Rows
from spflow_jax.geometry.surfels import Surfels
from spflow_jax.methods.rigid.scan import Scan


class Witness(NamedTuple):
    """A scan other than the source."""

    scan: Scan
    seconds: float  # After the source; negative before it.
    ego: RigidTransform  # From the source's frame to this scan's.


class Sight(NamedTuple):
    """A witness, or the source."""

    surfels: Surfels
    tree: Tree
    vague: Bool[np.ndarray, "surfels"]
    non_ground: Bool[np.ndarray, "surfels"]
    image: RangeImage
    up: Vector  # Zeros if unknown.
    upright: Matrix
    seconds: float
    ego: Matrix


class Fit(NamedTuple):
    """How well the labels so far explain the pair. `reverse` has each target surfel's source partner."""

    costs: Float[np.ndarray, "surfels"]
    vacated: Bool[np.ndarray, "surfels"]
    target_costs: Float[np.ndarray, "target"]
    reverse: Rows


SOURCE, TARGET = 0, 1


def sight_of(scan: Scan, seconds: float, ego: RigidTransform) -> Sight:
    surface, up = scan.surface, np.zeros(3) if scan.up is None else np.array(scan.up)
    view, upright = scan.view or BLIND, scan.upright.matrix
    return Sight(
        surface.surfels,
        surface.tree,
        surface.vague,
        scan.non_ground,
        view,
        up,
        upright,
        float(seconds),
        ego.matrix,
    )


def list_sights(source: Scan, witnesses: Sequence[Witness]) -> Sequence[Sight]:
    """The source, the target, and the other witnesses. Unlike a tuple, this costs nothing to pass."""
    sights = _listed(sight_of(source, 0.0, RigidTransform.identity()))
    for witness in witnesses:
        _append(sights, sight_of(*witness))
    return sights


# The list's own methods would compile anew in each process.
@kernel
def _listed(sight: Sight) -> list[Sight]:
    sights = List()
    sights.append(sight)
    return sights


@kernel
def _append(sights: list[Sight], sight: Sight) -> None:
    sights.append(sight)


@kernel
def costs_without(fit: Fit, members: Bool[np.ndarray, "surfels+1"], rows: Rows) -> Float[np.ndarray, "rows"]:
    """What target surfels would cost if some source surfels were gone. A row past the last costs 1."""
    costs = np.ones(len(rows))
    for i, row in enumerate(rows):
        if row < len(fit.reverse) and not members[fit.reverse[row]]:
            costs[i] = fit.target_costs[row]
    return costs
