# The shipped recipe, spflow_jax/configs/quickstart.yaml. Settings added below take the place of its own.
extends: quickstart
