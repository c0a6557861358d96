"""Sources that are damaged, that change, that move, or that can't be read for a while."""

import errno
import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from builders import IMAGE_TYPE, jpegs, write_dataset, write_table
from trees import tree

from trainready import DataError, TrainreadyError
from trainready._engine.layout import Layout
from trainready._engine.records import Plan
from trainready._engine.source import must_replace, open_source
from trainready._settings import Settings
from trainready._settings.source import SourceSettings
from trainready._sources import paths, stored
from trainready._sources.labels import read_labels
from trainready._sources.model import Dataset, Part
from trainready._sources.opening import open_dataset
from trainready._sources.parquet import large_pages
from trainready._sources.parts import split_into_parts
from trainready._sources.reader import read_batches, read_samples, whole_split
from trainready._stages.inspect.inspect import inspect_dataset

IMAGES = jpegs(12)
CELLS = [{"bytes": data, "path": f"{row}.jpg"} for row, data in enumerate(IMAGES)]


def with_flipped_bit(path, row, column=None, **options):
    """Three checksummed pages of four rows."""
    pages = {"use_dictionary": False, "write_batch_size": 4, "data_page_size": 1, "write_statistics": False}
    columns = {"image": column or pa.array(CELLS, IMAGE_TYPE), "n": range(12)}
    content = bytearray(write_table(path, columns, write_page_checksum=True, **pages | options).read_bytes())
    content[content.index(IMAGES[row][-60:-30])] ^= 1
    path.write_bytes(content)
    return path


def part_of(data, **settings):
    return whole_split(open_dataset(data, SourceSettings(**settings)), "train")


@pytest.mark.parametrize("limit", [1000, large_pages.LARGE_PAGE_BYTES], ids=["streamed", "read by Arrow"])
@pytest.mark.parametrize("options", [{"compression": "none"}, {"compression": "snappy", "data_page_version": "2.0"}])
@pytest.mark.parametrize("row", [0, 5])
def test_a_damaged_page_names_its_rows_and_can_be_skipped(tmp_path, monkeypatch, limit, options, row):
    monkeypatch.setattr(large_pages, "LARGE_PAGE_BYTES", limit)
    path, lost = with_flipped_bit(tmp_path / "a.parquet", row, **options), range(row // 4 * 4, row // 4 * 4 + 4)
    with pytest.raises(DataError, match=rf"a\.parquet is damaged.*rows {lost[0]} to {lost[-1]} .*skip_damaged=true"):
        list(read_samples(part_of(path)))
    batches = list(read_batches(part_of(path, skip_damaged=True), other_columns=True))
    assert [sample.status or sample.data for batch in batches for sample in batch.samples] == [
        "corrupt" if number in lost else data for number, data in enumerate(IMAGES)
    ]
    assert [n for batch in batches for n in batch.other["n"].to_pylist()] == list(range(12))
    assert inspect_dataset(open_dataset(path, SourceSettings(skip_damaged=True))).splits[0].rows == 12


def test_damage_in_a_column_of_lists_takes_the_rest_of_the_row_group(tmp_path):
    column = pa.array([[cell] for cell in CELLS], pa.list_(IMAGE_TYPE))
    path = with_flipped_bit(tmp_path / "a.parquet", 5, column, compression="none")
    statuses = [sample.status for sample in read_samples(part_of(path, skip_damaged=True))]
    assert statuses[:3] == [None] * 3 and statuses[4:] == ["corrupt"] * 8


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "compression": "zstd"}])
def test_a_file_that_is_overwritten_in_part_never_gives_a_traceback(tmp_path, options):
    path = write_table(tmp_path / "a.parquet", {"image": IMAGES}, row_group_size=4, **options)
    content = path.read_bytes()
    for start in range(4, len(content) // 2, 397):
        path.write_bytes(content[:start] + b"\xff" * 40 + content[start + 40 :])
        assert len(list(read_samples(part_of(path, skip_damaged=True)))) == 12


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda path: path.write_bytes(IMAGES[0][:-1]), "has changed"),
        (lambda path: os.utime(path, (1, 1)), "has changed"),
        (Path.unlink, "has gone"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "has changed"),
    ],
)
def test_a_loose_image_that_changes_after_the_launch_is_named(tmp_path, change, words):
    part = part_of(tree(tmp_path, "{a,b}.jpg"))
    change(tmp_path / "b.jpg")
    with pytest.raises(DataError, match=rf"b\.jpg {words}"):
        list(read_samples(part))


