"""The compact form of a result: only what its scan cannot predict, rounded to a millimetre.

The flow of the static scene, like the shift that deskews a point, is a polynomial in the point's position
and time. So each is stored as coefficients and a whole-number remainder, which is nearly all zeros.
"""

import zlib
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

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
    known = np.isfinite(fields["flow"]).all(axis=1)
    packed = {name: fields[name] for name in _AS_THEY_ARE if name in fields} | {
        "source_crc": np.array(_checksum(source)),
        "step": np.array(step),
        "flags": np.uint8(1) * known | np.uint8(2) * fields["moving"] | np.uint8(4) * fields["ground"],
        "ids": _narrowed(fields["object_id"]),
        "confidence_steps": _differences(fields["confidence"] / _CONFIDENCE_STEP),
        "residual_steps": _differences(np.nan_to_num(fields["residual_flow"]).T / step),
    }
    static = np.flatnonzero(known & ~fields["moving"])
    sample = static[:: len(static) // 2000 + 1]
    wholes = {"flow": fields["flow"]}
    if "deskewed" in fields:
        wholes["deskewed"] = fields["deskewed"] - source.points
    for name, whole in wholes.items():
        beyond = fields["residual_flow"][sample] if name == "flow" else 0
        packed[f"{name}_fit"] = np.linalg.lstsq(terms[sample], whole[sample] - beyond)[0]
        remainder = np.where(known[:, None], whole - _predicted(packed, name, terms), 0)
        packed[f"{name}_steps"] = _differences(remainder.T / step)
    return packed


def unpack(packed: Mapping[str, np.ndarray], source: Cloud) -> dict[str, np.ndarray]:
    """The arrays of a whole flow file. Confidence comes back in steps of 0.05."""
    terms, flags = _terms(source), packed["flags"]

    def where_known(vectors: Vectors) -> Vectors:
        return np.where(flags[:, None] & 1, vectors, np.nan)

    def whole(name: str) -> Vectors:
        return where_known(_predicted(packed, name, terms) + _summed(packed, name))

    residual = where_known(_summed(packed, "residual")).astype(np.float32)
    fields = {name: packed[name] for name in _AS_THEY_ARE if name in packed} | {
        "points": source.points,
        "flow": whole("flow").astype(np.float32),
        "residual_flow": residual,
        "velocity": residual / np.float32(packed["dt"]),
        "moving": flags & 2 > 0,
        "ground": flags & 4 > 0,
        "object_id": packed["ids"].astype(np.int32),
        "confidence": (packed["confidence_steps"].cumsum() * _CONFIDENCE_STEP).astype(np.float32),
    }
    if "deskewed_fit" in packed:
        fields["deskewed"] = source.points + whole("deskewed")
    return fields


def _predicted(packed: Mapping[str, np.ndarray], name: str, terms: Float[np.ndarray, "n terms"]) -> Vectors:
    return terms @ packed[f"{name}_fit"] + (_summed(packed, "residual") if name == "flow" else 0)


def _terms(source: Cloud) -> Float[np.ndarray, "n terms"]:
    """1, x, y and z, each times the powers of the point's time up to the third."""
    valid = valid_rows(source.points)
    offsets = source.points - source.points[np.argmax(valid)].astype(float)
    terms = np.column_stack([valid, np.where(valid[:, None], offsets, 0)])
    if source.times is None:
        return terms
    times = np.nan_to_num(source.times).astype(float)
    powers = np.vander(10 * (times - times[np.argmax(valid)]), 4)  # Whichever stamp they count from.
    return (terms[:, :, None] * powers[:, None]).reshape(len(terms), -1)


def _checksum(source: Cloud) -> int:
    points = np.where(valid_rows(source.points)[:, None], source.points, 0)
    return zlib.crc32(np.ascontiguousarray(points, "<f4"), int(source.times is not None))


def _differences(values: Float[np.ndarray, "*axes n"]) -> Int[np.ndarray, "*axes n"]:
    """Neighbouring rows of a scan are alike, so the differences of their rounded values are small."""
    return _narrowed(np.diff(np.rint(values).astype(np.int64, order="C"), prepend=0))


def _summed(packed: Mapping[str, np.ndarray], name: str) -> Vectors:
    return packed[f"{name}_steps"].cumsum(axis=1, dtype=np.int64).T * packed["step"]


def _narrowed(numbers: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    return numbers.astype(np.min_scalar_type(-1 - int(np.abs(numbers).max())))
