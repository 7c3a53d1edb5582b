"""What a network is: a Flax module called as `module(source, target, training=...)`.

docs/extending.md describes the call, and the optional methods `host_inputs` and `predict`.
"""

from dataclasses import fields
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.models.config import ModelConfig
from spflow_jax.plugins import resolve

NETWORKS = {
    "flownet3d": "spflow_jax.models.flownet3d.FlowNet3D",
    "sweep_flow": "spflow_jax.models.sweep_flow.network.SweepFlow",
}

Variables = dict[str, Any]
Outputs = dict[str, Any]  # "flow", and whatever else the network returns.
Points = Float[Array, "b _ 3"]


def build_network(config: ModelConfig, axis_name: str | None = None) -> nn.Module:
    """The module that `config.name` names, with `config.options` as its fields.

    A field of the type `ModelConfig` gets `config`, and one called `axis_name` the trainer's device axis.
    """
    cls = resolve(NETWORKS.get(config.name, config.name), "network")
    # A checkpoint may name anything, so nothing is called before this check.
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise SpflowError(f"The network '{config.name}' is not a subclass of flax.linen.Module.")
    types = {field.name: field.type for field in fields(cls) if field.name not in ("parent", "name")}
    given: dict[str, Any] = {name: config for name, kind in types.items() if kind is ModelConfig}
    if "axis_name" in types:
        given["axis_name"] = axis_name
    for name, value in config.options.items():
        if name not in types or name in given:
            raise unknown_name(f"option of {config.name}", name, sorted(types.keys() - given) or ["(none)"])
        given[name] = _with_tuples(value)
    try:
        return cls(**given)
    except TypeError as error:
        raise SpflowError(f"Cannot make the network '{config.name}': {error}. Set model.options.") from error


def apply_network(
    module: nn.Module,
    variables: Variables,
    source: Points,
    target: Points,
    inputs: Any = None,
    key: Array | None = None,
) -> tuple[Outputs, Variables]:
    """The outputs for (batch, n, 3) and (batch, m, 3) points, and the variables afterwards.

    With a random `key` this is a training pass, which may change any collection but `params`.
    """
    state = [name for name in variables if name != "params" and key is not None]
    result, changed = module.apply(
        variables, source, target, training=key is not None, rngs=key, mutable=state, **_keywords(inputs)
    )
    result = result._asdict() if hasattr(result, "_asdict") else result
    outputs = dict(result) if isinstance(result, dict) else {"flow": result}
    if (found := getattr(outputs.get("flow"), "shape", None)) != source.shape:
        raise SpflowError(
            f"The network {type(module).__name__} must return flow of the shape {source.shape}, alone or "
            f"as 'flow' in a dict, and gave {found or type(result).__name__}."
        )
    return outputs, {**variables, **changed}


def initial_variables(config: ModelConfig, seed: int, *example: Any) -> Variables:
    """Fresh variables on the host. `example` is a batch's source points, target points and inputs."""
    module = build_network(config)
    if "draw_variables" in vars(type(module)):  # Not inherited: a subclass may add variables.
        return module.draw_variables(seed)

    def initialise(source: Points, target: Points, inputs: Any = None) -> Variables:
        return dict(module.init(jax.random.key(seed), source, target, training=False, **_keywords(inputs)))

    variables = jax.device_get(jax.jit(initialise)(*example))
    if not variables.get("params"):
        raise SpflowError(f"The network '{config.name}' has no parameters to train.")
    return variables


def _keywords(inputs: Any) -> dict[str, Any]:
    return {} if inputs is None else {"inputs": inputs}


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
