"""The options that choose a data set, for `prepare` and `evaluate`."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from spflow_jax.data.config import DATASETS, SCENE_KINDS, SPLITS, DatasetConfig


def add_dataset_options(parser: ArgumentParser, default_split: str) -> None:
    parser.add_argument("name", metavar="DATASET", help=f"{', '.join(DATASETS)}, or a builder's import path")
    parser.add_argument("--raw", metavar="DIR", help="the folder of raw files (synthetic needs none)")
    parser.add_argument("--split", choices=SPLITS, help=f"default: {default_split}")
    parser.add_argument(
        "--holdout", type=int, metavar="N", help="the last N training pairs are for validation"
    )
    parser.add_argument("--stride", type=int, metavar="N", help="keep every N-th pair")
    logs = parser.add_argument_group("your own logs")
    logs.add_argument("--axes", help="where x, y and z point (default: flu, for forward, left, up)")
    logs.add_argument("--topic", help="the PointCloud2 topic, if a recording has several")
    logs.add_argument(
        "--columns", metavar="NAMES", help="what each column holds, such as x,y,z,intensity,ring"
    )
    logs.add_argument("--dt", type=float, metavar="S", help="seconds between scans, in place of their times")
    synthetic = parser.add_argument_group("synthetic")
    synthetic.add_argument("--scenes", type=int, metavar="N", help="the number of training scenes")
    synthetic.add_argument("--kind", choices=SCENE_KINDS)
    synthetic.add_argument("--scene-points", type=int, metavar="N", help="points in each cloud")


def dataset_config(arguments: Namespace) -> DatasetConfig:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(DatasetConfig)}
    return DatasetConfig(**{name: value for name, value in given.items() if value is not None})
