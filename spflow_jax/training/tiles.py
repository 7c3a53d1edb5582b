"""SweepFlow's sampler: augmented tiles of a pair, around movers and around what might pass for one."""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.data.config import DATASETS, WHOLE_LOGS
from spflow_jax.errors import SpflowError
from spflow_jax.geometry.pillars import SOURCE_PILLARS, cut_tiles, padded
from spflow_jax.losses.protocol import Batch, find_loss
from spflow_jax.losses.tiles import TileLabels
from spflow_jax.models.sweep_flow.network import flattened, is_sweep_flow
from spflow_jax.models.sweep_flow.prediction import gather
from spflow_jax.models.sweep_flow.tile import Tile
from spflow_jax.training.config import RunConfig
from spflow_jax.training.sweeps import LabelledPair, SweepDataset
from spflow_jax.types import Cloud

_EGO_ERRORS = (0.003, 0.01, 0.03)  # Metres. Skew and errors in the ego motion shift a whole tile.
_BLIND = 0.06  # The share of examples without free space, as for a cloud whose sensor's place is unknown.
_THINNING = (0, 0, 0.3)  # Shares of the samples that are dropped.


def check_tiles(config: RunConfig) -> None:
    """Refuses a run that mixes whole logs and their tiles with single pairs."""
    parts = {
        "model.name=sweep_flow": is_sweep_flow(config.model),
        "sampling.name=tiles": config.sampling.name == "tiles",
        "data.name=sweeps or drives": config.data.name in WHOLE_LOGS,
    }
    ours = config.data.name in DATASETS | WHOLE_LOGS and config.sampling.name in ("random", "tiles")
    if ours and (any(parts.values()) or config.loss.kind == "tiles") and not all(parts.values()):
        raise SpflowError(
            f"{', '.join(parts)} and loss.kind=tiles work only together, as in --config improved. "
            "To distil `rigid` into FlowNet3D on another data set, use --config slim."
        )


def sample_tiles(
    dataset: SweepDataset,
    config: RunConfig,
    axes: str,
    index: int,
    rng: np.random.Generator,
    tiles: int = 1,
    movers: float = 0.4,
) -> Batch:
    """So many tiles of pair `index` as one example, of which the share `movers` is centred on a mover.

    Unless the loss asks for them, the teacher's labels play no part, not even in choosing tiles.
    """
    if not (isinstance(tiles, int) and tiles >= 1 and 0 <= movers <= 1):
        raise SpflowError("In sampling.options, tiles must be a count of 1 or more, and movers from 0 to 1.")
    taught = "teacher_labels" in find_loss(config.loss).needs
    return tile_example(dataset[index], rng, tiles, movers if taught else None, config.augmentation.zoom)


def tile_example(
    pair: LabelledPair, rng: np.random.Generator, tiles: int, movers: float | None, zoom: float
) -> Batch:
    """Tiles that are turned, mirrored and zoomed alike. Without `movers` they have no labels."""
    cuts = cut_tiles(pair.source.pillars, pair.target.pillars, _seeds(pair, rng, tiles, movers))
    angle, mirror = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos, sin, 0], [-mirror * sin, mirror * cos, 0], [0, 0, 1]], np.float32)
    size, lift = np.float32(np.exp(rng.uniform(-zoom, zoom))), np.float32(0.1 * rng.standard_t(3))
    thinning, is_blind = rng.choice(_THINNING), rng.random() < _BLIND

    def varied(tile: Tile, error: float) -> Tile:
        old = tile.pillars
        kept = rng.random(old.counts.shape, np.float32) >= thinning
        kept[:, 0] = True
        new = old._replace(
            points=_turned(old.points, size * turn) + rng.normal(0, error, 3).astype(np.float32),
            normals=_turned(old.normals, turn),
            spreads=size * old.spreads,
            sight=old.sight * (not is_blind),
            heights=size * old.heights + lift,
            counts=old.counts * kept,
            slopes=old.slopes @ turn[:2, :2],
            centroids=old.centroids @ (size * turn[:2, :2]),
        )
        return Tile(new, size * tile.sensor @ turn[:2, :2], tile.time)

    source, target = map(varied, gather(pair.source, pair.target, cuts), (0.0, rng.choice(_EGO_ERRORS)))
    # A pillar at the rim is judged in another tile, where it has all its neighbours.
    inner = np.minimum(1, 2 * padded([cut.centrality for cut in cuts], SOURCE_PILLARS), dtype=np.float32)
    weights = (source.pillars.counts > 0) * inner[:, None]
    if movers is None:
        own, other = (Cloud(*map(flattened, tile.pillars[:2])) for tile in (source, target))
        return Batch(own, other, weights=flattened(weights[..., None])[:, 0], inputs=(source, target))
    rows = padded([cut.source for cut in cuts], SOURCE_PILLARS)
    flow, objects, trust = (field[rows] for field in pair.labels)
    labels = TileLabels(
        _turned(flow.astype(np.float32), size * turn), objects.astype(np.int32), weights * trust
    )
    own, other = (Cloud(flattened(tile.pillars.points)) for tile in (source, target))
    return Batch(own, other, labels=flattened(labels.flow), inputs=(source, target), extras=labels)


def _seeds(
    pair: LabelledPair, rng: np.random.Generator, count: int, movers: float | None
) -> Int[np.ndarray, "t"]:
    """Small movers come up nearly as often as large ones, and static things the more they seem to change."""
    odds = pair.source.pillars.change + 0.05
    if movers is not None and (objects := pair.labels.objects.max(axis=1)).any():
        on_movers, on_others = (
            (objects > 0) / np.bincount(objects)[objects] ** 0.7,
            odds * (objects == 0) + 1e-9,
        )
        odds = movers * on_movers / on_movers.sum() + (1 - movers) * on_others / on_others.sum()
    total = np.cumsum(odds, dtype=float)
    return np.searchsorted(total, rng.random(count) * total[-1])


def _turned(
    vectors: Float[np.ndarray, "p s 3"], matrix: Float[np.ndarray, "3 3"]
) -> Float[np.ndarray, "p s 3"]:
    return (vectors.reshape(-1, 3) @ matrix).reshape(vectors.shape)
