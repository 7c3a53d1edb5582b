"""The published recipes on generated scenes, timed whole through run.py and in parts."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.benchmarks.processes import ROOT, launch, seconds
from spflow_jax.cli.runtime import keep_freed_memory

if TYPE_CHECKING:
    from spflow_jax.losses import Batch
    from spflow_jax.training.config import RunConfig

# Clouds are stored larger than they are sampled, as the real ones are.
RECIPES = {
    "ft3d_s": ("data.kind=shapes", "data.scene_points=32768"),
    "kitti_r": ("data.kind=street", "data.scene_points=16384"),
}
_SCENES = ("data.name=synthetic", "data.scenes=16", "validation.every=0")
# grain's shuffle takes 30 ms for an epoch however short, which would hide the host's real work.
MANY_SCENES = "data.scenes=256"
_WARM_UP = 2


def whole_step(recipe: str, rows: int, *overrides: str, every: int = 1) -> dict[str, float]:
    """The median time of a step between logged rows, input pipeline included, and the run's peak memory."""
    length = f"train.steps={(_WARM_UP + rows) * every}", f"train.log_every={every}"
    settings = [*_SCENES, *RECIPES[recipe], *length, *overrides]
    with tempfile.TemporaryDirectory() as folder:
        config = ROOT / "experiments" / "configs" / f"{recipe}.yaml"
        command = (sys.executable, ROOT / "experiments/run.py", "--config", config, f"output={folder}")
        _, peak = launch(*command, *settings, PYTHONPATH=str(ROOT))
        clock = [json.loads(row)["seconds"] for row in Path(folder, "metrics.jsonl").read_text().splitlines()]
    step = statistics.median(later - earlier for earlier, later in pairwise(clock[_WARM_UP - 1 :]))
    return {"step": step / every, "peak_host_gb": peak / 1000, "first_step": clock[0]}


def on_scenes(recipe: str, *overrides: str) -> "RunConfig":
    from spflow_jax.training.config_files import load_config

    return load_config(recipe, [*_SCENES, *RECIPES.get(recipe, ()), *overrides])


def first_batch(recipe: str, *overrides: str) -> tuple["RunConfig", "Batch"]:
    """A recipe, and one flat batch of it as an accelerator gets it."""
    import jax

    config = on_scenes(recipe, "train.host_searches=false", *overrides)
    with closing(_batches(config)) as stream:
        return config, jax.tree.map(lambda array: array.reshape(-1, *array.shape[3:]), next(stream))


def host_work(recipe: str) -> dict[str, float]:
    """The CPU time, over all threads, that it takes to read, sample and stack a batch, and its size."""
    import jax

    keep_freed_memory()  # As `spflow train` does.
    with closing(_batches(on_scenes(recipe, MANY_SCENES, "train.host_searches=false"))) as stream:
        size, start = sum(array.nbytes for array in jax.tree.leaves(next(stream))), time.process_time()
        count = sum(1 for _ in islice(stream, 200))  # Many more than are prefetched.
        return {"host_cpu_ms": 1000 * (time.process_time() - start) / count, "batch_mb": size / 1e6}


def _batches(config: "RunConfig") -> Generator["Batch", None, None]:
    from spflow_jax.training.distillation import load_dataset
    from spflow_jax.training.pipeline import batches

    dataset = load_dataset(config.data, "train")
    return batches(dataset, config, dataset.axes, 0)


def parts(recipe: str) -> dict[str, float]:
    """Median seconds for a batch. Prediction starts from bare points and uses threads, as scoring does."""
    import jax

    from spflow_jax.io.parallel import map_in_order
    from spflow_jax.labels.generator import label_batch
    from spflow_jax.methods.network import network_method
    from spflow_jax.models.checkpoints.network import Network
    from spflow_jax.models.graph import find_graphs
    from spflow_jax.models.protocol import initial_variables
    from spflow_jax.types import Cloud

    def median(work: Callable[[], object]) -> float:
        return statistics.median([seconds(lambda: jax.block_until_ready(work())) for _ in range(6)][1:])

    config, batch = first_batch(recipe)
    label = jax.jit(label_batch, static_argnames="config")
    clouds = jax.device_put((batch.source, batch.target, 0 * batch.source.points))
    method = network_method(
        Network(initial_variables(config.model, 0), config.model, None, config.sampling.points)
    )
    pairs = [(Cloud(a), Cloud(b)) for a, b in zip(batch.source.points, batch.target.points, strict=True)]
    return {
        "searches": median(lambda: find_graphs(clouds[0].points, clouds[1].points, config.model)),
        "labels": median(lambda: label(*clouds, config.labels)),
        "predict": median(lambda: list(map_in_order(lambda pair: method(*pair), pairs))),
        "predict_singly": median(lambda: [method(*pair) for pair in pairs]),
    }
