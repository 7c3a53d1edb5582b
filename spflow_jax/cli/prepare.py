"""`spflow prepare`: build a data set ahead of training or scoring."""

from argparse import ArgumentParser, Namespace

from spflow_jax.cli.dataset_options import add_dataset_options, dataset_config
from spflow_jax.data.config import TEACHERS


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_options(parser, default_split="every split that the raw files hold")
    parser.add_argument("--teacher", choices=TEACHERS, help="label each training pair with this estimator")
    parser.add_argument("--keep-ground", dest="remove_ground", action="store_false", help="remove no ground")


def run(arguments: Namespace) -> None:
    from spflow_jax.data.catalogue import splits
    from spflow_jax.training.distillation import load_dataset

    config = dataset_config(arguments)
    for split in [arguments.split] if arguments.split else splits(config):
        dataset = load_dataset(config, split)
        print(f"{dataset.describe()}: {dataset.folder}")
