"""A holdout gives each class its share, keeps copies together, and moves no image once it is cut."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from audit.photos import photos
from builders import write_shard
from convert.converting import convert, stored, undecided
from hypothesis import given, settings
from hypothesis import strategies as st

from trainready import TrainreadyError
from trainready._engine.run import Run
from trainready._stages.convert.cut import Cut, adopt_released_cut
from trainready._stages.convert.fates import NONE
from trainready._stages.convert.holdout import Strata, apply_cut, extend_cut

IMAGES = photos(36, size=(48, 48))


def sides(folder, rows, labels, groups, shares, seed=0, likely=None):
    """The split of each kept image of these, by its number, in a folder that remembers earlier cuts."""
    numbers = [None if group == NONE else int(group) for group in groups[rows]]
    ids, names = list(map(str, rows)), ["train", *shares]
    fates, audited = undecided(
        folder, ids, labels[rows], [0] * len(ids), [[]] * len(ids), numbers, likely=likely, names=names
    )
    cut = Cut(folder, shares, seed, fates.images)
    extend_cut(cut, fates, audited.groups("copy_group"), Strata(fates.classes, fates.label))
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
        for end in 400 + np.cumsum(steps):
            labels[rng.integers(0, end, 3)] = 0
            rows = rng.permutation(end)[3:]
            now = sides(Path(folder), rows, labels, groups, shares, seed)
            assert len(now) == len(rows) and not crossed(ever, now)
            ever |= now
            assert all(
                len({now[row] for row in rows[groups[rows] == group]}) == 1 for group in set(groups[rows]) - {NONE}
            )
            for label in range(-1, 7):
                taken = [now[row] == "test" for row in rows[labels[rows] == label]]
                assert abs(sum(taken) - share * len(taken)) < 6 + 0.05 * len(taken)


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


def test_a_patient_and_the_versions_of_a_photo_stay_on_one_side_but_a_subject_that_is_the_class_does_not(tmp_path):
    labels = [row // 18 for row in range(36)]
    # Patients of three images come first, and then photos in three versions.
    paths = [f"{row}.jpg" if row % 18 < 9 else f"{row // 3}_jpg.rf.{row:x}.jpg" for row in range(36)]
    other = {"Patient ID": [row // 3 if row % 18 < 9 else None for row in range(36)], "subject": labels}
    write_shard(tmp_path / "data/train.parquet", IMAGES, labels, ["ant", "bee"], paths, other)
    convert(tmp_path / "data", tmp_path / "results", "assemble", holdout={"validation": 0.5}, formats="parquet")
    table = pq.read_table(next((tmp_path / "results/clean/validation").glob("*.parquet")))
    held = [int(name.rpartition("#")[2]) for name in table["id"].to_pylist()]
    assert list(Counter(row // 3 for row in held).values()) == [3] * 6
    assert Counter(table["label"].to_pylist()) == {0: 9, 1: 9}
