"""Which network to use, and FlowNet3D's sizes. The defaults are the published 1,229,731 parameters."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal

from annotated_types import MinLen

from spflow_jax.constraints import Count, NonNegative, Positive
from spflow_jax.errors import SpflowError

Widths = Annotated[tuple[Count, ...], MinLen(1)]

# The keys of format version 1 that have another name now. Configs and checkpoints may hold either.
RENAMED = {
    "down_widths": "set_conv_widths",
    "up_neighbours": "upconv_neighbours",
    "up_widths": "upconv_widths",
    "spread_neighbours": "propagation_neighbours",
    "spread_widths": "propagation_widths",
    "scenery_tolerance": "static_tolerance",
}


@dataclass(frozen=True)
class ModelConfig:
    name: str = "flownet3d"  # Or the import path of a Flax module's class.
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # That class's own fields.
    # Prediction applies the network this many times, each time to the source warped by the flow so far.
    passes: Count = 1
    # Between passes, flow within about this many metres of the ego motion becomes the ego motion.
    static_tolerance: NonNegative = 0.0

    # The rest is FlowNet3D's. First the four set conv levels (sa1 to sa4).
    centres: tuple[Count, Count, Count, Count] = (1024, 256, 64, 16)
    radii: tuple[Positive, Positive, Positive, Positive] = (0.5, 1.0, 2.0, 4.0)
    ball_sizes: tuple[Count, Count, Count, Count] = (16, 16, 8, 8)
    set_conv_widths: tuple[Widths, Widths, Widths, Widths] = (
        (32, 32, 64),
        (64, 64, 128),
        (128, 128, 256),
        (256, 256, 512),
    )
    # Beyond the paper: the first level also sees each point's offset to the other cloud's nearest point.
    nearest_offsets: bool = False
    # The flow embedding, which compares the two clouds at the second level.
    embedding_neighbours: Count = 64
    embedding_widths: Widths = (128, 128, 128)
    # The three set upconv levels (su1 to su3): widths before pooling, then after joining the skip links.
    upconv_neighbours: Count = 8
    upconv_widths: tuple[tuple[Count, ...], tuple[Count, ...], tuple[Count, ...]] = (
        (),
        (128, 128, 256),
        (128, 128, 256),
    )
    merge_widths: tuple[Widths, Widths, Widths] = ((256, 256), (256,), (256,))
    # Feature propagation, from the first level to every point.
    propagation_neighbours: Count = 3
    propagation_widths: Widths = (256, 256)
    head_width: Count = 128
    # Of the layers only: coordinates, statistics and weights stay in float32.
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"

    def __post_init__(self) -> None:
        if any(coarse > fine for fine, coarse in pairwise(self.centres)):
            raise SpflowError(
                f"Each level's centres come from the one before, so {self.centres} must not grow."
            )
