"""A log's folder beside recordings of each kind written from it: time, memory and results.

python -m experiments.benchmarks.reading LOG [--kinds bag mcap] [--estimate]

Each row is a fresh process that opens the log for the first time, takes each scan's signature and reads it.
With --estimate it runs the whole of `spflow estimate` instead, and compares the flow with the folder's.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from experiments.benchmarks.processes import call, print_table


def record(log: str, stem: str, kind: str) -> str:
    from experiments.benchmarks.bags import record_log

    Path(stem).parent.mkdir()
    return str(record_log(Path(log), Path(stem), kind))


def read(log: str, _output: str) -> tuple[int, float]:
    """The count of scans, and the seconds that they took."""
    from spflow_jax.io.logs import open_log

    start = time.perf_counter()
    scans = open_log(log)
    for scan in scans:
        scan.signature()
        scan.read()
    return len(scans), time.perf_counter() - start


def estimate(log: str, output: str) -> tuple[int, float]:
    start = time.perf_counter()
    from spflow_jax.logs.estimation import estimate_log

    estimate_log(log, output)
    return len(list(Path(output).glob("*.npz"))) + 1, time.perf_counter() - start


def flow_difference(*outputs: str) -> float:
    """The largest difference in metres between two runs."""
    import numpy as np

    files = zip(*(sorted(Path(output).glob("*.npz")) for output in outputs), strict=True)
    flows = ([np.nan_to_num(np.load(path)["flow"], nan=1e3) for path in pair] for pair in files)
    return max(float(np.abs(first - second).max()) for first, second in flows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", metavar="LOG")
    parser.add_argument("--kinds", nargs="+", default=["bag", "bag-lz4", "db3", "mcap", "mcap-zstd"])
    parser.add_argument("--estimate", action="store_true")
    arguments = parser.parse_args()
    work, rows = estimate if arguments.estimate else read, []
    with tempfile.TemporaryDirectory() as scratch:
        call(work, arguments.log, f"{scratch}/warm-up")
        (scans, base), peak = call(work, arguments.log, f"{scratch}/folder")
        rows.append(["folder", f"{1000 * base / scans:.1f}", "1.00", f"{peak:.0f}", ""])
        for kind in arguments.kinds:
            recording, _ = call(record, arguments.log, f"{scratch}/{kind}/drive", kind)
            (scans, seconds), peak = call(work, recording, f"{scratch}/{kind}/flow")
            outputs = (f"{scratch}/folder", f"{scratch}/{kind}/flow")
            difference = f"{call(flow_difference, *outputs)[0]:.1g}" if arguments.estimate else ""
            rows.append(
                [kind, f"{1000 * seconds / scans:.1f}", f"{seconds / base:.2f}", f"{peak:.0f}", difference]
            )
            shutil.rmtree(f"{scratch}/{kind}")
    print_table(("Log", "ms a scan", "Ratio", "Peak (MB)", "Flow differs by (m)"), rows)


if __name__ == "__main__":
    main()
