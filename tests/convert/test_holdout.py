"""A holdout, or a fold, gets its share of each class, divides no group, and moves no image once it is cut."""

import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from audit.photos import photos
from builders import write_shard
from convert.converting import convert, dropped, stored, undecided
from hypothesis import given, settings
from hypothesis import strategies as st

from trainready import TrainreadyError
from trainready._engine.run import Run
from trainready._findings import Stop
from trainready._settings.assignments import parse_assignments
from trainready._stages.convert.balance import Strata, choose_sides
from trainready._stages.convert.cut import UNDECIDED, Cut, adopt_released_cut
from trainready._stages.convert.fates import NONE
from trainready._stages.convert.holdout import apply_cut, draw_folds, empty_folds, extend_cut, fold_cut

IMAGES = photos(36, size=(48, 48))


def sides(folder, rows, labels, groups, shares, seed=0, likely=None):
    """The split of each kept image of these, by its number, in a folder that remembers earlier cuts."""
    numbers = [None if group == NONE else int(group) for group in groups[rows]]
    ids, names = list(map(str, rows)), ["train", *shares]
    fates, audited = undecided(
        folder, ids, labels[rows], [0] * len(ids), [[]] * len(ids), numbers, likely=likely, names=names
    )
    cut = Cut(folder, shares, seed, fates.images)
    extend_cut(cut, fates, audited.groups("copy_group"), Strata.of_labels(fates.classes, fates.label))
    apply_cut(cut, fates, audited, keep=())
    cut.remember()
    return {int(row): names[split] for row, split in zip(rows[fates.is_kept], fates.split[fates.is_kept], strict=True)}


def crossed(before, after):
    return [row for row in before.keys() & after.keys() if before[row] != after[row]]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**40), steps=st.lists(st.integers(1, 400), min_size=1, max_size=4), share=st.floats(0.02, 0.45)
)
def test_no_image_crosses_as_images_come_go_and_are_relabelled_and_each_class_keeps_its_share(seed, steps, share):
    rng, shares = np.random.default_rng(seed), {"test": share, "validation": 0.1}
    labels = rng.integers(-1, 7, 2000)
    groups = np.where(rng.random(2000) < 0.2, rng.integers(0, 20, 2000) * 8 + labels + 1, NONE)
    with tempfile.TemporaryDirectory() as folder:
        ever = sides(Path(folder), np.arange(400), labels, groups, shares, seed)
        for name, each in shares.items():
            for label in range(-1, 7):
                taken = [ever[row] == name for row in range(400) if labels[row] == label]
                assert abs(sum(taken) - each * len(taken)) < 1
        absent = set()
        for end in 400 + np.cumsum(steps):
            labels[rng.integers(0, end, 3)] = 0
            rows = rng.permutation(end)[3:]
            now = sides(Path(folder), rows, labels, groups, shares, seed)
            # A group may get a new side while its only old member is away, and that one's return is then a leak.
            assert {groups[row] for row in rows if row not in now} <= absent - {NONE} and not crossed(ever, now)
            absent |= set(np.delete(groups[:end], rows))
            rows = np.array(list(now))
            ever |= now
            assert all(
                len({now[row] for row in rows[groups[rows] == group]}) == 1 for group in set(groups[rows]) - {NONE}
            )
            for label in range(-1, 7):
                taken = [now[row] == "test" for row in rows[labels[rows] == label]]
                assert abs(sum(taken) - share * len(taken)) < 6 + 0.05 * len(taken)


def folds_of(folder, rows, labels, groups, count, seed=0):
    ids = list(map(str, rows))
    fates, _ = undecided(folder, ids, labels[rows], [0] * len(ids), [[]] * len(ids), None)
    cut = fold_cut(folder, count, seed, fates.images)
    folds = draw_folds(cut, fates, groups[rows], Strata.of_labels(fates.classes, fates.label))
    cut.remember()
    return dict(zip(rows.tolist(), folds.tolist(), strict=True))


