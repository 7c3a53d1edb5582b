"""Finding points, normals, colours and times among named columns."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Shaped

from spflow_jax.errors import SpflowError
from spflow_jax.io.coordinates import PROJECT_REMEDY, check_coordinates
from spflow_jax.io.options import Columns
from spflow_jax.io.point_times import TIME_NAMES, point_times
from spflow_jax.io.units import METRES, NOT_LENGTHS, check_unscaled, split_unit
from spflow_jax.types import Cloud

_HEIGHTS = ("z", "elevation", "elev", "height", "h", "up", "u", "altitude", "alt")
_STEMS = ("pos", "position", "point", "p", "coord", "coordinate", "field", "cartesian")
# Names as `plain_name` leaves them, likeliest first.
_POINTS = (
    *(f"{plan} {up}" for plan in ("x y", "easting northing", "east north", "e n") for up in _HEIGHTS),
    *(f"{stem}x {stem}y {stem}z" for stem in _STEMS),
    *(f"x{stem} y{stem} z{stem}" for stem in (*_STEMS, "0", "1")),  # Of several returns, the first.
    "points0 points1 points2",  # ParaView
    "pointsmxyz0 pointsmxyz1 pointsmxyz2",  # VeloView
)
_NORMALS = ("nx ny nz", "normalx normaly normalz", "normals0 normals1 normals2")
_COLORS = ("red green blue", "r g b", "diffusered diffusegreen diffuseblue", "rf gf bf")
_PACKED_COLORS = ("rgb", "rgba")
_WANTED = {*" ".join((*_POINTS, *_NORMALS, *_COLORS)).split(), *_PACKED_COLORS, *TIME_NAMES}


def plain_name(name: str) -> str:
    """A column's name without case, unit or punctuation: '//X (m)' is 'x'."""
    return split_unit(name)[0]


def names_points(names: Iterable[str]) -> bool:
    """Whether x, y and z are among these column names, under any spelling."""
    return bool(_find(names, _POINTS))


def is_wanted(name: str) -> bool:
    """Whether a column of this name can be part of a cloud."""
    return plain_name(name) in _WANTED


def wanted_places(names: Iterable[str]) -> dict[str, int]:
    """The place of each column that a cloud is made from. Refuses names that do not settle x, y and z."""
    names = list(names)
    if not names_points(names):
        raise no_coordinates(names)
    triples = (name for spellings in (_POINTS, _NORMALS, _COLORS) for name in _find(names, spellings))
    others = (name for name in names if plain_name(name) in (*_PACKED_COLORS, *TIME_NAMES))
    return {name: names.index(name) for name in (*triples, *others)}


def no_coordinates(names: Iterable[str]) -> SpflowError:
    """The error for columns among which x, y and z are not found."""
    names = list(names)
    plain = set(map(plain_name, names))
    if plain & {"lat", "latitude", "lon", "longitude"}:
        remedy = f"Longitude and latitude are not metres. {PROJECT_REMEDY}"
    elif plain & {"azimuth", "az", "theta", "yaw"}:
        remedy = "Convert polar coordinates to Cartesian ones named x, y and z."
    else:
        remedy = "Name the Cartesian coordinates x, y and z, in the file or with --columns."
    return SpflowError(f"its columns are {', '.join(names)[:300] or 'none'}. {remedy}")


def cloud_from_columns(columns: Columns, stamp: float | None = None, scale: float = 1.0) -> Cloud:
    """A checked cloud in metres, at no less than its stored precision.

    Args:
        stamp: The scan's time in seconds, from which absolute point times are counted.
        scale: What the caller will multiply the points by.
    """
    names = _find(columns, _POINTS)
    if not names:
        raise no_coordinates(columns)
    points = _stack(columns, names)
    points = points.astype(np.promote_types(points.dtype, np.float32).newbyteorder("="), copy=False)
    if (metres := _metres(names)) != [1, 1, 1]:
        check_unscaled(scale)
        points *= metres
    check_coordinates(points)
    normals, colors = _find(columns, _NORMALS), _colors(columns)
    return Cloud(
        points,
        _unit(_stack(columns, normals)) if normals else None,
        None if colors is None else _rgb(colors),
        point_times(columns, points, stamp),
    )


def _find(names: Iterable[str], spellings: Iterable[str]) -> list[str]:
    """The three names that match the first spelling that is there, or none."""
    named: dict[str, list[str]] = {}
    for name in names:
        named.setdefault(plain_name(name), []).append(name)
    for triple in map(str.split, spellings):
        if all(name in named for name in triple):
            found = [name for plain in triple for name in named[plain]]
            if len(found) > 3:
                raise SpflowError(f"its header repeats a name ({', '.join(found)}). Keep one cloud in it.")
            return found
    return []


def _stack(columns: Columns, names: list[str]) -> Shaped[np.ndarray, "n 3"]:
    stacked = np.stack([columns[name] for name in names], axis=1)
    if stacked.dtype.kind not in "fiu" or stacked.ndim != 2:
        raise SpflowError(f"its columns {', '.join(names)} must hold one number for each point.")
    return stacked


def _metres(names: list[str]) -> list[float]:
    """The metres in each coordinate's unit. A unit that is stated once, as in 'x y z (mm)', holds for all."""
    units = [split_unit(name)[1] for name in names]
    if any(unit in NOT_LENGTHS for unit in units):
        raise SpflowError(f"its columns {', '.join(names)} are not lengths. {PROJECT_REMEDY}")
    # Words that differ, as in 'x (forward), y (left)', describe the axes. One word for all is their unit.
    if units[0] == units[1] == units[2] not in ("", *METRES):
        raise SpflowError(
            f"the unit of its columns {', '.join(names)} is unknown. Name the columns with --columns, "
            "and give the metres per unit with --scale."
        )
    stated = [METRES[unit] for unit in units if unit in METRES]
    return [METRES.get(unit, stated[0] if stated else 1) for unit in units]


def _colors(columns: Columns) -> Shaped[np.ndarray, "n 3"] | None:
    if names := _find(columns, _COLORS):
        return _stack(columns, names)
    for packed in (columns[name] for name in _PACKED_COLORS if name in columns):
        if packed.itemsize == 4:  # PCL's 0xAARRGGBB, whose bits may be stored as a float.
            word = packed.view(packed.dtype.str[0] + "u4")
            return np.stack([(word >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=1)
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
