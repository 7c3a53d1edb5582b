import json
from dataclasses import replace
from pathlib import Path

from experiments.reproduce import miniature
from spflow_jax.training.config_files import load_config
from spflow_jax.training.folder import TEST_SCORES


def test_the_runs_differ_in_loss_and_seed_alone_and_each_is_reported(tmp_path, monkeypatch, capsys):
    configs = []

    def launch(*command, **_):
        name, *overrides = command[command.index("--config") + 1 :]
        configs.append(config := load_config(name, overrides))
        Path(config.output).mkdir()
        scores = {"network": {"epe": len(configs), "acc_relaxed": 0}, "zero": {"epe": 9, "acc_relaxed": 0}}
        Path(config.output, TEST_SCORES).write_text(json.dumps(scores))

    monkeypatch.setattr(miniature, "launch", launch)
    monkeypatch.setattr(miniature, "reproduce", lambda words: 0)
    assert miniature.main(["--steps=3200", "--seeds=2", f"--output={tmp_path}"]) == 0
    losses = [("pseudo", None), ("pseudo", 40), ("chamfer", None)]  # 100 epochs of 32 steps.
    found = [(each.loss.kind, each.loss.cycle_after_epoch, each.seed) for each in configs]
    assert found == [(*loss, seed) for loss in losses for seed in (0, 1)]
    assert len({replace(each, loss=None, seed=0, output="") for each in configs}) == 1
    chamfer = next(line for line in capsys.readouterr().out.splitlines() if "Chamfer" in line)
    assert [cell.strip() for cell in chamfer.split("|")[2:4]] == ["5.500", "5.000, 6.000"]
