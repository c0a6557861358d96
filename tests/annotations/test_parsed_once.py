"""Annotation files are parsed once, and large sets of objects stay in the cache."""

import os
import random
import shutil

import pytest
from annotations.annotation_files import YOLO_BOX, Opened, coco, photos, write

from trainready._errors import DataError
from trainready._sources import stored
from trainready._sources.annotations import registry, spool
from trainready._sources.listing import Listing
from trainready._sources.model import Dataset
from trainready._sources.opening import open_dataset
from trainready._sources.reader import read_batches, read_samples, whole_split

NAMES = [str(number) for number in range(70)]


@pytest.fixture
def opened_files(monkeypatch):
    names, open_file = [], Listing.open
    monkeypatch.setattr(Listing, "open", lambda self, name: names.append(name) or open_file(self, name))
    return names


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """With limits under which any set of objects is large."""
    monkeypatch.setenv("TRAINREADY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_MOST_INLINE_BYTES", 1)
    return tmp_path / "cache"


def yolo(root):
    files = photos("images", NAMES) | {f"labels/{name}.txt": f"0 {YOLO_BOX}" for name in NAMES}
    return write(root, files | {"classes.txt": "cat\ndog"})


@pytest.mark.parametrize("is_large", [False, True])
def test_a_second_launch_parses_nothing_and_gives_the_same_dataset(tmp_path, opened_files, request, is_large):
    if is_large:
        request.getfixturevalue("cache")
    first = stored.dump(open_dataset(yolo(tmp_path / "data")))
    opened_files.clear()
    assert stored.dump(open_dataset(tmp_path / "data")) == first
    assert not [name for name in opened_files if name.startswith("labels/")]
    os.utime(tmp_path / "data/labels/3.txt")
    assert stored.dump(open_dataset(tmp_path / "data")) == first


def test_an_edit_is_seen_though_it_keeps_the_files_size_and_time(tmp_path, cache):
    before = open_dataset(yolo(tmp_path / "data"))
    status = (path := tmp_path / "data/labels/3.txt").stat()
    path.write_text(f"1 {YOLO_BOX}")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = Opened(tmp_path / "data")
    assert after.classes["images/3.png"] == ["dog"] and stored.dump(after.dataset) != stored.dump(before)
    with pytest.raises(DataError, match="Run the command again"):
        next(read_batches(whole_split(before, "train"), other_columns=True))


def test_a_file_that_changes_while_it_is_read_is_not_cached(tmp_path, monkeypatch):
    data, finish = yolo(tmp_path), spool.Spool.finish
    with monkeypatch.context() as patch:
        patch.setattr(spool.Spool, "finish", lambda self: (data / "labels/3.txt").write_text("") or finish(self))
        with pytest.raises(DataError, match=r"labels/3\.txt changed while"):
            open_dataset(data)
    assert Opened(data).classes["images/3.png"] == []


def test_without_its_cache_a_stored_dataset_opens_and_a_new_launch_rebuilds_it(tmp_path, cache):
    text = stored.dump(open_dataset(yolo(tmp_path / "data")))
    shutil.rmtree(cache)
    part = whole_split(stored.load(Dataset, text), "train")
    assert len(list(read_samples(part))) == len(NAMES)
    with pytest.raises(DataError, match="TRAINREADY_CACHE"):
        next(read_batches(part, other_columns=True))
    assert stored.dump(open_dataset(tmp_path / "data")) == text
    assert next(read_batches(part, other_columns=True)).other["objects"][0]["category"].as_py() == [0]


def test_a_cache_that_cannot_be_written_loses_nothing(tmp_path, cache):
    cache.write_text("not a folder")
    assert list(Opened(yolo(tmp_path / "data")).classes.values()) == [["cat"]] * len(NAMES)


def test_objects_in_any_order_reach_their_photos_through_the_scratch_file_and_the_cache(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_PYTHON_OBJECTS", 100)
    monkeypatch.setattr(spool, "_MOST_HELD_BYTES", 50_000)
    numbers = random.Random(0).sample(range(2200), 2100)
    files = photos("images", range(2200))
    for split, own in (("train", numbers[:1500]), ("val", numbers[1500:])):
        objects = {f"{n}.png": [{"bbox": [2, 2, 9, 9], "area": n + k / 4} for k in range(n % 3)] for n in own}
        files[f"{split}.json"] = coco(objects)
    read = Opened(tmp_path / "data", files)
    expected = dict.fromkeys(range(2200)) | {n: [n + k / 4 for k in range(n % 3)] for n in numbers}
    assert {int(name[7:-4]): cell and cell["area"] for name, cell in read.objects.items()} == expected
    assert read.dataset.files.stored_bytes().sum() > 0
