"""All that `spflow estimate` does with a log or a folder of logs, as one call."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from spflow_jax.errors import SpflowError
from spflow_jax.io.logs import find_logs, is_log
from spflow_jax.io.maps import check_map_path
from spflow_jax.io.ownership import check_local
from spflow_jax.logs.fleet import Task, run_fleet
from spflow_jax.logs.report import LogReport
from spflow_jax.logs.run import run_log
from spflow_jax.logs.settings import Settings, anywhere
from spflow_jax.methods.registry import method_name


def estimate_log(
    log: str | Path,
    output: str | Path,
    method: str | None = None,
    checkpoint: str | Path | None = None,
    *,
    times: str | Path | None = None,
    dt: float | None = None,
    topic: str | None = None,
    poses: str | Path | None = None,
    columns: str | Sequence[str] | None = None,
    format: str = "npz",
    map: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    axes: str | None = None,
    **options: Any,
) -> list[LogReport]:
    """Write the flow of each scan but the last, `poses.txt` and `objects.csv` into the folder `output`.

    A second call makes only what is missing or out of date.

    Args:
        log: A folder of scans or a ROS recording; or a folder of such logs, which go to `output/NAME`.
        output: The folder for the results. Only files that this program wrote are ever replaced.
        method, checkpoint, axes, options: As for `estimate`, such as `scale`.
        times: A file with each scan's time. By default the log's own times are used.
        dt: The seconds between scans, in place of times.
        topic: A recording's point cloud topic, if it has several.
        poses: Known sensor-to-world poses: a file, or a recording's odometry topic, or "tf".
        columns: What each column holds, for files that do not say.
        format: Of the flow files: "npz", "ply", "csv" or "compact".
        map: A .ply, .pcd, .las or .laz file for the static map. With many logs, its name in each folder.
        jobs: How many logs run at once. By default, one on each core.
        scheduler: The address of a Dask scheduler, whose workers see the same files, in place of `jobs`.

    Returns:
        A report for each log. One log of many that fails has an `error`; a single one raises SpflowError.
    """
    for place in filter(None, (output, map)):
        check_local(place)
    log, output, map_path = Path(log), Path(output), None if map is None else Path(map)
    if jobs is not None and (jobs < 1 or scheduler):
        raise SpflowError("Give either a number of jobs, which is 1 or more, or a scheduler.")
    if callable(method):
        raise SpflowError("Give the method by its import path, so that a later run can tell if it changed.")
    checkpoint = anywhere(checkpoint, Path.exists)
    estimating = {"method": method_name(method, checkpoint), "checkpoint": checkpoint, "axes": axes}
    reading = {
        "times": anywhere(times),
        "dt": dt,
        "topic": topic,
        "poses": anywhere(poses),
        "columns": columns,
        "scale": options.get("scale") or 1.0,
    }
    settings = Settings(estimating | options, reading, format)
    settings.check()
    single = is_log(log) or not log.is_dir()
    logs = {} if single else find_logs(log)
    with logging_redirect_tqdm([logging.getLogger("spflow_jax")]):
        if logs:
            return run_fleet(_tasks(logs, output, settings, map_path), jobs, scheduler)
        if scheduler:
            task = Task(log.absolute(), output.absolute(), settings, map_path and map_path.absolute())
            [report] = run_fleet([task], None, scheduler)
            if report.error:
                raise SpflowError(report.error)
            return [report]
        with tqdm(unit="pair", disable=None, delay=0.5, leave=False) as bar:

            def progress(done: int, total: int) -> None:
                if bar.total is None:  # What was kept says nothing of the time left.
                    bar.total, bar.n, bar.initial, bar.last_print_n = total, done, done, done
                bar.update(done - bar.n)

            return [run_log(log, output, settings, map_path, progress)]


def _tasks(logs: dict[str, Path], output: Path, settings: Settings, map_path: Path | None) -> list[Task]:
    if output.is_file():
        raise SpflowError(f"{output} is a file. Name a folder for the results.")
    for option in ("times", "poses"):
        if Path(settings.reading[option] or "").is_absolute() and Path(settings.reading[option]).is_file():
            raise SpflowError(f"One file of {option} cannot serve {len(logs)} logs. Run them one at a time.")
    tasks = []
    for name, log in logs.items():
        place = output.absolute() / name
        if map_path:
            check_map_path(place / map_path.name)
        tasks.append(Task(log.absolute(), place, settings, map_path and place / map_path.name))
    return tasks
