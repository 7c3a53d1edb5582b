"""Against the public evaluators of Argoverse 2, on seeded frames with every category and speed."""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from spflow_jax.data.argoverse import CATEGORIES
from spflow_jax.data.dataset import Annotation
from spflow_jax.evaluation.class_metrics import ClassTally


@pytest.fixture(scope="module")
def frames():
    rng, frames = np.random.default_rng(0), []
    for count in (300, 3000, 900):
        category = rng.integers(len(CATEGORIES), size=count) * (rng.random(count) < 0.7)
        own = rng.normal(size=(count, 3)) * 10 ** rng.uniform(-3, 0.5, (count, 1)) * (category > 0)[:, None]
        ego, points = rng.normal(size=(count, 3)), rng.uniform(-45, 45, (count, 3))
        close, valid = (np.abs(points[:, :2]) < 35).all(axis=1), rng.random(count) < 0.9
        flow = ego + own + rng.normal(0, count / 5000, (count, 3))
        frames.append(
            SimpleNamespace(
                category=category, own=own, ego=ego, points=points, close=close, valid=valid, flow=flow
            )
        )
    return frames


@pytest.fixture(scope="module")
def ours(frames):
    tally = ClassTally()
    for f in frames:
        tally.add(f.flow, f.ego + f.own, Annotation(f.ego, f.category.astype(np.uint8), f.close & f.valid))
    return tally.scores()


@pytest.mark.filterwarnings("ignore")
def test_three_way_epe_is_that_of_av2(frames, ours):
    official, pandas = pytest.importorskip("av2.evaluation.scene_flow.eval"), pytest.importorskip("pandas")
    assert tuple(official.constants.CATEGORY_TO_INDEX) == CATEGORIES
    tables = []
    for f in frames:
        moving = np.linalg.norm(f.own, axis=1) >= official.constants.SCENE_FLOW_DYNAMIC_THRESHOLD
        breakdown = official.constants.FOREGROUND_BACKGROUND_BREAKDOWN
        results = official.compute_metrics(
            f.flow, moving, f.ego + f.own, f.category, moving, f.close, f.valid, breakdown
        )
        tables.append(pandas.DataFrame({getattr(name, "value", name): v for name, v in results.items()}))
    results = official.results_to_dict(pandas.concat(tables))
    three = [
        results[f"EPE/{kind}/Close"]
        for kind in ("Foreground/Dynamic", "Foreground/Static", "Background/Static")
    ]
    assert [ours.moving_foreground_epe, ours.static_foreground_epe, ours.background_epe] == pytest.approx(
        three
    )
    assert ours.three_way_epe == pytest.approx(np.mean(three))


@pytest.mark.filterwarnings("ignore")
def test_bucket_normalised_epe_is_that_of_its_package(frames, ours, tmp_path, monkeypatch):
    for viewer in ("open3d", "cv2"):  # The package imports them, and scores without them.
        monkeypatch.setitem(sys.modules, viewer, MagicMock())
    official = pytest.importorskip("bucketed_scene_flow_eval.eval")
    groups = import_module("bucketed_scene_flow_eval.datasets.argoverse2.av2_metacategories")
    evaluator = official.BucketedEPEEvaluator(
        dict(enumerate(("BACKGROUND", *CATEGORIES[1:]))),
        output_path=tmp_path,
        meta_class_lookup=groups.BUCKETED_METACATAGORIES,
    )
    for f in frames:
        points = SimpleNamespace(points=f.points[f.valid], shape=f.points[f.valid].shape)
        fields = (field[f.valid] for field in (f.category, f.own, f.flow - f.ego))
        evaluator.eval_frame_results.append(evaluator._build_eval_frame_results(points, *fields))
    results = {name.lower(): pair for name, pair in evaluator.compute_results(save_results=False).items()}
    moving = {name: None if np.isnan(pair[1]) else pair[1] for name, pair in results.items()}
    assert ours.static_epe == pytest.approx({name: pair[0] for name, pair in results.items()})
    assert ours.moving_normalised_epe == pytest.approx(moving)
    assert ours.bucket_normalised_epe == pytest.approx(np.nanmean([pair[1] for pair in results.values()]))


def test_a_worked_example():
    car, walker = CATEGORIES.index("REGULAR_VEHICLE"), CATEGORIES.index("PEDESTRIAN")
    speeds, errors = np.array([0, 0, 1.01, 1.01, 3, 0.1]), np.array([0.01, 0.02, 0.101, 0.303, 1.2, 0.1])
    annotation = Annotation(np.zeros((6, 3)), np.array([0, car, car, car, car, walker]), np.ones(6, bool))
    tally = ClassTally()
    tally.add(np.outer(speeds + errors, [1, 0, 0]), np.outer(speeds, [1, 0, 0]), annotation)
    scores = tally.scores()
    assert scores.three_way_epe == pytest.approx((0.426 + 0.02 + 0.01) / 3)
    assert scores.moving_normalised_epe["car"] == pytest.approx((0.2 + 0.4) / 2)
    assert scores.bucket_normalised_epe == pytest.approx((0.3 + 1) / 2)
