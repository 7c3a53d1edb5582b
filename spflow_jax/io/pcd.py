"""PCL's PCD files: text, binary or compressed, of any version."""

import struct
from itertools import accumulate, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import wanted_places
from spflow_jax.io.options import Columns, ReadOptions, check_count
from spflow_jax.io.records import as_declared, bytes_left, parse_records, read_header, read_records

_LZF_RATIO = 100  # LZF cannot compress further.


def read_pcd(path: Path, options: ReadOptions) -> Columns:
    """The fields that a cloud is made from, as stored. An organised cloud comes row by row."""
    with path.open("rb") as file:
        header = {key.upper(): words for key, *words in read_header(file, "DATA")}
        names = header.get("FIELDS") or header["COLUMNS"]
        sizes = [int(size) for size in header.get("SIZE", "4" * len(names))]
        repeats = [int(repeat) for repeat in header.get("COUNT", "1" * len(names))]
        kinds = header.get("TYPE", "F" * len(names))
        count = (
            int(header["POINTS"][0])
            if "POINTS" in header
            else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        )
        if not len(names) == len(sizes) == len(repeats) == len(kinds) or min(count, *sizes, *repeats) < 0:
            raise SpflowError("its header's FIELDS, SIZE, TYPE, COUNT and POINTS do not agree.")
        options.check_size(count)
        # Padding, named _, may have a COUNT of 0. Histograms have more than 1.
        places = wanted_places(
            name if repeat == 1 else "_" for name, repeat in zip(names, repeats, strict=True)
        )
        types = {name: np.dtype(f"<{kinds[at].lower()}{sizes[at]}") for name, at in places.items()}
        offsets = [0, *accumulate(size * repeat for size, repeat in zip(sizes, repeats, strict=True))]
        match header["DATA"][0].lower() if count else "ascii":
            case "ascii":
                lines = islice((line for line in file if line.strip(b"\0 \t\r\n")), count + 1)
                table, starts = parse_records(lines, sum(repeats), count), [0, *accumulate(repeats)]
                return {
                    name: _from_text(name, table[:, starts[at]], types[name]) for name, at in places.items()
                }
            case "binary":
                fields = {"names": list(places), "formats": list(types.values()), "itemsize": offsets[-1]}
                record = np.dtype(fields | {"offsets": [offsets[at] for at in places.values()]})  # type: ignore[call-overload]
                rows = read_records(file, record, count)
                return {name: rows[name] for name in places}
            case "binary_compressed":  # One field after another.
                data = _decompress(file, count, offsets[-1])
                return {
                    name: np.frombuffer(data, types[name], count, count * offsets[at])
                    for name, at in places.items()
                }
            case other:
                raise SpflowError(f"its DATA is {other}, not ascii, binary or binary_compressed.")


def _from_text(name: str, values: Float[np.ndarray, "n"], declared: np.dtype) -> np.ndarray:
    """PCL prints a packed colour as a whole number even where it declares a float."""
    if name in ("rgb", "rgba"):
        return values.astype(
            np.uint32 if (values % 1 == 0).all() and values.max(initial=0) < 2**32 else np.float32
        )
    return as_declared(values, declared)


def _decompress(file: BinaryIO, count: int, width: int) -> bytes:
    import lzf

    packed, size = struct.unpack("<II", file.read(8))
    check_count(size // width, count)
    data = (
        lzf.decompress(file.read(packed), size) if size / _LZF_RATIO <= packed <= bytes_left(file) else None
    )
    if data is None or len(data) != size:
        raise SpflowError("its compressed points are cut short or damaged.")
    return data
