"""`spflow prepare`: build a data set ahead of training or scoring."""

from argparse import ArgumentParser, Namespace

from spflow_jax.cli.dataset_options import add_dataset_options, dataset_config


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_options(parser, default_split="every split that the raw files hold")
    sweeps = parser.add_argument_group("folder")
    sweeps.add_argument("--axes", help="where x, y and z point (default: flu, for forward, left, up)")
    sweeps.add_argument("--keep-ground", dest="remove_ground", action="store_false", help="remove no ground")


def run(arguments: Namespace) -> None:
    from tfds_builders import load, splits

    config = dataset_config(arguments)
    for split in [arguments.split] if arguments.split else splits(config):
        dataset = load(config, split)
        print(f"{dataset.describe()}: {dataset.folder}")
