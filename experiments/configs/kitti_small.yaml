# The shipped recipe, spflow_jax/configs/kitti_small.yaml. Settings added below take the place of its own.
extends: kitti_small
