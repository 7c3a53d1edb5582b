# The shipped recipe, spflow_jax/configs/kitti_r.yaml. Settings added below take the place of its own.
extends: kitti_r
