"""Where to look for moving objects: where free space changes, a shift would fit better, or a track leads."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.kdtree import build_tree, query_tree
from spflow_jax.geometry.matching import linearise
from spflow_jax.geometry.rigid import Matrix, Points
from spflow_jax.geometry.segments import Rows, members
from spflow_jax.geometry.surfels import centres
from spflow_jax.geometry.threads import together
from spflow_jax.methods.rigid.labelling import Labeller
from spflow_jax.methods.rigid.scene import STATIC
from spflow_jax.methods.rigid.tracks import Track

FEWEST_SURFELS = 4
_SEEN, _APART = 4, 1.0  # Surfels that show a track in a segment, and metres a second between two things.
_HEAD_HEIGHT = 2.2  # Metres. Most of what moves is lower.


class Candidates:
    """Ranks the segments of a scene. Objects travel up to `reach` metres."""

    def __init__(self, labeller: Labeller, tracks: Sequence[Track], reach: float) -> None:
        self.scene, self.config, self.smooth = labeller.scene, labeller.config, labeller.smooth
        # Over a short time, little vacates its place.
        self.is_brief = self.scene.is_lone or max(abs(other.seconds) for other in self.scene.witnesses) < 0.25
        self.suspect, self.errors = together(
            lambda: self.smooth(self._seen_changing(reach)) > 0.4, self._errors
        )
        self.tracked = np.full(len(self.suspect) + 1, -1)  # The track that expects each surfel.
        self.velocities = np.reshape([track.velocity for track in tracks], (-1, 3))
        for number, track in enumerate(tracks):
            self.tracked[query_tree(self.scene.source.surface.tree, track.points, 1, 0.4)] = number

    def _seen_changing(self, reach: float) -> Float[np.ndarray, "surfels"]:
        """1 for surfels that vacate their place, and for the misfits nearest to what enters free space."""
        scene, changing = self.scene, self.scene.vacated.astype(float)
        strangers = scene.target.surface.points[(scene.target_costs > 0.5) & scene.target.non_ground]
        arrivals = strangers[scene.source.saw_through(strangers, scene.ego.inverse())]
        misfits = np.flatnonzero((scene.costs > 0.5) & scene.source.non_ground)
        near = query_tree(build_tree(centres(scene.landed[misfits])), arrivals, 1, reach)[:, 0]
        changing[misfits[near[near < len(misfits)]]] = 1
        return changing

    def _errors(self) -> Float[np.ndarray, "surfels 2 5"]:
        scene = self.scene
        return linearise(scene.landed, scene.target.surface.surfels, scene.partners, 0.05)[1]

    def patches(self, growth: int) -> Bool[np.ndarray, "surfels"]:
        """Changing surfels, grown by so many links. A mover that touches the static scene shows only so."""
        scene = self.scene
        patches = self.suspect & (scene.labels == STATIC)
        if self.is_brief:
            patches |= self.smooth(scene.costs) > 0.4
        return patches | (self.smooth(patches.astype(float), growth) > 0.02)

    def segments(self, chosen: Bool[np.ndarray, "surfels"], gap: float) -> list[Rows]:
        """The segments of the chosen surfels that are most worth a search, largest first."""
        scene = self.scene
        groups = scene.source.segments(np.where(chosen, scene.labels, -1), gap)
        rows = np.flatnonzero(groups >= 0)
        groups = groups[rows]
        sizes, static = np.bincount(groups), scene.labels[rows] == STATIC

        def mean(values: np.ndarray) -> Float[np.ndarray, "groups"]:
            return np.bincount(groups, values) / sizes

        # The log odds that each moves.
        pull = _pulls(self.errors, rows[static], groups[static], sizes, scene.target.upright.matrix)
        odds = 3.5 * mean(scene.vacated[rows] & static) ** 0.5 + 7 * pull + 3 * mean(scene.costs[rows])
        odds += 0.4 * np.log(np.minimum(sizes, 300)) - (3 if scene.on_wheels else 1.5)
        if scene.on_wheels and scene.heights is not None:  # Treetops sway, but go nowhere.
            odds -= 7 * mean(scene.heights[rows] > _HEAD_HEIGHT)
        wanted = sizes * mean((self.tracked[rows] >= 0) & static) >= 1 + np.minimum(0.3 * sizes, 4)
        odds[wanted | (sizes < FEWEST_SURFELS)] = 0
        # Until there are tracks, the movers are among the unknown, so more of those get a turn.
        most = max(self.config.searches, 2 * (self.config.searches - wanted.sum()))
        best = np.argsort(-odds, kind="stable")[:most]
        wanted[best[odds[best] > 0]] = True
        rows, groups = rows[wanted[groups]], groups[wanted[groups]]
        parts = (part for found in members(groups) for part in self._parts(rows[found]))
        return sorted((part for part in parts if len(part) >= FEWEST_SURFELS), key=len, reverse=True)

    def expected(self, rows: Rows) -> Points:
        """The velocities of the tracks that expect some of the surfels."""
        return self.velocities[sorted(set(self.tracked[rows].tolist()) - {-1})]

    def _parts(self, rows: Rows) -> list[Rows]:
        """A segment, cut up where tracks at different speeds have come to touch."""
        known = rows[self.tracked[rows] >= 0]
        counts = np.bincount(self.tracked[known], minlength=1)
        if np.count_nonzero(counts >= _SEEN) < 2:
            return [rows]
        gaps = np.linalg.norm(self.velocities[: len(counts)] - self.velocities[counts.argmax()], axis=1)
        kinds = np.where((gaps > _APART) & (counts >= _SEEN), np.arange(len(counts)), counts.argmax())
        points = self.scene.source.surface.points
        nearest = query_tree(build_tree(points[known]), points[rows], 1, np.inf)[:, 0]
        return [rows[part] for part in members(kinds[self.tracked[known[nearest]]])]


@kernel
def _pulls(
    errors: Float[np.ndarray, "surfels 2 5"],
    rows: Rows,
    groups: Int[np.ndarray, "rows"],
    sizes: Int[np.ndarray, "groups"],
    upright: Matrix,
) -> Float[np.ndarray, "groups"]:
    """The root of what one Gauss-Newton step along the ground would save for each of a group's surfels.

    The errors of foliage pull in all directions, and those of a slow car in one. This is Rao's score test.
    """
    sums = np.zeros((len(sizes), 5))
    for i, row in enumerate(rows):
        for part in range(2):
            a, b, c = errors[row, part, 0], errors[row, part, 1], errors[row, part, 2]
            error, weight = errors[row, part, 3], errors[row, part, 4]
            x = upright[0, 0] * a + upright[0, 1] * b + upright[0, 2] * c
            y = upright[1, 0] * a + upright[1, 1] * b + upright[1, 2] * c
            for column, term in enumerate((x * x, x * y, y * y, x * error, y * error)):
                sums[groups[i], column] += weight * term
    pulls = np.empty(len(sizes))
    for i, size in enumerate(sizes):
        damping = 5 + 0.3 * size  # Keeps the step within the reach of the linearisation.
        xx, xy, yy, x, y = sums[i, 0] + damping, sums[i, 1], sums[i, 2] + damping, sums[i, 3], sums[i, 4]
        pulls[i] = np.sqrt((yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy) / size)
    return pulls
