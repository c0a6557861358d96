"""The stages together, on one dataset that has a little of everything."""

import csv
import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from builders import IMAGE_TYPE, encode, jpegs, picture, write_shard, write_table
from convert import converting
from PIL import Image
from stage_runner import run_stages

from trainready import TrainreadyError
from trainready._flags import DROPPED_BY_DEFAULT
from trainready._sources.labels import read_labels
from trainready._sources.opening import open_dataset
from trainready._stages.convert.result import PublishResult, SelectResult, VerifyResult
from trainready._stages.convert.training_data import training_data

CLASSES = ["<b>ant</b>", "=1+1", "猫/../chat", "it's: {0}"]
VALID = jpegs(12)
DROPPED = {1: "missing", 3: "corrupt"}
ROTATED, TIFF = 4, 5
KEPT = [row for row in range(12) if row not in DROPPED]
LABELS = [0, 1, 2, 3, 0, 1, 2, 3, 99, -1, 2, 3]


def rotated_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(picture(ROTATED), exif=exif, quality=95)


def shard_of(images, labels, paths):
    """Its labels are in `kind`, and its `id` and `Label` are something else."""
    rows = range(len(images))
    features = {
        "img": {"_type": "Image"},
        "kind": {"names": CLASSES, "_type": "ClassLabel"},
        "size": {"names": ["small", "large"], "_type": "ClassLabel"},
    }
    columns = {
        "img": pa.array([{"bytes": b, "path": p} for b, p in zip(images, paths, strict=True)], IMAGE_TYPE),
        "kind": pa.array(labels, pa.int64()),
        "id": [100 + row for row in rows],
        "source_id": [f"s{row}" for row in rows],
        "Label": pa.array([f"word{row % 3}" for row in rows]).dictionary_encode(),
        "size": [row % 2 for row in rows],
        "tags": pa.array([[("row", row)] for row in rows], pa.map_(pa.string(), pa.int8())),
        "key": pa.array([b"%016d" % row for row in rows], pa.uuid()),
        "nested": [[[row, 1.5]] * (row % 3) for row in rows],
    }
    return columns, {"huggingface": json.dumps({"info": {"features": features}})}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    images, paths = list(VALID), [f"{row}.jpg" for row in range(12)]
    images[1], paths[1], images[3], images[ROTATED] = None, None, VALID[3][:400], rotated_jpeg()
    images[TIFF], paths[TIFF] = encode(picture(TIFF), "TIFF"), "scans/5.tiff"
    write_table(folder / "train-00000-of-00001.parquet", *shard_of(images, LABELS, paths), row_group_size=4)
    write_table(folder / "test-00000-of-00001.parquet", *shard_of([b"\xff\xd8\xff cut"], [0], [None]))
    return folder


def convert(source, results, *stages, **settings):
    settings |= {"label_column": "kind", "keep": "unlabelled,label_out_of_range"}
    if "assemble" in stages or "select" in stages:
        return converting.convert(source, results, *stages, **settings)
    return run_stages(source, results, *stages, **settings)


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    return convert(source, tmp_path_factory.mktemp("results") / "run[1]", "verify", num_shards=3)


@pytest.fixture
def copy(run, tmp_path):
    """Results whose scans and repairs are cached."""
    return shutil.copytree(run.layout.root, tmp_path / "results")


def clean_train(root):
    with open(root / "clean/train/train-00000-of-00001.parquet", "rb") as file:
        return pq.read_table(file)


def contents(root, *folders):
    files = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def row_numbers(table):
    return [int(name.rpartition("#")[2]) for name in table["id"].to_pylist()]


def test_every_image_is_kept_or_listed_with_its_reason(run):
    splits = run.result("select", SelectResult).splits
    assert [(s.images, s.kept, s.dropped) for s in splits.values()] == [(12, 10, 2), (1, 0, 1)]
    with open(run.layout.root / "dropped.csv", encoding="utf-8-sig") as file:
        listed = list(csv.DictReader(file))
    assert [(row["id"].partition("#")[2], row["split"], row["reason"]) for row in listed] == [
        ("1", "train", "missing"),
        ("3", "train", "corrupt"),
        ("0", "test", "corrupt"),
    ]
    assert all(row["detail"] for row in listed)