@pytest.mark.parametrize("is_pointed_to", [False, True])
def test_a_fixed_permission_makes_another_part(tmp_path, monkeypatch, is_pointed_to):
    def deny(path, *arguments):
        if str(path).endswith("b.jpg"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return real_open(path, *arguments)

    tree(tmp_path, "{a,b}.jpg")
    if is_pointed_to:
        write_table(tmp_path / "train.parquet", {"path": ["a.jpg", "b.jpg"]})
    real_open = os.open
    (tmp_path / "b.jpg").chmod(0)
    # The mode alone would not stop root.
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *arguments: False)
        patch.setattr(os, "open", deny)
        [denied] = split_into_parts(open_dataset(tmp_path), 1)
        assert [(s.status, s.reason) for s in read_samples(denied)][1] == ("missing", "b.jpg: Permission denied")
    (tmp_path / "b.jpg").chmod(0o644)
    [fixed] = split_into_parts(open_dataset(tmp_path), 1)
    assert fixed.name != denied.name and all(sample.data for sample in read_samples(fixed))


@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O"), OSError(errno.EMFILE, "files"), MemoryError()])
def test_a_fault_of_the_machine_is_no_fact_about_the_data(tmp_path, monkeypatch, error):
    def fail(*arguments, **options):
        raise error

    parts = [part_of(tree(tmp_path / "a", "a.jpg")), part_of(write_dataset(tmp_path / "b"), skip_damaged=True)]
    monkeypatch.setattr(paths.os, "open", fail)
    monkeypatch.setattr(large_pages, "inflate", fail)
    for part in parts:
        with pytest.raises(DataError, match="can't be read just now"):
            list(read_samples(part))


@pytest.mark.parametrize("write", [write_dataset, lambda folder: tree(folder, "{ant,bee}/{1,2}.jpg")])
def test_moved_data_is_the_same_data_with_the_same_parts(tmp_path, write):
    def is_accepted(data):
        settings = Settings(data=str(data))
        try:
            return not must_replace(layout, plan, open_source(settings), settings)
        except TrainreadyError:
            return False

    layout, source = Layout(tmp_path / "results"), open_source(Settings(data=str(write(tmp_path / "old"))))
    source.store(layout)
    name = source.dataset.source
    plan = Plan.model_construct(parts=source.planned_parts(), source=name, subset=None, settings={"data": name})
    assert is_accepted(shutil.copytree(tmp_path / "old", tmp_path / "copy"))
    assert not is_accepted(tree(tmp_path / "other", "x.jpg"))
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert is_accepted(moved) and not is_accepted(tmp_path / "other")
    assert [part.name for part in open_source(Settings(data=str(moved))).parts] == [part.name for part in source.parts]


def test_the_first_stored_form_of_a_dataset_still_opens(tmp_path):
    size = (tree(tmp_path, "ant/1.jpg") / "ant/1.jpg").stat().st_size
    file = {
        "name": "ant/1.jpg",
        "split": "train",
        "size": size,
        "mtime_ns": 0,
        "image": None,
        "constants": [["label", "ant"]],
    }
    location = {"root": str(tmp_path), "image_root": None, "max_image_bytes": 10**6}
    dataset = stored.load(Dataset, json.dumps({"source": "x", "location": location, "kind": "folder", "files": [file]}))
    piece = {"file": file, "first_group": 0, "end_group": None}
    part = stored.load(Part, json.dumps({"name": "p", "split": "train", "location": location, "pieces": [piece]}))
    assert read_labels(dataset).classes == ["ant"] and [len(sample.data) for sample in read_samples(part)] == [size]
