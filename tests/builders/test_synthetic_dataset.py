from dataclasses import replace

import numpy as np
from raw_files import assert_same_rows

from spflow_jax.data.dataset import TeacherLabels
from spflow_jax.data.synthetic import make_scene
from tfds_builders import DatasetConfig, load, splits
from tfds_builders.synthetic import SpflowSynthetic

SMALL = DatasetConfig(scenes=2, scene_points=128)


def test_no_two_splits_share_a_seed():
    found = SpflowSynthetic.find(DatasetConfig(scenes=5000))
    seeds = [entry.name.split("_")[1] for entries in found.values() for entry in entries]
    assert splits(SMALL) == ("train", "validation", "test")
    assert len(set(seeds)) == len(seeds) == 5064


def test_the_default_mixes_both_kinds_with_colour_and_flow():
    dataset = load(SMALL)
    assert (dataset.split, dataset.names) == ("test", ("shapes_2", "street_5"))
    stored, scene = (
        np.hstack([p.source.points, p.source.colors, p.flow])
        for p in (dataset[1], make_scene(5, "street", 128))
    )
    assert_same_rows(stored, scene)


def test_changed_options_rebuild():
    changes = [{}, {"scenes": 3}, {"kind": "street"}, {"scene_points": 64}]
    assert len({load(replace(SMALL, **change), "train").fingerprint for change in changes}) == 4


def test_a_teachers_labels_are_stored_apart_from_true_flow():
    def teacher(source, target):
        return TeacherLabels(np.ones_like(source.points), np.ones(len(source.points)))

    dataset = load(replace(SMALL, teacher="rigid"), "train", teacher)
    pair, labels = dataset.with_teacher_labels(0)
    assert pair.flow is None
    assert (labels.flow == 1).all()
    np.testing.assert_array_equal(dataset[0].flow, load(SMALL, "train")[0].flow)
    assert not load(replace(SMALL, teacher="rigid"), "validation", teacher).has_teacher_labels
