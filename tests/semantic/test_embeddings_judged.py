"""The checks themselves, on vectors whose classes are known."""

import numpy as np
import pytest

from trainready._stages.semantic import space as spaces
from trainready._stages.semantic.biases import find_shortcut, measure_drift
from trainready._stages.semantic.label_noise import score_labels
from trainready._stages.semantic.outliers import OUTLIER_ABOVE, score_outliers
from trainready._stages.semantic.scenes import ScenePairs, gather_scenes
from trainready._stages.semantic.space import NONE, Space


def clusters(classes, each, spread=0.6, dimensions=32, seed=0):
    random = np.random.default_rng(seed)
    labels = np.tile(np.arange(classes, dtype=np.int32), each)
    centres = random.normal(size=(classes, dimensions))
    return (centres[labels] + spread * random.normal(size=(len(labels), dimensions))).astype(np.float16), labels


def blocks_of(vectors):
    return lambda: [(np.arange(len(vectors)), vectors)]


def scored(vectors, labels, groups=None):
    groups = np.arange(len(labels)) if groups is None else groups
    return score_labels(Space(len(vectors), blocks_of(vectors)), labels, groups, groups)


@pytest.mark.parametrize(("classes", "each"), [(2, 100), (5, 40), (150, 10)])
def test_wrong_labels_score_lowest_and_get_the_right_suggestion(classes, each):
    vectors, truth = clusters(classes, each)
    labels, wrong = truth.copy(), np.arange(3, len(truth), 23)
    labels[wrong] = (truth[wrong] + 1) % classes
    found = scored(vectors, labels)
    assert np.flatnonzero(found.is_suspect).tolist() == wrong.tolist()
    assert (found.suggestion[wrong] == truth[wrong]).all()
    assert set(np.argsort(found.score)[: len(wrong)]) == set(wrong)


def test_overlapping_classes_with_right_labels_raise_few_alarms():
    found = scored(*clusters(6, 200, spread=2.2))
    assert found.is_reliable and found.agreement < 0.93
    assert (found.is_suspect).mean() < 0.02


@pytest.mark.parametrize("seed", [0, 1])
def test_hard_images_that_were_given_a_look_alike_class_are_flagged(seed):
    vectors, truth = clusters(8, 125, spread=0.5, seed=seed)
    means = np.stack([vectors[truth == each].mean(axis=0) for each in range(8)])
    likeness = np.random.default_rng(seed).uniform(0, 0.4, 1000)
    vectors, is_wrong = vectors + likeness[:, None] * (means[truth ^ 1] - means[truth]), likeness > 0.3
    found = scored(vectors, np.where(is_wrong, truth ^ 1, truth).astype(np.int32))
    assert 2 * (found.is_suspect & is_wrong).sum() / (found.is_suspect.sum() + is_wrong.sum()) > 0.7
    assert scored(vectors, truth).is_suspect.mean() < 0.01


def test_many_small_classes_with_right_labels_are_not_called_confused():
    found = scored(*clusters(60, 6, spread=2.6, dimensions=100))
    assert found.agreement < 0.9 and not found.is_widespread


