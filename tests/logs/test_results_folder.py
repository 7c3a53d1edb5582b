"""A folder of results never loses a user's file, never holds a stale one, and resumes exactly."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from known_logs import AHEAD, contents, spflow, street, unpack_version1, write_log

from spflow_jax import SpflowError
from spflow_jax.io.folders import FileScan
from spflow_jax.logs import run
from spflow_jax.logs.estimation import estimate_log

TABLES = {"poses.txt", "objects.csv"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def fresh(drive, **options):
    """What a first run writes."""
    folder = drive.parent / "fresh"
    shutil.rmtree(folder, ignore_errors=True)
    estimate_log(drive, folder, **options)
    return contents(folder)


def nudge(path):
    np.save(path, np.load(path) + np.float32(0.001))


def test_a_second_run_touches_nothing_even_after_the_log_has_moved(drive, out, oracle):
    [first] = estimate_log(drive, out, map=out / "map.ply")
    assert set(contents(out)) == {f"{index}.npz" for index in range(11)} | TABLES | {"map.ply"}
    dates = {name: (out / name).stat().st_mtime_ns for name in contents(out)}
    [second] = estimate_log(drive.rename(drive.with_name("moved")), out, map=out / "map.ply")
    assert (first.written, first.kept, second.written, second.kept) == (11, 0, 0, 11)
    assert oracle.made == list(range(11)) and not second.notes
    assert dates == {name: (out / name).stat().st_mtime_ns for name in contents(out)}


@pytest.mark.parametrize("kind", ["npz", "csv", "compact"])
def test_an_interrupted_log_resumes_to_the_same_bytes(drive, out, oracle, kind):
    oracle.stop_at = 5
    assert spflow("estimate", drive, "-o", out, "--format", kind) == 130
    assert len(contents(out)) == 5
    (out / ".5.77.partial.npz").write_text("what a killed run leaves")
    with (out / ".spflow/manifest.jsonl").open("a") as manifest:
        manifest.write('{"number": 5, "sour')
    oracle.stop_at = None
    assert spflow("estimate", drive, "-o", out, "--format", kind) == 0
    assert oracle.made == list(range(11))
    assert contents(out) == fresh(drive, format=kind)


def test_only_lost_and_damaged_files_are_made_again(drive, out, oracle):
    estimate_log(drive, out)
    whole, oracle.made = contents(out), []
    for name in ("0.npz", "7.npz", "poses.txt"):
        (out / name).unlink()
    (out / "3.npz").write_bytes(whole["3.npz"][:999])
    (out / "4.npz").write_bytes(whole["9.npz"])
    (out / ".spflow/bookmarks/6.json").write_text("{")
    estimate_log(drive, out)
    assert oracle.made == [0, 3, 4, 6, 7] and contents(out) == whole
    assert estimate_log(drive, out)[0].written == 0


CHANGES = {
    "a scan changes": (lambda drive: nudge(drive / "8.npy"), 8 - AHEAD - 1),
    "a scan is removed": (lambda drive: (drive / "8.npy").unlink(), 8 - AHEAD - 1),
    "a scan is damaged": (lambda drive: (drive / "8.npy").write_text("?"), 8 - AHEAD - 1),
    "the last scan is removed": (lambda drive: (drive / "11.npy").unlink(), 11 - AHEAD - 1),
    "the first scan is damaged": (lambda drive: (drive / "0.npy").write_text("?"), 1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_and_its_undoing_each_give_what_a_first_run_would(drive, out, oracle, change):
    apply, first_stale = CHANGES[change]
    estimate_log(drive, out, map=out / "map.ply")
    scans, oracle.made = contents(drive), []
    apply(drive)
    estimate_log(drive, out)
    assert oracle.made[0] == first_stale
    assert contents(out) == fresh(drive)  # The map of the old results has gone too.
    assert estimate_log(drive, out)[0].written == 0
    for name, content in scans.items():
        (drive / name).write_bytes(content)
    estimate_log(drive, out)
    assert contents(out) == fresh(drive)


def test_an_interrupted_update_leaves_nothing_of_the_old_results(drive, out, oracle):
    estimate_log(drive, out)
    nudge(drive / "5.npy")
    oracle.stop_at = 4
    assert spflow("estimate", drive, "-o", out) == 130
    assert contents(out).keys() == {f"{index}.npz" for index in range(4)}


def test_a_scan_that_failed_for_a_passing_cause_is_tried_again(drive, out, oracle, monkeypatch):
    def flaky(scan, read=FileScan.read):
        if scan.name == "6":
            raise OSError("Stale file handle")
        return read(scan)

    with monkeypatch.context() as patch:
        patch.setattr(FileScan, "read", flaky)
        assert estimate_log(drive, out)[0].skipped == {"6.npy": "Stale file handle"}
    assert not estimate_log(drive, out)[0].skipped
    assert contents(out) == fresh(drive)


@pytest.mark.parametrize("options", [{"format": "ply"}, {"scale": 2.0}, {"method": "zero"}, {"dt": 0.101}])
def test_other_options_replace_every_result(drive, out, oracle, options):
    estimate_log(drive, out)
    assert estimate_log(drive, out, **options)[0].written == 11
    assert contents(out) == fresh(drive, **options)


def test_editing_a_plug_in_replaces_its_results(drive, out, oracle, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for factor, written in ((0, 11), (0, 0), (1, 11)):
        (tmp_path / "edited.py").write_text(f"def flow(source, target):\n return {factor} * source.points")
        assert estimate_log(drive, out, "edited.flow")[0].written == written


def test_a_method_that_cannot_be_recognised_later_is_refused(drive, out):
    with pytest.raises(SpflowError, match="import path"):
        estimate_log(drive, out, lambda source, target: 0 * source.points)


def test_a_damaged_manifest_costs_only_time_and_a_newer_one_is_refused(drive, out, oracle):
    estimate_log(drive, out)
    before = contents(out)
    (out / ".spflow/manifest.jsonl").write_bytes(b"\xff\x00\xfe")
    assert estimate_log(drive, out)[0].written == 11 and contents(out) == before
    (out / ".spflow/manifest.jsonl").write_text('{"version": 99}')
    with pytest.raises(SpflowError, match="newer spflow-jax"):
        estimate_log(drive, out)


def test_a_shorter_log_with_the_same_names_leaves_no_mixture(drive, out, oracle, tmp_path):
    other = write_log(tmp_path / "other", street()[:4])
    nudge(other / "0.npy")
    estimate_log(drive, out)
    estimate_log(other, out)
    assert contents(out) == fresh(other)


def test_results_of_the_first_release_are_replaced_whole(tmp_path):
    unpack_version1(tmp_path)
    (tmp_path / "drive/2.npy").unlink()
    assert spflow("estimate", tmp_path / "drive", "-o", tmp_path / "flows") == 0
    assert set(contents(tmp_path / "flows")) == {"0.npz"} | TABLES
    assert "velocity" in np.load(tmp_path / "flows/0.npz")
    assert not list((tmp_path / "flows/.spflow").glob("*.json"))


@pytest.mark.parametrize("name", ["3.npz", "poses.txt", "objects.csv", "map.ply"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_a_users_file_with_an_outputs_name_stops_the_run(drive, out, oracle, name, after_a_run):
    out.mkdir()
    if after_a_run:
        estimate_log(drive, out, map=out / "map.ply")
        nudge(drive / "0.npy")
    with (out / name).open("wb") as file:
        np.savez(file, points=np.eye(3), flow=np.eye(3))
    before = sorted(out.iterdir()), contents(out)
    with pytest.raises(SpflowError, match=f"{name} exists, and spflow did not write it"):
        estimate_log(drive, out, map=out / "map.ply")
    assert (sorted(out.iterdir()), contents(out)) == before


def test_other_files_in_the_folder_are_left_alone(drive, out, oracle):
    assert spflow("estimate", drive / "0.npy", drive / "1.npy", "-o", out / "pair.npz") == 0
    np.savez(out / "scan.npz", points=np.eye(3))
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    [report] = estimate_log(drive, out)
    assert before.items() <= contents(out).items() and "pair.npz" in str(report)


def test_a_run_that_cannot_start_keeps_the_old_results(drive, out, oracle):
    estimate_log(drive, out)
    before = contents(out)
    with pytest.raises(SpflowError, match="one of the inputs"):
        estimate_log(drive, out, poses=out / "poses.txt")
    for path in sorted(drive.iterdir())[1:]:
        path.write_text("?")
    with pytest.raises(SpflowError, match="no two good scans"):
        estimate_log(drive, out)
    assert contents(out) == before


def test_results_inside_a_log_are_not_taken_for_scans(drive, oracle):
    assert spflow("estimate", drive / "0.npy", drive / "1.npy", "-o", drive / "12.npz") == 0
    for written in (11, 0):
        assert estimate_log(drive, drive / "flows", map=drive / "map2.ply")[0].written == written


def test_a_full_disk_stops_the_run_and_the_next_one_finishes(drive, out, oracle, monkeypatch):
    def write(path, *content, real=run.write_flow):
        if path.name == "4.npz":
            raise OSError(28, "No space left on device")
        real(path, *content)

    with monkeypatch.context() as patch:
        patch.setattr(run, "write_flow", write)
        assert spflow("estimate", drive, "-o", out) == 1
    assert estimate_log(drive, out)[0].kept == 4
    assert contents(out) == fresh(drive)


def test_two_runs_into_one_folder_take_turns(drive, out, oracle):
    with ThreadPoolExecutor(2) as pool:
        reports = [report for [report] in pool.map(lambda _: estimate_log(drive, out), range(2))]
    assert sorted(report.written for report in reports) == [0, 11]


def test_the_folder_is_listed_as_often_for_a_long_log_as_for_a_short_one(tmp_path, oracle, monkeypatch):
    listed = []
    for name in ("glob", "iterdir"):
        real = getattr(Path, name)
        monkeypatch.setattr(Path, name, lambda *words, real=real: listed.append(1) or real(*words))

    def listings(count):
        listed.clear()
        estimate_log(write_log(tmp_path / f"log{count}", street()[:count]), tmp_path / f"out{count}")
        return len(listed)

    assert 0 < listings(3) == listings(12)
