"""Time and peak memory of what users call: start-up, reading, each method, writing and pictures.

    python -m experiments.benchmarks.interfaces [start read estimate write show] [--sizes small sweep huge]

The inputs are synthetic streets: a front view, a whole 64-beam sweep, and 15 such sweeps side by side.
Each row is a fresh process. "Warm" is its best call after a first one; "Command" is the best whole
`spflow` command, with compiled code cached. Memory is the whole process's peak.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

from experiments.benchmarks.processes import best_seconds, call, launch, print_table

SECTIONS = ("start", "read", "estimate", "write", "show")
SIZES = ("small", "sweep", "huge")
FORMATS = "bin npy npz feather las laz pcd compressed.pcd ascii.pcd ply ascii.ply csv semicolon.csv".split()  # noqa: SIM905
_HEADER = ("What", "Points", "Warm (s)", "Command (s)", "Peak (MB)")
_SPFLOW = (sys.executable, "-m", "spflow_jax")
_SEED = 1_000_003


def method_names() -> list[str]:
    from spflow_jax.methods.registry import METHODS

    return list(METHODS)


def write_inputs(size: str, formats: str) -> int:
    """a.bin and b.bin, and the source in the other formats if asked. Gives the source's point count."""
    import numpy as np

    from spflow_jax.data.synthetic import make_scene

    pair = make_scene(_SEED, "street", 8192 if size == "small" else 10**6, whole=size != "small", beams=64)
    places = np.outer(np.arange(15 if size == "huge" else 1), (0, 170, 0))[:, None]
    for name, cloud in (("b", pair.target), ("a", pair.source)):
        points = (cloud.points + places).reshape(-1, 3).astype(np.float32)
        np.pad(points, ((0, 0), (0, 1))).tofile(f"{name}.bin")
    if formats == "all":
        import laspy
        import pyarrow
        import trimesh
        from pyarrow import csv, feather
        from pypcd4 import Encoding, PointCloud

        np.save("a.npy", points)
        np.savez("a.npz", points=points)
        table = pyarrow.table(dict(zip("xyz", points.T, strict=True)))
        feather.write_feather(table, "a.feather")
        csv.write_csv(table, "a.csv")
        Path("a.semicolon.csv").write_text(Path("a.csv").read_text().replace(",", ";").replace(".", ","))
        las = laspy.create()
        las.x, las.y, las.z = points.T
        las.write("a.las")
        las.write("a.laz")
        encodings = {"": Encoding.BINARY, ".compressed": Encoding.BINARY_COMPRESSED, ".ascii": Encoding.ASCII}
        for name, encoding in encodings.items():
            PointCloud.from_xyz_points(points).save(f"a{name}.pcd", encoding)
        trimesh.PointCloud(points).export("a.ply")
        trimesh.PointCloud(points).export("a.ascii.ply", encoding="ascii")
    return len(points)


def warm_seconds(section: str, variant: str, checkpoint: str = "") -> float:
    from spflow_jax import read_cloud

    if section == "read":
        read_cloud(f"a.{variant}")
        return best_seconds(lambda: read_cloud(f"a.{variant}"))

    source, target = read_cloud("a.bin"), read_cloud("b.bin")
    if section == "estimate":
        from spflow_jax import estimate

        estimate(source, target, variant, checkpoint or None)
        return best_seconds(lambda: estimate(source, target, variant, checkpoint or None))

    from spflow_jax.io.flows import flow_suffix, read_flow, write_flow
    from spflow_jax.viz import save_flow_picture

    fields = read_flow("flow.npz")
    result = SimpleNamespace(**{"up": None, "deskewed": None, **fields, "objects": ()})
    if section == "write":
        return best_seconds(lambda: write_flow(f"out{flow_suffix(variant)}", source, result, variant))
    clouds = source.points, target.points
    return best_seconds(lambda: save_flow_picture(f"out.{variant}", *clouds, result.flow, fields=fields))


def _command_seconds(*command: str) -> str:
    return f"{best_seconds(lambda: launch(*command)):.2f}"


def _start_rows() -> Iterator[list[str]]:
    for title, command in {
        "import jax": (sys.executable, "-c", "import jax"),
        "spflow --help": (*_SPFLOW, "--help"),
        "spflow estimate --help": (*_SPFLOW, "estimate", "--help"),
    }.items():
        peak = launch(*command)[1]
        yield [title, "", "", _command_seconds(*command), f"{peak:.0f}"]


def _sized_rows(size: str, sections: list[str], methods: list[str], checkpoint: str) -> Iterator[list[str]]:
    count = call(write_inputs, size, "all" if "read" in sections else "bin")[0]
    if {"write", "show"} & set(sections):
        launch(*_SPFLOW, "estimate", "a.bin", "b.bin", "-o", "flow.npz")
    written = ["npz", "compact", "ply", "csv"]
    variants = {"read": FORMATS, "estimate": methods, "write": written, "show": ["png", "html"]}
    for section in sections:
        for variant in variants[section]:
            weights = checkpoint if variant == "network" else ""
            warm, peak = call(warm_seconds, section, variant, weights)
            method = ["--checkpoint", weights] if weights else ["--method", variant]
            options = {
                "estimate": ["-o", "out.npz", *method],
                "show": ["-o", f"out.{variant}", "--flow", "flow.npz"],
            }.get(section)
            command = _command_seconds(*_SPFLOW, section, "a.bin", "b.bin", *options) if options else ""
            yield [f"{section} {variant}", f"{count:,}", f"{warm:.3f}", command, f"{peak:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", default=SECTIONS, help="default: all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    methods = call(method_names)[0]  # Importing them here would add to every child's peak memory.
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument(
        "--checkpoint", type=os.path.abspath, help="for network, in place of the shipped weights"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()}")
    sized = [section for section in arguments.sections if section != "start"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = list(_start_rows()) if "start" in arguments.sections else []
        for size in arguments.sizes if sized else ():
            rows += _sized_rows(size, sized, arguments.methods, arguments.checkpoint or "")
    print_table(_HEADER, rows)


if __name__ == "__main__":
    main()
