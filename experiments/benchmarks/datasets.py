"""Time and peak memory of each builder, each in a fresh process with an empty cache.

    python experiments/benchmarks/datasets.py synthetic lidar_kitti=DIR folder=DIR folder+rigid=DIR ...

`+rigid` adds offline teaching. Times include imports, and no compilation once numba's cache is warm.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from spflow_jax.errors import SpflowError
from tfds_builders import DatasetConfig

_READS = 200
_HEADER = ("Data set", "Pairs", "Build (s)", "Peak (MB)", "Stored (MB)", "Reopen (ms)", "Read (ms a pair)")


def measure(config: DatasetConfig, cache: str) -> list[str]:
    os.environ["SPFLOW_CACHE"] = cache
    start = time.perf_counter()
    from spflow_jax.teaching import load_dataset
    from tfds_builders import splits

    split = splits(config)[0]
    dataset = load_dataset(config, split)
    built = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    load_dataset(config, split)
    reopened = time.perf_counter()
    for index in range(_READS):
        dataset[index % len(dataset)]
    read = (time.perf_counter() - reopened) / _READS
    stored = sum(file.stat().st_size for file in dataset.folder.rglob("*"))
    return [
        f"{len(dataset):,}",
        f"{built - start:.1f}",
        f"{peak / 1e6:.0f}",
        f"{stored / 1e6:.0f}",
        f"{1000 * (reopened - built):.0f}",
        f"{1000 * read:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", nargs="+", metavar="NAME[+rigid][=DIR]")
    rows = []
    for word in parser.parse_args().datasets:
        title, _, raw = word.partition("=")
        name, _, teacher = title.partition("+")
        with (
            tempfile.TemporaryDirectory() as cache,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            try:
                config = DatasetConfig(name, raw or None, teacher=teacher or None)
                rows.append([title, *process.submit(measure, config, cache).result()])
            except SpflowError as error:
                sys.exit(str(error))

    from spflow_jax.evaluation import markdown_table  # Late, so that no child inherits its memory.

    print(markdown_table(_HEADER, rows))


if __name__ == "__main__":
    main()
