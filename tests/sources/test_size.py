"""Parts, and pages too large to hold."""

import random

import pyarrow as pa
import pytest
from builders import IMAGE_TYPE, jpegs, write_shard, write_table
from hypothesis import given
from hypothesis import strategies as st

from trainready._sources.file_table import FileTable
from trainready._sources.listing import natural_key
from trainready._sources.model import Dataset, Location
from trainready._sources.opening import open_dataset
from trainready._sources.parquet import cells, inflate, large_pages
from trainready._sources.parts import split_into_parts
from trainready._sources.reader import read_batches, read_samples, whole_split


def parts_of(sizes, part_mb):
    state = {"split": "train", "mtime_ns": 1, "readable": True}
    rows = [{"name": name, "size": sizes[name], **state} for name in sorted(sizes, key=natural_key)]
    files = FileTable(pa.Table.from_pylist(rows))
    parts = split_into_parts(Dataset("", Location("", None, 1), "folder", files), part_mb)
    assert [piece.file for part in parts for piece in part.pieces] == list(files)
    return {part.name: {piece.file.name for piece in part.pieces} for part in parts}


names = st.text("aB/01.é_", min_size=1, max_size=6)


@given(st.dictionaries(names, st.integers(1, 600_000), min_size=1, max_size=60), names)
def test_adding_a_file_disturbs_at_most_one_part(sizes, added):
    before, after = parts_of(sizes, 1), parts_of(sizes | {added: 300_000}, 1)
    assert len(before.keys() - after.keys()) <= 1


def test_many_small_files_share_few_parts():
    assert 2 <= len(parts_of({f"class{n % 50}/{n}.jpg": 100_000 for n in range(10_000)}, 512)) <= 8


def test_a_large_file_is_cut_between_row_groups(tmp_path):
    images = jpegs(40)
    parts = split_into_parts(open_dataset(write_shard(tmp_path / "a.parquet", images, row_group_size=4)), 0.03)
    assert len(parts) > 2
    assert [(sample.row, sample.data) for part in parts for sample in read_samples(part)] == list(enumerate(images))


def test_batches_stay_small_when_a_dictionary_hides_the_size_of_repeats(tmp_path):
    write_shard(tmp_path / "a.parquet", [jpegs(1)[0] + bytes(400_000)] * 200)
    dataset = open_dataset(tmp_path)
    with cells.pq.ParquetFile(tmp_path / "a.parquet") as file:
        batches = cells.stream_cells(file, str(tmp_path / "a.parquet"), 0, dataset.files[0].image)
        assert max(len(batch) for batch, _ in batches) * 400_000 <= cells.BATCH_BYTES


def awkward_column(shape):
    rng = random.Random(0)
    valid = jpegs(1)[0]
    values = [valid + rng.randbytes(rng.randrange(9000)) + b"abc" * rng.randrange(3000) for _ in range(30)]
    values = [*values, None, b"", *values[:5]]
    structs = [{"bytes": value, "path": f"{index}.jpg"} for index, value in enumerate(values)]
    if shape == "binary":
        return pa.array(values)
    if shape == "struct":
        return pa.array([*structs, None], IMAGE_TYPE)
    return pa.array([structs[:20], [], None, [None], structs[20:]], pa.list_(IMAGE_TYPE))


@pytest.mark.parametrize("shape", ["binary", "struct", "list"])
@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "brotli"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "data_page_version": "2.0"},
        {"write_batch_size": 8, "dictionary_pagesize_limit": 99},
    ],
    ids=["dictionary", "plain version 2", "dictionary then plain"],
)
def test_streamed_pages_give_what_arrow_gives(tmp_path, monkeypatch, shape, compression, options):
    column = awkward_column(shape)
    path = write_table(
        tmp_path / "a.parquet", {"n": range(len(column)), "image": column}, compression=compression, **options
    )

    def read():
        batches = list(read_batches(whole_split(open_dataset(path), "train"), other_columns=True))
        return [s for batch in batches for s in batch.samples], [n for b in batches for n in b.other["n"].to_pylist()]

    expected = read()
    monkeypatch.setattr(large_pages, "LARGE_PAGE_BYTES", 1000)
    monkeypatch.setattr(inflate, "_PIECE", 5000)
    assert large_pages.has_large_pages(str(path), cells.pq.read_metadata(path), 0, 1)
    assert read() == expected
