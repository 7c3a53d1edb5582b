"""Which loss to train with."""

from dataclasses import dataclass, field
from typing import Any, Literal

from spflow_jax.constraints import Count, Natural, NonNegative, Positive


@dataclass(frozen=True)
class ChamferConfig:
    smoothness_weight: NonNegative = 1.0
    curvature_weight: NonNegative = 0.3
    smoothness_neighbours: Count = 8
    laplacian_neighbours: Count = 9
    interpolation_neighbours: Count = 5


@dataclass(frozen=True)
class LossConfig:
    kind: str = "pseudo"  # Or "teacher", "chamfer", "supervised", or the import path of a function.
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # That function's keyword arguments.
    reduction: Literal["mean", "sum"] = "mean"  # Over points. Pairs are always averaged.
    scale: Positive = 1.0
    cycle_after_epoch: Natural | None = None  # From then on, the loss is averaged with cycle consistency.
    chamfer: ChamferConfig = ChamferConfig()
