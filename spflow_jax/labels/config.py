"""The settings of the label generator. The defaults are the published `ft3d_s` recipe."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import MinLen

from spflow_jax.constraints import Count, Fraction, Natural, NonNegative, Positive
from spflow_jax.errors import SpflowError


@dataclass(frozen=True)
class CostConfig:
    """Scales divide squared distances. A term with weight 0 needs no input."""

    name: str = "paper"  # Or the import path of a function, or of an ott-jax `CostFn` on positions.
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    position_scale: Positive = 3.0  # About 2 θ_d².
    normal_weight: NonNegative = 1.0
    color_weight: NonNegative = 0.0
    color_scale: Positive = 0.12  # About θ_c².


@dataclass(frozen=True)
class TransportConfig:
    solver: str = "damped"  # Or the import path of an ott-jax solver's class, made with `options`.
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    epsilon: Positive = 0.03
    iterations: Natural = (
        4  # The paper's L_o, for `damped`. With none, each point takes its cheapest partner.
    )
    damping: Positive = 1e-8
    max_squared_distance: Positive = 12.0  # From a warped point to its match, to count as labelled.


@dataclass(frozen=True)
class WalkConfig:
    steps: Natural | Literal["infinite"] = 5  # The paper's L_r.
    scale: Positive = 0.8  # About 2 θ_r².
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
class RigidConfig:
    """Lengths are in metres."""

    gap: Positive = 0.2  # The widest within a segment, unless points lie further apart all around.
    segments: Count = 40
    pieces: Count = 80  # Over all segments.
    # One round of warping and matching for each entry, which weighs distances along the surface.
    sliding: Annotated[tuple[NonNegative, ...], MinLen(1)] = (0.1, 0.05, 0.01)
    overshoot: Positive = 1.3  # Matches from afar fall short, so the first round's warp is stretched.
    steps: Count = 2  # Of Gauss-Newton, in each round.
    rim: NonNegative = 0.4  # Along the surface, a partner this near is as good as any.
    tolerance: Positive = 0.1  # Across the surface.
    prediction_tolerance: Positive = 0.035
    hold: NonNegative = 0.05  # The pull of the prediction, which decides where the surfaces do not.
    stiffness: Positive = 16.0  # Against turning, in points × square metres.
    partner_distance: Positive = 0.7  # A point that lands further from every target seed gets no loss.

    def __post_init__(self) -> None:
        if self.pieces < self.segments:
            raise SpflowError(f"Each of {self.segments} segments needs a piece. Raise labels.rigid.pieces.")

    @property
    def first_piece(self) -> int:
        """Group 0 is the scene; the segments follow, then the pieces."""
        return 1 + self.segments


@dataclass(frozen=True)
class LabelConfig:
    refiner: str = "walk"  # Or "rigid", or the import path of a function.
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # That function's keyword arguments.
    prewarp: bool = True
    cost: CostConfig = CostConfig()
    transport: TransportConfig = TransportConfig()
    walk: WalkConfig = WalkConfig()
    densify: DensifyConfig = DensifyConfig()
    rigid: RigidConfig = RigidConfig()

    @property
    def needs_normals(self) -> bool:
        """A plug-in may read them too."""
        return bool(self.cost.normal_weight) or (self.refiner, self.cost.name) != ("walk", "paper")


RECIPES = {
    "ft3d_s": LabelConfig(),
    "kitti_r": LabelConfig(cost=CostConfig(color_weight=1.0), walk=WalkConfig(steps="infinite")),
    "improved": LabelConfig(refiner="rigid"),
}
