"""The fields of a sensor_msgs/PointCloud2 message as columns."""

from typing import Any

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import wanted_places
from spflow_jax.io.options import Columns, ReadOptions

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))


def message_columns(message: Any) -> Columns:
    """Row after row, without the padding of points and rows, in either byte order."""
    height, width, step = message.height, message.width, message.point_step
    ReadOptions().check_size(height * width)
    # Publishers of a single row often leave its length at 0.
    row_step = message.row_step if height > 1 and message.row_step else width * step
    if row_step < width * step or (height - 1) * row_step + width * step > len(message.data):
        raise SpflowError(
            f"it promises {height} × {width} points of {step} bytes, but holds {len(message.data)} bytes."
        )
    if height * width == 0:
        return dict.fromkeys("xyz", np.empty(0, np.float32))
    columns = {}
    names = (field.name if field.count <= 1 and field.datatype in _TYPES else "_" for field in message.fields)
    for name, place in wanted_places(names).items():
        field = message.fields[place]
        kind = np.dtype((">" if message.is_bigendian else "<") + _TYPES[field.datatype])
        if field.offset + kind.itemsize > step:
            raise SpflowError(f"its field {name} lies beyond the {step} bytes of a point.")
        columns[name] = np.ndarray(
            (height, width), kind, message.data, field.offset, (row_step, step)
        ).reshape(-1)
    return columns
