"""What is dropped from train, by default and by `drop` and `keep`, and the stop where that costs too much."""

import json

import pyarrow.parquet as pq
import pytest
from audit.photos import photos
from builders import write_shard, write_table
from convert.converting import convert, dropped, row_numbers, stored, undecided

from trainready import SettingsError
from trainready._findings import Stop
from trainready._settings.loading import parse_assignments
from trainready._stages.convert.drops import apply_drops

EXACT, NEAR = "exact_duplicate", "near_duplicate"
IMAGES = photos(14, size=(48, 48))

AUDITED = [
    # id, label, split, flags, duplicate_group, exact_group
    ("a", 0, 0, [EXACT, NEAR, "dark"], 0, 0),
    ("a again", 0, 0, [EXACT, NEAR], 0, 0),
    ("a altered", 0, 0, [NEAR], 0, None),
    ("b", 0, 0, [EXACT, "label_conflict"], 1, 1),
    ("b again", 1, 0, [EXACT, "label_conflict"], 1, 1),
    ("c", 0, 0, [NEAR], 2, None),
    ("bare", -1, 0, ["unlabelled"], None, None),
    ("odd", 9, 0, ["label_out_of_range"], None, None),
    ("e", 0, 0, [EXACT], 4, 3),
    ("c altered", 0, 1, [NEAR, "leak", "dark"], 2, None),
    ("d", -1, 1, [EXACT, "unlabelled"], 3, 2),
    ("d again", -1, 1, [EXACT, "unlabelled"], 3, 2),
    ("e unlisted", 0, 2, [EXACT], 4, 3),
]
BY_DEFAULT = {
    "a again": (EXACT, "a"),
    "b": ("label_conflict", None),
    "b again": ("label_conflict", None),
    "c": ("leak", "c altered"),
    "bare": ("unlabelled", None),
    "odd": ("label_out_of_range", None),
}


def drops(fates, audited, drop=(), keep=()):
    apply_drops(fates, audited, drop, keep)
    ids = [*fates.images["id"].to_pylist(), None]
    return {
        ids[row]: (fates.reasons[fates.reason[row]], ids[fates.original[row]]) for row in (~fates.is_kept).nonzero()[0]
    }


@pytest.mark.parametrize(
    ("drop", "keep", "changes"),
    [
        ([], [], {}),
        (["dark"], [], {"a": ("dark", None), "a again": None}),
        (["dark"], ["dark"], {}),
        ([NEAR], [], {"a altered": (NEAR, "a")}),
        ([], ["leak", "unlabelled"], {"c": None, "bare": None}),
        ([], ["label_conflict"], {"b": None, "b again": None}),
        ([EXACT], ["label_conflict"], {"b": None, "b again": (EXACT, "b")}),
    ],
)
def test_certain_faults_leave_train_alone_and_drop_adds_and_keep_exempts(tmp_path, drop, keep, changes):
    found = drops(*undecided(tmp_path, *map(list, zip(*AUDITED, strict=True))), drop, keep)
    assert found == {image: fate for image, fate in (BY_DEFAULT | changes).items() if fate}


def test_a_train_split_with_no_labels_loses_nothing_for_that(tmp_path):
    assert not drops(*undecided(tmp_path, ["a", "b"], [-1, 0], [0, 1], [["unlabelled"], []], None))


def test_a_suspicion_drops_only_when_it_is_named_and_over_its_own_groups(tmp_path):
    flags = [["likely_copy", "suspect_label"], ["likely_copy"], ["likely_copy"], [], ["in_reference"], ["likely_leak"]]
    likely = {"flags": flags, "copy_group": [0, 0, 0, 1, None, 1]}
    images = (tmp_path, list("abcdef"), [0] * 6, [0] * 5 + [1], [["dark"]] * 6, None)
    assert not drops(*undecided(*images, likely=likely))
    assert drops(
        *undecided(*images, likely=likely), ["in_reference", "likely_copy", "likely_leak", "suspect_label"]
    ) == {
        "a": ("suspect_label", None),
        "c": ("likely_copy", "b"),
        "d": ("likely_leak", "f"),
        "e": ("in_reference", None),
    }


def test_with_no_settings_copies_and_leaks_leave_train_and_validation_stays_whole(tmp_path):
    write_shard(tmp_path / "data/train.parquet", [*IMAGES[:6], IMAGES[0], None], labels=[0] * 8)
    write_shard(tmp_path / "data/validation.parquet", [IMAGES[2], IMAGES[9]] * 2, labels=[0] * 4)
    convert(tmp_path / "data", results := tmp_path / "results")
    assert dropped(results) == {"train.parquet#2": "leak", "train.parquet#6": EXACT, "train.parquet#7": "missing"}
    assert (row_numbers(stored(results)), len(stored(results, "validation"))) == ([0, 1, 3, 4, 5], 4)


@pytest.mark.parametrize("column", ["caption", "question"])
def test_a_picture_with_a_row_for_each_of_its_texts_keeps_them_all(tmp_path, column):
    images = [{"bytes": IMAGES[n], "path": f"{row}.jpg"} for row, n in enumerate((0, 0, 0, 1))]
    write_table(tmp_path / "data/train.parquet", {"image": images, column: ["A cat", "A pet", "A cat", "A cat"]})
    convert(tmp_path / "data", tmp_path / "results")
    assert dropped(tmp_path / "results") == {"train.parquet#2": EXACT}


