"""Reading point cloud files, and finding them in a folder."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from natsort import natsorted

from spflow_jax.errors import SpflowError
from spflow_jax.io import formats
from spflow_jax.io.ownership import is_ours
from spflow_jax.io.text import LONGEST_PREAMBLE, read_text
from spflow_jax.types import Cloud

log = logging.getLogger(__name__)

# Where files differ only in their ending, the earlier format is the scan.
READERS: dict[str, Callable[[Path], Cloud]] = {
    ".pcd.bin": formats.read_nuscenes,
    ".bin": formats.read_kitti,
    ".pcd": formats.read_pcd,
    ".ply": formats.read_ply,
    ".las": formats.read_las,
    ".laz": formats.read_las,
    ".feather": formats.read_feather,
    ".xyz": read_text,
    ".pts": read_text,
    ".npy": formats.read_npy,
    ".npz": formats.read_npz,
    ".csv": read_text,
    ".tsv": read_text,
    ".txt": read_text,
}
_GENERAL_PURPOSE = (".npy", ".npz", ".csv", ".tsv", ".txt")


def read_cloud(path: str | Path, most_points: int | None = None) -> Cloud:
    """Every row of a file in file order, NaN rows included, with normals and colours if it has them.

    Points are float32 if the file stores no more than that, and float64 otherwise.
    A file of more than `most_points` is refused, before it is parsed wherever parsing is slow.
    """
    path = Path(path)
    suffix = _suffix(path)
    if not path.is_file():
        raise SpflowError(f"{path} {'is a folder, not a cloud file' if path.is_dir() else 'does not exist'}.")
    if not suffix:
        raise SpflowError(f"{path} is in no known format. Cloud files end with {', '.join(READERS)}.")
    if path.stat().st_size == 0:
        raise SpflowError(f"{path} is empty.")
    try:
        _check_size(_promised_points(path) if most_points else 0, most_points)
        cloud = READERS[suffix](path)
        _check_size(len(cloud.points), most_points)
        return cloud
    except SpflowError as error:
        raise SpflowError(f"Cannot read {path}: {error}") from None
    except (ImportError, PermissionError):
        raise
    except Exception as error:  # Each library has exceptions of its own for a damaged file.
        detail = " ".join(str(error).split())[:200]
        raise SpflowError(
            f"Cannot read {path}: it is cut short, damaged or not a {suffix} cloud "
            f"({type(error).__name__}: {detail})."
        ) from error


def scan_name(path: Path) -> str:
    """A cloud file's name without its ending."""
    return path.name[: len(path.name) - len(_suffix(path))]


def list_clouds(folder: str | Path) -> list[Path]:
    """The scans directly in `folder`, in natural order (2 before 10). There may be none.

    Side files stay out: poses.txt among numbered scans, and 7.txt beside 7.bin.
    """
    files = [path for path in Path(folder).iterdir() if _suffix(path) and not path.name.startswith(".")]
    files = sorted(
        (path for path in files if not path.is_dir() and not is_ours(path)),
        key=lambda path: list(READERS).index(_suffix(path)),
    )
    sure = [path for path in files if _suffix(path) not in _GENERAL_PURPOSE or re.search(r"\d", path.stem)]
    scans = {scan_name(path): path for path in reversed(sure or files)}
    if left_out := sorted(path.name for path in set(files) - set(scans.values())):
        log.info(
            "Not taken for scans in %s: %s%s", folder, ", ".join(left_out[:5]), ", ..." * (len(left_out) > 5)
        )
    return [scans[name] for name in natsorted(sorted(scans), key=_sortable)]


def _promised_points(path: Path) -> int:
    """The count that a slow format gives away cheaply, or 0."""
    reader = READERS[_suffix(path)]
    with path.open("rb") as file:
        if reader is formats.read_las:
            import laspy

            return laspy.LasHeader.read_from(file).point_count
        if reader is read_text:  # Lines that hold a digit, so that empty rows do not count.
            others = bytes(set(range(256)) - set(b"0123456789\n"))
            blocks = (block.translate(None, others) for block in iter(lambda: file.read(1 << 22), b""))
            return sum(len(block.split()) - 1 for block in blocks) - LONGEST_PREAMBLE
        stated = re.search(rb"^(?:POINTS|element vertex) +(\d+)", file.read(1 << 16), re.MULTILINE)
        return int(stated[1]) if stated else 0


def _check_size(count: int, limit: int | None) -> None:
    if limit is not None and count > limit:
        raise SpflowError(f"it is past the limit of {limit:,} points. Thin it or cut it into tiles.")


def _suffix(path: Path) -> str:
    return next((suffix for suffix in READERS if path.name.lower().endswith(suffix)), "")


def _sortable(name: str) -> str:
    """Pads a time's decimals, so that 7.25 comes before 7.5."""
    return re.sub(r"(^\d+|\d{9,})\.(\d+)$", lambda time: f"{time[1]}.{time[2]:0<12}", name.lower())
