"""Every shipped config and every loss, lowered for accelerators that need not be there."""

from contextlib import closing

import jax
import numpy as np
import optax
import pytest

from spflow_jax.data.synthetic import generate_log
from spflow_jax.losses.protocol import LOSSES
from spflow_jax.training.config_files import load_config
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.pipeline import batches
from spflow_jax.training.start import find_start
from spflow_jax.training.step import parallel_step

GENERATED = "data.name=synthetic data.scenes=2 data.scene_points=160"
RUNS = {
    "ft3d_s": f"{GENERATED} loss.cycle_after_epoch=0",
    "kitti_r": GENERATED,
    "quickstart": f"{GENERATED} loss.kind=chamfer",
    "quickstart, supervised": f"{GENERATED} loss.kind=supervised",
    "kitti_small": f"{GENERATED} labels.refiner=rigid",
    "slim": "data.raw={log}",
    "improved": "data.raw={log} data.holdout=0 data.generated=0",
    "improved, pseudo": "data.raw={log} data.holdout=0 data.generated=0 loss.kind=pseudo",
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    for index, sweep in enumerate(generate_log(10_001, 3, rate=10, beams=32, columns=600, speed=6)):
        np.save(folder / f"{index}.npy", sweep.cloud.points)
    return folder


def configured(run, log):
    shared = f"output={log}/none", "train.batch_size=2", "train.host_searches=false"
    return load_config(run.split(",")[0], [*shared, *RUNS[run].format(log=log).split()])


def test_no_loss_is_left_out():
    assert {configured(run, "log").loss.kind for run in RUNS} == set(LOSSES)


@pytest.mark.parametrize("run", RUNS)
def test_the_whole_step_lowers_with_no_callback(run, log):
    config, optimizer = configured(run, log), optax.sgd(1.0)
    dataset = load_dataset(config.data, "train")
    with closing(batches(dataset, config, dataset.axes, 0)) as stream:
        batch, state = next(stream), find_start(config, dataset, optimizer).state
    is_flownet3d = config.model.name == "flownet3d"
    assert batch.links is None and (batch.inputs is None) == is_flownet3d
    step = parallel_step(config, optimizer, config.loss.cycle_after_epoch is not None)
    traced = jax.jit(step).trace(state, batch)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "callback" not in text
        if is_flownet3d:  # A product at the default precision would run in TF32 or bfloat16 there.
            products = [line for line in text.splitlines() if "dot_general" in line]
            assert products and all("HIGHEST" in line for line in products)
