"""`trainready inspect` and `trainready sizes`."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
from builders import jpegs, write_dataset, write_shard, write_table

from trainready._sources.opening import open_dataset
from trainready._stages.inspect.inspect import inspect_dataset


def trainready(folder, *words):
    done = subprocess.run(
        [Path(sys.executable).with_name("trainready"), *words], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_inspect_counts_labels_and_columns_with_few_values(tmp_path):
    other = {"ok": [True, True, False, True, None], "camera": list("aabba"), "key": list("vwxyz"), "box": [[1]] * 5}
    write_shard(
        tmp_path / "train.parquet", jpegs(5), [0, 0, 3, -1, 9], other=other, row_group_size=2, compression="zstd"
    )
    result = inspect_dataset(open_dataset(tmp_path))
    [split] = result.splits
    assert (split.rows, split.row_groups, result.codecs, result.sampled_formats) == (5, 3, ["zstd"], {"JPEG": 5})
    assert (split.label_counts, split.unlabelled, split.out_of_range) == ([2, 0, 0, 1], 1, 1)
    ok, camera, key, box = split.columns
    assert (ok.true_ratio, ok.nulls, camera.counts, key.kind, box.kind) == (0.75, 1, {"a": 3, "b": 2}, "other", "other")
    assert result.first_row["label"] == "0 (ant)"


def test_inspect_describes_parquet_without_images_and_keeps_text_as_text(tmp_path):
    when = pa.array([1, 2], pa.timestamp("ns"))
    write_table(tmp_path / "a.parquet", {"sentence": ["[bold]\x1b[2J"] * 2, "when": when})
    shown = trainready(tmp_path, "inspect", "a.parquet")
    assert "no column of images" in shown and r"[bold]\x1b[2J 2" in shown and "timestamp[ns]" in shown


def test_inspect_lists_a_file_once_where_a_column_divides_it(tmp_path):
    write_shard(tmp_path / "all.parquet", jpegs(6), other={"split": ["train"] * 3 + ["validation"] * 2 + ["test"]})
    shown = trainready(tmp_path, "inspect", ".")
    files = shown.partition(" Files ")[2].partition(" Schema ")[0]
    assert files.count("all.parquet") == 1 and "train, validation and test all.parquet 6" in files
    assert "row groups" not in shown


def test_inspect_counts_the_extensions_of_a_folder(tmp_path):
    for name in ("1.jpg", "2.JPG", "3.jpeg"):
        (tmp_path / name).write_bytes(jpegs(1)[0])
    assert ".jpg 2, .jpeg 1" in trainready(tmp_path, "inspect", ".")


def test_sizes_says_that_it_is_a_sample_and_writes_nothing(tmp_path):
    before = set(write_dataset(tmp_path).rglob("*"))
    shown = trainready(tmp_path, "sizes", ".", "--samples", "10")
    assert "train: a sample of 10 of 24 rows sizes 64×48 (10)" in shown
    assert "validation: a sample of 8 of 8 rows" in shown
    assert set(tmp_path.rglob("*")) == before
