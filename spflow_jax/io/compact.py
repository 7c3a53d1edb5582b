"""The compact form of a result: only what its scan cannot predict, rounded to a millimetre.

The flow of the static scene, like the shift that deskews a point, is a polynomial in the point's position
and time. So each is stored as coefficients and a whole-number remainder, which is nearly all zeros.
"""

import zlib
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from spflow_jax.types import Cloud, Vectors, valid_rows

_STEP = 0.001  # Metres. Rounding each axis to it is off by 0.87 mm at most.
_CONFIDENCE_STEP = 0.05
_AS_THEY_ARE = ("ego_motion", "fit", "poor_fit", "dt", "up", "objects")


def is_packed(fields: Mapping[str, np.ndarray]) -> bool:
    """Whether these arrays came from `pack`."""
    return "source_crc" in fields


def belongs(packed: Mapping[str, np.ndarray], source: Cloud) -> bool:
    """Whether `source` is the scan that these arrays were packed with."""
    return bool(packed["source_crc"] == _checksum(source))


def pack(fields: Mapping[str, np.ndarray], source: Cloud, scale: float) -> dict[str, np.ndarray]:
    """A flow file's arrays in a form that deflates well. `scale` is the metres per unit."""
    step, terms = _STEP / scale, _terms(source)
    known = fields["object_id"] >= 0
    residual = _rounded(_planes(fields["residual_flow"], known) / step)
    packed = {name: fields[name] for name in _AS_THEY_ARE if name in fields} | {
        "source_crc": np.array(_checksum(source)),
        "step": np.array(step),
        "flags": np.uint8(1) * fields["moving"] | np.uint8(2) * fields["ground"],
        "ids": _narrowed(fields["object_id"]),
        "confidence_steps": _differences(_rounded(fields["confidence"] / _CONFIDENCE_STEP)),
        "residual_steps": _differences(residual),
    }
    static = np.flatnonzero(known & ~fields["moving"])
    sample = static[:: len(static) // 2000 + 1]
    parts = {"flow": _planes(fields["flow"], known) / step - residual}
    if "deskewed" in fields:
        parts["deskewed"] = _planes(fields["deskewed"] - source.points, known) / step
    for name, part in parts.items():
        fit = packed[f"{name}_fit"] = np.linalg.lstsq(terms[:, sample].T, part[:, sample].T)[0].T
        packed[f"{name}_steps"] = _differences(_rounded(known * (part - fit @ terms)))
    return packed


def unpack(packed: Mapping[str, np.ndarray], source: Cloud) -> dict[str, np.ndarray]:
    """The arrays of a whole flow file. Confidence comes back in steps of 0.05."""
    terms, steps = _terms(source), np.where(packed["ids"] >= 0, packed["step"], np.nan)

    def vectors(name: str) -> Vectors:
        predicted = packed[f"{name}_fit"] @ terms if f"{name}_fit" in packed else 0
        return np.ascontiguousarray(((predicted + packed[f"{name}_steps"].cumsum(axis=1)) * steps).T)

    residual = vectors("residual")
    fields = {name: packed[name] for name in _AS_THEY_ARE if name in packed} | {
        "points": source.points,
        "flow": (vectors("flow") + residual).astype(np.float32),
        "residual_flow": residual.astype(np.float32),
        "velocity": (residual / packed["dt"]).astype(np.float32),
        "moving": packed["flags"] & 1 > 0,
        "ground": packed["flags"] & 2 > 0,
        "object_id": packed["ids"].astype(np.int32),
        "confidence": (packed["confidence_steps"].cumsum() * _CONFIDENCE_STEP).astype(np.float32),
    }
    if "deskewed_fit" in packed:
        fields["deskewed"] = source.points + vectors("deskewed")
    return fields


def _planes(vectors: Vectors, rows: Bool[np.ndarray, "n"]) -> Float[np.ndarray, "3 n"]:
    """One axis after another, with zeros but in `rows`."""
    planes = vectors.T.astype(float, order="C")
    planes[:, ~rows] = 0
    return planes


def _terms(source: Cloud) -> Float[np.ndarray, "terms n"]:
    """1, x, y and z, each times the powers of the point's time up to the third."""
    valid = valid_rows(source.points)
    first, terms = np.argmax(valid), np.vstack([valid, _planes(source.points, valid)])
    terms[1:] -= terms[1:, first, None].copy()
    if source.times is None:
        return terms
    times = np.nan_to_num(source.times).astype(float)
    times = 10 * (times - times[first])  # Whichever stamp they count from.
    return np.vstack([terms, terms * times, terms * times**2, terms * (times**2 * times)])


def _checksum(source: Cloud) -> int:
    points = _planes(source.points, valid_rows(source.points)).astype("<f4")
    return zlib.crc32(points, int(source.times is not None))


def _rounded(values: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return np.rint(values).astype(np.int64)


def _differences(numbers: Int[np.ndarray, "*axes n"]) -> Int[np.ndarray, "*axes n"]:
    """Neighbouring rows of a scan are alike, so their differences are small."""
    return _narrowed(np.diff(numbers, prepend=0))


def _narrowed(numbers: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return numbers.astype(np.min_scalar_type(min(int(numbers.min()), -1 - int(numbers.max()), -1)))
