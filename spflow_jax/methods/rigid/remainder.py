"""A smooth non-rigid motion for the segments that no rigid motion fits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.linalg import cg

from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.rigid import Points
from spflow_jax.geometry.segments import members
from spflow_jax.geometry.surfaces import Surface, Surfels, centres, match, move_surfels
from spflow_jax.geometry.voxels import spread, voxel_ids, voxel_means
from spflow_jax.methods.rigid.explanation import STATIC, Explanation

_NODE_SPACING = 1.0  # Metres between the nodes that carry the field.
_FEWEST_CELLS = 40
_LEAST_COST = 0.15  # Of a segment, on average, for rigidity to count as not fitting.
_FITTED_PER_NODE = 8  # Cells. The others check the result.
_BENDING, _DRIFTING = 4.0, 2.0  # Costs per square metre: between neighbouring nodes, and of each node.
_BLURS = (0.2, 0.1, 0.1, 0.05, 0.05, 0.0, 0.0)
_MOST_LEFT = 0.4  # Of a segment's cost. Foliage and occlusion misfit too, but bending barely helps them.
_NODE_PRICE = 0.5


class _Bent(NamedTuple):
    surfels: Surfels
    cost: float
    nodes: int


def merge_fragments(scene: Explanation) -> None:
    """A thing that bends gets cut into rigid pieces. Where one smooth field fits as well, they are undone."""
    whole = members(scene.pair.segments(np.zeros_like(scene.labels)), _FEWEST_CELLS)
    segments = [rows for rows in whole if len(np.unique(scene.labels[rows])) >= 3]
    starts = [move_surfels(scene.source.surfels[rows], scene.background.matrix) for rows in segments]
    for rows, (_, cost, nodes) in zip(segments, _bend_onto(scene.target, starts), strict=True):
        if cost < min(scene.costs[rows].sum() + _NODE_PRICE * nodes, _LEAST_COST * len(rows)):
            scene.offer(rows, scene.background, STATIC, -np.inf)


def bend(scene: Explanation) -> Points:
    """What to add to each cell's rigid flow. It is zero unless both scans are clearly better explained."""
    groups = members(scene.pair.segments(np.where(scene.source.vague, -1, scene.labels)), _FEWEST_CELLS)
    segments = [rows for rows in groups if scene.costs[rows].mean() > _LEAST_COST]
    remainder, starts = np.zeros_like(scene.source.points), [scene.landed[rows] for rows in segments]
    for rows, (surfels, cost, nodes) in zip(segments, _bend_onto(scene.target, starts), strict=True):
        before = scene.costs[rows].sum()
        if cost < _MOST_LEFT * before and before - cost > _NODE_PRICE * nodes:
            claimed = scene.claimed_by(rows)
            back = match(scene.target.surfels[claimed], surfels, build_tree(centres(surfels)), 0.0)[0]
            if (scene.target_costs[claimed] - back).sum() > (before - cost) / 2:
                remainder[rows] = surfels[:, :3] - scene.landed[rows, :3]
    return remainder


def _bend_onto(target: Surface, segments: list[Surfels]) -> list[_Bent]:
    """Each segment gets a field of its own, and all are solved as one system."""
    if not segments:
        return []
    sizes = [len(surfels) for surfels in segments]
    surfels, segment = np.concatenate(segments), np.repeat(np.arange(len(segments)), sizes)
    blend, stiffness, owners = _nodes(centres(surfels), segment)
    fitted = spread(np.arange(len(surfels)), _FITTED_PER_NODE * len(owners))
    surfels[:, :3] += blend @ _fit_field(surfels[fitted], blend[fitted], stiffness, target)
    costs = np.bincount(segment, match(surfels, target.surfels, target.tree, 0.0)[0])
    return list(map(_Bent, np.split(surfels, np.cumsum(sizes)[:-1]), costs, np.bincount(owners)))


def _nodes(
    points: Points, segment: Int[np.ndarray, "n"]
) -> tuple[sparse.csr_array, sparse.csr_array, Int[np.ndarray, "nodes"]]:
    """How each point blends the nodes of its own segment, the nodes' stiffness, and each node's segment."""
    keys = voxel_ids(points, _NODE_SPACING) * (segment.max() + 1) + segment
    _, first, home = np.unique(keys, return_index=True, return_inverse=True)
    nodes, owners = voxel_means(points, home), segment[first]
    around = query_tree(build_tree(nodes), nodes, 7, 2 * _NODE_SPACING)
    own = np.arange(len(nodes))[:, None]
    around = np.where(np.append(owners, -1)[around] == owners[own], around, own)

    def matrix(values: Float[np.ndarray, "r k"], columns: Int[np.ndarray, "r k"]) -> sparse.csr_array:
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), len(nodes)))

    offsets = nodes[around[home]] - points[:, None]
    closeness = np.exp(np.einsum("nkd,nkd->nk", offsets, offsets) * (-2 / _NODE_SPACING**2))
    links = matrix(np.ones(around.shape), around)
    links = (links + links.T) / 2
    stiffness = sparse.diags_array(_BENDING * links.sum(axis=1) + _DRIFTING) - _BENDING * links
    return matrix(closeness / closeness.sum(axis=1, keepdims=True), around[home]), stiffness, owners


def _fit_field(
    surfels: Surfels, blend: sparse.csr_array, stiffness: sparse.csr_array, target: Surface
) -> Float[np.ndarray, "nodes 3"]:
    """Gauss-Newton on the distances across the target's surfels, lumped into a block for each node."""
    count = blend.shape[1]
    field, moved, prior = np.zeros((count, 3)), surfels.copy(), sparse.kron(stiffness, np.eye(3), "csr")
    for blur in _BLURS:
        moved[:, :3] = surfels[:, :3] + blend @ field
        across = match(moved, target.surfels, target.tree, blur)[2][:, 0]
        # Blur must widen the search without letting the prior take over.
        normals, pulls = across[:, :3], across[:, :3] * across[:, 4:] * (1 + blur / 0.03)
        blocks = blend.T @ np.einsum("ni,nj->nij", pulls, normals).reshape(-1, 9)
        data = sparse.bsr_array((blocks.reshape(-1, 3, 3), np.arange(count), np.arange(count + 1)))
        gradient = (blend.T @ (pulls * across[:, 3:4]) + stiffness @ field).ravel()
        field -= cg(prior + data.tocsr(), gradient, rtol=1e-2, maxiter=30)[0].reshape(-1, 3)
    return field
