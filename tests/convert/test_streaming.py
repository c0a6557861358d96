"""The parts that must give the same bytes, in bounded memory, however the rows arrive."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainready._formats.snapshot.layout import default_shard_count
from trainready._pixels.stock import MOST_PIXELS
from trainready._stages.convert import clean_files
from trainready._stages.convert.recode import stored_size
from trainready._stages.convert.shuffle import reorder, shuffled_order

MIB = 2**20


def in_pieces(table, size):
    return (table.slice(start, size) for start in range(0, len(table), size))


def test_files_and_row_groups_stay_small_and_ignore_how_rows_were_batched(tmp_path, monkeypatch):
    monkeypatch.setattr(clean_files, "FILE_BYTES", 6 * MIB)
    rng = np.random.default_rng(0)
    masks = [[{"data": rng.bytes(200_000)}] if row < 60 else None for row in range(700)]
    table = pa.table({"image": [rng.bytes(size) for size in rng.integers(1, 900, 700)], "masks": masks})

    written = []
    for size in (700, 33, 1):
        shards = clean_files.write_split(tmp_path / str(size), "train", table.schema, in_pieces(table, size))
        written.append(shards)
    assert written[0] == written[1] == written[2]
    assert [shard.path for shard in shards] == [f"train/train-0000{i}-of-00002.parquet" for i in range(2)]
    assert pq.read_table(tmp_path / "1/train").to_pydict() == table.to_pydict()
    footers = [pq.read_metadata(tmp_path / "1" / shard.path) for shard in shards]
    groups = [footer.row_group(index) for footer in footers for index in range(footer.num_row_groups)]
    assert max(group.num_rows for group in groups) == 256
    assert max(group.total_byte_size for group in groups) < 4.3 * MIB


@given(rows=st.integers(0, 80), batch=st.integers(1, 30), bucket=st.integers(1, 400), seed=st.integers(0, 2**70))
def test_the_shuffle_gives_one_order_whatever_its_buckets(tmp_path_factory, rows, batch, bucket, seed):
    scratch = tmp_path_factory.mktemp("scratch")
    table, order = pa.table({"row": np.arange(rows)}), shuffled_order(rows, seed)
    tables = reorder(in_pieces(table, batch), order, np.arange(rows) % 9, scratch, bucket)
    assert [row for table in tables for row in table["row"].to_pylist()] == order.tolist()
    assert sorted(order) == list(range(rows))
    assert not list(scratch.iterdir())


def test_a_seed_mixes_the_whole_split_in_its_own_way():
    first, second = shuffled_order(5000, 0), shuffled_order(5000, 1)
    assert abs(np.corrcoef(first, np.arange(5000))[0, 1]) < 0.05
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_the_shuffle_holds_a_few_buckets_and_not_the_split(tmp_path):
    rows, size, before, held = 2000, 20_000, pa.total_allocated_bytes(), []

    def watched(tables):
        for table in tables:
            held.append(pa.total_allocated_bytes() - before)
            yield table

    source = watched(pa.table({"image": [bytes(size)] * 10}) for _ in range(rows // 10))
    shuffled = watched(reorder(source, shuffled_order(rows, 0), np.full(rows, size), tmp_path, MIB))
    assert sum(map(len, shuffled)) == rows
    assert max(held) < 6 * MIB


@pytest.mark.parametrize(
    ("size", "rows", "shards"),
    [(0, 0, 1), (30 * MIB, 1000, 1), (600 * MIB, 10**4, 8), (600 * MIB, 3, 3), (10**13, 10**8, 256)],
)
def test_the_number_of_shards_follows_the_size(size, rows, shards):
    assert default_shard_count(size, rows) == shards


def test_an_image_that_stock_decoders_refuse_for_its_size_shrinks_to_fit():
    width, height = stored_size(16_320, 12_240, None)
    assert 0.999 * MOST_PIXELS < width * height <= MOST_PIXELS
    assert width / height == pytest.approx(4 / 3, rel=1e-3)
