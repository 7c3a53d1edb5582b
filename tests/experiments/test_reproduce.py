from importlib import import_module

import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image
from raw_files import cloud, write_corresponding

from spflow_jax.evaluation.scoring import evaluate
from spflow_jax.methods import estimation as methods
from tfds_builders import DatasetConfig, load

SHIFT = np.array([0.5, 0, 0], np.float32)


@pytest.fixture
def reproduce(monkeypatch, pytestconfig):
    """Imports a module of the scripts, which are not installed."""
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    return lambda name: import_module(f"experiments.reproduce.{name}")


@pytest.fixture
def shifted(tmp_path):
    """KITTI_o with one pair that moves as a whole."""
    points = cloud(0, 2048)
    np.savez(tmp_path / "000000.npz", pos1=points, pos2=points + SHIFT, gt=0 * points + SHIFT)
    return tmp_path


def cells(table):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if "|" in line]
    return {row[0]: row[1:] for row in rows[2:]}


def stand_in(monkeypatch, flows):
    """Methods by name or checkpoint, each of which predicts one constant."""

    def load_method(name, checkpoint=None, axes=None):
        return lambda source, target: 0 * source.points + flows[checkpoint or name]

    monkeypatch.setattr(methods, "load_method", load_method)
    return load_method


def test_table_1_puts_each_published_figure_beside_its_method(reproduce, tmp_path, monkeypatch, capsys):
    write_corresponding(tmp_path / "val/0", -cloud(0), -cloud(0) - SHIFT)
    tables, names = reproduce("tables"), ("zero", "icp", "fgr", "cpd", "plga")
    monkeypatch.setattr(
        tables, "load_method", stand_in(monkeypatch, {n: i / 5 * SHIFT for i, n in enumerate(names)})
    )
    assert reproduce("__main__").main(["table1", "--raw", str(tmp_path), "-o", str(tmp_path / "t.md")]) == 0
    table = (tmp_path / "t.md").read_text()
    assert table.startswith(capsys.readouterr().out)
    assert [" ".join(cells(table)[name][:2]) for name in names] == [
        "- 0.500", "0.406 0.400", "0.402 0.300", "0.489 0.200", "0.338 0.100"
    ]  # fmt: skip
    assert "1 of 3,824 pairs" in table
    assert "do not compare" in table


def test_a_checkpoint_is_scored_beside_the_published_network(reproduce, shifted, monkeypatch, capsys):
    stand_in(monkeypatch, {"run": 0.85 * SHIFT})
    words = ["kitti_o", "--raw", str(shifted), "--checkpoint", "run", "-o", str(shifted / "t.md")]
    assert reproduce("__main__").main(words) == 0
    table = cells(capsys.readouterr().out)
    assert table["Self-Point-Flow, published"] == ["0.105", "41.7", "72.5", "50.1"]
    assert table["This checkpoint"] == ["0.075", "0.0", "100.0", "100.0"]


def test_the_ablation_finds_what_it_must_on_a_plain_shift(reproduce, shifted):
    dataset = load(DatasetConfig("kitti_o", str(shifted)))
    table = cells(reproduce("ablation").label_ablation(dataset, lambda s, t: 0 * s.points + SHIFT))
    epe = {name: float(row[1]) for name, row in table.items()}
    assert epe["Pre-warped by the network"] == epe["Pre-warped by the true flow (the floor)"] == 0
    assert epe["The rigid refiner, pre-warped by the true flow"] < 0.01
    assert epe["Transport by position and normal"] < epe["Nearest by position"]
    assert epe["Pre-warped by its own labels, pass 4"] < epe["Walk of 5 steps (PLGA)"]


