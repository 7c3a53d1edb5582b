"""FlowNet3D's layers, arranged to pass over the large per-neighbour arrays as few times as possible."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

Channels = Float[Array, "c"]
Moments = tuple[Channels, Channels]  # Mean and variance.
FirstMap = Callable[[Float[Array, "i o"]], Float[Array, "*rows o"]]

_EPSILON = 1e-5
_MOMENTUM = 0.9
_KEPT = "kept"
_KEEP_NAMED = jax.checkpoint_policies.save_only_these_names(_KEPT)


@dataclass(frozen=True)
class Mode:
    """What every layer needs to know about this pass."""

    training: bool
    axis_name: str | None
    precision: str

    @property
    def dtype(self) -> jnp.dtype:
        return jnp.dtype(jnp.bfloat16 if self.precision == "bfloat16" else jnp.float32)

    def linear(self, inputs: Float[Array, "*rows i"], kernel: Float[Array, "i o"]) -> Float[Array, "*rows o"]:
        flat = inputs.reshape(-1, len(kernel)).astype(self.dtype)
        exactness = "highest" if self.precision == "float32" else "default"
        return jnp.matmul(flat, kernel.astype(self.dtype), precision=exactness).reshape(
            *inputs.shape[:-1], -1
        )


def uniform(fan_in: int) -> Callable[[Array, tuple[int, ...]], Array]:
    """PyTorch's initialiser for kernels and biases: uniform in ±1/√(fan in)."""
    bound = fan_in**-0.5
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def kept(values: Array) -> Array:
    """Marks values within a layer as worth storing for the backward pass, which makes the rest again."""
    return checkpoint_name(values, _KEPT)


def gather(table: Float[Array, "b n c"], rows: Int[Array, "b q k"]) -> Float[Array, "b q k c"]:
    """Each example's `rows` of its own table."""
    batch, size, width = table.shape
    flat = (rows + size * jnp.arange(batch)[:, None, None]).ravel()
    return (
        table.reshape(-1, width)
        .at[flat]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
        .reshape(*rows.shape, width)
    )


class _Weights(NamedTuple):
    """A layer with each scale's sign folded into the kernel. Norm and ReLU then rise with their input in
    every channel, so pooling can come before them."""

    kernel: Float[Array, "i o"]
    scale: Channels | None  # Outside training, the kernel and the shift hold the whole norm.
    shift: Channels


class Layer(nn.Module):
    """The variables of one linear map, batch norm and ReLU. A bias only moves the running mean."""

    inputs: int
    width: int
    biased: bool

    def setup(self) -> None:
        self.kernel = self.param("kernel", uniform(self.inputs), (self.inputs, self.width))
        self.bias = self.param("bias", uniform(self.inputs), (self.width,)) if self.biased else 0.0
        self.scale = self.param("scale", nn.initializers.ones, (self.width,))
        self.shift = self.param("shift", nn.initializers.zeros, (self.width,))
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, self.width)
        self.variance = self.variable("batch_stats", "variance", jnp.ones, self.width)
        self.sign = jnp.where(self.scale < 0, -1.0, 1.0)

    def weights(self, training: bool) -> _Weights:
        if training:
            return _Weights(self.kernel * self.sign, self.scale * self.sign, self.shift)
        gain = self.scale * jax.lax.rsqrt(self.variance.value + _EPSILON)
        return _Weights(self.kernel * gain, None, self.shift + (self.bias - self.mean.value) * gain)

    def track(self, mean: Channels, unbiased_variance: Channels) -> None:
        if self.is_initializing():
            return
        self.mean.value += (1 - _MOMENTUM) * (mean * self.sign + self.bias - self.mean.value)
        self.variance.value += (1 - _MOMENTUM) * (unbiased_variance - self.variance.value)


class SharedMLP(nn.Module):
    """Layers in a row, optionally ending in a maximum over neighbours."""

    widths: tuple[int, ...]
    biased: bool = False

    @nn.compact
    def __call__(
        self, mode: Mode, inputs: int, first_map: FirstMap, pool: bool = False
    ) -> Float[Array, "b n c"]:
        """`first_map` applies the first kernel, of `inputs` rows. It is linear, so callers apply it to each
        point once, before gathering or interpolating, instead of to each neighbour after."""
        if self.is_initializing():  # There is no mapped axis yet.
            mode = replace(mode, axis_name=None)
        layers = [
            Layer(*sizes, self.biased, name=f"layer{index}")
            for index, sizes in enumerate(pairwise((inputs, *self.widths)))
        ]
        weights = [layer.weights(mode.training) for layer in layers]
        values, produce = weights[0].kernel, first_map
        if pool and len(layers) == 1:  # Made again, they might round otherwise and none equal their maximum.
            values, produce = first_map(values), jnp.asarray
        for layer, own, following in zip(layers, weights, [*weights[1:], None], strict=True):
            stage = partial(_stage, produce=produce, pool=pool and following is None, mode=mode)
            values, moments = jax.checkpoint(stage, policy=_KEEP_NAMED)(values, own, following)
            produce = jnp.asarray
            if moments is not None:
                layer.track(*moments)
        return values


def _stage(
    inputs: Array, layer: _Weights, following: _Weights | None, produce: FirstMap, pool: bool, mode: Mode
) -> tuple[Array, Moments | None]:
    """From one linear map's outputs to the next one's. The backward pass stores only `inputs` and what is
    `kept`, so activations and the first layer's gathered outputs take no memory in between."""
    values = produce(inputs).astype(mode.dtype)
    shape = values.shape[:-1]
    values = values.reshape(-1, values.shape[-1])
    gain, shift, moments = None, layer.shift, None
    if layer.scale is not None:
        count = len(values) * (jax.lax.axis_size(mode.axis_name) if mode.axis_name else 1)
        mean, variance = _moments(values, mode.axis_name)
        gain = layer.scale * jax.lax.rsqrt(variance + _EPSILON)
        shift, moments = shift - mean * gain, (mean, variance * (count / max(count - 1, 1)))
    if pool:
        values, shape = _maximum(values.reshape(-1, shape[-1], len(shift))), shape[:-1]
    values = jax.nn.relu((values if gain is None else values * gain) + shift).astype(mode.dtype)
    if following is not None:
        values = mode.linear(values, following.kernel)
    return values.reshape(*shape, -1), moments


def _moments(values: Float[Array, "rows c"], axis_name: str | None) -> Moments:
    values = values.astype(jnp.float32)
    sums = jnp.stack([values.mean(axis=0), jnp.square(values).mean(axis=0)])
    mean, square = kept(jax.lax.pmean(sums, axis_name) if axis_name else sums)
    return mean, jnp.maximum(square - mean * mean, 0)


@jax.custom_jvp
def _maximum(values: Float[Array, "n k c"]) -> Float[Array, "n c"]:
    return values.max(axis=1)


@_maximum.defjvp
def _maximum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The usual rule, with the maximum itself stored. Ties, which repeated neighbours cause, share evenly.
    (values,), (change,) = primals, tangents
    top = kept(values.max(axis=1))
    chosen = values == top[:, None]
    return top, jnp.where(chosen, change, 0).sum(axis=1) / chosen.sum(axis=1, dtype=values.dtype)