def test_images_keep_their_order_and_their_bytes_unless_they_need_repair(run):
    table = clean_train(run.layout.root)
    assert row_numbers(table) == KEPT
    cells = dict(zip(KEPT, table["image"].to_pylist(), strict=True))
    assert all(cells[row]["bytes"] == VALID[row] for row in KEPT if row not in (ROTATED, TIFF))

    rotated, tiff = (Image.open(io.BytesIO(cells[row]["bytes"])) for row in (ROTATED, TIFF))
    upright = np.asarray(picture(ROTATED).transpose(Image.Transpose.ROTATE_270), int)
    assert (rotated.format, dict(rotated.getexif())) == ("JPEG", {})
    assert np.abs(np.asarray(rotated) - upright).mean() < 4
    assert (tiff.format, cells[TIFF]["path"]) == ("PNG", "scans/5.png")
    assert np.array_equal(tiff, picture(TIFF))


def test_a_label_out_of_range_becomes_none_and_is_reported(run):
    assert clean_train(run.layout.root)["label"].to_pylist() == [0, 2, 0, 1, 2, 3, -1, -1, 2, 3]
    findings = {finding.id: finding.count for finding in run.result("select", SelectResult).findings}
    assert findings == {"labels_cleared": 1, "columns_renamed": 2, "split_emptied": 1}


def test_columns_that_clash_are_renamed_and_none_is_lost(run):
    table = clean_train(run.layout.root).drop_columns(["image", "label", "id", "group"])
    assert table.to_pylist()[1] == {
        "source_source_id": 102,
        "source_id": "s2",
        "source_Label": "word2",
        "size": 0,
        "tags": [{"key": "row", "value": 2}],
        "key": b"0000000000000002",
        "nested": [[2, 1.5]] * 2,
    }


def test_verify_reads_everything_back_under_a_path_that_tensorflow_would_glob(run):
    clean, tfdata = (run.result(stage, PublishResult).splits["train"] for stage in ("assemble", "pack"))
    assert (clean.rows, clean.decoded, tfdata.rows, tfdata.decoded) == (10, None, 10, 10)
    assert [finding.id for finding in run.result("verify", VerifyResult).findings] == ["tfdata_path_is_a_pattern"]


def test_the_clean_data_is_a_dataset_that_the_reader_opens(run):
    dataset = open_dataset(run.layout.clean)
    assert [(file.split, file.rows) for file in dataset.files if file.rows] == [("train", 10)]
    assert read_labels(dataset).classes == CLASSES
    assert (training_data(run).split, training_data(run).indices) == ("train", None)


def load_dataset(clean, tmp_path):
    datasets = pytest.importorskip("datasets")
    return datasets.load_dataset(str(clean), cache_dir=str(tmp_path / "cache"))


def test_datasets_opens_the_clean_data_with_images_and_class_names(copy, tmp_path):
    splits = load_dataset(copy / "clean", tmp_path)
    assert {name: len(split) for name, split in splits.items()} == {"train": 10}
    assert splits["train"].features["label"].names == CLASSES
    assert splits["train"].features["size"].names == ["small", "large"]
    assert splits["train"][2]["image"].size == (48, 64)


def test_datasets_does_not_answer_a_new_conversion_from_its_cache(source, copy, tmp_path):
    before = list(load_dataset(copy / "clean", tmp_path)["train"]["id"])
    convert(source, copy, "assemble", shuffle_seed=3)
    assert before != list(load_dataset(copy / "clean", tmp_path)["train"]["id"]) == clean_train(copy)["id"].to_pylist()


def test_datasets_opens_a_custom_split_with_no_labels(tmp_path):
    write_table(tmp_path / "data/a.parquet", {"image": jpegs(3)})
    run = converting.convert(tmp_path / "data", tmp_path / "results", splits={"no": "a.*"})
    assert list(load_dataset(run.layout.clean, tmp_path)["no"]["label"]) == [-1] * 3
    assert not run.layout.tfdata.exists()


