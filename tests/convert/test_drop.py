import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert

from trainready import SettingsError
from trainready._stages.convert.drops import Audited, flagged_drops
from trainready._stages.convert.result import SelectResult

EXACT, NEAR = "exact_duplicate", "near_duplicate"

AUDITED = [
    # id, split, flags, duplicate_group, exact_group
    ("a", "train", [EXACT, NEAR, "dark"], 0, 0),
    ("a again", "train", [EXACT, NEAR], 0, 0),
    ("a altered", "train", [NEAR], 0, None),
    ("b", "train", [EXACT], 1, 1),
    ("b again", "train", [EXACT], 1, 1),
    ("c", "train", [NEAR], 2, None),
    ("alone", "train", [], None, None),
    ("c altered", "test", [NEAR, "leak", "dark"], 2, None),
    ("d", "test", [EXACT], 3, 2),
    ("d again", "test", [EXACT], 3, 2),
]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["dark"], {"a": ("dark", None)}),
        (["tiny"], {}),
        ([EXACT], {"a again": (EXACT, "a copy of a"), "b again": (EXACT, "a copy of b")}),
        ([NEAR], {"a again": (NEAR, "a copy of a"), "a altered": (NEAR, "a copy of a")}),
        (["leak"], {"c": ("leak", "a copy of c altered")}),
        ([EXACT, "dark"], {"a": ("dark", None), "b again": (EXACT, "a copy of b")}),
    ],
)
def test_drop_touches_only_train_and_leaves_one_of_each_copy(tmp_path, flags, expected):
    names = ["id", "split", "flags", "duplicate_group", "exact_group"]
    table = pa.table(list(map(list, zip(*AUDITED, strict=True))), names)
    pq.write_table(table.append_column("status", [["ok"] * len(table)]), tmp_path / "images.parquet", row_group_size=3)
    everywhere, nowhere = np.ones(len(table), bool), np.zeros(len(table), bool)
    in_train = np.array(table["split"].to_pylist()) == "train"
    drops = flagged_drops(Audited(tmp_path / "images.parquet"), flags, everywhere, in_train, nowhere, nowhere, nowhere)
    assert expected == {
        row[0]: (flags[reason], f"a copy of {AUDITED[original][0]}" if original >= 0 else None)
        for row, reason, original in zip(AUDITED, *drops, strict=True)
        if reason >= 0
    }


def test_copies_and_leaks_leave_train_and_validation_stays_whole(tmp_path):
    images = jpegs(6)
    write_shard(tmp_path / "data/train.parquet", [*images, images[0], None], labels=[0] * 8)
    write_shard(tmp_path / "data/validation.parquet", [images[2], encode(picture(9))] * 2, labels=[0] * 4)
    run = convert(tmp_path / "data", tmp_path / "results", "assemble", drop=[EXACT, "leak"])
    splits = run.result("select", SelectResult).splits
    assert splits["train"].dropped_by_reason == {EXACT: 1, "leak": 1, "missing": 1}
    assert splits["validation"].kept == 4
    assert pq.read_table(run.layout.clean / "train")["id"].to_pylist() == [
        f"train.parquet#{i}" for i in (0, 1, 3, 4, 5)
    ]


def test_the_duplicates_case_keeps_18_and_5(shared, tmp_path):
    run = convert(shared / "cases/duplicates", tmp_path, "assemble", drop=[EXACT, "leak"])
    assert [len(pq.read_table(run.layout.clean / split)) for split in ("train", "validation")] == [18, 5]


def test_the_semantic_flags_drop_over_their_own_groups(tmp_path):
    flags = [["likely_copy", "suspect_label"], ["likely_copy"], ["likely_copy"], [], ["in_reference"], ["likely_leak"]]
    none = pa.nulls(6, pa.int64())
    pq.write_table(pa.table({"flags": [["dark"]] * 6, "duplicate_group": none, "exact_group": none}), tmp_path / "a")
    pq.write_table(pa.table({"flags": flags, "copy_group": [0, 0, 0, 1, None, 1]}), tmp_path / "s")
    names, no = ["in_reference", "likely_copy", "likely_leak", "suspect_label"], np.zeros(6, bool)
    reasons, originals = flagged_drops(
        Audited(tmp_path / "a", tmp_path / "s"), names, ~no, np.arange(6) < 5, no, no, no
    )
    assert (reasons.tolist(), originals.tolist()) == ([3, -1, 1, 2, 0, -1], [-1, -1, 1, 5, -1, -1])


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
