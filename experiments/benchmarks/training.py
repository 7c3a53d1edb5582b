"""Both published recipes beside the PyTorch baseline: steps, host work, labels, prediction and peak memory.

    python -m experiments.benchmarks.training [--quick] [--report FILE.json]

Needs the torch extra, and runs from the source tree. Where JAX finds a GPU, both sides run on it, and
searches, labels and network are first checked against the CPU; the exit status is 1 if they differ. Show the
process one GPU, as the baseline uses one.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from experiments.benchmarks.processes import ROOT, call, launch, print_table
from experiments.benchmarks.recipes import MANY_SCENES, RECIPES, first_batch, host_work, parts, whole_step

# Each of our figures, its title, and the baseline's figure beside it.
_FIGURES = (
    ("step", "step (s)", "step"),
    ("pure_step", "step in pure JAX (s)", "step"),
    ("cycle_step", "step with cycle consistency (s)", None),
    ("cycle_ratio", "that over a plain step", None),
    ("peak_host_gb", "peak host memory (GB)", "peak_host_gb"),
    ("host_cpu_ms", "host work for an accelerator (CPU ms)", None),
    ("batch_mb", "batch for an accelerator (MB)", None),
    ("searches", "searches in pure JAX (s)", None),
    ("labels", "labels (s)", "labels"),
    ("predict", "prediction (s)", "predict"),
    ("predict_singly", "prediction one pair at a time (s)", "predict"),
)


def hardware() -> dict[str, str]:
    import jax

    return {"backend": jax.default_backend(), "device": jax.devices()[0].device_kind, "jax": jax.__version__}


def parity(recipe: str) -> dict[str, float]:
    from experiments.benchmarks.parity import against_cpu

    return against_cpu(recipe)


def build(recipe: str) -> None:
    first_batch(recipe)


def measure(recipe: str, on_gpu: bool, quick: bool) -> dict[str, Any]:
    # This comes first and builds the data set, whose memory is not the step's.
    call(build, recipe)
    ours = {} if quick else call(host_work, recipe)[0]
    check = call(parity, recipe)[0] if on_gpu else None
    script, device = ROOT / "experiments/benchmarks/torch_baseline.py", "cuda" if on_gpu else "cpu"
    rows, repeats = (20, 20) if on_gpu else (3, 1) if quick else (10, 3)
    options = ["--recipe", recipe, "--device", device, "--repeats", str(repeats), *["--step-only"] * quick]
    theirs = json.loads(launch(sys.executable, script, *options)[0])
    step = partial(whole_step, recipe, rows)
    if on_gpu:
        step = partial(step, MANY_SCENES, every=10)
    ours |= step()
    if not on_gpu:  # There, every step is pure.
        ours["pure_step"] = step("train.host_searches=false")["step"]
    if recipe == "ft3d_s":  # The other recipe has no cycle.
        ours["cycle_step"] = step("loss.cycle_after_epoch=0")["step"]
        ours["cycle_ratio"] = ours["cycle_step"] / ours["step"]
    if not quick:
        ours |= call(parts, recipe)[0]
    print(json.dumps({"recipe": recipe, "pytorch": theirs, "ours": ours, "parity": check}), file=sys.stderr)
    return {"pytorch": theirs, "ours": ours, "parity": check}


def _rows(results: dict[str, Any]) -> Iterator[list[str]]:
    for recipe, result in results.items():
        for key, title, beside in _FIGURES:
            if ours := result["ours"].get(key):
                theirs = result["pytorch"].get(beside)
                baseline, ratio = (f"{theirs:.3g}", f"{theirs / ours:.1f}") if theirs else ("", "")
                yield [f"{recipe}, {title}", baseline, f"{ours:.3g}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write every figure as JSON")
    parser.add_argument("--quick", action="store_true", help="time only a few whole steps")
    arguments = parser.parse_args()
    report, machine = arguments.report, call(hardware)[0]
    results = {recipe: measure(recipe, machine["backend"] == "gpu", arguments.quick) for recipe in RECIPES}
    if report:
        report.write_text(json.dumps({**machine, "recipes": results}, indent=2))
    print_table(("For one batch", "PyTorch", "spflow-jax", "Ratio"), _rows(results))
    checks = {recipe: result["parity"] for recipe, result in results.items() if result["parity"]}
    print(f"\n{machine['device']}, jax {machine['jax']}. Against the CPU: {checks or 'nothing to check'}.")
    sys.exit(not all(check["passed"] for check in checks.values()))


if __name__ == "__main__":
    main()
