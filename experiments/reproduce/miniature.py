"""The paper's comparison of losses in miniature: equal steps, several seeds, and its Figure 1.

    python -m experiments.reproduce.miniature [--steps 6000] [--seeds 3] [--jobs 1] [-o runs/miniature]

Each run is `quickstart` on generated flying shapes, scored in one pass on unseen scenes. The command resumes.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from experiments.benchmarks.processes import launch, print_table
from experiments.reproduce.__main__ import main as reproduce
from spflow_jax.training.config_files import load_config
from spflow_jax.training.folder import TEST_SCORES

_SHARED = ("data.kind=shapes", "model.passes=1", "model.static_tolerance=0", "validation.every=0")
_TITLES = {
    "pseudo": "Pseudo labels",
    "cycle": "Pseudo labels, then cycle consistency too",
    "chamfer": "ChamferSmoothCurvature",
}
_CYCLE_FROM = 0.4  # Of the run, as in the published recipe.


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; they can share one GPU")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/miniature"))
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings for every run")
    return parser.parse_args(words)


def main(words: Sequence[str] | None = None) -> int:
    arguments = parse(words)
    shared = [*_SHARED, f"train.steps={arguments.steps}", *arguments.overrides]
    config = load_config("quickstart", shared)
    epochs = arguments.steps / config.epoch_steps(config.data.scenes)
    losses = {
        "pseudo": "loss.kind=pseudo",
        "cycle": f"loss.cycle_after_epoch={int(_CYCLE_FROM * epochs)}",
        "chamfer": "loss.kind=chamfer",
    }

    def train(name: str, seed: int) -> dict[str, dict[str, float]]:
        folder = arguments.output / f"{name}-{seed}"
        command = (sys.executable, "-m", "spflow_jax", "train", "--config", "quickstart", *shared)
        own = (losses[name], f"seed={seed}", f"output={folder}", "validation.final_test=true")
        launch(*command, *own, XLA_PYTHON_CLIENT_PREALLOCATE="false")
        return json.loads((folder / TEST_SCORES).read_text())

    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = {name: [pool.submit(train, name, seed) for seed in range(arguments.seeds)] for name in losses}
    rows = [_row("Zero flow", [runs["pseudo"][0].result()["zero"]])]
    rows += [_row(_TITLES[name], [run.result()["network"] for run in runs[name]]) for name in runs]
    print_table(("Loss", "EPE (m)", "Each seed", "AR (%)"), rows)
    networks = [f"--checkpoint={arguments.output}/pseudo-0", f"--chamfer={arguments.output}/chamfer-0"]
    figure = f"--output={arguments.output}/figure1.png"
    return reproduce(["losses", "synthetic", "--kind=shapes", *networks, figure])


def _row(title: str, scores: Sequence[dict[str, float]]) -> list[str]:
    epe, accuracy = (statistics.mean(each[name] for each in scores) for name in ("epe", "acc_relaxed"))
    return [title, f"{epe:.3f}", ", ".join(f"{each['epe']:.3f}" for each in scores), f"{100 * accuracy:.1f}"]


if __name__ == "__main__":
    sys.exit(main())
