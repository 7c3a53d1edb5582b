"""The tensors in a file of `torch.save`, read without PyTorch and without unpickling.

PyTorch's own safe loader refuses the format from before version 1.6, which the authors' files have. Here the
pickle's opcodes are only parsed: a call becomes a record of its name and arguments, and nothing is imported.
"""

import pickletools
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, is_zipfile

import numpy as np
from jax.numpy import bfloat16

_DTYPES: dict[str, Any] = {
    "Float": "<f4",
    "Half": "<f2",
    "Double": "<f8",
    "BFloat16": bfloat16,
    "Long": "<i8",
}
_MARK = pickletools.markobject


class _Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Each tensor by its name, as a read-only array. Any other content raises some Exception."""
    if is_zipfile(path):
        with ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            tensors = _tensors(_parse(archive.open(f"{root}/data.pkl")))
            buffers = {key: archive.read(f"{root}/data/{key}") for key in _dtypes(tensors)}
    else:
        with path.open("rb") as file:
            # A magic number, a version, the system's sizes, the content, and the order of its storages.
            *_, content, order = (_parse(file) for _ in range(5))
            tensors, buffers = _tensors(content), {}
            dtypes = _dtypes(tensors)
            for key in order:
                buffers[key] = file.read(int.from_bytes(file.read(8), "little") * dtypes[key].itemsize)
    arrays, dtypes = {}, _dtypes(tensors)
    for name, ((_, _, key, *_), offset, shape, strides, *_) in tensors.items():
        size = dtypes[key].itemsize  # NumPy checks that the view lies within its buffer.
        arrays[name] = np.ndarray(
            shape, dtypes[key], buffers[key], offset * size, [s * size for s in strides]
        )
    return arrays


def _tensors(content: dict[str, _Call]) -> dict[str, Any]:
    """The arguments that would rebuild each tensor: storage, offset, shape and strides."""
    calls = {
        name: call.arguments[0] if call.name == "torch._utils _rebuild_parameter" else call
        for name, call in content.items()
    }
    if any(call.name != "torch._utils _rebuild_tensor_v2" for call in calls.values()):
        raise ValueError("not a tensor")
    return {name: call.arguments for name, call in calls.items()}


def _dtypes(tensors: dict[str, Any]) -> dict[str, np.dtype]:
    storages = (arguments[0] for arguments in tensors.values())
    return {key: np.dtype(_DTYPES[kind[len("torch ") : -len("Storage")]]) for _, kind, key, *_ in storages}


def _parse(file: IO[bytes]) -> Any:
    """The next pickle in `file` as plain containers, for the opcodes that `torch.save` writes."""
    stack: list[Any] = []
    marks: list[int] = []
    memo = {}
    for opcode, argument, _ in pickletools.genops(file):
        name, taken = opcode.name, opcode.stack_before
        # What the opcode takes: its own operands, then everything since the last mark if it uses one.
        start = marks.pop() - taken.index(_MARK) if _MARK in taken else len(stack) - len(taken)
        stack[start:], items = [], stack[start:]
        if name == "STOP":
            return items[0]
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("BINPUT"):
            memo[argument] = stack[-1]
        elif name != "PROTO":
            stack.append(memo[argument] if name.endswith("BINGET") else _value(name, argument, items))
    raise EOFError


def _value(name: str, argument: Any, items: list[Any]) -> Any:
    if "TUPLE" in name:
        return tuple(items)
    if name.startswith("EMPTY_"):
        return {"EMPTY_DICT": {}, "EMPTY_LIST": []}[name]
    if name == "REDUCE":
        return dict(*items[1]) if items[0] == "collections OrderedDict" else _Call(*items)
    if name.startswith("SETITEM"):
        items[0].update(zip(items[1::2], items[2::2], strict=True))
    elif name.startswith("APPEND"):
        items[0].extend(items[1:])
    # BUILD and BINPERSID leave their first operand. The rest are numbers, text and the names of globals.
    return items[0] if items else argument
