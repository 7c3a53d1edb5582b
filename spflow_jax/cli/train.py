"""`spflow train`."""

import sys
from argparse import ArgumentParser, Namespace

from spflow_jax.cli.memory import heap_trimmer
from spflow_jax.cli.runtime import keep_freed_memory, respect_granted_cores
from spflow_jax.errors import SpflowError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME_OR_FILE",
        help="quickstart, improved, sweep_flow, slim, kitti_small, ft3d_s, kitti_r, or a YAML file",
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as data.raw=DIR train.steps=100"
    )


def run(arguments: Namespace) -> int:
    if sys.platform == "win32":
        raise SpflowError("Training needs array-record, which has no working build for Windows. Use WSL.")
    keep_freed_memory()
    respect_granted_cores()

    import jax

    from spflow_jax.evaluation.scoring import format_table
    from spflow_jax.training.config_files import load_config
    from spflow_jax.training.loop import train

    config = load_config(arguments.config, arguments.overrides)
    outcome = train(config, heap_trimmer())
    if outcome.signal:
        print(f"Stopped and saved at step {outcome.step}. The same command resumes.", file=sys.stderr)
        return 128 + outcome.signal
    if jax.process_index() == 0:
        if outcome.test_scores:
            print(format_table(outcome.test_scores), end="\n\n")
        if outcome.report:
            print(outcome.report, end="\n\n")
        picture = " See picture.png there." if config.validation.every else ""
        print(f"Trained for {outcome.step:,} steps into {config.output}.{picture}")
    return 0
