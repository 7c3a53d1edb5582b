"""Giving a new label to the set of points that profits most from it, by a minimum cut."""

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.segments import Graph, Rows

_TINY = 1e-9


@kernel
def expand_label(
    graph: Graph,
    potts: Float[np.ndarray, "links"],
    labels: Int[np.ndarray, "n"],
    label: int,
    rows: Rows,
    gains: Float[np.ndarray, "rows"],
) -> Bool[np.ndarray, "rows"]:
    """Which of `rows` should take `label`, when each gains `gains` by it and a link between two labels
    costs its Potts weight. This is the expansion move of Boykov, Veksler and Zabih (2001), solved exactly.
    """
    starts, ends, _ = graph
    slots, links = np.full(len(labels), -1, np.int32), 0
    for slot, i in enumerate(rows):
        slots[i] = slot
        links += starts[i + 1] - starts[i]
    excess = gains.copy()
    # Arcs come in pairs, 2a and 2a + 1, chained from the node that each leaves.
    first, following = np.full(len(rows), -1), np.empty(links, np.int64)
    heads, room, arc = np.empty(links, np.int64), np.empty(links), 0
    for slot, i in enumerate(rows):
        for link in range(starts[i], starts[i + 1]):
            j, weight = ends[link], potts[link]
            if labels[j] == label:
                excess[slot] += weight
            elif slots[j] < 0:
                excess[slot] -= weight * (labels[i] == labels[j])
            else:
                if labels[i] != labels[j]:  # The link is paid for already, unless both ends change.
                    weight /= 2
                    excess[slot] += weight
                if i < j:
                    for tail, head in ((slot, np.int64(slots[j])), (np.int64(slots[j]), slot)):
                        heads[arc], room[arc], following[arc], first[tail] = head, weight, first[tail], arc
                        arc += 1
    return _source_side(excess, first, following, heads, room)


@kernel
def _source_side(
    excess: Float[np.ndarray, "nodes"],
    first: Int[np.ndarray, "nodes"],
    following: Int[np.ndarray, "arcs"],
    heads: Int[np.ndarray, "arcs"],
    room: Float[np.ndarray, "arcs"],
) -> Bool[np.ndarray, "nodes"]:
    """Pushes positive excess towards negative until none can get there, and returns the nodes cut off.

    Each sweep measures every node's distance to a deficit, then pushes downhill from the farthest.
    """
    order, depth = np.empty(len(excess), np.int64), np.empty(len(excess), np.int64)
    pushed = True
    while pushed:
        done, end, pushed = 0, 0, False
        for node in range(len(excess)):
            depth[node] = -1
            if excess[node] < -_TINY:
                depth[node], order[end] = 0, node
                end += 1
        while done < end:
            node = order[done]
            done, arc = done + 1, first[node]
            while arc >= 0:
                if depth[heads[arc]] < 0 and room[arc ^ 1] > _TINY:
                    depth[heads[arc]], order[end] = depth[node] + 1, heads[arc]
                    end += 1
                arc = following[arc]
        for position in range(end - 1, -1, -1):
            node = order[position]
            arc = first[node]
            while arc >= 0 and excess[node] > _TINY:
                if depth[heads[arc]] == depth[node] - 1 and room[arc] > _TINY:
                    amount = min(excess[node], room[arc])
                    excess[node] -= amount
                    excess[heads[arc]] += amount
                    room[arc] -= amount
                    room[arc ^ 1] += amount
                    pushed = True
                arc = following[arc]
    return depth < 0