@pytest.mark.parametrize(
    ("view", "forward_on_page"),
    [((0, 30), (0, 0.5)), ((0, 90), (0, 1)), ((90, 30), (1, 0)), ((180, 30), (0, -0.5))],
)
def test_right_points_are_green_where_warped_and_wrong_ones_red_where_they_belong(
    reproduce, shifted, view, forward_on_page
):
    figures, dataset = reproduce("figures"), load(DatasetConfig("kitti_o", str(shifted)))
    guesses = {
        "right": lambda s, t: 0 * s.points + 1.1 * SHIFT,
        "wrong": lambda s, t: 0 * s.points - 9 * SHIFT,
    }
    plots = figures.prediction_figure([figures.Half(dataset, guesses)], figures.View(*view)).axes
    for plot, color, forward in zip(
        plots[1:], (figures.RIGHT_COLOR, figures.WRONG_COLOR), (0.55, 0.5), strict=True
    ):
        dots = plot.collections[0]
        colors, places = np.array(list(map(to_hex, dots.get_facecolors()))), np.array(dots.get_offsets())
        assert set(colors) == {figures.SOURCE_COLOR, color}
        assert places[colors == color].mean(0) - places[colors != color].mean(0) == pytest.approx(
            forward * np.array(forward_on_page), abs=1e-4
        )


@pytest.mark.parametrize(
    ("words", "green", "red"),
    [
        (["labels", "--checkpoint", "good"], True, False),
        (["predictions", "--checkpoint", "bad"], False, True),
        (["losses", "--checkpoint", "good", "--chamfer", "bad"], True, True),
    ],
)
def test_each_figure_is_written_in_its_colours(reproduce, shifted, monkeypatch, words, green, red):
    stand_in(monkeypatch, {"good": SHIFT, "bad": -SHIFT})
    path = shifted / "figure.png"
    assert reproduce("__main__").main([*words, "kitti_o", "--raw", str(shifted), "-o", str(path)]) == 0
    r, g, b = np.asarray(Image.open(path).convert("RGB"), int)[:-40].T  # Without the legend.
    assert ((g - np.maximum(r, b) > 60).any(), (r - np.maximum(g, b) > 60).any()) == (green, red)


def test_a_figure_has_a_kitti_half_with_its_own_scenes_and_network(reproduce, shifted, monkeypatch):
    for scene in range(5):
        write_corresponding(shifted / f"val/{scene}", -cloud(scene), -cloud(scene) - SHIFT)
    stand_in(monkeypatch, {"good": SHIFT, "bad": -SHIFT})
    figures, drawn = reproduce("figures"), []
    save = figures.save_figure
    monkeypatch.setattr(
        figures, "save_figure", lambda figure, path: (drawn.append(figure), save(figure, path))
    )
    words = ["predictions", "ft3d_s", "--raw", str(shifted), "--scene", "4", "--checkpoint", "good"]
    words += ["--kitti", "kitti_o", str(shifted), "--kitti-checkpoint", "bad", "-o", str(shifted / "f.pdf")]
    assert reproduce("__main__").main(words) == 0
    assert [plot.get_xlabel() for plot in drawn[0].axes] == [
        "ft3d_s 4", "EPE 0.000 m, AR 100%", "kitti_o 000000", "EPE 1.000 m, AR 0%"
    ]  # fmt: skip
    pdf = (shifted / "f.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Subtype /Image" not in pdf and b"/Type3" not in pdf and b"/FontFile2" in pdf


def test_kitti_labels_follow_the_kitti_recipe(reproduce, shifted):
    recipe = reproduce("labelling").paper_recipe(load(DatasetConfig("kitti_o", str(shifted))))
    assert (recipe.walk.steps, recipe.cost.color_weight) == ("infinite", 0)


@pytest.mark.parametrize("name", ["result.md", "result.png", "result.pdf", "result.svg"])
def test_only_its_own_results_are_replaced(reproduce, shifted, monkeypatch, name):
    stand_in(monkeypatch, {"run": SHIFT})
    words = ["kitti_o"] if name.endswith(".md") else ["predictions", "kitti_o"]
    words += ["--raw", str(shifted), "--checkpoint", "run", "-o", str(shifted / name)]
    assert [reproduce("__main__").main(words) for _ in range(2)] == [0, 0]
    (shifted / name).write_text("my own")
    assert reproduce("__main__").main(words) == 1
    assert (shifted / name).read_text() == "my own"


def test_plga_is_within_3_cm_of_the_authors_code(real_data):
    scores = evaluate(methods.load_method("plga"), load(DatasetConfig("ft3d_s", str(real_data / "ft3d_s"))))
    assert scores.epe == pytest.approx(0.451, abs=0.03)
