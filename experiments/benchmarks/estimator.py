"""How accurate and how fast `rigid` is on logs.

    python -m experiments.benchmarks.estimator accuracy LOGS [--use stored|stream|pair]
    python -m experiments.benchmarks.estimator speed LOG [--tools PYTHON]
    python -m experiments.benchmarks.estimator growth

"accuracy" scores a folder of labelled logs.
"speed" times a log in KD-tree passes, beside the tools of other_tools.py if their interpreter is given.
"growth" times generated sweeps of up to 1.2 million points, and a stream of 5,000 small ones.
"""

# ruff: noqa: B023 - each timed function is called at once.
import argparse
import json
import resource
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial import cKDTree
from scipy.stats import rankdata

from experiments.benchmarks.movers import CLASSES, MoverTally
from experiments.benchmarks.processes import launch, print_table, seconds
from spflow_jax import FlowEstimate, Stream, estimate, estimate_log
from spflow_jax.data.synthetic import generate_log
from spflow_jax.geometry.rigid import RigidTransform
from spflow_jax.io.logs import find_logs, open_log
from spflow_jax.logs.stream import track_log

_USES = ("stored", "stream", "pair")


class ObjectTally(MoverTally):
    """Also follows each object of 10 points and 0.7 m/s or more. It is found if half of it is `moving`."""

    def __init__(self) -> None:
        super().__init__()
        self.last_ids: dict[int, int] = {}

    def add(
        self, result: FlowEstimate, points: Float[np.ndarray, "n 3"], truth: Mapping[str, np.ndarray]
    ) -> None:
        super().add(result, points, truth)
        motion, ids = np.linalg.norm(truth["residual_flow"], axis=1), {}
        scored = truth["valid"] & ~truth["ground"] & (np.linalg.norm(points[:, :2], axis=1) < 50)
        miss = np.nan_to_num(result.flow) - RigidTransform(truth["ego_motion"]).flow(points)
        miss -= truth["residual_flow"]
        for name, categories in CLASSES.items():
            rows = scored & (motion > 0.05) & np.isin(truth["category"], categories)
            if name == "Vehicles":
                self._shares["Vehicles, level"] += np.hypot(*miss[rows, :2].T).sum(), motion[rows].sum()
            for instance in np.unique(truth["instance"][rows]):
                body = rows & (truth["instance"] == instance)
                if body.sum() >= 10 and np.median(motion[body]) >= 0.7 * result.dt:
                    self._shares[f"{name} found"] += (is_found := result.moving[body].mean() >= 0.5), 1
                    if is_found:
                        ids[instance] = int(np.bincount(result.object_id[body & result.moving]).argmax())
        owners = Counter(ids.values())
        for instance in ids.keys() & self.last_ids.keys():
            self._shares["Id changes"] += (
                ids[instance] != self.last_ids[instance] or owners[ids[instance]] > 1,
                1,
            )
        self.last_ids = ids
        wrong, doubt = np.linalg.norm(miss[scored], axis=1) > 0.1, 1 - result.confidence[scored]
        if wrong.any():  # The area under the ROC curve follows from the ranks.
            ranks, count = rankdata(doubt), wrong.sum()
            self._shares["Confidence AUC"] += (
                ranks[wrong].sum() - count * (count + 1) / 2,
                count * (~wrong).sum(),
            )


def _results(path: Path, use: str) -> Iterator[FlowEstimate]:
    scans = ((scan.read(), scan.time, None) for scan in open_log(path))
    if use == "stored":
        return (result for result, _ in track_log(scans))
    if use == "stream":
        stream = Stream()
        return filter(None, (stream.push(*scan) for scan in scans))
    return (estimate(first[0], second[0], dt=second[1] - first[1]) for first, second in pairwise(scans))


def score_logs(logs: Path, use: str) -> dict[str, float]:
    tally = ObjectTally()
    for path in find_logs(logs).values():
        tally.last_ids = {}
        for scan, result in zip(open_log(path), _results(path, use), strict=False):
            if (file := path / "truth" / f"{scan.name}.npz").exists():
                tally.add(result, scan.read().points, dict(np.load(file)))
    return tally.figures()


def accuracy(logs: Path, uses: list[str]) -> None:
    figures = {use: score_logs(logs, use) for use in uses}
    print_table(
        ("", *uses), ([name, *(f"{figures[use][name]:.3f}" for use in uses)] for name in figures[uses[0]])
    )


def speed(path: Path, tools: str | None) -> None:
    log, stream = list(open_log(path)), Stream()
    scans = [scan.read().points for scan in log]
    for scan in scans[:8]:  # So that every kernel is loaded.
        stream.push(scan)
    stream, passes, pushes, pairs = Stream(), [], [], []
    stream.push(scans[0], log[0].time)
    for index, (source, target) in enumerate(pairwise(scans), 1):
        pushes.append(seconds(lambda: stream.push(target, log[index].time)))
        passes.append(seconds(lambda: cKDTree(target).query(source)))
        if index % 5 == 1:
            pairs.append(seconds(lambda: estimate(source, target, dt=log[index].time - log[index - 1].time)))
    times = {"Stream": np.mean(pushes), "Stream, slowest": max(pushes), "Lone pair": np.mean(pairs)}
    with tempfile.TemporaryDirectory() as folder:
        times["Stored log, with files"] = seconds(lambda: estimate_log(path, Path(folder, "out"))) / len(
            passes
        )
        if tools:
            files = [Path(folder, f"{index}.npy") for index in range(len(scans))]
            for file, scan in zip(files, scans, strict=True):
                np.save(file, scan)
            output = launch(tools, Path(__file__).with_name("other_tools.py"), *files, PYTHONPATH="")[0]
            times |= json.loads(output.splitlines()[-1])
    one_pass = np.mean(passes)
    print(f"{np.mean([len(scan) for scan in scans]):,.0f} points a sweep. A pass takes {one_pass:.3f} s.")
    print_table(
        ("", "Seconds", "Passes"), ([name, f"{t:.3f}", f"{t / one_pass:.2f}"] for name, t in times.items())
    )


def growth() -> None:
    small, stream, rows = (
        [sweep.cloud for sweep in generate_log(1, 11, beams=16, columns=300, rate=10)],
        Stream(),
        [],
    )
    for thousand in range(1, 6):  # The drive goes back and forth.
        total = sum(seconds(lambda: stream.push(small[abs(step % 20 - 10)])) for step in range(1000))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append([f"{1000 * thousand:,}", f"{total:.1f}", f"{peak:.0f}"])
    print_table(("Sweeps so far", "A sweep (ms)", "Peak (MB)"), rows)
    rows = []
    for beams, columns in ((32, 1000), (64, 2000), (128, 3400), (256, 5200)):
        source, target = (sweep.cloud for sweep in generate_log(1, 2, beams=beams, columns=columns, rate=10))
        best = min(seconds(lambda: estimate(source, target)) for _ in range(3))
        rows.append([f"{len(source.points):,}", f"{best:.2f}", f"{1e6 * best / len(source.points):.2f}"])
    print_table(("Points", "A pair (s)", "A point (µs)"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("accuracy", "speed", "growth"))
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--use", choices=_USES, action="append")
    parser.add_argument("--tools", metavar="PYTHON")
    arguments = parser.parse_args()
    if arguments.what == "growth":
        growth()
    elif arguments.path is None:
        parser.error(f"{arguments.what} needs a folder")
    elif arguments.what == "accuracy":
        accuracy(arguments.path, arguments.use or list(_USES))
    else:
        speed(arguments.path, arguments.tools)


if __name__ == "__main__":
    main()
