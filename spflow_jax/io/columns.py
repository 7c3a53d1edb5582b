"""Finding points, normals and colours among a file's columns, by name or by place."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float, Shaped

from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud

Columns = Mapping[str, Shaped[np.ndarray, "n"]]

# Names as `plain_name` leaves them, likeliest first.
_POINTS = (
    "x y z",
    *(f"{stem}x {stem}y {stem}z" for stem in ("pos", "position", "point", "p", "coord")),
    *(f"x{stem} y{stem} z{stem}" for stem in ("pos", "position", "coord", "coordinate")),
    *(f"easting northing {up}" for up in ("elevation", "height", "z")),
    "points0 points1 points2",  # ParaView
    "pointsmxyz0 pointsmxyz1 pointsmxyz2",  # VeloView
)
_NORMALS = ("nx ny nz", "normalx normaly normalz", "normals0 normals1 normals2")
_COLORS = ("red green blue", "r g b", "diffusered diffusegreen diffuseblue", "rf gf bf")
_UNIT = re.compile(r"\(.*\)|\[.*\]|[ _/]+(in )?([mck]?m|met(er|re)s?|ft)$")
# Where triples start in unnamed rows of each width; rows of 7 and 10 hold an intensity after x y z.
_TRIPLES = {6: (3,), 7: (4,), 9: (3, 6), 10: (4, 7)}
_WIDEST = 16


def plain_name(name: str) -> str:
    """A column's name without case, unit or punctuation: '//X (m)' is 'x'."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", name.strip().lower()))


def names_points(names: Iterable[str]) -> bool:
    plain = set(map(plain_name, names))
    return any(plain.issuperset(triple.split()) for triple in _POINTS)


def is_wanted(name: str) -> bool:
    return any(plain_name(name) in triple.split() for triple in (*_POINTS, *_NORMALS, *_COLORS))


def cloud_from_columns(columns: Columns) -> Cloud:
    points = _triple(columns, _POINTS)
    if points is None:
        raise SpflowError(f"it has no columns named x, y and z, only: {', '.join(columns) or 'none'}.")
    return make_cloud(points, _triple(columns, _NORMALS), _triple(columns, _COLORS))


def cloud_from_array(array: np.ndarray) -> Cloud:
    """Named records, or rows that start with x y z. An organised (height, width) grid is flattened."""
    if array.dtype.names:
        return cloud_from_columns({name: array[name].ravel() for name in array.dtype.names})
    if array.ndim == 2 and len(array) in (3, 4) and array.shape[1] > _WIDEST:
        array = array.T
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= _WIDEST or array.dtype.kind not in "fiu":
        raise SpflowError(
            f"it holds {array.dtype} values of shape {array.shape}. Save one row of x y z for each point."
        )
    rows = array.reshape(-1, array.shape[-1])
    starts = _TRIPLES.get(rows.shape[1], ())
    if rows.shape[1] == 7 and (rows[:, 6] == rows[:1, 6]).all():  # An alpha after the colour.
        starts = (3,)
    normals = colors = None
    for triple in (rows[:, start : start + 3] for start in starts):
        known = triple[np.isfinite(triple).all(axis=1)].astype(np.float32)
        if not len(known):
            continue
        if (np.abs(np.linalg.norm(known, axis=1) - 1) < 0.01).mean() > 0.9:
            normals = triple
        elif known.min() >= 0 and (known.max() <= 1 or (known.max() <= 255 and (known % 1 == 0).all())):
            colors = triple
    return make_cloud(rows[:, :3], normals, colors)


def make_cloud(points: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None) -> Cloud:
    """Points at no less than their stored precision, unit normals, and colours in [0, 1]."""
    points = np.array(points, np.promote_types(points.dtype, np.float32).newbyteorder("="), order="C")
    return Cloud(
        points, None if normals is None else _unit(normals), None if colors is None else _rgb(colors)
    )


def _triple(columns: Columns, spellings: Iterable[str]) -> Shaped[np.ndarray, "n 3"] | None:
    plain = [plain_name(name) for name in columns]
    for names in map(str.split, spellings):
        if set(names) <= set(plain):
            rivals = [name for name in columns if plain_name(name) in names]
            if len(rivals) > 3:
                raise SpflowError(f"its columns {', '.join(rivals)} name the same things twice. Keep three.")
            values = list(columns.values())
            return np.column_stack([values[plain.index(name)] for name in names])
    return None


def _unit(normals: Shaped[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"] | None:
    """An unknown normal becomes zero. Writers fill fields that they lack with zeros or NaN."""
    normals = normals.astype(np.float32)
    lengths = np.sqrt(np.einsum("ni,ni->n", normals, normals))[:, None]
    known = np.isfinite(lengths) & (lengths > 0)
    return np.divide(normals, lengths, out=np.zeros_like(normals), where=known) if known.any() else None


def _rgb(colors: Shaped[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"] | None:
    """Floats, bytes and 16-bit words differ by range: LAS files put either of the last two in words."""
    values = np.nan_to_num(colors.astype(np.float32), posinf=0, neginf=0)
    brightest = values.max(initial=0)
    if brightest == 0:
        return None
    white = 1 if brightest <= 1 and colors.dtype.kind == "f" else 255 if brightest <= 255 else 65535
    return (values / white).clip(0, 1)
