"""One log into one folder: only what is missing is made, and it equals what an unbroken run makes."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np

from spflow_jax.errors import SpflowError
from spflow_jax.geometry.rigid import Matrix
from spflow_jax.io.flows import flow_suffix, write_flow
from spflow_jax.io.logs import open_log
from spflow_jax.io.maps import check_map_path, write_map
from spflow_jax.io.signatures import signature
from spflow_jax.logs import folder
from spflow_jax.logs.feed import Feed
from spflow_jax.logs.manifest import Manifest, Step, bookmark_path
from spflow_jax.logs.report import LogReport
from spflow_jax.logs.results import Results
from spflow_jax.logs.settings import Settings
from spflow_jax.logs.static_map import static_map
from spflow_jax.logs.stream import track_log
from spflow_jax.logs.tables import objects_table, poses_table, scan_poses
from spflow_jax.methods.frame import Frame
from spflow_jax.methods.result import FlowEstimate
from spflow_jax.types import Cloud, valid_rows

# A step whose files are yet to be written, with its source, its result and its bookmark as JSON.
Draft = tuple[Step, Cloud, FlowEstimate, str]
# Takes the pairs that are done, and the pairs in all.
Progress = Callable[[int, int], None]


def run_log(
    log: Path, output: Path, settings: Settings, map_path: Path | None, progress: Progress
) -> LogReport:
    """Bring `output` up to date with `log`. Raises SpflowError, and changes nothing, if it cannot start."""
    feed = Feed(open_log(log, **settings.reading), settings.description())
    files = [f"{scan.name}{flow_suffix(settings.format)}" for scan in feed.scans[:-1]]
    _check_places(log, output, feed, settings, map_path, files)
    folder.check_names(Manifest.load(output), [*files, folder.POSES, folder.OBJECTS])
    with folder.locked(output):
        old = Manifest.load(output)
        steps = list(takewhile(lambda step: _still_holds(step, feed), old.steps))
        lost = {step.number for step in steps if not _is_intact(step, output)}
        progress(len(steps) - len(lost), len(files))
        with closing(_missing(feed, steps, lost, output, settings)) as drafts:
            first = list(islice(drafts, 1))  # Old results stay until there is one to replace them.
            if not first and not steps:
                raise SpflowError(f"{log} has no two good scans. {next(iter(feed.causes.values()))}")
            manifest = Manifest(output, _header(log, feed, settings, files, old), list(steps))
            strays = folder.clear(old, manifest)
            manifest.save()
            written = 0
            for step in _written(chain(first, drafts), output, settings):
                manifest.append(step)
                written += 1
                progress(len(steps) - len(lost) + written, len(files))
        results = _finish(manifest, feed, map_path)
    notes = [*feed.scans.notes, *(_unit_notes(first[0][1], settings.scale) if first else ())]
    if strays := [name for name in strays if not map_path or name != map_path.name]:
        notes.append(f"Left alone, and no part of these results: {', '.join(strays)}.")
    return LogReport(
        log,
        output,
        written=written,
        kept=len(steps) - len(lost),
        seconds=feed.scans[-1].time - feed.scans[0].time,
        distance=settings.scale * results.distance,
        objects=len(results.tracks),
        poor_fits=[feed.label(step.source) for step in manifest.steps if step.poor_fit],
        skipped={feed.label(index): cause for index, cause in sorted(feed.causes.items())},
        notes=notes,
        map=map_path,
    )


def _unit_notes(cloud: Cloud, scale: float) -> list[str]:
    """The estimator shrinks millimetres by itself, but the map, the pictures and the summary cannot."""
    if Frame.around(cloud.points[valid_rows(cloud.points)], scale).zoom > scale / 10:
        return []
    return ["The scans are too large to be in metres, as distances and maps take them. Give --scale."]


def _check_places(
    log: Path, output: Path, feed: Feed, settings: Settings, map_path: Path | None, files: list[str]
) -> None:
    if output.is_file():
        raise SpflowError(f"{output} is a file. Name a folder for the results of a log.")
    if log.is_dir() and output.resolve() in (log.resolve(), feed.scans[0].path.parent.resolve()):
        raise SpflowError(f"Results written into {output} would mix with its scans. Name another folder.")
    outputs = [output.resolve() / name for name in (*files, folder.POSES, folder.OBJECTS)]
    if map_path:
        check_map_path(map_path)
        if map_path.resolve() in outputs:
            raise SpflowError(f"{map_path} is the name of a flow file. Give the map another.")
    for given in (settings.reading["poses"], settings.estimating["checkpoint"]):
        if given and Path(given).resolve() in outputs:
            raise SpflowError(f"{given} is one of the inputs. Name another folder for the results.")


def _still_holds(step: Step, feed: Feed) -> bool:
    """A scan that could not be read is tried again, since the cause may have been a passing one."""
    return feed.digest(step.seen) == step.inputs and all(feed.read(index) is None for index in step.skipped)


def _is_intact(step: Step, output: Path) -> bool:
    files = {output / step.file: step.signature, bookmark_path(output, step.number): step.bookmark}
    return all(path.is_file() and signature(path) == expected for path, expected in files.items())


def _header(log: Path, feed: Feed, settings: Settings, files: list[str], old: Manifest) -> dict:
    header = {
        "files": files,
        "log": str(log.absolute()),
        "reading": settings.reading,
        "scale": settings.scale,
        "compact": settings.format == "compact",
        "axes": settings.estimating["axes"],
        "maps": {},
    }
    # Signing every scan is put off to the end, unless this run may have nothing to do.
    if old.steps and _still_holds(old.steps[-1], feed) and old.header.get("inputs") == _all_inputs(feed):
        header |= {name: old.header[name] for name in ("inputs", "maps")}
    return header


def _all_inputs(feed: Feed) -> list:
    return [feed.digest(len(feed.scans)), sorted(feed.causes)]


def _missing(
    feed: Feed, steps: list[Step], lost: set[int], output: Path, settings: Settings
) -> Generator[Draft]:
    """The steps whose files are `lost`, then those beyond the last, each stretch from its own bookmark."""
    rest = range(steps[-1].target + 1 if steps else 0, len(feed.scans))
    wanted = set(lost)
    if not steps or any(feed.read(index) is not None for index in rest):
        wanted.update(range(len(steps), len(feed.scans)))
    for start in sorted(number for number in wanted if number - 1 not in wanted):
        with closing(_tracked(feed, steps[:start], output, settings)) as drafts:
            for draft in drafts:
                yield draft
                if draft[0].number + 1 not in wanted:
                    break


def _tracked(feed: Feed, before: list[Step], output: Path, settings: Settings) -> Generator[Draft]:
    """The estimator's results after the steps `before`. Each depends on the scans that it had taken."""
    bookmark, resumed, start, seen = None, 0, 0, 0
    if before:
        bookmark, resumed = json.loads(bookmark_path(output, len(before) - 1).read_text()), before[-1].target
        start = [*(step.source for step in before), resumed][bookmark["first"]]
    taken: deque[tuple[int, Cloud]] = deque()

    def scans() -> Generator[tuple[Cloud, float, Matrix | None]]:
        nonlocal seen
        for index, cloud in feed.clouds(start):
            seen = index + 1
            if index >= resumed:
                taken.append((index, cloud))
            # Since 1970, a float's last digit is 0.2 µs, which would tell a recording from its folder.
            yield cloud, round(feed.scans[index].time - feed.scans[0].time, 6), feed.scans[index].pose
        seen = len(feed.scans) + 1

    try:
        with closing(scans()) as source:
            tracked = track_log(source, bookmark, **settings.estimating)
            for number, (result, bookmark) in enumerate(tracked, len(before)):
                index, cloud = taken.popleft()
                scan = feed.scans[index]
                step = Step(
                    number=number,
                    source=index,
                    target=taken[0][0],
                    name=scan.name,
                    time=scan.time,
                    file=f"{scan.name}{flow_suffix(settings.format)}",
                    signature="",
                    seen=seen,
                    inputs=feed.digest(seen),
                    skipped=[bad for bad in range(index if number else 0, seen) if bad in feed.causes],
                    bookmark="",
                    pose=None if scan.pose is None else scan.pose.tolist(),
                    ego_motion=result.ego_motion.tolist(),
                    poor_fit=bool(result.poor_fit),
                    up=None if result.up is None else result.up.tolist(),
                    objects=np.zeros((0, 20)),
                )
                yield step, cloud, result, json.dumps(bookmark)
    except SpflowError as error:
        place = feed.label(taken[0][0] if taken else start)
        raise SpflowError(f"No flow from {place} on. {error}") from error