def test_an_image_that_an_edit_moves_into_train_is_held_to_the_references(tmp_path):
    write_shard(tmp_path / "data/train.parquet", IMAGES[:9], labels=[0] * 9)
    write_shard(tmp_path / "data/test.parquet", IMAGES[9:12], labels=[0] * 3)
    write_shard(tmp_path / "benchmark/test.parquet", [IMAGES[0], *IMAGES[9:11]])
    (tmp_path / "edits.csv").write_text("id,action,value\ntest.parquet#0,move,train")
    settings = {"reference": str(tmp_path / "benchmark"), "edits": str(tmp_path / "edits.csv")}
    convert(tmp_path / "data", tmp_path / "results", **settings)
    assert dropped(tmp_path / "results") == {"train.parquet#0": "in_reference", "test.parquet#0": "in_reference"}


@pytest.mark.parametrize(
    ("train_labels", "test_rows", "test_labels", "stop", "outcomes"),
    [
        ([0, 1] * 4, [0, 1, 2], [0, 1, 0], "too_many_leaks", {"drop": (5, 4, "ab"), "keep": (8, 4, "ab")}),
        ([0] * 7 + [1], [7], [0], "class_emptied", {"class_map": (7, 2, "a"), "keep": (8, 2, "ab")}),
        ([0] * 6 + [1] * 2, [5, 6, 7], [0, 1, 1], "class_emptied", {"class_map": (5, 2, "a"), "keep": (8, 4, "ab")}),
        (
            [0] * 6 + [1] * 2,
            [3, 4, 5, 6, 7],
            [0, 0, 0, 1, 1],
            "class_emptied",
            {"class_map": (3, 4, "a"), "keep": (8, 6, "ab")},
        ),
        ([0, 1] * 4, range(8), [0, 1] * 4, "class_emptied", {"keep": (8, 9, "ab")}),
    ],
)
def test_a_cure_that_costs_too_much_stops_and_each_choice_gets_through(
    tmp_path, train_labels, test_rows, test_labels, stop, outcomes
):
    names, results = {"a": "ant", "b": 'it\'s "b": $(x), 猫'}, tmp_path / "results"
    write_shard(tmp_path / "data/train.parquet", IMAGES[:8], train_labels, classes=list(names.values()))
    test = [IMAGES[row] for row in (*test_rows, 9)]
    write_shard(tmp_path / "data/test.parquet", test, [*test_labels, 0], classes=list(names.values()))
    with pytest.raises(Stop) as raised:
        convert(tmp_path / "data", results)
    [finding] = raised.value.findings
    assert finding.id == stop and not (results / "clean").exists()
    choices = list(finding.choices)
    # The second case has two labels on one picture, which no cut fixes.
    if test_rows != [7]:
        convert(tmp_path / "data", results, **parse_assignments(choices.pop(0).settings))
        pictures = [{row["image"]["bytes"] for row in stored(results, split)} for split in ("train", "test")]
        assert pictures[1] and pictures[0].isdisjoint(pictures[1]) and len(pictures[0] | pictures[1]) == 9
    for choice, (setting, (train, test, classes)) in zip(choices, outcomes.items(), strict=True):
        assert choice.settings[0].startswith(setting)
        convert(tmp_path / "data", results, **parse_assignments(choice.settings))
        pictures = [[row["image"]["bytes"] for row in stored(results, split)] for split in ("train", "test")]
        assert [len(each) for each in pictures] == [train, test]
        assert setting == "keep" or set(pictures[0]).isdisjoint(pictures[1])
        assert json.loads((results / "clean/manifest.json").read_bytes())["classes"] == [names[n] for n in classes]


def test_a_table_with_a_row_for_each_of_an_images_labels_is_not_emptied(tmp_path):
    write_shard(tmp_path / "data/train.parquet", [*IMAGES, *IMAGES[:12]], [0] * 13 + [1] * 13)
    with pytest.raises(Stop, match="`label_conflict` would take 24 of the 26") as stop:
        convert(tmp_path / "data", tmp_path / "results")
    for choice, kept in zip(stop.value.findings[0].choices, (2, 26), strict=True):
        convert(tmp_path / "data", tmp_path / "results", "select", **parse_assignments(choice.settings))
        assert len(dropped(tmp_path / "results")) == 26 - kept


def test_a_quarter_of_train_may_leak_and_a_named_flag_may_not_empty_a_class(tmp_path):
    write_shard(tmp_path / "data/train.parquet", [*IMAGES[:7], *photos(1, 40, (16, 16))], [0] * 7 + [1])
    write_shard(tmp_path / "data/test.parquet", IMAGES[1:3], [0, 0])
    convert(tmp_path / "data", tmp_path / "results", "select")
    assert list(dropped(tmp_path / "results").values()) == ["leak"] * 2
    with pytest.raises(Stop, match="`tiny` would leave train with none of 1 class: bee"):
        convert(tmp_path / "data", tmp_path / "results", "select", drop="tiny")


@pytest.mark.parametrize("name", ["exact-leak", "conflicting-labels", "unlabelled-in-train"])
def test_the_traps_keep_what_they_should(shared, tmp_path, name):
    expected = json.loads((shared / "traps/expected.json").read_bytes())[name]["kept"]
    clean = convert(shared / "traps" / name, tmp_path, "assemble").layout.clean
    assert {split: len(pq.read_table(clean / split)) for split in expected} == expected


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("blury", "Did you mean blurry"),
        ("corrupt", "is a status"),
        ("outlier", "encoder is none"),
        ("in_reference", "needs reference"),
    ],
)
def test_an_unknown_flag_stops_the_run_before_any_job(tmp_path, flag, words):
    with pytest.raises(SettingsError, match=words):
        convert(None, tmp_path / "results", "assemble", drop=[flag], encoder="none")
    assert not (tmp_path / "results").exists()
