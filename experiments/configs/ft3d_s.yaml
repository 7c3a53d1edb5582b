# The shipped recipe, spflow_jax/configs/ft3d_s.yaml. Settings added below take the place of its own.
extends: ft3d_s