def _written(drafts: Iterator[Draft], output: Path, settings: Settings) -> Iterator[Step]:
    """Each file is written on a thread, while the next result is estimated."""

    def write(step: Step, source: Cloud, result: FlowEstimate, bookmark: str) -> Step:
        flow_file, bookmark_file = output / step.file, bookmark_path(output, step.number)
        write_flow(flow_file, source, result, settings.format, settings.scale)
        bookmark_file.parent.mkdir(exist_ok=True)
        bookmark_file.write_text(bookmark)
        ids = result.object_id[result.object_id > 0]
        rows = [np.concatenate([*box, np.sum(ids == box.id)], axis=None) for box in result.objects]
        return step._replace(
            signature=signature(flow_file), bookmark=signature(bookmark_file), objects=np.array(rows)
        )

    with ThreadPoolExecutor(1) as writer:
        pending: deque[Future[Step]] = deque()
        try:
            for draft in drafts:
                pending.append(writer.submit(write, *draft))
                while len(pending) > 2 or (pending and pending[0].done()):
                    yield pending[0].result()
                    pending.popleft()
        finally:  # An interruption keeps what was estimated before it.
            while pending:
                yield pending.popleft().result()


def _finish(manifest: Manifest, feed: Feed, map_path: Path | None) -> Results:
    """Write what describes the whole log."""
    output, results = manifest.folder, Results(manifest, feed.scans)
    poses = scan_poses(results, [scan.time for scan in feed.scans])
    folder.write_text(output / folder.POSES, poses_table(poses))
    folder.write_text(output / folder.OBJECTS, objects_table(results))
    if map_path:
        # A map in the folder goes by its name, and is deleted with the results that it came from.
        place, maps = map_path.resolve(), manifest.header["maps"]
        key = place.name if place.parent == output.resolve() else str(place)
        if not (map_path.is_file() and maps.get(key) == signature(map_path)):
            write_map(map_path, static_map(results).points)
            maps[key] = signature(map_path)
    manifest.header["inputs"] = _all_inputs(feed)
    manifest.save()
    return results
