import json
import shutil
import sys
from collections import Counter

import numpy as np
import pytest
from known_logs import Oracle, spflow, street, true_result, unpack_version1, write_log
from PIL import Image, ImageSequence

from spflow_jax import SpflowError
from spflow_jax.data.synthetic import make_scene
from spflow_jax.io.flows import flow_fields, is_ours, write_flow
from spflow_jax.logs import replay, run
from spflow_jax.logs.estimation import estimate_log
from spflow_jax.viz import save_flow_picture, scene
from spflow_jax.viz.view import make_view

SOURCE, TARGET, FLOW = make_scene(0, "shapes", 1500)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
BLUE = (0x1F, 0x6F, 0xE0)
MARKUP = "<img src=x onerror=alert(1)> & $title <!--"


def count_pixels(image, color):
    return (np.abs(np.asarray(image.convert("RGB")).astype(int) - color).max(axis=-1) < 40).sum()


def mover_pixels(image):
    """Where the scale of speed shows, above the legend: neither grey nor the sensor's or source's blue."""
    red, green, blue = np.asarray(image.convert("RGB")).astype(int)[: -image.height // 8].T
    return np.argwhere((red > green + 40) | ((blue > green + 80) & (red > green)))


@pytest.fixture
def scans(tmp_path):
    np.save(tmp_path / "a.npy", SOURCE.points)
    np.save(tmp_path / "b.npy", TARGET.points)
    return [tmp_path / "a.npy", tmp_path / "b.npy"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The true results of a log whose own name and whose scans' names look like markup."""
    folder = tmp_path_factory.mktemp("results")
    for path in list(write_log(folder / MARKUP, street()).iterdir()):
        path.rename(path.with_name(f"<b>{path.name}"))
    oracle = Oracle(street())
    oracle.poor = (6,)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "track_log", oracle)
        estimate_log(folder / MARKUP, folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def tab(browser):
    """A browser's tab with no network, which must ask for nothing but its page and raise no error."""
    tab, requests, errors = browser.new_page(offline=True, viewport={"width": 1000, "height": 600}), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    yield tab
    assert requests == [tab.url] and not errors
    tab.close()


def canvas(tab, tmp_path):
    tab.locator("canvas").screenshot(path=tmp_path / "shot.png")
    return Image.open(tmp_path / "shot.png").convert("RGB")


def test_show_draws_the_same_picture_from_stored_and_fresh_flow(scans, tmp_path):
    stored, fresh, flow = (tmp_path / name for name in ("stored.png", "fresh.png", "flow.npz"))
    assert spflow("estimate", *scans, "-o", flow) == 0
    assert spflow("show", *scans, "--flow", flow, "-o", stored) == 0
    assert spflow("show", *scans, "-o", fresh) == 0
    np.testing.assert_array_equal(Image.open(stored), Image.open(fresh))
    assert count_pixels(Image.open(stored), BLUE) > 2000


@pytest.mark.parametrize("name", ["flows/0.npz", "flow.ply", "flow.csv"])
def test_flow_of_the_first_release_is_drawn_over_its_page(tmp_path, monkeypatch, name):
    unpack_version1(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert spflow("show", "drive/0.npy", "drive/1.npy", "--flow", name, "-o", "flow.html") == 0
    assert '"name":"Movers"' in (tmp_path / "flow.html").read_text("utf-8")


def test_show_refuses_flow_that_does_not_fit_and_clouds_past_the_limit(scans, tmp_path, capsys):
    np.savez(tmp_path / "other.npz", flow=FLOW, points=TARGET.points)
    np.save(tmp_path / "short.npy", FLOW[:-1])
    np.savez(tmp_path / "newer.npz", flow=FLOW, format_version=99)
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.float32, (6_000_000, 3))
    for source, name, cause in (
        (scans[0], "other.npz", "another source"),
        (scans[0], "short.npy", "(1499, 3)"),
        (scans[0], "newer.npz", "newer spflow"),
        (scans[0], "huge.npy", "the limit"),
        (tmp_path / "huge.npy", "short.npy", "the limit"),
    ):
        assert spflow("show", source, scans[1], "--flow", tmp_path / name, "-o", tmp_path / "x.png") == 1
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "x.png").exists()


def test_the_view_is_upright_in_any_frame_and_exact_on_a_map():
    points, flow = np.array([[10.0, 2, 1], [20, -8, 1.5], [np.nan, 0, 0]]), np.tile([1.0, 0, 0], (3, 1))
    for axes, order, signs in (("flu", [0, 1, 2], 1), ("rdf", [1, 2, 0], [-1, -1, 1])):
        given, moves = points[:, order] * signs, flow[:, order] * signs
        view = make_view(given, given, {"flow": moves}, axes=axes)
        assert view.moved.tolist() == [[-5, -4, -0.25], [5, 6, 0.25]]
    given = 1000 * (points[:, [0, 2, 1]] + (5e6 + 0.001, 0, 0))
    view = make_view(given, given, {"flow": 1000 * flow, "up": np.array([0, 1, 0])}, scale=0.001)
    np.testing.assert_allclose(view.moved, [[-4, -5, -0.25], [6, 5, 0.25]], atol=1e-5)


def test_a_pairs_movers_get_boxes_and_speeds_and_its_ground_is_left_out_of_the_comparisons():
    sweep, later = street()[:2]
    result = true_result(sweep, later)
    view = make_view(sweep.cloud.points, later.cloud.points, flow_fields(result))
    [frame] = view.scene.frames
    speeds = {box.id: np.linalg.norm(box.velocity) for box in result.objects}
    assert speeds and {box.id: box.speed for box in frame.boxes} == pytest.approx(speeds, rel=1e-4)
    inside = [
        (np.abs((frame.points - b.centre) @ b.rotation) < b.size / 2 + 1e-3).all(1) for b in frame.boxes
    ]
    assert len(frame.points) == sweep.moving.sum() and np.any(inside, axis=0).all()
    assert len(view.source) == (~sweep.ground).sum()
    assert len(view.target) == pytest.approx((~later.ground).sum(), rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["x.png", "x.html"])
@pytest.mark.parametrize("role", ["moving", "ground", None])
def test_one_point_under_an_awkward_title_is_drawn(tmp_path, name, role):
    point = np.ones((1, 3))
    fields = {"residual_flow": 0 * point, "object_id": np.ones(1, int)}
    fields |= {mask: np.array([mask == role]) for mask in ("moving", "ground")}
    options = {"fields": role and fields, "title": r"$\oops{$"}
    save_flow_picture(tmp_path / name, point, point, 0 * point, 0 * point, **options)
    assert (tmp_path / name).stat().st_size > 5000
    with pytest.raises(SpflowError, match="no finite point"):
        save_flow_picture(tmp_path / name, point, point * np.nan, point)


@pytest.mark.parametrize("name", ["x.html", "x.png", "x.gif", "x.webp", "x.rrd"])
def test_a_picture_replaces_our_own_and_never_the_users(results, tmp_path, capsys, name):
    if name == "x.rrd":
        pytest.importorskip("rerun")
    assert spflow("show", results, "-o", tmp_path / name, "--scans", "3:5") == 0
    assert is_ours(tmp_path / name)
    Image.new("RGB", (9, 9)).save(tmp_path / name, "png")
    before = (tmp_path / name).read_bytes()
    assert spflow("show", results, "-o", tmp_path / name) == 1
    assert "did not write it" in capsys.readouterr().err and (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (".. -o x.html", "such as ../out"),
        (".spflow -o x.html", "spflow estimate LOG"),
        (". -o x.mp4", ".gif"),
        (". -o x.html --scans 50:", "scans 0 to 10"),
        (". -o x.html --method icp", "--method is for two scans"),
        (". -o x.rrd", "spflow-jax[rerun]"),
    ],
)
def test_a_log_that_cannot_be_shown_gets_the_remedy(results, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(results)
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert spflow("show", *words.split()) == 1
    assert cause in capsys.readouterr().err and not list(results.glob("*x.*"))


@pytest.mark.parametrize("name", ["x.gif", "x.webp"])
def test_an_animation_moves_its_movers_at_the_logs_pace(results, tmp_path, name):
    replay.show_log(results, tmp_path / name, scans=slice(0, 6))
    with Image.open(tmp_path / name) as animation:
        frames = [
            (mover_pixels(frame), frame.info["duration"]) for frame in ImageSequence.Iterator(animation)
        ]
    assert [duration for _, duration in frames] == [100] * 6
    assert all(len(pixels) > 200 for pixels, _ in frames)
    assert len({*map(tuple, frames[0][0])} & {*map(tuple, frames[-1][0])}) < 0.5 * len(frames[0][0])


def test_rerun_reads_its_recording_back(results, tmp_path):
    reader = pytest.importorskip("rerun.chunk").RrdReader
    replay.show_log(results, tmp_path / "x.rrd")
    rows = Counter()
    for chunk in reader(tmp_path / "x.rrd").stream().to_chunks():
        rows[chunk.entity_path] += chunk.num_rows
    names = ("static", "movers", "boxes", "velocities", "trails", "sensor")
    assert [rows[f"/world/{name}"] for name in names] == [1, 11, 11, 11, 11, 11]


def test_a_pages_points_are_bounded_however_long_the_log(results, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_MOVER_POINTS", 110)
    monkeypatch.setattr(scene, "_STATIC_POINTS", 3000)
    replay.show_log(results, tmp_path / "x.html")
    text = (tmp_path / "x.html").read_text("utf-8")
    content = json.loads(text.split('type="application/json">')[1].split("</script>")[0])
    assert len(content["views"][0]["clouds"][0]["shades"]) == 4000  # Base64.
    assert {len(frame["cloud"]["shades"]) for frame in content["frames"]} == {16}


def test_a_logs_page_plays_offline_and_keeps_names_as_text(results, tmp_path, tab):
    assert spflow("show", results, "-o", tmp_path / "log.html") == 0
    tab.goto((tmp_path / "log.html").as_uri())
    tab.get_by_text("0.00 s · <b>0").wait_for()
    assert tab.title() == tab.locator("h1").text_content() == MARKUP and not tab.locator("img, b").count()
    start = canvas(tab, tmp_path)
    assert len(mover_pixels(start)) > 200 and count_pixels(start, (140, 140, 140)) > 2000

    tab.get_by_role("button", name="Play").click()
    tab.get_by_text("1.00 s · <b>10").wait_for()
    assert canvas(tab, tmp_path) != start
    tab.get_by_role("slider").fill("6")
    tab.get_by_text("0.60 s · <b>6 · poor fit").wait_for()
    tab.get_by_role("slider").fill("0")
    tab.get_by_text("0.00 s").wait_for()
    assert canvas(tab, tmp_path) == start

    tab.mouse.move(500, 300)
    tab.mouse.down()
    tab.mouse.move(600, 200)
    tab.mouse.up()
    assert canvas(tab, tmp_path) != start
    tab.get_by_role("button", name="From above").click()
    assert canvas(tab, tmp_path) == start


def test_a_pairs_page_switches_its_views(tmp_path, tab):
    sweep, later = street()[:2]
    write_flow(tmp_path / "flow.npz", sweep.cloud, true_result(sweep, later), "compact")
    np.save(tmp_path / "truth.npy", sweep.flow)
    scans = sorted(write_log(tmp_path / "log", [sweep, later]).iterdir())
    options = ("--flow", tmp_path / "flow.npz", "--truth", tmp_path / "truth.npy")
    assert spflow("show", *scans, *options, "-o", tmp_path / "flow.html") == 0
    tab.goto((tmp_path / "flow.html").as_uri())
    assert tab.locator("#views button").count() == 5 and not tab.get_by_role("slider").is_visible()
    assert len(mover_pixels(canvas(tab, tmp_path))) > 200
    tab.get_by_role("button", name="Source + flow and target").click()
    shown = canvas(tab, tmp_path)
    assert count_pixels(shown, BLUE) > 500 and not len(mover_pixels(shown))
