"""How well methods find what moves in labelled logs, from two scans at a time.

python -m experiments.benchmarks.movers LOGS --method network --method rigid --checkpoint RUN --last-third
python -m experiments.benchmarks.movers LOGS --copy-first-two-thirds FOLDER
"""

import argparse
import shutil
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float

from experiments.benchmarks.processes import print_table
from spflow_jax.geometry.pillars import clumps
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.logs import find_logs, open_log
from spflow_jax.methods.estimation import FlowEstimate, estimate

CLASSES = {"Vehicles": (1, 2), "Pedestrians": (3,), "Cyclists": (4,)}
_REACH, _MOVING_FLOW = 50.0, 0.05  # Metres.


class MoverTally:
    """Sums over the points of any number of pairs that are off the ground and within 50 m."""

    def __init__(self) -> None:
        self._shares: dict[str, Float[np.ndarray, "2"]] = defaultdict(lambda: np.zeros(2))

    def add(
        self, result: FlowEstimate, points: Float[np.ndarray, "n 3"], truth: Mapping[str, np.ndarray]
    ) -> None:
        """Counts one pair. `truth` is a labelled log's file for the source `points`."""
        true_flow = RigidTransform(truth["ego_motion"]).flow(points) + truth["residual_flow"]
        error, motion = np.linalg.norm(
            [np.nan_to_num(result.flow) - true_flow, truth["residual_flow"]], axis=2
        )
        scored = ~truth["ground"] & (np.linalg.norm(points[:, :2], axis=1) < _REACH)
        known, said = scored & truth["valid"], scored & result.moving
        moving = known & (motion > _MOVING_FLOW)
        for name, categories in CLASSES.items():
            rows = moving & np.isin(truth["category"], categories)
            self._shares[name] += error[rows].sum(), motion[rows].sum()
        self._shares["Static (m)"] += error[known & ~moving].sum(), (known & ~moving).sum()
        self._shares["IoU"] += (said & moving).sum(), (moving | (said & known)).sum()
        # Where boxes say nothing, what is still there a second later is static.
        static, clump_of = np.where(known, motion == 0, truth["persistent"])[said], clumps(points[said], 0.5)
        sizes = np.bincount(clump_of)
        self._shares["False movers"] += (
            ((sizes >= 5) & (np.bincount(clump_of, static) > 0.8 * sizes)).sum(),
            1,
        )

    def figures(self) -> dict[str, float]:
        """A class's figure is its moving points' error over their own motion, and "Normalised" their mean."""
        ratios = {name: top / bottom if bottom else np.nan for name, (top, bottom) in self._shares.items()}
        return {"Normalised": float(np.nanmean([ratios[name] for name in CLASSES])), **ratios}


def _two_thirds(scans: int) -> int:
    return 2 * scans // 3


def _copy_first_two_thirds(logs: Path, folder: Path) -> None:
    for name, path in find_logs(logs).items():
        log = open_log(path)
        scans = list(log)[: _two_thirds(len(log))]
        (folder / name / "scans").mkdir(parents=True)
        for scan in scans:
            shutil.copy(scan.path, folder / name / "scans")
        np.savetxt(folder / name / "times.txt", [scan.time for scan in scans], "%.6f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--method", action="append", default=[])
    parser.add_argument("--checkpoint", action="append", default=[])
    parser.add_argument("--last-third", action="store_true", help="score only that part of each log")
    parser.add_argument("--copy-first-two-thirds", type=Path, metavar="FOLDER", help="to train on")
    arguments = parser.parse_args()
    if arguments.copy_first_two_thirds:
        _copy_first_two_thirds(arguments.logs, arguments.copy_first_two_thirds)
        return
    choices = [(name, None) for name in arguments.method] + [(None, run) for run in arguments.checkpoint]
    tallies = {choice: MoverTally() for choice in choices or [("network", None)]}
    for path in find_logs(arguments.logs).values():
        log = list(open_log(path))
        for source, target in pairwise(log[_two_thirds(len(log)) * arguments.last_third :]):
            if (file := path / "truth" / f"{source.name}.npz").exists():
                clouds, truth = (source.read(), target.read()), dict(np.load(file))
                for choice, tally in tallies.items():
                    tally.add(
                        estimate(*clouds, *choice, dt=target.time - source.time), clouds[0].points, truth
                    )
    rows = {method or run: tally.figures() for (method, run), tally in tallies.items()}
    cells = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in rows.items()]
    print_table(("Method", *next(iter(rows.values()))), cells)


if __name__ == "__main__":
    main()
