"""The image formats that scene flow data sets come in. Rows run from the top."""

from pathlib import Path

import numpy as np
import png
from jaxtyping import Float, Integer
from PIL import Image

from spflow_jax.errors import SpflowError
from spflow_jax.io.arrays import reading


def read_image(path: Path, mode: str) -> Integer[np.ndarray, "h w ..."]:
    """An 8-bit picture or mask, converted to one of Pillow's modes."""
    with reading(path), Image.open(path) as image:
        return np.asarray(image.convert(mode))


def read_png16(path: Path, channels: int) -> Integer[np.ndarray, "h w channels"]:
    """A 16-bit PNG. Pillow is much the faster, but it cuts 16-bit colour to 8 bits."""
    with reading(path), path.open("rb") as file:
        width, height, rows, info = png.Reader(file=file).read()
        if (info["bitdepth"], info["planes"]) != (16, channels):
            raise ValueError(
                f"it has {info['planes']} channels of {info['bitdepth']} bits, not {channels} of 16"
            )
        if channels == 1:
            with Image.open(path) as image:
                return np.asarray(image)[..., None]
        return np.array(list(rows), np.uint16).reshape(height, width, channels)


def read_pfm(path: Path) -> Float[np.ndarray, "h w"]:
    """A grey Portable Float Map."""
    with reading(path), Image.open(path, formats=["PPM"]) as image:
        if image.mode != "F":
            raise ValueError("it is not a grey PFM")
        return np.asarray(image)


def read_flo(path: Path) -> Float[np.ndarray, "h w 2"]:
    """Optical flow in the Middlebury format: pixels to the right, then pixels down."""
    with reading(path):
        data = path.read_bytes()
        if data[:4] != b"PIEH":
            raise ValueError("it does not start with PIEH")
        width, height = np.frombuffer(data, "<i4", count=2, offset=4)
        return np.frombuffer(data, "<f4", offset=12).reshape(height, width, 2)


def require_one_size(images: dict[Path, np.ndarray]) -> None:
    (first, reference), *others = images.items()
    for path, image in others:
        if image.shape[:2] != reference.shape[:2]:
            raise SpflowError(
                f"{path} has {image.shape[1]} × {image.shape[0]} pixels, but {first} has "
                f"{reference.shape[1]} × {reference.shape[0]}. They must come from one download."
            )
