"""FlowNet3D (Liu, Qi and Guibas, 2019), on coordinates alone."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, ArrayLike, Float, Int

from spflow_jax.errors import SpflowError
from spflow_jax.models.config import ModelConfig
from spflow_jax.models.graph import Graph, Pyramid, find_graphs
from spflow_jax.models.layers import Mode, SharedMLP, gather, kept, uniform
from spflow_jax.models.protocol import Points, Variables
from spflow_jax.ops.dense import coordinates, lengths

Features = Float[Array, "b _ _"]
Rows = Int[Array, "b q k"]


class _Grouped(NamedTuple):
    """What the first two set convs read of one cloud."""

    centres: Points
    offsets: Float[Array, "b c k d"]  # From each centre to its ball's points, then perhaps to their partners.
    second_balls: Rows


class FlowNet3D(nn.Module):
    """Scene flow from two clouds: `init(key, source, target)`, then `apply(variables, source, target)`.

    Attributes:
        config: The sizes, by default the published ones.
        axis_name: A mapped axis, such as `pmap`'s, that batch statistics span.
    """

    config: ModelConfig = ModelConfig()
    axis_name: str | None = None

    def setup(self) -> None:
        # The names are those under which the variables are stored.
        def mlps(name: str, levels: tuple[tuple[int, ...], ...]) -> list[SharedMLP]:
            return [SharedMLP(widths, name=f"{name}_{level}") for level, widths in enumerate(levels)]

        config = self.config
        self.set_convs = mlps("down", config.set_conv_widths)
        self.flow_embedding = SharedMLP(config.embedding_widths, name="embedding")
        self.set_upconvs = mlps("up", config.upconv_widths)
        self.merges = mlps("merge", config.merge_widths)
        self.feature_propagation = SharedMLP(config.propagation_widths, biased=True, name="spread")
        self.head = SharedMLP((config.head_width,))
        self.kernel = self.param("kernel", uniform(config.head_width), (config.head_width, 3))
        self.bias = self.param("bias", uniform(config.head_width), (3,))

    def __call__(
        self, source: ArrayLike, target: ArrayLike, training: bool = False, inputs: Graph | None = None
    ) -> Float[Array, "b n 3"]:
        """The (batch, n, 3) flow of each source point, in metres in the clouds' frame.

        Args:
            source, target: (batch, n, 3) and (batch, m, 3) points in metres, with rows in random order.
            training: Normalise by the batch's own statistics. `apply` then needs `mutable="batch_stats"`.
            inputs: The neighbourhoods, if they were found ahead.
        """
        source, target = coordinates(source), coordinates(target)
        shapes = source.shape, target.shape
        if any(len(shape) != 3 or shape[::2] != (len(source), 3) or 0 in shape for shape in shapes):
            raise SpflowError(
                f"FlowNet3D takes clouds of the shapes (batch, n, 3) and (batch, m, 3): {shapes}."
            )
        graph = find_graphs(source, target, self.config) if inputs is None else inputs
        assert graph.propagation is not None
        return self.decode(*self.encode(source, target, graph, training), source, graph.propagation, training)

    def encode(
        self, source: Points, target: Points, graph: Graph, training: bool = False
    ) -> tuple[Points, Features]:
        """The source's first-level centres, and the motion features there."""
        mode = Mode(training, self.axis_name, self.config.precision)
        own, other = _group(source, target, graph.source), _group(target, source, graph.target)
        p1, p2, p3, p4 = (own.centres[:, :count] for count in self.config.centres)
        q2 = other.centres[:, : self.config.centres[1]]
        fine, shape, target_shape = self._describe_both(mode, own, other)
        motion = _pool(self.flow_embedding, mode, (p2, q2, graph.embedding), target_shape, own=shape)
        coarse = _pool(self.set_convs[2], mode, (p3, p2, graph.source.balls[2]), motion)
        state = _pool(self.set_convs[3], mode, (p4, p3, graph.source.balls[3]), coarse)
        stages = ((p3, p4, [coarse]), (p2, p3, [shape, motion]), (p1, p2, [fine]))
        for upconv, merge, rows, (centres, above, skips) in zip(
            self.set_upconvs, self.merges, graph.upconv, stages, strict=True
        ):
            pooled = _pool(upconv, mode, (centres, above, rows), state, offset_first=False)
            state = _pointwise(merge, mode, jnp.concatenate([pooled, *skips], axis=-1))
        return p1, state

    def decode(
        self, centres: Points, features: Features, queries: Points, rows: Rows, training: bool = False
    ) -> Float[Array, "b n 3"]:
        """Flow at any (batch, n, 3) points, from what `encode` gave and each point's nearest centres."""
        mode = Mode(training, self.axis_name, self.config.precision)
        weights = interpolation_weights(gather(centres, rows) - queries[:, :, None])

        def interpolate(kernel: Array) -> Features:
            mapped = kept(mode.linear(features, kernel))
            first, *others = (
                gather(mapped, rows[..., k, None])[:, :, 0] * weights[..., k, None]
                for k in range(rows.shape[-1])
            )
            return sum(others, first)

        hidden = _pointwise(self.head, mode, self.feature_propagation(mode, features.shape[-1], interpolate))
        return _exact(hidden.astype(jnp.float32), self.kernel) + self.bias

    @nn.nowrap
    def draw_variables(self, seed: int) -> Variables:
        """Variables distributed as `init`'s, drawn by NumPy, which spares compiling a generator for each."""
        rng, shapes = np.random.default_rng(seed), flatten_dict(variable_shapes(self.config))

        def draw(path: tuple[str, ...]) -> np.ndarray:
            if path[-1] in ("kernel", "bias"):
                bound = shapes[(*path[:-1], "kernel")].shape[0] ** -0.5
                return rng.uniform(-bound, bound, shapes[path].shape).astype(np.float32)
            return np.full(shapes[path].shape, path[-1] in ("scale", "variance"), np.float32)

        return unflatten_dict({path: draw(path) for path in sorted(shapes)})

    def _describe_both(self, mode: Mode, source: _Grouped, target: _Grouped) -> tuple[Features, ...]:
        if mode.training:  # Each cloud has batch statistics of its own.
            return *self._describe(mode, source), self._describe(mode, target)[1]
        # Applied twice, the layers would share their constants, which XLA then spells out row by row.
        fine, shape = self._describe(
            mode, jax.tree.map(lambda *sides: jnp.concatenate(sides), source, target)
        )
        count = len(source.centres)
        return fine[:count], shape[:count], shape[count:]

    def _describe(self, mode: Mode, cloud: _Grouped) -> tuple[Features, Features]:
        """Local shape at the first two levels."""
        first, offsets, balls = cloud
        fine = self.set_convs[0](mode, offsets.shape[-1], lambda kernel: _exact(offsets, kernel), pool=True)
        return fine, _pool(self.set_convs[1], mode, (first[:, : self.config.centres[1]], first, balls), fine)


