"""Time and peak memory of a whole training step with each loss.

python -m experiments.benchmarks.losses [--recipe ft3d_s]
"""

import argparse
from collections.abc import Iterator

from experiments.benchmarks.processes import print_table
from experiments.benchmarks.recipes import RECIPES, whole_step

_VARIANTS = {
    "Pseudo labels": (),
    "Pseudo labels and cycle consistency": ("loss.cycle_after_epoch=0",),
    "ChamferSmoothCurvature": ("loss.kind=chamfer",),
    "Supervised, or stored labels": ("loss.kind=supervised",),
}


def _rows(recipe: str) -> Iterator[list[str]]:
    for title, overrides in _VARIANTS.items():
        found = whole_step(recipe, 10, *overrides)
        yield [title, f"{found['step']:.2f}", f"{found['peak_host_gb']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--recipe", choices=RECIPES, default="ft3d_s")
    print_table(("Loss", "Step (s)", "Peak (GB)"), _rows(parser.parse_args().recipe))


if __name__ == "__main__":
    main()
