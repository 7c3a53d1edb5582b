"""Finding a network, loss, refiner, data set or method by its import path."""

from importlib import import_module
from typing import Any

from spflow_jax.errors import SpflowError


def resolve(path: str, kind: str) -> Any:
    """The object at `path`, such as 'my_package.Net'. `kind` names it in the error."""
    module, _, name = path.replace(":", ".").rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SpflowError(
            f"Cannot import the {kind} '{path}': {error}. Install its package, or put it on PYTHONPATH."
        ) from error