def test_the_stated_precision_follows_the_datasets_noise():
    vectors, truth = clusters(6, 200, spread=2.0)
    labels = np.where(np.arange(1200) % 5 == 0, (truth + 1 + np.arange(1200) // 30 % 5) % 6, truth).astype(np.int32)
    noisy = scored(vectors, labels)
    assert abs(noisy.precision - (labels != truth)[noisy.is_suspect].mean()) < 0.15
    assert scored(vectors, truth).precision < 0.35


def test_a_group_does_not_vouch_for_its_own_label_but_a_class_of_one_group_is_still_judged():
    vectors, labels = clusters(4, 40)
    own = vectors[labels == 0].mean(axis=0) + np.random.default_rng(1).normal(size=32)
    vectors = np.concatenate([vectors, own + 0.1 * np.random.default_rng(2).normal(size=(12, 32))])
    labels, rows = np.r_[labels, [1] * 12].astype(np.int32), np.arange(172)
    space = Space(172, blocks_of(vectors))
    assert not score_labels(space, labels, rows, rows).is_suspect.any()
    found = score_labels(space, labels, rows, np.where(labels == 3, 3, rows.clip(max=160)))
    assert np.flatnonzero(found.is_suspect).tolist() == list(range(160, 172))


def test_a_crowd_of_copies_does_not_vouch_for_its_own_wrong_label():
    vectors, labels = clusters(3, 30)
    vectors = np.concatenate([vectors, np.repeat(vectors[:1], 60, axis=0)])
    labels, groups = np.r_[1, labels[1:], [1] * 60].astype(np.int32), np.r_[np.arange(90), [0] * 60]
    assert (scored(vectors, labels, groups).suggestion[groups == 0] == 0).all()


@pytest.mark.parametrize("classes", [2, 10])
def test_labels_that_can_not_be_learnt_are_ranked_and_not_flagged(classes):
    found = scored(*clusters(classes, 400 // classes, spread=12))
    assert not found.is_reliable and np.isfinite(found.score).all()
    assert not found.is_suspect.any()


def test_unlabelled_images_and_tiny_classes_are_not_judged():
    vectors, labels = clusters(3, 20)
    labels[:3], labels[3:5] = NONE, 3
    assert np.isnan(scored(vectors, labels).score).tolist() == [True] * 5 + [False] * 55
    assert scored(vectors, np.full(60, NONE)) is None
    assert scored(vectors, np.zeros(60, np.int32)) is None


def test_one_class_under_two_names_is_a_confusable_pair_and_no_heap_of_suspects():
    vectors, labels = clusters(8, 60)
    labels[(labels == 2) & (np.random.default_rng(1).random(len(labels)) < 0.5)] = 8
    found = scored(vectors, labels)
    assert [{pair.first, pair.second} for pair in found.confusions] == [{2, 8}]
    assert found.is_reliable and not found.is_suspect.any()


def test_foreign_images_are_outliers_but_a_small_class_of_its_own_is_not():
    vectors, labels = clusters(4, 100)
    foreign = 4 * np.random.default_rng(1).normal(size=(4, 32))
    rare = foreign[3] + clusters(1, 8, seed=2)[0]
    vectors, labels = np.concatenate([vectors, foreign[:3], rare]), np.r_[labels, 0, 1, 2, [4] * 8]
    scores = score_outliers(blocks_of(vectors), np.arange(len(labels)), labels)
    assert np.flatnonzero(scores > OUTLIER_ABOVE).tolist() == [400, 401, 402]


def test_drift_is_a_change_of_looks_and_not_of_the_mix_of_classes():
    vectors, labels = clusters(4, 150)
    rows = np.arange(600)
    train, test = rows[:400], rows[(rows >= 400) & (labels < 2)]
    assert not measure_drift(Space(600, blocks_of(vectors)), train, test, labels).is_clear
    vectors[400:] += 0.4
    assert measure_drift(Space(600, blocks_of(vectors)), train, test, labels).is_clear
    assert measure_drift(Space(600, blocks_of(vectors)), train, test[:10], labels) is None


def test_a_shortcut_is_found_for_all_classes_or_for_one_and_never_in_noise():
    random, labels = np.random.default_rng(0), np.arange(400) % 8
    assert find_shortcut(labels + random.normal(0, 0.1, 400), labels).accuracy > 0.8
    assert find_shortcut(np.where(labels == 5, 640, random.integers(100, 900, 400)), labels).classes.tolist() == [5]
    assert find_shortcut(np.zeros(400), labels) is None
    assert not any(find_shortcut(random.normal(size=40), labels[:40] % 2) for _ in range(50))
    assert find_shortcut(random.normal(size=400), (labels == 0).astype(int)) is None


def test_the_search_in_cells_finds_nearly_all_true_neighbours(monkeypatch):
    vectors, _ = clusters(100, 30)
    space, rows = Space(len(vectors), blocks_of(vectors)), np.arange(len(vectors))
    exact = space.nearest(rows, rows, 5)
    monkeypatch.setattr(spaces, "_MOST_SEARCHED_WHOLE", 200)
    monkeypatch.setattr(spaces, "_CELL_SIZE", 60)
    assert (exact.rows[:, 0] == rows).all()
    assert (space.nearest(rows, rows, 5).rows == exact.rows).mean() > 0.98


def test_a_leak_names_a_partner_in_another_split_also_at_the_end_of_a_chain():
    pairs = ScenePairs(np.array([0, 3]), np.array([3, 4]), np.array([0.2, 0.1], np.float32), np.ones(2, bool))
    scenes = gather_scenes(np.array([0, 1, 1, 3, 4, 5]), pairs, np.array([0, 0, 0, 1, 1, 1]), np.ones(6, bool))
    assert scenes.group.tolist() == [0, 1, 1, 0, 0, 5]
    assert scenes.partner.tolist() == [3, 2, 1, 0, 0, NONE]
    assert np.flatnonzero(scenes.is_leak).tolist() == [3, 4]


def test_nothing_leaks_into_the_unlisted_split_or_out_of_it_but_a_chain_may_pass_through():
    pairs = ScenePairs(np.array([0, 2, 1, 3]), np.array([4, 5, 6, 6]), np.zeros(4, np.float32), np.ones(4, bool))
    scenes = gather_scenes(np.arange(7), pairs, np.array([0, 0, 1, 1, 2, 2, 2]), is_listed=np.arange(7) < 4)
    assert np.flatnonzero(scenes.is_leak).tolist() == [3]
    assert scenes.partner[3] == 1
