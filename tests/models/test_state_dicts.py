import numpy as np
import pytest

from spflow_jax import SpflowError
from spflow_jax.models.checkpoints import load_checkpoint
from spflow_jax.models.checkpoints.state_dicts import read_state_dict

torch = pytest.importorskip("torch", reason="PyTorch writes the files")


@pytest.mark.parametrize("zipped", [False, True])
def test_both_formats_give_the_tensors_that_were_saved_and_damage_is_named(tmp_path, zipped):
    path, table = tmp_path / "model.pth", torch.arange(600.0).reshape(20, 30)
    state = torch.nn.Sequential(*(torch.nn.BatchNorm1d(3) for _ in range(40))).state_dict()
    state.update(view=table[2:, 5::2].T, shared=table, parameter=torch.nn.Parameter(table[3]))
    state.update(half=table.half(), double=table.double(), brain=table.bfloat16())
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    found = read_state_dict(path)
    assert list(found) == list(state)
    for name, tensor in state.items():
        np.testing.assert_array_equal(
            found[name].astype(float), tensor.detach().double().numpy(), strict=True
        )

    rng, whole = np.random.default_rng(0), np.fromfile(path, np.uint8)
    for trial in range(40):
        damaged = whole[: rng.integers(len(whole))] if trial % 2 else whole.copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        damaged.tofile(path)
        with pytest.raises(SpflowError, match=r"damaged|not the published"):
            load_checkpoint(path)
