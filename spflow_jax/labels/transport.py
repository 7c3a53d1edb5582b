"""Hard matches from a few rounds of Sinkhorn's algorithm, solved by ott-jax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.sinkhorn import Sinkhorn

from spflow_jax.labels.config import LabelConfig, TransportConfig
from spflow_jax.labels.cost import matching_cost
from spflow_jax.labels.dense import map_blocks, product, rough_row_minimum, row_argmax
from spflow_jax.types import Cloud

_BLOCK_ROWS = 256  # A block of costs stays in a CPU's cache.
_LIFT = 2.0**-10  # Keeps a perfect match's cost above zero.


class Matches(NamedTuple):
    partner: Int[Array, "n"]  # A target row for each source point.
    labelled: Bool[Array, "n"]  # Whether that partner is near enough to be trusted.
    confidence: Float[Array, "n"]  # The share of the point's mass that the plan carries anywhere.


@jax.tree_util.register_pytree_node_class
class _DampedKernel(Geometry):
    """A kernel whose scaling updates add a constant to the divisor.

    The constant is part of the method: it silences points whose every partner is costly.
    """

    def __init__(self, kernel: Float[Array, "n m"], damping: float) -> None:
        super().__init__(kernel_matrix=kernel, epsilon=1.0)
        self.kernel, self.damping = kernel, damping

    def apply_kernel(self, vec: Float[Array, "_"], eps: Any = None, axis: int = 0) -> Float[Array, "_"]:
        return product(vec, self.kernel) if axis == 0 else product(self.kernel, vec)

    def update_scaling(
        self, scaling: Float[Array, "_"], marginal: Float[Array, "_"], iteration: Any = None, axis: int = 0
    ) -> Float[Array, "_"]:
        return marginal / (self.apply_kernel(scaling, axis=axis) + self.damping)

    def tree_flatten(self) -> tuple[tuple[Array], float]:
        return (self.kernel,), self.damping

    @classmethod
    def tree_unflatten(cls, damping: float, children: tuple[Array]) -> "_DampedKernel":
        return cls(children[0], damping)


def sinkhorn_scalings(
    kernel: Float[Array, "n m"], config: TransportConfig
) -> tuple[Float[Array, "n"], Float[Array, "m"]]:
    """The a and b of the plan diag(a) K diag(b), after exactly `config.iterations` rounds."""
    n, m = kernel.shape
    problem = LinearProblem(_DampedKernel(kernel, config.damping))
    solver = Sinkhorn(lse_mode=False)
    state = solver.init_state(problem, (jnp.full(n, 1 / n), jnp.ones(m)))
    for iteration in range(config.iterations):
        state = solver.kernel_step(problem, state, iteration)
    row_scaling, column_scaling = state.potentials
    return row_scaling, column_scaling


def match(warped: Cloud, target: Cloud, config: LabelConfig) -> Matches:
    """Each warped source point's likeliest partner under the transport plan."""
    kernel = jnp.exp(matching_cost(warped, target, config.cost) * (-1 / config.transport.epsilon))
    row_scaling, column_scaling = sinkhorn_scalings(kernel, config.transport)

    def likeliest(rows: Float[Array, "b m"]) -> Int[Array, "b"]:
        plan = rows * column_scaling  # A row's own scaling cannot move its maximum.
        # The paper's labels are the matches themselves. A fit through them does not mind near ties.
        return row_argmax(plan) if config.refiner == "walk" else rough_row_minimum(-plan)[0]

    partner = map_blocks(likeliest, kernel, _BLOCK_ROWS)
    # A row's scaling is its mass over what the kernel carries plus the damping, which takes this share.
    stranded = row_scaling * len(partner) * config.transport.damping
    return _matches(warped, target, partner, jnp.maximum(1 - stranded, 0), config)


def match_cheapest(warped: Cloud, target: Cloud, config: LabelConfig) -> Matches:
    """Each point's cheapest partner, which is enough once the clouds nearly agree. No matrix is kept."""
    partner, cost = map_blocks(
        lambda block: rough_row_minimum(matching_cost(block, target, config.cost) + _LIFT),
        warped,
        _BLOCK_ROWS,
    )
    carried = jnp.exp((_LIFT - cost) / config.transport.epsilon)
    return _matches(warped, target, partner, carried / (carried + config.transport.damping), config)


def _matches(
    warped: Cloud, target: Cloud, partner: Int[Array, "n"], confidence: Float[Array, "n"], config: LabelConfig
) -> Matches:
    reach = jnp.square(warped.points - jnp.asarray(target.points)[partner]).sum(axis=1)
    return Matches(partner, reach < config.transport.max_squared_distance, confidence)
