"""Formats that are streamed store train shuffled."""

import json
import tarfile

import numpy as np
from builders import jpegs, write_shard
from convert.converting import convert, row_numbers, stored
from hypothesis import given
from hypothesis import strategies as st

from trainready._stages.convert.order import streamed_order


def rows_in_tars(folder):
    rows = []
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as tar:
            rows += [json.load(tar.extractfile(member)) for member in tar if member.name.endswith(".json")]
    return row_numbers(rows)


def test_only_train_is_shuffled_and_only_where_it_is_streamed(tmp_path):
    write_shard(tmp_path / "data/train.parquet", jpegs(24), [0] * 12 + [1] * 12)
    write_shard(tmp_path / "data/test.parquet", jpegs(8, 24), [0] * 4 + [1] * 4)
    convert(tmp_path / "data", results := tmp_path / "results", formats="parquet,webdataset", num_shards=2)
    train = rows_in_tars(results / "webdataset/train")
    assert sorted(train) == row_numbers(stored(results)) == list(range(24))
    assert 3 <= sum(row < 12 for row in train[:12]) <= 9
    assert rows_in_tars(results / "webdataset/test") == list(range(8))


@given(seed=st.integers(0, 1000), gaps=st.sets(st.integers(0, 49), max_size=50))
def test_an_image_that_an_edit_takes_out_moves_one_other_at_most(seed, gaps):
    marks, is_gap = np.random.default_rng(seed).integers(0, 2**63, 50), np.isin(np.arange(50), list(gaps))
    whole, edited = streamed_order(marks, np.ones(50, bool), np.zeros(50, bool)), streamed_order(marks, ~is_gap, is_gap)
    assert sorted(edited) == np.flatnonzero(~is_gap).tolist()
    assert (whole[: len(edited)] != edited).sum() <= len(gaps)
