"""Every constant of the label generator. The defaults are the published `ft3d_s` recipe."""

from dataclasses import dataclass
from typing import Literal

from spflow_jax.constraints import Count, Fraction, Natural, NonNegative, Positive


@dataclass(frozen=True)
class CostConfig:
    """Scales divide squared distances. A term with weight 0 needs no input."""

    position_scale: Positive = 3.0
    normal_weight: NonNegative = 1.0
    color_weight: NonNegative = 0.0
    color_scale: Positive = 0.12


@dataclass(frozen=True)
class TransportConfig:
    epsilon: Positive = 0.03
    iterations: Natural = 4  # With none, each point takes its cheapest partner.
    damping: Positive = 1e-8
    max_squared_distance: Positive = 12.0  # From a warped point to its match, to count as labelled.


@dataclass(frozen=True)
class WalkConfig:
    steps: Natural | Literal["infinite"] = 5
    scale: Positive = 0.8
    smoothing: Fraction = 0.8  # The paper's λ.
    damping: Positive = 1e-8
    tolerance: Fraction = 1e-4  # Relative error of the infinite walk.


@dataclass(frozen=True)
class DensifyConfig:
    seeds: Count = 2048
    scale: Positive = 0.8
    twin_squared_distance: Positive = 5e-4
    damping: Positive = 1e-7


@dataclass(frozen=True)
class LabelConfig:
    prewarp: bool = True
    cost: CostConfig = CostConfig()
    transport: TransportConfig = TransportConfig()
    walk: WalkConfig = WalkConfig()
    densify: DensifyConfig = DensifyConfig()


RECIPES = {
    "ft3d_s": LabelConfig(),
    "kitti_r": LabelConfig(cost=CostConfig(color_weight=1.0), walk=WalkConfig(steps="infinite")),
}
