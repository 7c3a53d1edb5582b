"""FlowNet3D (Liu, Qi and Guibas, 2019), on coordinates alone."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from spflow_jax.models.config import ModelConfig
from spflow_jax.models.graph import Graph, Propagation, Pyramid, build_graph, stack
from spflow_jax.models.layers import Mode, SharedMLP, gather, kept

Variables = dict[str, Any]
Points = Float[Array, "b _ 3"]
Features = Float[Array, "b _ _"]


class FlowNet3D(nn.Module):
    """Takes a batch of graphs. With `axis_name`, batch statistics span that mapped axis.

    `init` only declares the variables; `initial_variables` gives their starting values.
    """

    config: ModelConfig = ModelConfig()
    training: bool = False
    axis_name: str | None = None

    def setup(self) -> None:
        config, mode = self.config, self.mode
        self.down = [SharedMLP(widths, mode) for widths in config.down_widths]
        self.embedding = SharedMLP(config.embedding_widths, mode)
        self.up = [SharedMLP(widths, mode) for widths in config.up_widths]
        self.merge = [SharedMLP(widths, mode) for widths in config.merge_widths]
        self.spread = SharedMLP(config.spread_widths, mode, biased=True)
        self.head = SharedMLP((config.head_width,), mode)
        self.kernel = self.param("kernel", nn.initializers.zeros, (config.head_width, 3))
        self.bias = self.param("bias", nn.initializers.zeros, (3,))

    @property
    def mode(self) -> Mode:
        return Mode(self.training, self.axis_name, self.config.precision)

    def __call__(self, graph: Graph) -> Float[Array, "b n 3"]:
        assert graph.spread is not None
        return self.decode(self.encode(graph), graph.spread)

    def encode(self, graph: Graph) -> Features:
        """Motion features at the source's first-level centres."""
        p1, p2, p3, p4 = self._levels(graph.source)
        fine, shape, target_shape = self._describe_both(graph.source, graph.target)
        q2 = self._levels(graph.target)[1]
        motion = self._pool(self.embedding, p2, q2, graph.across, target_shape, own=shape)
        coarse = self._pool(self.down[2], p3, p2, graph.source.balls[1], motion)
        state = self._pool(self.down[3], p4, p3, graph.source.balls[2], coarse)
        stages = ((p3, p4, [coarse]), (p2, p3, [shape, motion]), (p1, p2, [fine]))
        for up, merge, rows, (centres, above, skips) in zip(
            self.up, self.merge, graph.up, stages, strict=True
        ):
            pooled = self._pool(up, centres, above, rows, state, offset_first=False)
            state = self._pointwise(merge, jnp.concatenate([pooled, *skips], axis=-1))
        return state

    def decode(self, features: Features, spread: Propagation) -> Float[Array, "b n 3"]:
        """Flow at any points, from the encoded features."""

        def interpolate(kernel: Array) -> Features:
            mapped = kept(self.mode.linear(features, kernel))
            first, *others = (
                gather(mapped, spread.rows[..., k, None])[:, :, 0] * spread.weights[..., k, None]
                for k in range(spread.rows.shape[-1])
            )
            return sum(others, first)

        hidden = self._pointwise(self.head, self.spread(features.shape[-1], interpolate))
        return _exact(hidden.astype(jnp.float32), self.kernel) + self.bias

    def _levels(self, cloud: Pyramid) -> list[Points]:
        return [jnp.asarray(cloud.centres[:, :count]) for count in self.config.centres]

    def _describe_both(self, source: Pyramid, target: Pyramid) -> tuple[Features, Features, Features]:
        if self.training:  # Each cloud has batch statistics of its own.
            return *self._describe(source), self._describe(target)[1]
        # Applied twice, the layers would share their constants, which XLA then spells out row by row.
        both = jax.tree.map(
            lambda *sides: jnp.concatenate(sides), source._replace(balls=source.balls[:1]), target
        )
        fine, shape = self._describe(both)
        count = len(source.centres)
        return fine[:count], shape[:count], shape[count:]

    def _describe(self, cloud: Pyramid) -> tuple[Features, Features]:
        """Local shape at the first two levels."""
        first, second, *_ = self._levels(cloud)
        offsets = jnp.asarray(cloud.offsets)
        fine = self.down[0](offsets.shape[-1], lambda kernel: _exact(offsets, kernel), pool=True)
        return fine, self._pool(self.down[1], second, first, cloud.balls[0], fine)

    def _pointwise(self, layers: SharedMLP, features: Features) -> Features:
        return layers(features.shape[-1], lambda kernel: kept(self.mode.linear(features, kernel)))

    def _pool(
        self,
        layers: SharedMLP,
        centres: Points,
        points: Points,
        rows: Int[Array, "b q k"],
        features: Features,
        own: Features | None = None,
        offset_first: bool = True,
    ) -> Features:
        """The maximum over each centre's neighbours of `layers` on their offset and features, and `own`."""
        # Only offsets matter, and they come out more exactly from small coordinates.
        centres, points = centres - centres[:, :1], points - centres[:, :1]
        if not layers.widths:
            offsets = gather(points, rows).max(axis=2) - centres
            pooled = [offsets.astype(features.dtype), gather(features, rows).max(axis=2)]
            return jnp.concatenate(pooled if offset_first else pooled[::-1], axis=-1)
        width = features.shape[-1]
        for_offset, for_features = (
            (slice(3), slice(3, 3 + width)) if offset_first else (slice(width, width + 3), slice(width))
        )

        def first_map(kernel: Array) -> Float[Array, "b q k c"]:
            per_point = _exact(points, kernel[for_offset]) + self.mode.linear(features, kernel[for_features])
            per_centre = -_exact(centres, kernel[for_offset])
            if own is not None:
                per_centre += self.mode.linear(own, kernel[3 + width :])
            return gather(per_point, rows) + per_centre[:, :, None]

        return layers(3 + width + (0 if own is None else own.shape[-1]), first_map, pool=True)


_exact = Mode(training=False, axis_name=None, precision="float32").linear


def variable_shapes(config: ModelConfig) -> Variables:
    """The shapes of `params` and `batch_stats`, found without computing anything."""
    cloud = np.zeros((1, 3), np.float32)
    graph = stack([build_graph(cloud, cloud, config)])
    return jax.eval_shape(lambda: FlowNet3D(config).init(jax.random.key(0), graph))


def initial_variables(config: ModelConfig, seed: int) -> Variables:
    """Fresh variables on the host: unit scales and variances, and weights uniform in ±1/√(fan in).

    NumPy draws them, which spares compiling a random generator for every layer.
    """
    rng = np.random.default_rng(seed)
    shapes = flatten_dict(variable_shapes(config))

    def draw(path: tuple[str, ...]) -> np.ndarray:
        if path[-1] in ("kernel", "bias"):
            bound = shapes[(*path[:-1], "kernel")].shape[0] ** -0.5
            return rng.uniform(-bound, bound, shapes[path].shape).astype(np.float32)
        return np.full(shapes[path].shape, path[-1] in ("scale", "variance"), np.float32)

    return unflatten_dict({path: draw(path) for path in sorted(shapes)})