def test_a_copy_of_the_source_in_other_parts_on_other_cores_gives_the_same_bytes(source, copy, tmp_path):
    settings = {"num_shards": 3, "shuffle_seed": 7, "compression": "gzip"}
    first = convert(source, copy, "verify", **settings)
    moved = shutil.copytree(source, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    second = convert(moved, tmp_path / "other", "verify", threads=1, part_mb=0.004, **settings)
    assert len(second.plan.jobs["spool_tfdata"]) > len(first.plan.jobs["write_tfdata"])
    assert contents(copy, "clean", "tfdata") == contents(tmp_path / "other", "clean", "tfdata")

    shuffled = clean_train(copy)
    assert row_numbers(shuffled) != KEPT
    assert sorted(row_numbers(shuffled)) == KEPT
    assert shuffled["source_source_id"].to_pylist() == [100 + row for row in row_numbers(shuffled)]


def test_tfdata_alone_is_the_same_tfdata_and_the_source_is_then_measured(source, run, copy):
    alone = convert(source, copy, "verify", formats="tfdata", num_shards=3)
    assert not alone.layout.clean.exists()
    assert contents(copy, "tfdata") == contents(run.layout.root, "tfdata")
    assert training_data(alone).indices.tolist() == KEPT
    assert training_data(alone).dataset.location.root == str(source)


def test_no_formats_writes_neither_copy_and_still_counts(source, copy):
    bare = convert(source, copy, "select", formats=[])
    assert not bare.layout.clean.exists() and not bare.layout.tfdata.exists()
    assert not bare.is_on("repair")
    assert training_data(bare).indices.tolist() == KEPT


def test_a_deleted_shard_is_rebuilt_by_the_next_run(source, run, copy):
    (copy / "tfdata/train/0/00000001.shard/00000000.snapshot").unlink()
    assert convert(source, copy, "pack", num_shards=3).result("pack", PublishResult).splits["train"].rows == 10
    assert contents(copy, "tfdata") == contents(run.layout.root, "tfdata")


def test_an_image_replaced_after_the_scan_by_one_of_its_size_and_time_is_refused(tmp_path):
    pictures = [encode(picture(seed), "PNG", compress_level=0) for seed in range(3)]
    shard = write_shard(tmp_path / "data/train.parquet", [None] * 2, paths=["0.png", "1.png"])
    for row in range(2):
        (shard.parent / f"{row}.png").write_bytes(pictures[row])
    converting.convert(shard.parent, tmp_path / "results", "scan")

    # The same size and time, so that only reading it shows the change.
    changed = shard.parent / "1.png"
    shutil.copy2(changed, tmp_path / "before")
    changed.write_bytes(pictures[2])
    shutil.copystat(tmp_path / "before", changed)
    with pytest.raises(TrainreadyError, match=r"train\.parquet#1 \(1\.png\) changed after it was scanned"):
        converting.convert(shard.parent, tmp_path / "results")


def test_too_little_disk_stops_the_conversion_before_it_writes(source, copy):
    with pytest.raises(TrainreadyError, match=r"needs about .*TiB of disk .* is free"):
        convert(source, copy, "assemble", formats="parquet,tfdata", tensor_size=3_000_000, shuffle_seed=1)
    assert row_numbers(clean_train(copy)) == KEPT


def test_resize_shrinks_to_a_shorter_side_and_never_enlarges(tmp_path):
    small = encode(picture(0, (20, 10)))
    write_shard(tmp_path / "data/train.parquet", [small, *jpegs(1, 1, (90, 60)), encode(picture(2, (40, 80)), "PNG")])
    run = converting.convert(tmp_path / "data", tmp_path / "results", resize=20)
    stored = [cell["bytes"] for cell in clean_train(run.layout.root)["image"].to_pylist()]
    opened = [Image.open(io.BytesIO(data)) for data in stored]
    assert [(image.format, image.size) for image in opened] == [
        ("JPEG", (20, 10)),
        ("JPEG", (30, 20)),
        ("PNG", (20, 40)),
    ]
    assert stored[0] == small


def test_the_grocery_photos_keep_their_bytes(shared, tmp_path):
    run = converting.convert(shared / "data/grocery", tmp_path, keep=list(DROPPED_BY_DEFAULT))
    for split, count in {"train": 1320, "validation": 296}.items():
        source = pa.concat_tables(map(pq.read_table, sorted(shared.glob(f"data/grocery/{split}*.parquet"))))
        clean = pq.read_table(run.layout.clean / split)
        assert len(clean) == count
        assert clean.drop_columns(["id", "group"]).to_pydict() == source.to_pydict()
