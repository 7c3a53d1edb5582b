"""Both published recipes beside the PyTorch baseline: a whole step, labels, prediction and peak memory.

    python -m experiments.benchmarks.training [--report FILE.json]

Needs the torch extra. Where JAX finds a GPU, both sides run on it, and labels and network are also checked
against the CPU; the exit status is 1 if they differ. Show the process one GPU, as the baseline uses one.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.benchmarks.processes import ROOT, call, launch, print_table
from experiments.benchmarks.recipes import RECIPES, parts, whole_step

_FIGURES = {
    "step": "whole step (s)",
    "labels": "labels (s)",
    "predict": "prediction (s)",
    "peak_host_gb": "peak host memory (GB)",
}


def hardware() -> dict[str, str]:
    import jax

    return {"backend": jax.default_backend(), "device": jax.devices()[0].device_kind, "jax": jax.__version__}


def parity(recipe: str) -> dict[str, float]:
    from experiments.benchmarks.parity import against_cpu

    return against_cpu(recipe)


def measure(recipe: str, on_gpu: bool) -> dict[str, Any]:
    script, device = ROOT / "experiments/benchmarks/torch_baseline.py", "cuda" if on_gpu else "cpu"
    options = ("--recipe", recipe, "--device", device, "--repeats", "20" if on_gpu else "3")
    return {
        "pytorch": json.loads(launch(sys.executable, script, *options)[0]),
        # The parts come first and build the data set, whose memory is not the step's.
        "ours": call(parts, recipe)[0] | whole_step(recipe, 200 if on_gpu else 10),
        "parity": call(parity, recipe)[0] if on_gpu else None,
    }


def _rows(results: dict[str, Any]) -> Iterator[list[str]]:
    for recipe, result in results.items():
        for key, title in _FIGURES.items():
            theirs, ours = result["pytorch"][key], result["ours"][key]
            yield [f"{recipe}, {title}", f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.1f}"]
        yield [
            f"{recipe}, prediction one pair at a time (s)",
            "",
            f"{result['ours']['predict_singly']:.3g}",
            "",
        ]
        yield [f"{recipe}, input pipeline alone (s)", "", f"{result['ours']['pipeline']:.3g}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write every figure as JSON")
    report, machine = parser.parse_args().report, call(hardware)[0]
    results = {recipe: measure(recipe, machine["backend"] == "gpu") for recipe in RECIPES}
    if report:
        report.write_text(json.dumps({**machine, "recipes": results}, indent=2))
    print_table(("For one batch", "PyTorch", "spflow-jax", "Ratio"), _rows(results))
    checks = {recipe: result["parity"] for recipe, result in results.items() if result["parity"]}
    print(f"\n{machine['device']}, jax {machine['jax']}. Against the CPU: {checks or 'nothing to check'}.")
    sys.exit(not all(check["passed"] for check in checks.values()))


if __name__ == "__main__":
    main()