def divided(side_of, groups):
    """The groups that lie on two sides."""
    found = defaultdict(set)
    for row, side in side_of.items():
        found[groups[row]].add(side)
    return [group for group in found.keys() - {NONE} if len(found[group]) > 1]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**40),
    size=st.integers(1, 60),
    grouped=st.floats(0, 1),
    count=st.integers(2, 7),
    share=st.floats(0.05, 0.4),
)
def test_no_group_is_ever_on_two_sides_of_a_holdout_or_of_a_fold(seed, size, grouped, count, share):
    rng, shares = np.random.default_rng(seed), {"test": share, "validation": 0.15}
    labels = rng.integers(-1, 7, 600)
    groups = np.where(rng.random(600) < grouped, rng.integers(0, 600 // size, 600), NONE)
    with tempfile.TemporaryDirectory() as folder:
        splits, folds = {}, {}
        for end, links in ((300, 0), (450, 0), (600, 6)):
            # A search that runs later, or a new image, joins groups that were cut apart.
            for ours, theirs in rng.integers(0, 600 // size, (links, 2)):
                groups[groups == ours] = theirs
            rows = rng.permutation(end)[5:]
            new_splits = sides(Path(folder), rows, labels, groups, shares, seed)
            new_folds = folds_of(Path(folder), rows, labels, groups, count, seed)
            assert not divided(new_splits, groups) and not divided(new_folds, groups)
            assert not crossed(splits, new_splits) and set(new_folds.values()) <= set(range(count))
            assert links or (len(new_splits) == len(rows) and not crossed(folds, new_folds))
            splits, folds = splits | new_splits, folds | new_folds


def test_folds_share_out_each_class_and_too_few_groups_are_a_stop(tmp_path):
    labels, groups = np.arange(203) % 3, np.where(np.arange(203) < 90, np.arange(203) % 30, NONE)
    folds = folds_of(tmp_path, np.arange(203), labels, groups, 5)
    counts = Counter((fold, labels[row]) for row, fold in folds.items())
    assert len(counts) == 15 and set(counts.values()) <= {13, 14}
    few = np.array(list(folds_of(tmp_path, np.arange(60), labels, np.arange(60) ** 2 // 1200, 5, seed=1).values()))
    [stop] = empty_folds(few, 5, "train")
    assert stop.stops and stop.choices[0].settings == ("folds=3",)


def test_many_classes_of_a_few_groups_each_still_give_the_share(tmp_path):
    rows = np.arange(1200)
    fates, _ = undecided(tmp_path, list(map(str, rows)), rows * 0, [0] * 1200, [[]] * 1200, None)
    strata = Strata.of_labels(list(map(str, range(100))), rows // 12)
    cut = Cut(tmp_path, {"test": 0.1}, 0, fates.images)
    is_taken = choose_sides(cut, cut.sides, fates.is_kept, rows // 4, strata, spares_the_rest=True) == 0
    assert 108 <= is_taken.sum() <= 132 and strata.counts(is_taken).max() == 4


@pytest.mark.parametrize("seed", range(3))
def test_each_class_of_boxes_gives_its_share_though_a_few_images_hold_most_of_them(tmp_path, seed):
    rng = np.random.default_rng(seed)
    fates, _ = undecided(tmp_path, list(map(str, range(400))), [-1] * 400, [0] * 400, [[]] * 400, None)
    boxes = rng.geometric([0.1, 0.5, 0.3], (400, 3)) * (rng.random((400, 3)) < [0.1, 0.8, 0.2])
    rows, classes = (np.repeat(each.ravel(), boxes.ravel()) for each in np.indices(boxes.shape))
    strata, cut = Strata.of("abc", rows, classes, 400), Cut(tmp_path, {"a": 0.1, "b": 0.1}, seed, fates.images)
    chosen = choose_sides(cut, np.full(400, UNDECIDED), fates.is_kept, np.full(400, NONE), strata, True)
    for side in (0, 1):
        assert boxes[chosen == side].sum(axis=0) / boxes.sum(axis=0) == pytest.approx(0.1, abs=0.015)
        assert 32 <= (chosen == side).sum() <= 48


def test_a_new_image_that_links_the_two_sides_takes_the_train_side_out_and_moves_nothing(tmp_path):
    labels, groups = np.zeros(21, int), np.full(21, NONE)
    first = sides(tmp_path, np.arange(20), labels, groups, {"test": 0.3})
    trained, held_out = (next(row for row in first if first[row] == name) for name in ("train", "test"))
    groups[[trained, held_out, 20]] = 0
    second = sides(tmp_path, np.arange(21), labels, groups, {"test": 0.3})
    assert not crossed(first, second) and first.keys() - second.keys() == {trained}
    assert second.get(20, "test") == "test"


def test_likely_copies_stay_together(tmp_path):
    likely = {"flags": [["likely_copy"]] * 40, "copy_group": [row // 4 for row in range(40)]}
    cut = sides(tmp_path, np.arange(40), np.zeros(40, int), np.full(40, NONE), {"test": 0.3}, likely=likely)
    assert list(cut.values()).count("test") == 12 and all(cut[row] == cut[row - row % 4] for row in range(40))


def test_other_shares_move_only_what_they_must_and_another_seed_cuts_anew(tmp_path):
    def cut(shares, seed=0):
        found = sides(tmp_path, np.arange(100), np.zeros(100, int), np.full(100, NONE), shares, seed)
        return {name: {row for row in found if found[row] == name} for name in shares}

    first = cut({"validation": 0.1})["validation"]
    more = cut({"test": 0.1, "validation": 0.3})
    assert first < more["validation"] and [len(rows) for rows in more.values()] == [10, 30]
    fewer = cut({"test": 0.1, "validation": 0.2})
    assert fewer["test"] == more["test"] and fewer["validation"] < more["validation"] and len(fewer["validation"]) == 20
    assert cut({"test": 0.1, "validation": 0.2}, seed=1)["test"] != fewer["test"]
    (tmp_path / "holdout.arrow").write_bytes(b"cut")
    with pytest.raises(TrainreadyError, match=r"holdout\.arrow.* is damaged"):
        cut({"test": 0.1})


def held_out(results):
    return {row["image"]["bytes"] for row in stored(results, "validation")}


@pytest.mark.parametrize("is_released", [False, True])
def test_a_results_folder_keeps_its_cut_when_rows_are_added_before_the_old_ones(tmp_path, is_released):
    data, results = tmp_path / "data", tmp_path / "results"
    write_shard(data / "train.parquet", IMAGES[:18], [0, 1] * 9)
    convert(data, results, holdout={"validation": 1 / 3})
    first = held_out(results)
    if is_released:
        (results / ".trainready/holdout.arrow").unlink()
        adopt_released_cut(Run(results))
    write_shard(data / "train.parquet", [*IMAGES[18:], *IMAGES[:18]], [0, 1] * 18)
    convert(data, results, holdout={"validation": 1 / 3})
    assert (len(first), len(held_out(results))) == (6, 12) and held_out(results) & set(IMAGES[:18]) == first


def test_edits_move_no_other_image_even_in_a_new_results_folder(tmp_path):
    write_shard(tmp_path / "data/train.parquet", IMAGES[:24], [0, 1] * 12)
    convert(tmp_path / "data", tmp_path / "plain", holdout={"validation": 0.5})
    first = [row["id"] for row in stored(tmp_path / "plain", "validation")]
    lines = [f"{first[0]},drop,", f"{first[1]},move,train", *(f"{image},relabel,cat" for image in first[2:6])]
    (tmp_path / "edits.csv").write_text("\n".join(["id,action,value", *lines]))
    convert(tmp_path / "data", tmp_path / "edited", holdout={"validation": 0.5}, edits=str(tmp_path / "edits.csv"))
    assert [row["id"] for row in stored(tmp_path / "edited", "validation")] == first[2:]


def write_patients(data, **columns):
    """Twelve patients of three images, of which the last is in test for half of them."""
    in_test = [row for row in range(36) if row % 6 == 2]
    for name, rows in (("train", [row for row in range(36) if row not in in_test]), ("test", in_test)):
        other = {"Patient ID": [row // 3 for row in rows], "subject": [row // 18 for row in rows]}
        other |= {column: [value] * len(rows) for column, value in columns.items()}
        write_shard(
            data / f"{name}.parquet", [IMAGES[row] for row in rows], other["subject"], ["ant", "bee"], None, other
        )
    return data


def patients(results, split):
    return Counter(row["Patient ID"] for row in stored(results, split))


def test_a_costly_group_leak_stops_and_the_resplit_that_it_offers_cures_it_with_no_loss(tmp_path):
    data, results = write_patients(tmp_path / "data"), tmp_path / "results"
    with pytest.raises(Stop) as stop:
        convert(data, results)
    [finding] = stop.value.findings
    assert (finding.id, finding.count) == ("too_many_leaks", 12)
    assert finding.choices[0].settings == ("resplit=true", 'holdout={"test": 0.167}')
    run = convert(data, results, "verify", "recheck", **parse_assignments(finding.choices[0].settings))
    assert not dropped(results) and list(patients(results, "test").values()) == [3, 3]
    assert Counter(row["label"] for row in stored(results, "test")) == {0: 3, 1: 3}
    assert "group_leak" not in {each["id"] for each in run.artifact("recheck").result["remaining"]}
    held = patients(results, "test")
    convert(data, results, resplit=True)
    assert patients(results, "test") == held


def test_a_group_leak_leaves_train_and_keep_or_group_none_lets_it_stay(tmp_path):
    data, results = write_patients(tmp_path / "data"), tmp_path / "results"
    convert(data, results, drop="group_leak")
    assert set(dropped(results).values()) == {"group_leak"} and len(stored(results, "test")) == 6
    assert not patients(results, "train").keys() & patients(results, "test").keys()
    assert "in the group of test.parquet#0" in (results / "dropped.csv").read_text()
    for chosen in ({"keep": "group_leak"}, {"keep": "leak"}, {"group": "none"}):
        convert(data, results, "select", **chosen)
        assert not dropped(results)


def test_resplit_with_folds_pools_all_and_the_sources_own_columns_keep_their_values(tmp_path):
    data, results = write_patients(tmp_path / "data", group="control", fold=7), tmp_path / "results"
    convert(data, results, resplit=True, folds=3)
    rows = stored(results)
    assert [path.name for path in (results / "clean").iterdir() if path.is_dir()] == ["train"]
    assert {(row["source_group"], row["source_fold"]) for row in rows} == {("control", 7)}
    assert (
        len({(row["Patient ID"], row["group"], row["fold"]) for row in rows}) == len({r["group"] for r in rows}) == 12
    )
    assert set(Counter((row["fold"], row["label"]) for row in rows).values()) == {6}
    convert(data, results, group="none")
    assert {row["fold"] for row in stored(results)} == {7} and len({row["group"] for row in stored(results)}) == 30


def test_resplit_leaves_an_unlabelled_split_alone(tmp_path):
    data, results = write_patients(tmp_path / "data"), tmp_path / "results"
    write_shard(data / "validation.parquet", photos(40, size=(48, 48))[36:], [-1] * 4, ["ant", "bee"])
    with pytest.raises(TrainreadyError, match="`resplit` pools only labelled splits"):
        convert(data, results, resplit=True, holdout={"val": 0.2})
    convert(data, results, resplit=True)
    assert [len(stored(results, split)) for split in ("train", "validation", "test")] == [30, 4, 6]


@pytest.mark.parametrize(("trap", "pattern"), [("patients", r"(g\d+)x"), ("augmented-versions", r"(s\d+)_jpg")])
def test_the_shared_traps_are_cut_by_their_groups(shared, tmp_path, trap, pattern):
    convert(shared / "traps" / trap, tmp_path, holdout={"validation": 0.33})
    train, held = ({re.search(pattern, row["id"])[1] for row in stored(tmp_path, s)} for s in ("train", "validation"))
    assert len(held) == 4 and not train & held
