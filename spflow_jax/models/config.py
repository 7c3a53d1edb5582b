"""FlowNet3D's sizes. The defaults are the published network, with 1,229,731 parameters."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from annotated_types import MinLen

from spflow_jax.constraints import Count, NonNegative, Positive
from spflow_jax.errors import SpflowError

Widths = Annotated[tuple[Count, ...], MinLen(1)]


@dataclass(frozen=True)
class ModelConfig:
    # The four levels on the way down (sa1 to sa4).
    centres: tuple[Count, Count, Count, Count] = (1024, 256, 64, 16)
    radii: tuple[Positive, Positive, Positive, Positive] = (0.5, 1.0, 2.0, 4.0)
    ball_sizes: tuple[Count, Count, Count, Count] = (16, 16, 8, 8)
    down_widths: tuple[Widths, Widths, Widths, Widths] = (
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
    # The three levels on the way up (su1 to su3): widths before pooling, then after it.
    up_neighbours: Count = 8
    up_widths: tuple[tuple[Count, ...], tuple[Count, ...], tuple[Count, ...]] = (
        (),
        (128, 128, 256),
        (128, 128, 256),
    )
    merge_widths: tuple[Widths, Widths, Widths] = ((256, 256), (256,), (256,))
    # From the first level to every point.
    spread_neighbours: Count = 3
    spread_widths: Widths = (256, 256)
    head_width: Count = 128
    # Prediction applies the network this many times, each time to the source warped by the flow so far.
    passes: Count = 1
    # Between passes, flow within about this many metres of the scenery's rigid motion becomes that motion.
    scenery_tolerance: NonNegative = 0.0
    # Of the layers only: coordinates, statistics and weights stay in float32.
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"

    def __post_init__(self) -> None:
        if any(coarse > fine for fine, coarse in pairwise(self.centres)):
            raise SpflowError(
                f"Each level's centres come from the one before, so {self.centres} must not grow."
            )
