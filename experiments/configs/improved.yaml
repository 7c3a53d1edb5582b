# The shipped recipe, spflow_jax/configs/improved.yaml. Settings added below take the place of its own.
extends: improved