def interpolation_weights(offsets: Float[Array, "*rows k 3"]) -> Float[Array, "*rows k"]:
    """Inverse distances that sum to one over each point's k neighbours."""
    closeness = 1 / jnp.maximum(lengths(offsets), 1e-10)
    return closeness / closeness.sum(axis=-1, keepdims=True)


def variable_shapes(config: ModelConfig) -> Variables:
    """The shapes of `params` and `batch_stats`, found without computing anything."""
    cloud = jax.ShapeDtypeStruct((1, 1, 3), np.float32)
    rows = np.zeros((1, 1, 1), np.int32)
    pyramid = Pyramid(rows[0], (rows,) * 4, rows if config.nearest_offsets else None)
    graph = Graph(pyramid, pyramid, rows, (rows,) * 3, rows)
    return jax.eval_shape(lambda p: FlowNet3D(config).init(jax.random.key(0), p, p, inputs=graph), cloud)


def _group(points: Points, other: Points, pyramid: Pyramid) -> _Grouped:
    centres, members = gather(points, pyramid.centres[..., None]), gather(points, pyramid.balls[0])
    offsets = members - centres
    if pyramid.partners is not None:
        gaps = gather(other, pyramid.partners) - members
        # Bounded, and steepest near zero, where the last passes work.
        offsets = jnp.concatenate([offsets, gaps / (0.3 + lengths(gaps))[..., None]], axis=-1)
    return _Grouped(centres[:, :, 0], offsets, pyramid.balls[1])


def _pointwise(mlp: SharedMLP, mode: Mode, features: Features) -> Features:
    return mlp(mode, features.shape[-1], lambda kernel: kept(mode.linear(features, kernel)))


def _pool(
    mlp: SharedMLP,
    mode: Mode,
    neighbourhoods: tuple[Points, Points, Rows],
    features: Features,
    own: Features | None = None,
    offset_first: bool = True,
) -> Features:
    """The maximum over each centre's neighbours of `mlp` on their offset and features, and `own`."""
    centres, points, rows = neighbourhoods
    # Only offsets matter, and they come out more exactly from small coordinates.
    centres, points = centres - centres[:, :1], points - centres[:, :1]
    if not mlp.widths:
        offsets = gather(points, rows).max(axis=2) - centres
        pooled = [offsets.astype(features.dtype), gather(features, rows).max(axis=2)]
        return jnp.concatenate(pooled if offset_first else pooled[::-1], axis=-1)
    width = features.shape[-1]
    for_offset, for_features = (
        (slice(3), slice(3, 3 + width)) if offset_first else (slice(width, width + 3), slice(width))
    )

    def first_map(kernel: Array) -> Float[Array, "b q k c"]:
        per_point = _exact(points, kernel[for_offset]) + mode.linear(features, kernel[for_features])
        per_centre = -_exact(centres, kernel[for_offset])
        if own is not None:
            per_centre += mode.linear(own, kernel[3 + width :])
        return gather(per_point, rows) + per_centre[:, :, None]

    return mlp(mode, 3 + width + (0 if own is None else own.shape[-1]), first_map, pool=True)


_exact = Mode(training=False, axis_name=None, precision="float32").linear
