"""Generated scenes: the data set that needs no download."""

from functools import partial

from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.protocol import Protocol
from tfds_builders.base import PairBuilder
from tfds_builders.records import Entry, RawPair

_HELD_OUT_SCENES = 32
_SPLITS = ("train", "validation", "test")


class SpflowSynthetic(PairBuilder):
    """Shapes before a depth camera and streets around a LiDAR, with colour and true flow."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = None
    PROTOCOL = Protocol("every point of scenes that training never sees")

    @classmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        held_out = min(config.scenes, _HELD_OUT_SCENES)
        return {
            split: [
                # Splits take turns along the seeds, so that no number of scenes makes them overlap.
                _scene(len(_SPLITS) * index + turn, config)
                for index in range(config.scenes if split == "train" else held_out)
            ]
            for turn, split in enumerate(_SPLITS)
        }


def _scene(seed: int, config: DatasetConfig) -> Entry:
    kind = ("shapes", "street")[seed // len(_SPLITS) % 2] if config.kind == "mixed" else config.kind
    return Entry(f"{kind}_{seed}", (), partial(_generate, seed, kind, config.scene_points))


def _generate(seed: int, kind: str, points: int) -> RawPair:
    from spflow_jax.data.synthetic import make_scene  # Only a build waits for numba.

    return RawPair(*make_scene(seed, kind, points))
