"""Self-supervised scene flow for point clouds."""

import lazy_loader

# The names in __init__.pyi resolve on first use, so that `spflow --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
