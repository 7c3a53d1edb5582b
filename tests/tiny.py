"""A network and a run small enough to compile in a moment."""

from spflow_jax.training.config_files import load_config

SETTINGS = (
    "data.name=synthetic",
    "data.scenes=6",
    "data.scene_points=160",
    "sampling.points=96",
    "model.centres=[32,16,8,4]",
    "model.radii=[3,5,8,12]",
    "model.ball_sizes=[4,4,4,4]",
    "model.set_conv_widths=[[6,8],[8],[8],[8]]",
    "model.embedding_neighbours=5",
    "model.embedding_widths=[8]",
    "model.upconv_neighbours=3",
    "model.upconv_widths=[[],[8],[]]",
    "model.merge_widths=[[8],[8],[8]]",
    "model.propagation_widths=[8]",
    "model.head_width=8",
    "model.passes=1",
    "optimizer.schedule=steps",
    "optimizer.warmup_steps=0",
    "train.batch_size=4",
    "train.steps=4",
    "train.log_every=1",
    "train.checkpoint_every=2",
    "validation.every=0",
    "validation.final_test=false",
)


def tiny_config(*overrides):
    return load_config("kitti_small", [*SETTINGS, *overrides])
