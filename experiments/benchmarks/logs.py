"""What a log's results cost, and how good its map and trajectory are.

    python -m experiments.benchmarks.logs results LOG [--output DIR]
    python -m experiments.benchmarks.logs overhead
    python -m experiments.benchmarks.logs fleet LOG

LOG is a folder with scans/, times.txt, and for scoring poses.txt and truth/NAME.npz.
"results" runs it, and measures the trajectory, the map, the compact form and the page.
"overhead" times all but the estimator, on logs of 100 to 5,000 small scans.
"fleet" cuts LOG into four logs, and runs them on one core and on two (Linux).
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.spatial import cKDTree

from experiments.benchmarks.processes import launch, print_table, seconds
from spflow_jax import estimate, read_cloud
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.flows import read_flow, write_flow
from spflow_jax.io.logs import open_log
from spflow_jax.logs.estimation import estimate_log
from spflow_jax.logs.results import read_results
from spflow_jax.methods.result import MovingObject

_SPFLOW = (sys.executable, "-m", "spflow_jax")
_NEAR, _MOVING = 0.15, 0.05  # Metres: from a map point, and beyond the ego motion.
Row = tuple[str, str]


def map_shares(log: Path, output: Path, map_path: Path) -> tuple[float, float]:
    """The shares near the map of the points known to be static, and of the movers' off the ground.

    Every seventh point is tried. It is placed by the estimated trajectory, which is scored apart.
    """
    tree, counts = cKDTree(read_cloud(map_path, None).points), np.zeros((2, 2))
    for name, fields in read_results(output):
        with np.load(log / f"truth/{name}.npz") as stored:
            truth = {key: stored[key][::7] for key in ("valid", "residual_flow", "ground", "persistent")}
        own = np.linalg.norm(truth["residual_flow"], axis=1)
        static = np.where(truth["valid"], own == 0, truth["persistent"])
        points = RigidTransform(fields["pose"]).apply(fields["points"][::7])
        for row, rows in enumerate((static, truth["valid"] & (own > _MOVING) & ~truth["ground"])):
            counts[row] += (
                np.isfinite(tree.query(points[rows], distance_upper_bound=_NEAR)[0]).sum(),
                rows.sum(),
            )
    static_share, mover_share = counts[:, 0] / np.maximum(counts[:, 1], 1)
    return static_share, mover_share


def _trajectory(log: Path, output: Path) -> Iterator[Row]:
    found, true = (np.loadtxt(folder / "poses.txt").reshape(-1, 3, 4) for folder in (output, log))
    places = (true[:, :, 3] - true[0, :, 3]) @ true[0, :, :3]
    length = np.linalg.norm(np.diff(places, axis=0), axis=1).sum()
    error = np.linalg.norm(found[-1, :, 3] - places[-1])
    yield "Error at the trajectory's end", f"{error:.3f} m, {error / length:.2%} of {length:.1f} m"


def _compact(log: Path, output: Path, scratch: Path) -> Iterator[Row]:
    """Every fifth stored result, written again in the compact form."""
    sizes, worst = np.zeros(2), 0.0
    for scan in open_log(log)[:-1:5]:
        fields, source = read_flow(output / f"{scan.name}.npz"), scan.read()
        objects = [MovingObject(*row) for row in fields["objects"].tolist()]
        result = argparse.Namespace(**{"up": None, "deskewed": None, **fields, "objects": objects})
        write_flow(scratch / "compact.npz", source, result, "compact")
        errors = read_flow(scratch / "compact.npz", source)["flow"] - fields["flow"]
        worst = max(worst, np.nanmax(np.linalg.norm(errors, axis=1)))
        sizes += (scratch / "compact.npz").stat().st_size, 16 * len(source.points)
    yield "Compact form", f"{sizes[0] / sizes[1]:.1%} of the .bin, off by {1000 * worst:.2f} mm at most"


def results(log: Path, scratch: Path, output: Path | None) -> Iterator[Row]:
    output, pairs = output or scratch / "out", len(open_log(log)) - 1
    command = (*_SPFLOW, "estimate", log, "-o", output)
    yield "The command, for each sweep", f"{seconds(lambda: launch(*command)) / pairs:.3f} s"
    yield "A second run", f"{seconds(lambda: launch(*command)):.1f} s"
    yield "A third, for the map", f"{seconds(lambda: launch(*command, '--map', scratch / 'map.ply')):.1f} s"
    page = seconds(lambda: launch(*_SPFLOW, "show", output, "-o", scratch / "log.html"))
    yield "The page", f"{page:.1f} s, {(scratch / 'log.html').stat().st_size / 1e6:.1f} MB"
    yield from _trajectory(log, output)
    static, movers = map_shares(log, output, scratch / "map.ply")
    yield f"Within {_NEAR} m of the map", f"{static:.1%} of static points, {movers:.2%} of movers' points"
    yield from _compact(log, output, scratch)


def overhead(scratch: Path) -> Iterator[Row]:
    points = np.random.default_rng(0).uniform(-20, 20, (200, 3)).astype(np.float32)
    result = estimate(points, points, "zero")

    def at_once(scans: Iterable[Any], bookmark: Any, **options: Any) -> Iterator[tuple[Any, dict[str, int]]]:
        return ((result, {"first": first}) for first, _ in enumerate(pairwise(scans), 1))

    for count in (100, 1000, 5000):
        (log := scratch / f"log{count}").mkdir()
        for index in range(count):
            np.save(log / f"{index}.npy", points)
        with patch("spflow_jax.logs.run.track_log", at_once):
            runs = [seconds(lambda log=log: estimate_log(log, f"{log}.out")) for _ in range(2)]  # type: ignore[misc]
        first, second = (1000 * run / (count - 1) for run in runs)
        yield f"Each pair of {count:,} scans", f"{first:.2f} ms, and {second:.2f} ms in a second run"


def fleet(log: Path, scratch: Path) -> Iterator[Row]:
    for number, part in enumerate(np.array_split(np.array([scan.path for scan in open_log(log)]), 4)):
        (scratch / f"logs/{number}").mkdir(parents=True)
        for path in part:
            (scratch / f"logs/{number}" / path.name).symlink_to(path)
    launch(*_SPFLOW, "estimate", *part[:2], "-o", scratch / "compiled.npz")
    cores, times = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        os.sched_setaffinity(0, cores[:count])
        command = (*_SPFLOW, "estimate", scratch / "logs", "-o", scratch / f"out{count}")
        times.append(seconds(lambda command=command: launch(*command)))  # type: ignore[misc]
    yield (
        "Four logs on one core, and on two",
        f"{times[0]:.1f} s, {times[1]:.1f} s: {times[1] / times[0]:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("section", choices=("results", "overhead", "fleet"))
    parser.add_argument("log", nargs="?", type=lambda path: Path(path).absolute())
    parser.add_argument("--output", type=Path, help="keep the results here, or use those that are")
    arguments = parser.parse_args()
    if arguments.log is None and arguments.section != "overhead":
        parser.error(f"{arguments.section} needs a log")
    with tempfile.TemporaryDirectory() as folder:
        sections = {
            "results": results(arguments.log, Path(folder), arguments.output),
            "overhead": overhead(Path(folder)),
            "fleet": fleet(arguments.log, Path(folder)),
        }
        print_table(("What", "Measured"), sections[arguments.section])


if __name__ == "__main__":
    main()
