"""LAS and LAZ files, in metres whatever unit their coordinate system has."""

import re
import struct
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import is_wanted
from spflow_jax.io.coordinates import PROJECT_REMEDY
from spflow_jax.io.options import Columns, ReadOptions, check_count
from spflow_jax.io.records import bytes_left
from spflow_jax.io.units import check_unscaled

if TYPE_CHECKING:
    from laspy import LasHeader

_BLOCK = 1 << 24  # Bytes read at a time, so that a header that promises too much costs no more.
_RECORD_HEADER, _EXTENDED_HEADER = 54, 60
# GeoTIFF's keys.
_MODEL, _PROJECTION, _LINEAR_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 1024, 3072, 3076, 4096, 4099
_GEOGRAPHIC_MODEL = 2
_EPSG_CODES = range(1024, 32767)


def read_las(path: Path, options: ReadOptions) -> Columns:
    """Float64 x, y and z in metres, NaN where a point is withheld, and any colours and times."""
    import laspy

    with path.open("rb") as file:
        _check_records(file)
        reader = laspy.open(file)
        header = reader.header
        options.check_size(header.point_count)
        if header.are_points_compressed and header.point_count:
            _check_chunks(file, header.offset_to_point_data)
            (chunk,) = struct.unpack_from("<I", header.vlrs.get("LasZipVlr")[0].record_data, 12)
            if chunk * header.point_format.size > _BLOCK:  # Threads would each hold a whole chunk.
                reader.laz_backend = laspy.LazBackend.Lazrs
        across, up = _metres(header)
        if (across, up) != (1, 1):
            check_unscaled(options.scale)
        blocks = [block.array for block in reader.chunk_iterator(_BLOCK // header.point_format.size)]
    array = (
        np.concatenate(blocks)
        if len(blocks) > 1
        else blocks[0]
        if blocks
        else np.empty(0, header.point_format.dtype())
    )
    check_count(len(array), header.point_count)
    points = laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets)
    columns = {
        axis: np.asarray(points[axis]) * unit for axis, unit in zip("xyz", (across, across, up), strict=True)
    }
    withheld = np.flatnonzero(np.asarray(points["withheld"]))
    for values in columns.values():
        values[withheld] = np.nan
    others = (name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z"))
    return {name: np.asarray(points[name]) for name in others if is_wanted(name)} | columns


def _check_records(file: BinaryIO) -> None:
    """laspy reads as many variable-length records, and as long, as the header claims."""
    size, head = bytes_left(file), file.read(247).ljust(247, b"\0")
    start, records = struct.unpack_from("<II", head, 96)
    place, extended = struct.unpack_from("<QI", head, 235) if head[25] >= 4 else (0, 0)
    while extended and place + _EXTENDED_HEADER <= size:
        file.seek(place + 20)
        place, extended = place + _EXTENDED_HEADER + int.from_bytes(file.read(8), "little"), extended - 1
        extended += place > size
    if head[:4] != b"LASF" or extended or not records * _RECORD_HEADER <= start <= size:
        raise SpflowError("its header is not that of a whole LAS file. Is it cut short?")
    file.seek(0)


def _check_chunks(file: BinaryIO, start: int) -> None:
    """lazrs ends the whole process if its table claims more chunks than fit in memory."""
    back = file.tell()
    file.seek(start)
    table = int.from_bytes(file.read(8), "little", signed=True)
    if 0 < table < file.tell() + bytes_left(file):
        file.seek(table + 4)
        if int.from_bytes(file.read(4), "little") > table:
            raise SpflowError("its table of compressed chunks is damaged.")
    file.seek(back)


def _metres(header: "LasHeader") -> tuple[float, float]:
    """The metres in the horizontal and in the vertical unit, from the file's WKT or GeoTIFF keys."""
    records = [*header.vlrs, *(header.evlrs or ())]
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    texts = [
        record.string for record in records if record.record_id == 2112 and getattr(record, "string", "")
    ]
    if not keys and not texts:
        return 1, 1
    from pyproj import CRS, database
    from pyproj.exceptions import CRSError

    sizes = {int(unit.code): unit.conv_factor for unit in database.get_units_map("EPSG", "linear").values()}
    across, up = sizes.get(keys.get(_LINEAR_UNIT, 0)), sizes.get(keys.get(_VERTICAL_UNIT, 0))
    is_geographic = not texts and keys.get(_MODEL) == _GEOGRAPHIC_MODEL
    for system in texts or [
        keys[key] for key in (_PROJECTION, _VERTICAL_SYSTEM) if keys.get(key, 0) in _EPSG_CODES
    ]:
        try:
            crs = CRS(system)
        except CRSError:
            if across is None and re.search("foot|feet|ft", str(system), re.IGNORECASE):
                raise SpflowError(
                    f"its coordinate system is in feet, but is not valid. {PROJECT_REMEDY}"
                ) from None
            continue
        is_geographic |= crs.is_geographic
        for axis in crs.axis_info:
            if axis.direction == "up":
                up = up or axis.unit_conversion_factor
            else:
                across = across or axis.unit_conversion_factor
    if is_geographic:
        raise SpflowError(f"its coordinates are longitude and latitude. {PROJECT_REMEDY}")
    return across or 1, up or across or 1
