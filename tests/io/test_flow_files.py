import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from known_logs import contents, street, true_result, unpack_version1

from spflow_jax import SpflowError
from spflow_jax.io.flows import is_ours, read_flow, write_flow
from spflow_jax.io.maps import write_map

KINDS = {"npz": "flow.npz", "ply": "flow.ply", "csv": "flow.csv", "compact": "flow.npz"}


def example(**options):
    """A source with a row that has no return, and its result."""
    sweep, later = street(2, **options)
    result, source = true_result(sweep, later), sweep.cloud._replace(points=sweep.cloud.points.copy())
    source.points[7] = result.flow[7] = result.residual_flow[7] = result.velocity[7] = np.nan
    result.object_id[7] = -1
    if result.deskewed is not None:
        result.deskewed = np.where(np.isnan(source.points), np.nan, result.deskewed)
    result.confidence = np.random.default_rng(0).uniform(0, 1, len(result.flow)).astype(np.float32)
    return source, result


@pytest.mark.parametrize("kind", ["npz", "ply", "csv"])
def test_a_whole_file_gives_back_every_row(tmp_path, kind):
    source, result = example(rolling_shutter=True)
    write_flow(tmp_path / KINDS[kind], source, result)
    fields = read_flow(tmp_path / KINDS[kind], source)
    assert is_ours(tmp_path / KINDS[kind]) and ("ego_motion" in fields) == (kind != "csv")
    for name in {*fields, "velocity", "deskewed"} - {"points", "format_version", "objects"}:
        np.testing.assert_allclose(fields[name], getattr(result, name), rtol=1e-6)
    if kind == "npz":
        np.testing.assert_array_equal(fields["objects"]["centre"], [box.centre for box in result.objects])


@pytest.mark.parametrize("options", [{}, {"rolling_shutter": True, "yaw_acceleration": 300}])
def test_the_compact_form_is_a_tenth_of_the_scan_and_keeps_a_millimetre(tmp_path, options):
    source, result = example(beams=32, columns=1000, **options)
    write_flow(tmp_path / "flow.npz", source, result, "compact")
    assert is_ours(tmp_path / "flow.npz")
    assert (tmp_path / "flow.npz").stat().st_size < 0.1 * 16 * len(source.points)
    fields = read_flow(tmp_path / "flow.npz", source)
    for name in ("flow", "residual_flow", "deskewed")[: 3 if options else 2]:
        errors = np.linalg.norm(fields[name] - getattr(result, name), axis=1)
        assert np.flatnonzero(~(errors < 0.001)).tolist() == [7] and np.isnan(fields[name][7]).all()
    for name in ("moving", "ground", "object_id", "ego_motion"):
        np.testing.assert_array_equal(fields[name], getattr(result, name))
    np.testing.assert_allclose(fields["confidence"], result.confidence, atol=0.0251)


@pytest.mark.parametrize(("scale", "origin"), [(1.0, 4e6), (0.001, 0.0), (1000.0, 0.0)])
def test_the_compact_form_keeps_a_millimetre_of_any_flow_in_any_frame(tmp_path, scale, origin):
    source, result = example()
    source = source._replace(points=source.points.astype(float) / scale + origin)
    result.flow = (result.flow + np.random.default_rng(0).normal(0, 30, result.flow.shape)) / scale
    write_flow(tmp_path / "flow.npz", source, result, "compact", scale)
    errors = np.linalg.norm(read_flow(tmp_path / "flow.npz", source)["flow"] - result.flow, axis=1)
    assert np.nanmax(errors) * scale < 0.001


@pytest.mark.parametrize("kind", KINDS)
def test_flow_is_refused_for_another_scan_or_when_cut_short(tmp_path, kind):
    (source, result), path = example(), tmp_path / KINDS[kind]
    write_flow(path, source, result, kind)
    with pytest.raises(SpflowError, match="another source"):
        read_flow(path, source.points[::-1])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SpflowError, match=r"cut short|another source"):
        read_flow(path, source)


def test_compact_flow_asks_for_its_scan(tmp_path):
    write_flow(tmp_path / "flow.npz", *example(), "compact")
    with pytest.raises(SpflowError, match="Give its scan"):
        read_flow(tmp_path / "flow.npz")


def test_files_of_the_first_release_open_whole_and_are_recognised(tmp_path):
    unpack_version1(tmp_path)
    stored = dict(np.load(tmp_path / "flows/0.npz"))
    for name, count in (("flows/0.npz", 11), ("flow.ply", 11), ("flow.csv", 7)):
        fields = read_flow(tmp_path / name, tmp_path / "drive/0.npy")
        assert is_ours(tmp_path / name) and len(fields) == count
        for field, values in fields.items():
            np.testing.assert_allclose(values, stored[field], rtol=1e-6)
    assert is_ours(tmp_path / "flow.html")


USERS_FILES = {
    "scan.csv": b"x,y,z\n1,2,3\n",
    "labelled.csv": b"x,y,z,flow_x,flow_y,flow_z\n1,2,3,0,0,0\n",
    "scan.ply": b"ply\nformat ascii 1.0\ncomment format_version 1\nelement vertex 0\nend_header\n",
    "broken.npz": b"PK\x03\x04",
    "map.pcd": b"# .PCD v0.7\n",
}


@pytest.mark.parametrize("name", USERS_FILES)
def test_a_users_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_bytes(USERS_FILES[name])
    with pytest.raises(SpflowError, match="did not write it"):
        write_map(tmp_path / name, np.eye(3)) if name == "map.pcd" else write_flow(
            tmp_path / name, *example()
        )
    assert contents(tmp_path) == {name: USERS_FILES[name]}


def test_a_flow_file_that_the_user_has_added_to_is_the_users(tmp_path):
    write_flow(tmp_path / "flow.npz", *example())
    np.savez(tmp_path / "labelled.npz", **np.load(tmp_path / "flow.npz"), labels=np.ones(3))
    assert not is_ours(tmp_path / "labelled.npz")


@pytest.mark.parametrize("name", ["map.ply", "map.pcd", "map.las", "map.laz"])
def test_a_map_replaces_an_empty_file_or_an_earlier_map(tmp_path, name):
    (tmp_path / name).touch()
    for points in (np.eye(3), np.zeros((0, 3))):
        write_map(tmp_path / name, points)
        assert is_ours(tmp_path / name)


def test_a_failed_write_leaves_the_old_output_whole(tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    write_flow(tmp_path / "flow.npz", *example())
    before = contents(tmp_path)
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_flow(tmp_path / "flow.npz", *example())
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["huge.npy", "huge.npz"])
def test_a_small_file_that_promises_huge_flow_is_refused_before_it_is_loaded(tmp_path, name):
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (30_000_000, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.write(tmp_path / "huge.npy", "flow.npy")
    tracemalloc.start()
    try:
        with pytest.raises(SpflowError, match="the limit"):
            read_flow(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_bytes_give_flow_or_our_own_error(tmp_path, kind):
    (source, result), path, rng = (
        example(beams=4, columns=20),
        tmp_path / KINDS[kind],
        np.random.default_rng(0),
    )
    write_flow(path, source, result, kind)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(200):
        damaged = whole.copy()
        damaged[rng.integers(0, len(whole), 2)] = rng.integers(0, 256, 2)
        path.write_bytes(damaged.tobytes())
        with suppress(SpflowError):
            assert read_flow(path, source)["flow"].shape == result.flow.shape
