"""Hard matches from a few rounds of Sinkhorn's algorithm, solved by ott-jax."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.sinkhorn import Sinkhorn, SinkhornOutput

from spflow_jax.labels.config import LabelConfig, TransportConfig
from spflow_jax.labels.cost import matching_cost
from spflow_jax.labels.matches import Matches
from spflow_jax.ops.dense import map_blocks, product, rough_row_minimum, row_argmax
from spflow_jax.plugins import resolve
from spflow_jax.types import Cloud

SOLVERS = {"damped": "spflow_jax.labels.transport.DampedSinkhorn"}

_BLOCK_ROWS = 256  # A block of costs stays in a CPU's cache.
_LIFT = 2.0**-10  # Keeps a perfect match's cost above zero.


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


@dataclass(frozen=True)
class DampedSinkhorn:
    """The paper's solver: exactly `iterations` rounds, with `damping` added to each divisor.

    Entries of the kernel that underflow are far below the damping, so the potentials are right at any ε.
    """

    iterations: int
    damping: float

    def __call__(self, problem: LinearProblem) -> SinkhornOutput:
        (n, m), epsilon = problem.geom.shape, problem.geom.epsilon
        damped = LinearProblem(
            _DampedKernel(jnp.exp(problem.geom.cost_matrix * (-1 / epsilon)), self.damping)
        )
        solver = Sinkhorn(lse_mode=False)
        state = solver.init_state(damped, (jnp.full(n, 1 / n), jnp.ones(m)))
        for iteration in range(self.iterations):
            state = solver.kernel_step(damped, state, iteration)
        return SinkhornOutput(tuple(epsilon * jnp.log(each) for each in state.potentials), ot_prob=problem)


def make_solver(config: TransportConfig) -> Any:
    """The solver that `config.solver` names: a function of an ott-jax `LinearProblem`."""
    own = {"iterations": config.iterations, "damping": config.damping} if config.solver in SOLVERS else {}
    return resolve(SOLVERS.get(config.solver, config.solver), "solver")(**own | config.options)


def match(warped: Cloud, target: Cloud, config: LabelConfig) -> Matches:
    """Each warped source point's likeliest partner under the transport plan."""
    cost = matching_cost(warped, target, config.cost)
    with jax.default_matmul_precision("highest"):
        problem = LinearProblem(Geometry(cost_matrix=cost, epsilon=config.transport.epsilon))
        solution = make_solver(config.transport)(problem)
        if isinstance(solution, SinkhornOutput):
            # The plan's logarithm, up to a constant in each row. At a small ε the plan itself underflows.
            partner = map_blocks(lambda rows: row_argmax(solution.g - rows), cost, _BLOCK_ROWS)
            epsilon = config.transport.epsilon
            cost = -epsilon * jax.nn.logsumexp((solution.g - cost) / epsilon, axis=1)
        else:
            partner = row_argmax(solution.matrix)
            cost = jnp.take_along_axis(cost, partner[:, None], axis=1)[:, 0]
    return _matches(warped, target, partner, cost, config)


def match_cheapest(warped: Cloud, target: Cloud, config: LabelConfig) -> Matches:
    """Each point's cheapest partner, which is enough once the clouds nearly agree. No matrix is kept."""
    partner, cost = map_blocks(
        lambda block: rough_row_minimum(matching_cost(block, target, config.cost) + _LIFT),
        warped,
        _BLOCK_ROWS,
    )
    return _matches(warped, target, partner, cost - _LIFT, config)


def _matches(
    warped: Cloud, target: Cloud, partner: Int[Array, "n"], cost: Float[Array, "n"], config: LabelConfig
) -> Matches:
    reach = jnp.square(warped.points - jnp.asarray(target.points)[partner]).sum(axis=1)
    return Matches(partner, reach < config.transport.max_squared_distance, cost)
