"""The parts that must give the same bytes, in bounded memory, however the rows arrive."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainready._formats.snapshot.layout import default_shard_count
from trainready._pixels.stock import MOST_PIXELS
from trainready._stages.convert.digests import row_digests
from trainready._stages.convert.order import BLOCK_BYTES, cut_blocks, reorder, shuffle_keys
from trainready._stages.convert.repair import stored_size
from trainready._writers.parquet import ParquetWriter

MIB = 2**20


def shuffled_order(rows, seed):
    return np.argsort(shuffle_keys(rows, seed), kind="stable")


def in_pieces(table, size):
    return (table.slice(start, size) for start in range(0, len(table), size))


def test_row_groups_stay_small_and_ignore_how_rows_were_batched(tmp_path):
    rng = np.random.default_rng(0)
    masks = [[{"data": rng.bytes(200_000)}] if row < 60 else None for row in range(700)]
    table = pa.table({"image": [rng.bytes(size) for size in rng.integers(1, 900, 700)], "masks": masks})

    for size in (700, 33, 1):
        ParquetWriter({}, table.schema).write(tmp_path / str(size), in_pieces(table, size))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    assert pq.read_table(tmp_path / "1").to_pydict() == table.to_pydict()
    footer = pq.read_metadata(tmp_path / "1")
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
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


def test_clean_files_are_of_about_256_mib():
    rng = np.random.default_rng(0)
    weights = rng.integers(10_000, 400_000, 200_000)
    sizes = np.bincount(cut_blocks(weights, rng.permutation(len(weights))), weights)
    assert BLOCK_BYTES / 3.01 < sizes.min() < sizes.max() <= BLOCK_BYTES
    assert sizes.mean() == pytest.approx(256 * MIB, rel=0.1)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([None, "", "a", "b"]),
        pa.array([None, False, True]),
        pa.array([None, 0.0, 1.5, float("nan")], pa.float32()),
        pa.array([None, 0, 1], pa.timestamp("ns")),
        pa.array([None, 0, 1, 2**70], pa.decimal128(30)),
        pa.array([None, [], [None], [[]], [[1], [2]], [[2], [1]], [[1, 2]]]),
        pa.array([None, [0, 1], [1, 0]], pa.list_(pa.int8(), 2)),
        pa.array([None, {"a": None, "b": None}, {"a": 1, "b": 2}, {"a": 2, "b": 1}]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_rows_digest_depends_on_its_values_alone(column):
    digests = row_digests([column], len(column)).tolist()
    assert len(set(digests)) == len(column)
    assert [row_digests([column.slice(row, 1)], 1)[0] for row in range(len(column))] == digests
