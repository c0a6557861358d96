"""The linear probe's scores, on vectors whose groups are known."""

import numpy as np

from trainready._stages.semantic.probe import accuracy_of, change_in, score_source
from trainready._stages.semantic.space import NONE, Space


def scores(splits, groups, labels, signal=0.0):
    """A group's vectors are all but equal. `signal` is how much they say of the label."""
    chance = np.random.default_rng(0)
    vectors = chance.normal(size=(len(groups), 128))[groups] + 0.1 * chance.normal(size=(len(groups), 128))
    vectors[:, 0] += signal * labels
    space = Space(len(groups), lambda: [(np.arange(len(groups)), vectors)])
    return score_source(space, labels, splits, splits == 1, groups, ["train", "test"], ["a", "b", "c"])


def test_labels_that_only_a_leak_gives_away_score_at_chance_when_groups_are_kept_apart():
    groups = np.arange(400) % 100
    found = scores(np.arange(400) // 300, groups, groups % 2)
    assert found.given.value > 0.95
    assert found.honest.interval[0] < 0.5 < found.honest.interval[1]
    assert [(each.split, each.images, each.leaked) for each in found.splits] == [("test", 100, 100)]


def test_the_honest_score_learns_from_the_other_groups_even_if_every_group_leaks():
    groups = np.arange(400) % 100
    assert scores(np.arange(400) // 300, groups, groups % 2, signal=12).honest.value > 0.95


def test_without_a_leak_both_scores_are_one_and_a_class_that_train_lacks_is_missed():
    rows = np.arange(300)
    found = scores(rows // 200, rows, np.where(rows < 290, rows % 2, 2), signal=12)
    assert found.given == found.honest and found.honest.value == 0.9
    assert [(each.name, each.right / each.images) for each in found.recalls] == [("c", 0), ("a", 1), ("b", 1)]
    assert [(each.label, each.guess, each.images) for each in found.mistakes] == [("c", "b", 10)]


def test_without_labelled_evaluation_images_train_is_scored_in_folds():
    rows = np.arange(300)
    found = scores(rows // 200, rows, np.where(rows < 200, rows % 2, NONE))
    assert found.given is None and found.splits == []
    assert found.honest.images == 200 and found.honest.value < 0.65


def test_there_is_no_score_where_each_class_is_one_group():
    groups = np.arange(40) % 2
    assert scores(np.zeros(40, int), groups, groups) is None


def test_an_interval_is_as_wide_as_the_groups_make_it():
    is_right = np.arange(100) < 80
    alone = accuracy_of(is_right, np.arange(100)).interval
    assert np.allclose(alone, (0.711, 0.867), atol=0.002)
    assert np.allclose(accuracy_of(np.tile(is_right, 8), np.tile(np.arange(100), 8)).interval, alone)
    assert accuracy_of(np.ones(80, bool), np.arange(80) // 8).interval[0] < 0.75


def test_a_change_is_judged_image_by_image():
    before = np.arange(400) < 200
    change = change_in(before, np.arange(400) < 212, np.arange(400))
    assert change.value == 0.03 and 0 < change.interval[0] < 0.03
