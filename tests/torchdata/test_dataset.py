import base64
import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from builders import CLASSES, IMAGE_TYPE, encode, jpegs, picture, write_dataset, write_shard, write_table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler

from trainready import DataError, SettingsError, TrainreadyError
from trainready._sources.opening import open_dataset
from trainready._sources.rows import index
from trainready._sources.rows.index import RowIndex
from trainready.torchdata import ParquetImageDataset

PLAIN = {"compression": "none", "use_dictionary": False}
PNGS = [encode(picture(seed), "PNG") for seed in range(12)]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("rows")
    monkeypatch.setenv("TRAINREADY_CACHE", str(folder))
    return folder


def loose(folder, names):
    for name, data in zip(names, PNGS, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return names


def table(folder, images, **options):
    write_table(folder / "train.parquet", {"image": images, "label": list(range(len(images)))}, **options)


NAMES = [f"images/{number}.png" for number in range(12)]
FORMS = {
    "plain": lambda folder: write_shard(folder / "train.parquet", PNGS, row_group_size=5, **PLAIN),
    "version 2 pages": lambda folder: table(folder, PNGS, data_page_version="2.0", write_page_checksum=True, **PLAIN),
    "snappy dictionary": lambda folder: write_shard(folder / "train.parquet", PNGS, row_group_size=5),
    "zstd": lambda folder: table(folder, PNGS, compression="zstd", use_dictionary=False),
    "delta": lambda folder: table(folder, PNGS, column_encoding={"image": "DELTA_LENGTH_BYTE_ARRAY"}, **PLAIN),
    "base64": lambda folder: table(folder, [base64.b64encode(data).decode() for data in PNGS], **PLAIN),
    "lists": lambda folder: table(folder, [PNGS[:5], PNGS[5:6], PNGS[6:]], **PLAIN),
    "paths": lambda folder: table(folder, loose(folder, NAMES)),
    "struct paths": lambda folder: write_shard(folder / "train.parquet", [None] * 12, paths=loose(folder, NAMES)),
    "folder": lambda folder: loose(folder, [f"train/{CLASSES[n // 3]}/{n}.png" for n in range(12)]),
}


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_images_and_leaves_the_data_alone(tmp_path, form):
    FORMS[form](tmp_path)
    before = listing(tmp_path)
    dataset = ParquetImageDataset(tmp_path)
    assert len(dataset) == 12
    for position in reversed(range(12)):
        assert np.array_equal(dataset[position][0], picture(position))
    assert listing(tmp_path) == before


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of bytes read")
@pytest.mark.parametrize("form", FORMS)
def test_a_random_read_costs_one_image(tmp_path, form):
    FORMS[form](tmp_path)
    dataset = ParquetImageDataset(tmp_path)
    dataset[0]
    before = bytes_read()
    dataset[8]
    assert bytes_read() - before < len(PNGS[8]) + 1000


@pytest.mark.parametrize("form", ["plain", "version 2 pages", "paths", "struct paths", "folder"])
def test_images_that_can_be_read_in_place_are_not_copied(tmp_path, cache, form):
    FORMS[form](tmp_path)
    ParquetImageDataset(tmp_path)
    assert sum(path.stat().st_size for path in cache.rglob("*.rows")) < 1000


@given(st.lists(st.sampled_from("iiinbe"), max_size=40), st.sampled_from(["1.0", "2.0"]), st.integers(1, 20))
def test_offsets_are_right_among_nulls_and_small_pages(tmp_path_factory, cache, kinds, version, rows_in_page):
    folder, kinds = tmp_path_factory.mktemp("data"), ["i", *kinds]
    cells = [{"i": {"bytes": PNGS[n % 12]}, "n": None, "b": {}, "e": {"bytes": b""}}[k] for n, k in enumerate(kinds)]
    options = {"data_page_version": version, "data_page_size": 1, "write_batch_size": rows_in_page, **PLAIN}
    table(folder, pa.array(cells, IMAGE_TYPE), row_group_size=25, **options)
    rows = RowIndex(open_dataset(folder), "train")
    assert rows.files == [str(folder / "train.parquet")]
    for position, kind in enumerate(kinds):
        if kind == "i":
            assert rows.read(position) == PNGS[position % 12]
        else:
            with pytest.raises(DataError, match="null or empty"):
                rows.read(position)


def test_a_copy_is_made_once_and_replaced_when_its_file_changes(tmp_path, cache):
    write_shard(tmp_path / "train.parquet", PNGS)
    ParquetImageDataset(tmp_path)
    first = listing(cache)
    ParquetImageDataset(tmp_path)
    assert listing(cache) == first
    write_shard(tmp_path / "train.parquet", PNGS[::-1])
    assert np.array_equal(ParquetImageDataset(tmp_path)[0][0], picture(11))
    assert len(list(cache.rglob("*.rows"))) == 1


def test_a_cut_copy_is_made_again(tmp_path, cache):
    write_shard(tmp_path / "train.parquet", PNGS)
    ParquetImageDataset(tmp_path)
    os.truncate(next(cache.rglob("*.rows")), 5000)
    assert np.array_equal(ParquetImageDataset(tmp_path)[11][0], picture(11))


def test_the_offsets_of_a_large_split_are_kept(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(index, "_KEEP_ENTRIES_FROM", 0)
    FORMS["plain"](tmp_path)
    ParquetImageDataset(tmp_path)
    assert next(cache.rglob("*.rows")).stat().st_size < 1000
    assert np.array_equal(ParquetImageDataset(tmp_path)[7][0], picture(7))


def test_an_unwritable_cache_is_named_with_the_way_out(tmp_path, cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("TRAINREADY_CACHE", str(cache / "file"))
    write_shard(tmp_path / "train.parquet", PNGS)
    with pytest.raises(TrainreadyError, match="Set TRAINREADY_CACHE"):
        ParquetImageDataset(tmp_path)


@pytest.mark.parametrize("options", [PLAIN, {}])
@pytest.mark.parametrize("bad", [None, b"", jpegs(1)[0][:-300]], ids=["null", "empty", "cut"])
def test_an_unreadable_row_is_named_and_can_be_skipped(tmp_path, bad, options):
    write_shard(tmp_path / "train.parquet", [*PNGS[:3], bad, PNGS[4]], **options)
    with pytest.raises(DataError, match=r"train\.parquet#3 .*results/clean"):
        ParquetImageDataset(tmp_path)[3]
    assert [label for _, label in ParquetImageDataset(tmp_path, skip=[3])] == [0, 1, 2, 0]


def test_a_file_rewritten_under_an_open_dataset_is_refused(tmp_path):
    FORMS["plain"](tmp_path)
    dataset = ParquetImageDataset(tmp_path)
    dataset[0]
    write_shard(tmp_path / "train.parquet", PNGS[1:], **PLAIN)
    with pytest.raises(DataError, match="has changed"):
        dataset[1]


def test_it_has_classes_labels_ids_and_bounds(tmp_path):
    dataset = ParquetImageDataset(write_dataset(tmp_path), "val", transform=lambda image: (image.mode, image.size))
    assert dataset.classes == CLASSES
    assert dataset[-1] == dataset[torch.tensor(7)] == (("RGB", (64, 48)), 3)
    assert dataset.targets.tolist() == [0, 1, 2, 3] * 2
    assert dataset.id(2) == "validation-00000-of-00001.parquet#2"
    with pytest.raises(IndexError):
        dataset[8]


def test_wrong_arguments_are_named(tmp_path):
    write_dataset(tmp_path)
    with pytest.raises(DataError, match="train and validation"):
        ParquetImageDataset(tmp_path, "test")
    with pytest.raises(TypeError, match="label_colum"):
        ParquetImageDataset(tmp_path, label_colum="x")
    with pytest.raises(SettingsError, match="skip"):
        ParquetImageDataset(tmp_path, skip=[24])


def test_images_follow_the_pixel_rule(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    images = [encode(picture(0), exif=exif), encode(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG")]
    dataset = ParquetImageDataset(write_shard(tmp_path / "train.parquet", images))
    assert dataset[0][0].size == (48, 64)
    assert dataset[1][0].getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.filterwarnings("ignore:This .* fork", "ignore:This DataLoader")
@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_read_a_distributed_samplers_share(tmp_path, method, workers):
    dataset = ParquetImageDataset(write_dataset(tmp_path), transform=np.array)
    dataset[0]
    sampler = DistributedSampler(dataset, num_replicas=2, rank=1)
    loader = DataLoader(dataset, 4, sampler=sampler, num_workers=workers, multiprocessing_context=method)
    assert np.array_equal(torch.cat([images for images, _ in loader]), [dataset[position][0] for position in sampler])


def test_what_a_worker_holds_is_a_few_bytes_for_each_image(tmp_path):
    sizes = []
    for count in (100, 1000):
        path = write_shard(tmp_path / str(count) / "train.parquet", PNGS[:1] * count, **PLAIN)
        sizes.append(len(pickle.dumps(ParquetImageDataset(path))))
    assert (sizes[1] - sizes[0]) / 900 < 40


def test_many_files_do_not_use_up_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_MOST_OPEN_FILES", 3)
    for number in range(12):
        write_shard(tmp_path / f"train-{number}.parquet", PNGS[number : number + 1], **PLAIN)
    dataset = ParquetImageDataset(tmp_path)
    before = len(os.listdir("/dev/fd"))
    assert all(np.array_equal(image, picture(number)) for number, (image, _) in enumerate(dataset))
    assert len(os.listdir("/dev/fd")) <= before + 3
    del dataset
    assert len(os.listdir("/dev/fd")) <= before
