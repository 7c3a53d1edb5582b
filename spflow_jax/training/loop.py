"""The training loop, which owns every side effect."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax.jax_utils import prefetch_to_device
from tqdm import tqdm

from spflow_jax.data.catalogue import splits
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.scoring import Scores
from spflow_jax.io.ownership import check_local
from spflow_jax.labels.pairs import usable_config
from spflow_jax.models.checkpoints import store
from spflow_jax.models.checkpoints.network import Network, write_weights
from spflow_jax.training import hosts
from spflow_jax.training.checks import check_data, check_plugins
from spflow_jax.training.config import RunConfig
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.folder import claim, write_config
from spflow_jax.training.pipeline import batches
from spflow_jax.training.records import Recorder
from spflow_jax.training.report import write_report
from spflow_jax.training.start import find_start
from spflow_jax.training.state import learning_rate, make_optimizer
from spflow_jax.training.step import AXIS, Metrics, Step, compile_step, parallel_step
from spflow_jax.training.validation import score_on_test, validate

_log = logging.getLogger(__name__)
_UNPROFILED_STEPS = 2
_STEPS_AHEAD = 2  # Of the metrics that have been read, so that an accelerator never waits for the host.
_MOST_UNLABELLED_STEPS = 10  # In a row.
_BEST_BY = ("validation/epe", "validation/error", "validation/mismatch")  # The first that a run has.


class Outcome(NamedTuple):
    network: Network
    step: int
    signal: int  # The signal that stopped the run early, after a save; 0 if it finished.
    test_scores: dict[str, Scores]  # With `validation.final_test`, on host 0.
    report: str = ""  # Whether a finished SweepFlow is better than the shipped one, on host 0.


def train(config: RunConfig, after_cpu_step: Callable[[], None] = lambda: None) -> Outcome:
    """Train to the end, resuming whatever `config.output` holds.

    The command uses `after_cpu_step` to hand back memory. Nothing here touches the allocator.
    """
    check_local(config.output)
    hosts.join_hosts(config.hosts)
    hosts.check_batch(config.train)
    check_plugins(config)
    config = replace(config, output=str(Path(config.output).expanduser()))
    # Bad data fails here, before a folder is made.
    has_validation = "validation" in splits(config.data)
    with ExitStack() as lock:
        if jax.process_index() == 0:
            lock.enter_context(claim(Path(config.output)))
        try:
            with ExitStack() as resources:
                run = _Run(config, has_validation, resources)
                signal = run.finish(after_cpu_step)
        except FloatingPointError as error:
            kept = store.saved_steps(Path(config.output))
            raise SpflowError(
                f"Training diverged at step {run.recorded}: {error}. "
                + (f"The checkpoint of step {kept[-1].name} is kept. " if kept else "")
                + "Lower optimizer.rate, and check that the clouds are in metres."
            ) from error
        network, tested = run.network(), config.validation.final_test and run.recorder and not signal
        scores = score_on_test(network, run.step, config) if tested else {}
        report = write_report(network, config) if run.recorder and not signal else ""
        return Outcome(network, run.step, signal, scores, report)


class _Run:
    def __init__(self, config: RunConfig, has_validation: bool, resources: ExitStack) -> None:
        self.given, self.folder, self.resources = config, Path(config.output), resources
        self.dataset = load_dataset(config.data, "train")
        check_data(self.dataset, config)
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
        self.saver = resources.enter_context(closing(store.Saver(self.folder, config.train.keep_checkpoints)))
        self.bar = resources.enter_context(
            tqdm(total=self.total, initial=self.step, unit="step", disable=None if self.recorder else True)
        )
        self.recorded, self.logged, self.unlabelled = self.step, (self.step, self.seconds()), 0

    def finish(self, after_cpu_step: Callable[[], None]) -> int:
        """Steps until the end, or until a signal, which is the result."""
        config, enter = self.config, self.resources.enter_context
        stream = prefetch_to_device(
            enter(closing(batches(self.dataset, config, self.axes, self.step))), 2, axis_name=AXIS
        )
        pending_signal = enter(hosts.deferred_signals())
        profiler, first_traced = enter(ExitStack()), self.step + _UNPROFILED_STEPS
        last_traced = first_traced + config.train.profile_steps
        compiled: dict[bool, Step] = {}
        unread: deque[Metrics] = deque()
        # On a CPU, a step that is queued would only take its memory early.
        ahead, signal = 0 if jax.default_backend() == "cpu" else _STEPS_AHEAD, 0
        while self.step < self.total and not signal:
            batch, after = next(stream), config.loss.cycle_after_epoch
            cycle = after is not None and self.step >= after * self.epoch_steps
            if cycle not in compiled:
                compiled[cycle] = compile_step(
                    parallel_step(config, self.optimizer, cycle), self.state, batch
                )
            if config.train.profile_steps and self.step == first_traced:
                profiler.enter_context(jax.profiler.trace(self.folder / "profile"))
            self.state, metrics = compiled[cycle](self.state, batch)
            unread.append(metrics)
            self.step += 1

            signal = pending_signal(self.step)
            validating = self.is_due(config.validation.every, self.step)
            saving = signal or self.is_due(config.train.checkpoint_every, self.step)
            # Records come before the save, so a checkpoint never lacks the rows of its own step.
            while len(unread) > (0 if validating or saving or self.step == last_traced else ahead):
                self.record(unread.popleft())
            if not ahead:
                after_cpu_step()
            if self.step == last_traced:
                profiler.close()
            if self.recorder and validating:
                self.validate(self.recorder)
            if saving:
                self.save()
        return signal if self.step < self.total else 0

    def record(self, on_device: Metrics) -> None:
        """Waits for the oldest step that has not been read, checks it and logs it."""
        metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
        self.recorded = step = self.recorded + 1
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(metrics[name]):
                raise FloatingPointError(f"the {name.replace('_', ' ')} is not finite ({metrics[name]})")
        self.unlabelled = self.unlabelled + 1 if metrics.get("labelled") == 0 else 0
        if self.unlabelled >= min(_MOST_UNLABELLED_STEPS, self.total):
            raise SpflowError(
                f"No point has had a pseudo label for {self.unlabelled} steps, up to step {step}: none is "
                "within labels.transport.max_squared_distance of its match. Check that the scans overlap and "
                "are in metres, and lower optimizer.rate if earlier steps had labels."
            )
        if self.recorder and self.is_due(self.config.train.log_every, step):
            now = self.seconds()
            speed = self.config.train.batch_size * (step - self.logged[0]) / (now - self.logged[1])
            rate = float(self.rate(np.asarray(step - 1)))
            self.recorder.write(step, {**metrics, "rate": rate, "seconds": now, "pairs_per_second": speed})
            self.logged = step, now
            self.bar.set_postfix({"loss": f"{metrics['loss']:.3f}", "pairs/s": f"{speed:.1f}"}, refresh=False)
        self.bar.update()

    def is_due(self, every: int, step: int) -> bool:
        return every > 0 and (step % every == 0 or step == self.total)

    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def network(self) -> Network:
        variables, sampling = jax.device_get(self.state.variables), self.config.sampling
        return Network(
            variables, self.config.model, self.axes, sampling.points, self.dataset.axes, sampling.centre
        )

    def validate(self, recorder: Recorder) -> None:
        network, picture = self.network(), self.folder / "picture.png"
        scores = validate(network, self.watched, self.config, picture)
        # Only pairs held out for validation choose the best weights: never training pairs or the test split.
        key = next((name for name in _BEST_BY if name in scores), None)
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
        self.saver.save(self.step, network, self.state.optimizer, run)
