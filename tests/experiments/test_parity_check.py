from dataclasses import replace

import jax
from tiny import SETTINGS

from experiments.benchmarks.parity import compare, outputs
from experiments.benchmarks.recipes import first_batch


def test_the_check_passes_another_device_and_fails_rounded_arithmetic():
    config, batch = first_batch("kitti_r", *SETTINGS)
    expected, other = (outputs(config, batch, device) for device in jax.devices())
    assert compare(other, expected)["passed"]
    rounded = replace(config, model=replace(config.model, precision="bfloat16"))
    assert not compare(outputs(rounded, batch, jax.devices()[0]), expected)["passed"]
