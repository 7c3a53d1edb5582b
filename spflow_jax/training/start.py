"""Where a run starts: from its newest checkpoint, from another network, or from scratch."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax

from spflow_jax.data.dataset import Dataset
from spflow_jax.errors import SpflowError
from spflow_jax.models.checkpoints import load_checkpoint, store
from spflow_jax.models.checkpoints.network import SHIPPED_SWEEP_WEIGHTS, SHIPPED_WEIGHTS
from spflow_jax.models.graph import stack
from spflow_jax.models.protocol import initial_variables
from spflow_jax.models.sweep_flow.network import is_sweep_flow
from spflow_jax.training.config import RunConfig
from spflow_jax.training.folder import check_resumable
from spflow_jax.training.pipeline import example_maker
from spflow_jax.training.state import TrainState


class Start(NamedTuple):
    state: TrainState
    step: int
    seconds: float  # Spent in earlier sittings of this run.
    axes: str  # The frame to train in: the data's, unless the weights come from another.


def find_start(config: RunConfig, dataset: Dataset, optimizer: optax.GradientTransformation) -> Start:
    """The state on the host, and the step that the run goes on from."""
    folder = Path(config.output)
    if steps := store.saved_steps(folder):
        description = store.read_description(steps[-1])
        check_resumable(folder, description["run"], config, dataset)
        variables = store.read_item(steps[-1], "variables")
        layout = jax.tree.structure(jax.eval_shape(optimizer.init, variables["params"]))
        state = TrainState(variables, jax.tree.unflatten(layout, store.read_item(steps[-1], "optimizer")))
        return Start(state, int(steps[-1].name), description["run"]["seconds"], description["axes"])

    axes = dataset.axes
    first = stack([example_maker(dataset, config, axes)(0, np.random.default_rng(config.seed))])
    variables = initial_variables(
        config.model, config.seed, first.source.points, first.target.points, first.inputs
    )
    if (origin := config.train.init_from) is not None:
        shipped = SHIPPED_SWEEP_WEIGHTS if is_sweep_flow(config.model) else SHIPPED_WEIGHTS
        network = load_checkpoint(shipped if origin == "shipped" else origin)
        if jax.tree.map(np.shape, network.variables) != jax.tree.map(np.shape, variables):
            raise SpflowError(
                f"The network '{origin}' has other layers than this config's `model`. "
                "Use the config that it was trained with, or start afresh with train.init_from=null."
            )
        variables, axes = network.variables, network.axes or axes
    # Adam starts from zeros. Making them on the host spares compiling a program for each shape.
    zeros = jax.tree.map(
        lambda shape: np.zeros(shape.shape, shape.dtype), jax.eval_shape(optimizer.init, variables["params"])
    )
    return Start(TrainState(variables, zeros), 0, 0.0, axes)
