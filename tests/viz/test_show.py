import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from PIL import Image

from spflow_jax import SpflowError
from spflow_jax.cli import main
from spflow_jax.data.synthetic import make_scene
from spflow_jax.viz import save_flow_picture
from spflow_jax.viz.view import make_view

SOURCE, TARGET, FLOW = make_scene(0, "shapes", 1500)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
BLUE = (0x1F, 0x6F, 0xE0)

# Clicks a button as a user would, then leaves what the page holds where --dump-dom shows it.
PROBE = """<script>
addEventListener("load", () => setTimeout(() => {
  const shown = () => flow._fullData.filter(trace => trace.visible === true).map(trace => trace.name);
  const before = shown();
  document.querySelector(".updatemenu-button").dispatchEvent(new MouseEvent("click", {bubbles: true}));
  setTimeout(() => document.body.dataset.report = JSON.stringify({
    before, after: shown(), points: flow._fullData[1].x.length,
    heading: document.querySelector("h1").textContent,
    fetched: performance.getEntriesByType("resource").length,
  }), 500);
}, 500));
</script>"""


def count_pixels(path, color):
    pixels = np.asarray(Image.open(path).convert("RGB")).astype(int)
    return (np.abs(pixels - color).max(axis=-1) < 40).sum()


@pytest.fixture
def scans(tmp_path):
    np.save(tmp_path / "a.npy", SOURCE.points)
    np.save(tmp_path / "b.npy", TARGET.points)
    return [str(tmp_path / "a.npy"), str(tmp_path / "b.npy")]


def test_show_draws_the_same_picture_from_stored_and_fresh_flow(scans, tmp_path):
    stored, fresh, flow = (str(tmp_path / name) for name in ("stored.png", "fresh.png", "flow.npz"))
    assert main(["estimate", *scans, "-o", flow]) == 0
    assert main(["show", *scans, "--flow", flow, "-o", stored]) == 0
    assert main(["show", *scans, "-o", fresh]) == 0
    np.testing.assert_array_equal(Image.open(stored), Image.open(fresh))
    assert count_pixels(stored, BLUE) > 2000


def test_show_refuses_the_flow_of_another_cloud(scans, tmp_path, capsys):
    np.savez(tmp_path / "other.npz", flow=FLOW, points=TARGET.points)
    np.save(tmp_path / "short.npy", FLOW[:-1])
    np.savez(tmp_path / "newer.npz", flow=FLOW, format_version=99)
    for name, cause in (
        ("other.npz", "another source"),
        ("short.npy", "(1499, 3)"),
        ("newer.npz", "newer spflow"),
    ):
        assert main(["show", *scans, "--flow", str(tmp_path / name), "-o", str(tmp_path / "x.png")]) == 1
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "x.png").exists()


def test_the_view_is_upright_in_any_frame_and_exact_on_a_map():
    points, flow = np.array([[10.0, 2, 1], [20, -7, 1.5], [np.nan, 0, 0]]), np.tile([1.0, 0, 0], (3, 1))
    for axes, order, signs in (("flu", [0, 1, 2], 1), ("rdf", [1, 2, 0], [-1, -1, 1])):
        given, moves = points[:, order] * signs, flow[:, order] * signs
        view = make_view(given, given, moves, None, None, axes, "")
        assert sorted(view.moved.tolist()) == [[-2, 11, 1], [7, 21, 1.5]]
    given = points[:, [0, 2, 1]] + (5e6 + 0.001, 0, 0)
    view = make_view(given, given, flow, None, None, None, "")
    assert view.labels == ["z", "x -5000015", "y"]
    np.testing.assert_allclose(np.sort(view.source[:, 1]), [-4.999, 5.001], atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["x.png", "x.html"])
def test_one_still_point_under_an_awkward_title_is_drawn(tmp_path, name):
    point = np.ones((1, 3))
    save_flow_picture(tmp_path / name, point, point, 0 * point, 0 * point, title=r"$\oops{$")
    assert (tmp_path / name).stat().st_size > 5000
    with pytest.raises(SpflowError, match="no finite point"):
        save_flow_picture(tmp_path / name, point, point * np.nan, point)


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
def test_the_page_draws_offline_and_its_buttons_work(tmp_path):
    page, title = tmp_path / "flow.html", "<i>a</i> & {b}.pcd"
    save_flow_picture(page, SOURCE.points, TARGET.points, FLOW, axes="flu", title=title)
    page.write_text(page.read_text("utf-8") + PROBE, "utf-8")
    flags = [
        "--headless",
        "--enable-unsafe-swiftshader",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
        "--disable-background-networking",
        "--disable-component-update",
        "--virtual-time-budget=5000",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'shot.png'}"]
    dom = subprocess.run([CHROMIUM, *flags, page.as_uri()], capture_output=True, text=True, check=True).stdout
    report = json.loads(unescape(re.search(r'data-report="([^"]*)"', dom)[1]))
    assert report == {
        "before": ["flow"],
        "after": ["target", "source"],
        "points": 1500,
        "heading": title,
        "fetched": 0,
    }
    assert count_pixels(tmp_path / "shot.png", BLUE) > 500
