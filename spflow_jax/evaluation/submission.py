"""The archive that Argoverse 2's scene flow leaderboard takes, as the `av2` package defines it."""

from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow
from pyarrow import feather
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from spflow_jax.data.argoverse import POSE_FILE, Trajectory, find_logs, sweep_files
from spflow_jax.data.dataset import with_time_step
from spflow_jax.errors import SpflowError
from spflow_jax.evaluation.class_metrics import MOVING_FLOW
from spflow_jax.evaluation.predictions import prediction_file, read_prediction
from spflow_jax.io.arrays import reading
from spflow_jax.io.atomic import replacing
from spflow_jax.io.clouds import read_cloud
from spflow_jax.io.ownership import MARK, check_local
from spflow_jax.io.parallel import map_in_order
from spflow_jax.types import Cloud, FlowMethod

_FLOW_COLUMNS = ("flow_tx_m", "flow_ty_m", "flow_tz_m")


def write_submission(path: Path, method: FlowMethod | Path, raw: Path, masks: Path) -> int:
    """Write the archive, whole or not at all, and give the number of sweeps in it.

    Args:
        path: The .zip to write. Only an earlier submission of ours is replaced.
        method: A method, which sees both whole sweeps, or a folder of predictions named LOG/TIMESTAMP.
        raw: The sensor data set, or the split that `masks` is for. It needs no boxes and no map.
        masks: The official archive that says which points of which sweeps are submitted.

    A point is marked dynamic if its flow is 0.05 m or more from what the log's poses give a static one.
    """
    check_local(path)
    _check_replaceable(path)
    logs = {log.name: log for log in find_logs(raw, ("train", "val", "test"))}
    next_sweeps = lru_cache(maxsize=None)(lambda log: dict(pairwise(sweep_files(log))))
    trajectory: Callable[[Path], Trajectory] = lru_cache(4)(lambda log: Trajectory(log / POSE_FILE))

    def sweeps(name: str) -> tuple[Path, Path, Path]:
        member = PurePosixPath(name)
        log = logs.get(member.parent.name)
        if log is None or (source := log / "sensors/lidar" / member.name) not in next_sweeps(log):
            raise SpflowError(
                f"{masks} lists {name}, but {raw} lacks that sweep or the next. "
                "Point --raw at the whole split that the masks are for."
            )
        return log, source, next_sweeps(log)[source]

    def table(name: str) -> bytes:
        log, *files = sweeps(name)
        time, next_time = (int(file.stem) for file in files)
        points = read_cloud(files[0]).points
        with reading(masks):
            mask = feather.read_table(BytesIO(archive.read(name)))[0].to_numpy().astype(bool)
        if len(mask) != len(points):
            raise SpflowError(f"The mask {name} has {len(mask):,} rows, and its sweep has {len(points):,}.")
        if isinstance(method, Path):
            flow = read_prediction(prediction_file(method, f"{log.name}/{time}"), len(points))[mask]
        else:
            clouds = Cloud(points), Cloud(read_cloud(files[1]).points)
            flow = np.asarray(with_time_step(method, (next_time - time) / 1e9)(*clouds))[mask]
        if not (np.abs(flow) <= np.finfo(np.float16).max).all():
            raise SpflowError(f"The flow of {name} is not finite at every point that is submitted.")
        residual = flow - trajectory(log).ego_flow(points[mask], time, next_time)
        columns = dict(zip(_FLOW_COLUMNS, np.ascontiguousarray(flow.T, np.float16), strict=True))
        columns["is_dynamic"] = np.linalg.norm(residual, axis=1) >= MOVING_FLOW
        feather.write_feather(pyarrow.table(columns), buffer := BytesIO())
        return buffer.getvalue()

    with reading(masks):
        archive = ZipFile(masks)
    with archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".feather"))
        if not names:
            raise SpflowError(f"{masks} holds no LOG/TIMESTAMP.feather masks.")
        for name in names:  # A missing sweep fails now, not hours later.
            sweeps(name)
        with (
            threadpool_limits(1, "blas"),
            replacing(path) as draft,
            ZipFile(draft, "w") as submission,
            closing(map_in_order(table, names)) as tables,
        ):
            submission.comment = MARK.encode()
            for name, content in zip(
                tqdm(names, unit="sweep", leave=False, disable=None), tables, strict=True
            ):
                submission.writestr(name, content)
    return len(names)


def _check_replaceable(path: Path) -> None:
    try:
        with ZipFile(path) as archive:
            if archive.comment == MARK.encode():
                return
    except FileNotFoundError:
        return
    except (BadZipFile, IsADirectoryError):
        pass
    raise SpflowError(f"{path} exists, and is not a submission that spflow wrote. Name another output.")
