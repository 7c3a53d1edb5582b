"""Everything that defines a training run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from spflow_jax.constraints import Count, Natural, NonNegative, Positive, Share
from spflow_jax.data.augmentation import AugmentationConfig
from spflow_jax.data.config import DatasetConfig
from spflow_jax.labels.config import LabelConfig
from spflow_jax.losses import LossConfig
from spflow_jax.models.config import ModelConfig


@dataclass(frozen=True)
class SamplingConfig:
    name: str = "random"  # Or the import path of a function that makes one example.
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # That function's keyword arguments.
    points: Count = 2048  # Drawn afresh from each cloud, independently.
    centre: bool = False  # Subtract the source's mean from both clouds.
    divide_by: Positive = 1.0  # Shrinks the clouds in training only, as the released KITTI_r recipe does.


@dataclass(frozen=True)
class OptimizerConfig:
    """Adam, with weight decay added to the gradient."""

    rate: Positive = 1e-3
    # `steps` multiplies the rate by `decay` every `decay_epochs`; `cosine` spans the whole run.
    schedule: Literal["steps", "cosine"] = "steps"
    decay: Share = 0.7
    decay_epochs: Count = 40
    warmup_steps: Natural = 0
    min_rate: NonNegative = 1e-5
    weight_decay: NonNegative = 1e-4
    beta1: Share = 0.9
    beta2: Share = 0.999
    epsilon: Positive = 1e-8
    clip_norm: Positive | None = None  # A longer gradient is scaled down to this.


@dataclass(frozen=True)
class TrainConfig:
    epochs: Count = 500
    steps: Count | None = None  # Takes the place of `epochs`.
    batch_size: Count = 8  # Pairs in one update, over all devices.
    accumulate: Count = 1  # Each device works through its share in this many parts, to save memory.
    init_from: str | None = None  # A checkpoint to fine-tune, or `shipped`.
    log_every: Count = 10
    checkpoint_every: Count = 500
    keep_checkpoints: Count | None = 2  # The newest; None keeps all.
    # Whether KD-trees on the host find the neighbours, and not the step itself. By default, on a CPU only.
    host_searches: bool | None = None
    profile_steps: Natural = 0  # Trace this many steps into `profile/`, after the first two.


@dataclass(frozen=True)
class ValidationConfig:
    every: Natural = 1000  # Steps; 0 turns validation off.
    pairs: Count = 32
    final_test: bool = False  # Score the finished network on the test split, into test_scores.json.


@dataclass(frozen=True)
class HostsConfig:
    """For one run on several hosts. `jax.distributed` finds the rest by itself on Slurm and TPU pods."""

    enabled: bool = False
    coordinator: str | None = None  # ADDRESS:PORT of process 0.
    count: Count | None = None
    index: Natural | None = None


@dataclass(frozen=True)
class RunConfig:
    output: str = "runs/run"
    seed: Natural = 0
    data: DatasetConfig = DatasetConfig()
    sampling: SamplingConfig = SamplingConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    model: ModelConfig = ModelConfig()
    labels: LabelConfig = LabelConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    validation: ValidationConfig = ValidationConfig()
    hosts: HostsConfig = HostsConfig()

    def epoch_steps(self, pairs: int) -> int:
        return max(pairs // self.train.batch_size, 1)

    def total_steps(self, pairs: int) -> int:
        return self.train.steps or self.train.epochs * self.epoch_steps(pairs)
