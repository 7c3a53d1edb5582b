"""Time and peak memory of each builder, each in a fresh process with an empty cache.

    python -m experiments.benchmarks.datasets synthetic lidar_kitti=DIR folder=DIR folder+rigid=DIR ...

`+rigid` adds the teacher's labels. Times include imports, and no compilation once numba's cache is warm.
"""

import argparse
import tempfile
import time

from experiments.benchmarks.processes import call, print_table, seconds

_READS = 200
_HEADER = ("Data set", "Pairs", "Build (s)", "Stored (MB)", "Reopen (ms)", "Read (ms a pair)", "Peak (MB)")


def measure(name: str, raw: str, teacher: str) -> list[str]:
    start = time.perf_counter()
    from spflow_jax.training.distillation import load_dataset
    from tfds_builders import DatasetConfig, splits

    config = DatasetConfig(name, raw or None, teacher=teacher or None)
    split = splits(config)[0]
    dataset = load_dataset(config, split)
    build, reopen = time.perf_counter() - start, seconds(lambda: load_dataset(config, split))
    read = seconds(lambda: sum(len(dataset[index % len(dataset)]) for index in range(_READS))) / _READS
    stored = sum(file.stat().st_size for file in dataset.folder.rglob("*"))
    return [
        f"{len(dataset):,}",
        f"{build:.1f}",
        f"{stored / 1e6:.0f}",
        f"{1000 * reopen:.0f}",
        f"{1000 * read:.2f}",
    ]


def _row(word: str) -> list[str]:
    title, _, raw = word.partition("=")
    name, _, teacher = title.partition("+")
    with tempfile.TemporaryDirectory() as cache:
        cells, peak = call(measure, name, raw, teacher, SPFLOW_CACHE=cache)
    return [title, *cells, f"{peak:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="+", metavar="NAME[+rigid][=DIR]")
    print_table(_HEADER, map(_row, parser.parse_args().datasets))


if __name__ == "__main__":
    main()
