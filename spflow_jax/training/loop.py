"""The training loop, which owns every side effect."""

import logging
import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from spflow_jax.data.catalogue import splits
from spflow_jax.errors import SpflowError
from spflow_jax.labels.pairs import usable_config
from spflow_jax.models.checkpoints import store
from spflow_jax.models.checkpoints.network import Network, write_weights
from spflow_jax.training import hosts
from spflow_jax.training.config import RunConfig
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.folder import claim, write_config
from spflow_jax.training.pipeline import batches
from spflow_jax.training.records import Recorder
from spflow_jax.training.start import find_start
from spflow_jax.training.state import learning_rate, make_optimizer
from spflow_jax.training.step import Step, compile_step, parallel_step
from spflow_jax.training.validation import validate

_log = logging.getLogger(__name__)
_UNPROFILED_STEPS = 2


class Outcome(NamedTuple):
    network: Network
    step: int
    signal: int  # The signal that stopped the run early, after a save; 0 if it finished.


def train(config: RunConfig) -> Outcome:
    """Train to the end, resuming whatever `config.output` holds."""
    hosts.join_hosts(config.hosts)
    hosts.check_batch(config.train)
    config = replace(config, output=str(Path(config.output).expanduser()))
    # Bad data fails here, before a folder is made.
    has_validation = "validation" in splits(config.data)
    with ExitStack() as resources:
        if jax.process_index() == 0:
            resources.enter_context(claim(Path(config.output)))
        run = _Run(config, has_validation, resources)
        try:
            return run.finish()
        except FloatingPointError as error:
            kept = run.manager.latest_step()
            raise SpflowError(
                f"Training diverged at step {run.step}: {error}. "
                + (f"The checkpoint of step {kept} is kept. " if kept else "")
                + "Lower optimizer.rate, and check that the clouds are in metres."
            ) from error


class _Run:
    def __init__(self, config: RunConfig, has_validation: bool, resources: ExitStack) -> None:
        self.given, self.folder, self.resources = config, Path(config.output), resources
        self.dataset = load_dataset(config.data, "train")
        if config.loss.kind == "supervised" and not self.dataset.has_flow:
            raise SpflowError(f"loss.kind=supervised needs true flow, and '{self.dataset.name}' has none.")
        held_out = has_validation and config.validation.every
        self.watched = load_dataset(config.data, "validation") if held_out else self.dataset
        self.config = replace(config, labels=usable_config(config.labels, self.dataset.has_colors))
        self.epoch_steps, self.total = (
            config.epoch_steps(len(self.dataset)),
            config.total_steps(len(self.dataset)),
        )
        self.rate = learning_rate(config.optimizer, self.epoch_steps, self.total)
        self.optimizer = make_optimizer(config.optimizer, self.rate)
        self.state, self.step, seconds, self.axes = find_start(config, self.dataset, self.optimizer)
        self.began = time.perf_counter() - seconds
        self.recorder: Recorder | None = None
        if jax.process_index() == 0:
            if self.step < self.total:
                write_config(self.folder, config)
            self.recorder = resources.enter_context(closing(Recorder(self.folder, self.step)))
            _log.info(
                "Training on %s; %d %s device(s).",
                self.dataset.describe(),
                jax.device_count(),
                jax.default_backend(),
            )
            if self.step:
                _log.info("Resuming %s from step %d of %d.", self.folder, self.step, self.total)
        self.manager = resources.enter_context(store.open_manager(self.folder))

    def finish(self) -> Outcome:
        config, enter = self.config, self.resources.enter_context
        stream = enter(closing(batches(self.dataset, config, self.axes, self.step)))
        pending_signal = enter(hosts.deferred_signals())
        bar = enter(
            tqdm(total=self.total, initial=self.step, unit="step", disable=None if self.recorder else True)
        )
        profiler, first_traced = enter(ExitStack()), self.step + _UNPROFILED_STEPS
        compiled: dict[bool, Step] = {}
        logged, signal = (self.step, self.seconds()), 0
        while self.step < self.total and not signal:
            batch, after = next(stream), config.loss.cycle_after_epoch
            cycle = after is not None and self.step >= after * self.epoch_steps
            if cycle not in compiled:
                compiled[cycle] = compile_step(
                    parallel_step(config, self.optimizer, cycle), self.state, batch
                )
            if config.train.profile_steps and self.step == first_traced:
                profiler.enter_context(jax.profiler.trace(self.folder / "profile"))
            self.state, on_device = compiled[cycle](self.state, batch)
            metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
            self.step += 1
            if self.step == first_traced + config.train.profile_steps:
                profiler.close()
            for name in ("loss", "gradient_norm"):
                if not math.isfinite(metrics[name]):
                    raise FloatingPointError(f"the {name.replace('_', ' ')} is not finite ({metrics[name]})")

            if self.recorder and self.is_due(config.train.log_every):
                now = self.seconds()
                speed = config.train.batch_size * (self.step - logged[0]) / (now - logged[1])
                rate = float(self.rate(np.int32(self.step - 1)))
                self.recorder.write(
                    self.step, {**metrics, "rate": rate, "seconds": now, "pairs_per_second": speed}
                )
                logged = self.step, now
                bar.set_postfix({"loss": f"{metrics['loss']:.3f}", "pairs/s": f"{speed:.1f}"}, refresh=False)
            bar.update()
            if self.recorder and self.is_due(config.validation.every):
                self.validate(self.recorder)
            # Records come before the save, so a checkpoint never lacks the rows of its own step.
            signal = pending_signal()
            if signal or self.is_due(config.train.checkpoint_every):
                self.save()
        return Outcome(self.network(), self.step, signal if self.step < self.total else 0)

    def is_due(self, every: int) -> bool:
        return every > 0 and (self.step % every == 0 or self.step == self.total)

    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def network(self) -> Network:
        variables, config = jax.device_get(self.state.variables), self.config
        return Network(variables, config.model, self.axes, config.sampling.points, self.dataset.axes)

    def validate(self, recorder: Recorder) -> None:
        network, picture = self.network(), self.folder / "picture.png"
        scores = validate(network, self.watched, self.config, picture)
        # Only pairs held out for validation choose the best weights: never training pairs or the test split.
        key = next((name for name in ("validation/epe", "validation/mismatch") if name in scores), None)
        if key and all(scores[key] < row[key] for row in recorder.rows if key in row):
            write_weights(self.folder / "best.npz", network)
        recorder.write(self.step, scores)
        recorder.show(self.step, picture)

    def save(self) -> None:
        network = self.network()
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(network.variables)):
            raise FloatingPointError("the weights are not finite")
        run = {
            "config": asdict(self.given),
            "fingerprint": self.dataset.fingerprint,
            "seconds": self.seconds(),
        }
        store.save(self.manager, self.step, network, self.state.optimizer, run)
