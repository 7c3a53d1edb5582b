"""Small raw files in the layouts of the public downloads."""

import numpy as np
import png
from PIL import Image


def cloud(seed, count=60, low=1.0, high=10.0):
    return np.random.default_rng(seed).uniform(low, high, (count, 3)).astype(np.float32)


def rows(points):
    """An order-free form of a cloud, for comparing."""
    points = np.asarray(points, np.float64)
    return points[np.lexsort(points.round(3).T[::-1])]


def assert_same_rows(actual, expected, atol=1e-5):
    np.testing.assert_allclose(rows(actual), rows(expected), atol=atol)


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_lidar_kitti(folder, pairs=3, shift=0.5):
    for index in range(pairs):
        source = cloud(index)
        flow = np.full_like(source, shift)
        np.savez(made(folder / f"{index:06}.npz"), pc1=source, pc2=source + flow, flow=flow)
    return folder


def write_corresponding(folder, before, after):
    np.save(made(folder / "pc1.npy"), before)
    np.save(folder / "pc2.npy", after)


def write_sweeps(folder, names, seed=0):
    for index, name in enumerate(names):
        np.save(made(folder / f"{name}.npy"), cloud(seed + index))
    return folder


def write_pfm(path, values, order="<"):
    height, width = values.shape
    header = f"Pf\n{width} {height}\n{-1.0 if order == '<' else 1.0}\n"
    made(path).write_bytes(header.encode() + values[::-1].astype(f"{order}f4").tobytes())


def write_flo(path, flow):
    size = np.array(flow.shape[1::-1], "<i4")
    made(path).write_bytes(np.float32(202021.25).tobytes() + size.tobytes() + flow.astype("<f4").tobytes())


def write_png(path, pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(made(path))


def write_png16(path, pixels):
    mode = "L;16" if pixels.ndim == 2 else "RGB;16"
    png.from_array(pixels.reshape(len(pixels), -1).astype(np.uint16).tolist(), mode).save(made(path))
