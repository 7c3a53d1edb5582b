"""The `spflow` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from spflow_jax.errors import SpflowError

COMMANDS = {
    "estimate": "estimate flow between two scans, along a log, or along many logs",
    "show": "draw two scans or a whole log as a picture, a page or an animation",
    "train": "train a network from a config",
    "evaluate": "score a method on a data set with true flow",
    "prepare": "build a data set from its raw files",
    "convert": "turn a run, or a .pth file of the paper's authors, into one weights file",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, by default the process's own, and give its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="spflow", description="Scene flow for point clouds, without labels."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if words[:1] == [name]:  # Only the chosen command pays for its imports.
            command = import_module(f"spflow_jax.cli.{name}")
            command.add_arguments(subparser)
    arguments = parser.parse_args(words)
    from spflow_jax.cli.runtime import cache_compilations, spare_full_collections

    cache_compilations()
    spare_full_collections()
    log, handler = logging.getLogger("spflow_jax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        return command.run(arguments) or 0
    except (SpflowError, OSError) as error:
        print(f"spflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.propagate = True
        log.removeHandler(handler)
