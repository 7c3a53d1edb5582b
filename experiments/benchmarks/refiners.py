"""A whole training step with the rigid refiner, beside one with the random walk.

    python -m experiments.benchmarks.refiners [CONFIG ...]

The two take turns in one process, so that a machine's changes of pace reach both.
"""

import argparse
import statistics
from collections.abc import Generator
from contextlib import closing
from itertools import islice

from experiments.benchmarks.processes import call, print_table, seconds
from experiments.benchmarks.recipes import on_scenes

_TURNS, _STEPS, _UNTIMED = 6, 5, 2  # A turn's first steps use batches that were made while it waited.


def _steps(recipe: str, refiner: str) -> Generator[None, None, None]:
    import jax

    from spflow_jax.training.distillation import load_dataset
    from spflow_jax.training.pipeline import batches
    from spflow_jax.training.start import find_start
    from spflow_jax.training.state import learning_rate, make_optimizer
    from spflow_jax.training.step import compile_step, parallel_step

    config = on_scenes(
        recipe, "loss.kind=pseudo", "data.teacher=null", f"labels.refiner={refiner}", "output=none"
    )
    dataset = load_dataset(config.data, "train")
    optimizer = make_optimizer(config.optimizer, learning_rate(config.optimizer, 1000, 1000))
    state = find_start(config, dataset, optimizer).state
    with closing(batches(dataset, config, dataset.axes, 0)) as stream:
        step = compile_step(parallel_step(config, optimizer), state, next(stream))
        for batch in stream:
            state = jax.block_until_ready(step(state, batch))[0]
            yield


def step_seconds(recipe: str) -> list[float]:
    from spflow_jax.cli.runtime import keep_freed_memory

    keep_freed_memory()
    with closing(_steps(recipe, "walk")) as walk, closing(_steps(recipe, "rigid")) as rigid:
        times: dict[Generator[None, None, None], list[float]] = {walk: [], rigid: []}
        for run in (walk, rigid) * _TURNS:
            list(islice(run, _UNTIMED))
            times[run] += [seconds(run.__next__) for _ in range(_STEPS - _UNTIMED)]
    return [statistics.median(each) for each in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("configs", nargs="*", default=("ft3d_s", "slim", "kitti_small"))
    found = {recipe: call(step_seconds, recipe)[0] for recipe in parser.parse_args().configs}
    rows = (
        [name, f"{walk:.3f}", f"{rigid:.3f}", f"{rigid / walk:.2f}"] for name, (walk, rigid) in found.items()
    )
    print_table(("Config", "Walk (s)", "Rigid (s)", "Ratio"), rows)


if __name__ == "__main__":
    main()
