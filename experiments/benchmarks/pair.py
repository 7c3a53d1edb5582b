"""A method on two files of yours, beside one SciPy KD-tree build and query of the same pair.

python -m experiments.benchmarks.pair SOURCE TARGET [--method NAME]
"""

import argparse
import statistics

from experiments.benchmarks.processes import call, print_table, seconds


def measure(method: str, *files: str) -> tuple[int, float, float]:
    """The point count, and the median seconds of each, in turns and warm."""
    from scipy.spatial import KDTree

    from spflow_jax import estimate, read_cloud

    source, target = (read_cloud(file).points for file in files)
    works = (lambda: estimate(source, target, method), lambda: KDTree(target).query(source))
    ours, tree = zip(*([seconds(work) for work in works] for _ in range(8)), strict=True)
    return len(source), statistics.median(ours[1:]), statistics.median(tree[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs=2, metavar="SCAN")
    parser.add_argument("--method", default="rigid")
    arguments = parser.parse_args()
    (count, ours, tree), peak = call(measure, arguments.method, *arguments.files)
    header = ("Points", "Estimate (s)", "KD-tree (s)", "Ratio", "Peak (MB)")
    print_table(header, [[f"{count:,}", f"{ours:.3f}", f"{tree:.3f}", f"{ours / tree:.1f}", f"{peak:.0f}"]])


if __name__ == "__main__":
    main()
