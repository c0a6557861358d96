"""WebDataset, TFRecord, Arrow and Delta."""

import gzip
import json
import os
import pickle
import random
import zlib

import pyarrow as pa
import pytest
from builders import IMAGE_TYPE, encode, jpegs, picture, write_shard, write_table
from container_builders import Read, example_records, samples_of, write_files, write_tar

from trainready import DataError
from trainready._sources.containers import index_cache, record_index
from trainready._sources.containers.record_reader import RecordReader
from trainready._sources.reader import fetch
from trainready._sources.rows.index import open_rows
from trainready._stages.inspect.inspect import inspect_dataset

IMAGES = jpegs(12)
PNG = encode(picture(99), "PNG")
LABELS = ["0", "1", "2"] * 4


def examples(images):
    return example_records({"image/encoded": data, "image/class/label": row % 3} for row, data in enumerate(images))


def write_arrow(path, images, new=pa.ipc.new_stream, compression=None):
    cells = pa.array([{"bytes": data, "path": None} for data in images], IMAGE_TYPE)
    table = pa.table({"image": cells, "label": [row % 3 for row in range(len(images))], "n": range(len(images))})
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=5)


def squeezed(data, codec):
    return pa.compress(data, codec, asbytes=True)


FORMS = {
    "train-000.tar": lambda path, images: write_tar(path, samples_of(images)),
    "train-000.tar.gz": lambda path, images: write_tar(path, samples_of(images), "gz"),
    "train-000.tar.zst": lambda path, images: path.write_bytes(
        squeezed(write_tar(path, samples_of(images)).read_bytes(), "zstd")
    ),
    "train.tfrecord": lambda path, images: path.write_bytes(examples(images)),
    "train-00000-of-00001": lambda path, images: path.write_bytes(examples(images)),
    "coco_train.record-00000-of-00001": lambda path, images: path.write_bytes(gzip.compress(examples(images))),
    "train.tfrecords.z": lambda path, images: path.write_bytes(zlib.compress(examples(images))),
    "train.arrow": write_arrow,
    "train.feather": lambda path, images: write_arrow(path, images, pa.ipc.new_file, "lz4"),
}


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(record_index, "GROUP_ROWS", 4)
    monkeypatch.setattr("trainready._sources.containers.arrow_reader.GROUP_ROWS", 4)
    monkeypatch.setattr(index_cache, "_KEEP_FROM_BYTES", 0)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_read_in_parts_by_id_and_by_the_loaders(tmp_path, name):
    FORMS[name](tmp_path / name, IMAGES)
    read = Read(tmp_path, part_mb=0.001)
    assert (read.images, read.labels, len(read.parts)) == ({"train": IMAGES}, {"train": LABELS}, 3)
    assert not read.warnings
    assert [sample.data for sample in fetch(read.dataset, [f"{name}#1", f"{name}#10"]).values()] == [
        IMAGES[1],
        IMAGES[10],
    ]
    assert inspect_dataset(read.dataset).splits[0].label_counts == [4, 4, 4]
    rows = pickle.loads(pickle.dumps(open_rows(tmp_path, "train")))
    assert [rows.read(position) for position in range(12)] == IMAGES
    assert rows.labels.tolist() == [0, 1, 2] * 4
    is_plain = name in ("train-000.tar", "train.tfrecord", "train-00000-of-00001", "train.arrow")
    assert (rows.files == [str(tmp_path / name)]) == is_plain


@pytest.mark.parametrize("name", FORMS)
def test_a_file_cut_anywhere_is_refused_and_skipping_gives_only_true_rows(tmp_path, name):
    FORMS[name](path := tmp_path / name, IMAGES)
    FORMS[name](tmp_path / name.replace("train", "test"), IMAGES[:3])
    whole, rng = path.read_bytes(), random.Random(0)
    end = len(whole.rstrip(b"\0")) if name.endswith(".tar") else len(whole)
    edges = [whole.index(b"000006.cls")] if name.endswith(".tar") else [end - 8] if name.endswith(".arrow") else []
    for size in [*edges, *rng.sample(range(600, end - 20), 4)]:
        path.write_bytes(whole[:size])
        with pytest.raises(DataError, match=name):
            Read(tmp_path)
        read = Read(tmp_path, skip_damaged=True, part_mb=0.001)
        valid = [data for data in read.images.get("train", []) if data]
        assert valid == IMAGES[: len(valid)]
        assert read.labels.get("train", [])[: len(valid)] == LABELS[: len(valid)]
        assert f"unread_files: {name}" in read.warnings


@pytest.mark.parametrize(
    ("name", "mark"), [("train-000.tar", b"000005.jpg"), ("train.tfrecord", IMAGES[5][-40:])], ids=["tar", "tfrecord"]
)
def test_skipping_damage_in_the_middle_reads_on_after_it(tmp_path, name, mark):
    FORMS[name](path := tmp_path / name, IMAGES)
    path.write_bytes(path.read_bytes().replace(mark, b"?" * len(mark)))
    with pytest.raises(DataError, match=r"damaged at row 5.*skip_damaged"):
        Read(tmp_path)
    read = Read(tmp_path, skip_damaged=True, part_mb=0.001)
    assert read.images["train"] == [*IMAGES[:5], None, *IMAGES[6:]]
    assert read.samples[5].status == "corrupt"


def test_a_second_launch_indexes_only_the_shard_that_changed(tmp_path, monkeypatch):
    for shard in range(2):
        write_tar(tmp_path / f"{shard:03d}.tar", samples_of(IMAGES))
    Read(tmp_path)
    indexed, build = [], RecordReader.build_index
    monkeypatch.setattr(
        RecordReader, "build_index", lambda self, window: indexed.append(window.name) or build(self, window)
    )
    assert Read(tmp_path).counts == {"train": 24}
    write_tar(tmp_path / "001.tar", samples_of(IMAGES[:5]))
    assert Read(tmp_path).counts == {"train": 17}
    assert indexed == ["001.tar"]


def test_a_cache_that_is_damaged_or_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    data = write_tar(tmp_path / "000.tar", samples_of(IMAGES))
    monkeypatch.setenv("TRAINREADY_CACHE", str(tmp_path / "cache"))
    Read(data)
    [kept] = (tmp_path / "cache/indexes").glob("[!.]*")
    kept.write_bytes(b"PAR1")
    assert Read(data).labels == {"train": LABELS}
    monkeypatch.setenv("TRAINREADY_CACHE", str(kept))
    assert Read(data).labels == {"train": LABELS}


def test_what_the_webdataset_library_writes_gives_its_members_and_fields_as_columns(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    fields = [{"boxes": [[1, 2, 3, 4]], "score": 1, "any": 7}, {"boxes": [], "score": 0.5, "any": {"a": 1}, "exif": {}}]
    with webdataset.ShardWriter(str(tmp_path / "val-%06d.tar"), maxcount=1, verbose=0) as writer:
        writer.write({"__key__": "a", "jpg": IMAGES[0], "seg.png": PNG, "cls": 1, "txt": "é", "json": fields[0]})
        writer.write({"__key__": "b", "png": PNG, "cls": 0, "json": fields[1]})
    read = Read(tmp_path)
    assert (read.images, read.labels) == ({"validation": [IMAGES[0], PNG]}, {"validation": ["1", "0"]})
    assert [sample.path for sample in read.samples] == ["a.jpg", "b.png"]
    assert read.other == [
        {"__key__": "a", "seg.png": PNG, "txt": "é", "boxes": [[1, 2, 3, 4]], "score": 1.0, "any": "7", "exif": None},
        {"__key__": "b", "seg.png": None, "txt": None, "boxes": [], "score": 0.5, "any": '{"a": 1}', "exif": "{}"},
    ]
    assert Read(tmp_path, image_column="seg.png").images == {"validation": [PNG, None]}


def test_img2dataset_output_is_read_from_its_shards(tmp_path):
    members = {"0.jpg": IMAGES[0], "0.json": b'{"url": "u", "caption": "a bee"}', "0.txt": b"a bee"}
    write_tar(tmp_path / "00000.tar", members)
    write_table(tmp_path / "00000.parquet", {"url": ["https://example.org/a.jpg"], "caption": ["a bee"]})
    read = Read(write_files(tmp_path, {"00000_stats.json": b"{}", "teaser.png": PNG}))
    assert (read.images, read.other[0]["caption"], read.warnings) == ({"train": IMAGES[:1]}, "a bee", "")


def test_timm_info_gives_splits_and_shows_lost_shards_and_samples(tmp_path):
    write_tar(tmp_path / "birds-a-00.tar", samples_of(IMAGES[:6]))
    write_tar(tmp_path / "birds-b-00.tar", samples_of(IMAGES[6:]))
    splits = {"train": {"filenames": ["birds-a-00.tar", "birds-a-01.tar"], "shard_lengths": [6, 6]}}
    splits["validation"] = {"filenames": ["birds-b-00.tar"], "shard_lengths": [6]}
    write_files(
        tmp_path, {"_info.json": json.dumps({"splits": splits}).encode(), "classnames.txt": b"ant\r\nbee\r\ncat\r\n"}
    )
    read = Read(tmp_path)
    assert (read.counts, read.classes) == ({"train": 6, "validation": 6}, ["ant", "bee", "cat"])
    assert "missing_shards" in read.warnings and "birds-a-01.tar" in read.warnings
    write_tar(tmp_path / "birds-b-00.tar", samples_of(IMAGES[6:9]))
    with pytest.raises(DataError, match="has 3 rows, and was written with 6"):
        Read(tmp_path)


def test_members_of_no_sample_are_named_and_a_class_without_an_image_is_missing(tmp_path):
    members = samples_of(IMAGES[:4]) | {"._000000.jpg": b"\0", "lost.cls": b"1", "boxes.csv": b"a,b"}
    read = Read(write_tar(tmp_path / "000.tar", members))
    assert [sample.status for sample in read.samples] == [None] * 4 + ["missing"]
    assert read.warnings == "unread_files: 000.tar has 1 member of no sample: boxes.csv."


def test_shards_of_a_split_that_has_no_usual_name_stay_together(tmp_path):
    for name in ("train-000", "extra-000", "extra-001"):
        write_tar(tmp_path / f"{name}.tar.gz", samples_of(IMAGES[:3]), "gz")
    assert Read(tmp_path).counts == {"train": 3, "extra": 6}


def test_imagenet_records_keep_ids_from_one_and_take_unambiguous_names(tmp_path):
    rows = (
        {
            "image/encoded": IMAGES[i],
            "image/class/label": i,
            "image/class/text": b"crane",
            "image/class/synset": b"n0%d" % i,
        }
        | {"image/filename": b"a.JPEG", "image/object/bbox/xmin": [0.5], "image/object/bbox/label": [i]}
        for i in (1, 2)
    )
    read = Read(write_files(tmp_path, {"validation-00000-of-00001": example_records(rows)}))
    assert (read.classes, read.labels) == (["0", "n01", "n02"], {"validation": ["n01", "n02"]})
    assert (read.samples[0].path, read.other[0]["image/object/bbox/xmin"]) == ("a.JPEG", [0.5])


def test_records_of_masks_have_no_label_and_carry_the_mask(tmp_path):
    row = {
        "image/encoded": IMAGES[0],
        "image/segmentation/class/encoded": PNG,
        "image/segmentation/class/format": b"png",
    }
    read = Read(write_files(tmp_path, {"train.tfrecord": example_records([row])}))
    assert (read.images, read.classes) == ({"train": IMAGES[:1]}, [])
    assert read.other[0]["image/segmentation/class/encoded"] == PNG


def test_tfds_gives_its_splits_and_names_and_a_shard_cut_between_records_shows(tmp_path):
    def shard(count):
        return example_records({"image": data, "label": row % 2} for row, data in enumerate(IMAGES[:count]))

    splits = [{"name": "train", "shardLengths": ["4"]}, {"name": "unlabelled", "shardLengths": ["2"]}]
    files = {
        "dev_birds-train.tfrecord-00000-of-00001": shard(4),
        "dev_birds-unlabelled.tfrecord-00000-of-00001": shard(2),
    }
    files |= {
        "dataset_info.json": json.dumps({"splits": splits}).encode(),
        "features.json": b"{}",
        "label.labels.txt": b"ant\nbee\n",
    }
    folder = write_files(tmp_path / "birds/1.0.0", files)
    read = Read(tmp_path)
    assert (read.counts, read.classes, read.warnings) == ({"train": 4, "unlabelled": 2}, ["ant", "bee"], "")
    write_files(folder, {"dev_birds-train.tfrecord-00000-of-00001": shard(3)})
    with pytest.raises(DataError, match="has 3 rows, and was written with 4"):
        Read(tmp_path)


def test_records_of_raw_pixels_are_refused(tmp_path):
    with pytest.raises(DataError, match="Raw pixels are not read"):
        Read(write_files(tmp_path, {"train.tfrecords": example_records([{"image_raw": bytes(784), "label": 1}])}))


def test_what_save_to_disk_writes_gives_splits_names_and_columns_but_no_cached_map(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["ant", "bee"]),
        "n": datasets.Value("int8"),
    }
    columns = {
        "image": [{"bytes": data, "path": None} for data in IMAGES[:4]],
        "label": [0, 1, 1, 0],
        "n": [1, 2, 3, 4],
    }
    one = datasets.Dataset.from_dict(columns, datasets.Features(features))
    datasets.DatasetDict({"indoor": one, "outdoor": one.select([3, 1])}).save_to_disk(
        tmp_path, num_shards={"indoor": 2}
    )
    datasets.load_from_disk(tmp_path)["indoor"].shuffle(0).filter(lambda row: row["n"] > 1)
    assert list(tmp_path.glob("indoor/cache-*"))
    read = Read(tmp_path)
    assert read.images == {"indoor": IMAGES[:4], "outdoor": [IMAGES[3], IMAGES[1]]}
    assert (read.labels["outdoor"], read.other[-1], read.warnings) == (["ant", "bee"], {"n": 2}, "")


def test_arrow_rows_that_point_to_files_are_followed_and_a_changed_image_renames_the_part(tmp_path):
    table = pa.table({"image": pa.array([{"bytes": None, "path": "a.jpg"}], IMAGE_TYPE)})
    with pa.ipc.new_stream(str(tmp_path / "train.arrow"), table.schema) as writer:
        writer.write_table(table)
    before = Read(write_files(tmp_path, {"a.jpg": IMAGES[0]}))
    after = Read(write_files(tmp_path, {"a.jpg": IMAGES[1]}))
    assert (before.images, after.images) == ({"train": IMAGES[:1]}, {"train": IMAGES[1:2]})
    assert before.parts[0].name != after.parts[0].name


def write_log(table, version, *actions):
    if version == 0:
        actions = ({"protocol": {"minReaderVersion": 1}}, {"metaData": {"configuration": {}}}, *actions)
    write_files(table, {f"_delta_log/{version:020d}.json": "\n".join(map(json.dumps, actions)).encode()})


@pytest.fixture
def delta(tmp_path):
    write_shard(tmp_path / "old.parquet", IMAGES[:4])
    write_shard(tmp_path / "new one.parquet", IMAGES[4:6])
    write_log(tmp_path, 0, {"add": {"path": "old.parquet"}})
    write_log(tmp_path, 1, {"add": {"path": "new%20one.parquet"}}, {"remove": {"path": "old.parquet"}})
    return tmp_path


def test_a_delta_table_gives_only_its_latest_files_also_by_glob_and_from_a_checkpoint(delta):
    assert Read(delta).images == Read(f"{delta}/*.parquet").images == {"train": IMAGES[4:6]}
    actions = {
        "add": [{"path": "new%20one.parquet"}, None],
        "protocol": [None, {"minReaderVersion": 1}],
        "metaData": [None, {"id": "a"}],
    }
    write_table(delta / f"_delta_log/{1:020d}.checkpoint.parquet", actions)
    os.remove(delta / f"_delta_log/{0:020d}.json")
    read = Read(delta)
    assert (read.images, read.warnings) == ({"train": IMAGES[4:6]}, "")


@pytest.mark.parametrize(
    ("version", "action", "words"),
    [
        (2, {"add": {"path": "old.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        (2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "maps its columns"),
        (2, {"add": {"path": "old.parquet", "partitionValues": {"label": "ant"}}}, "partitions"),
        (2, {"add": {"path": "gone.parquet"}}, "gone.parquet"),
        (2, {"add": 3}, "damaged"),
        (3, {"commitInfo": {}}, "lacks version 2"),
    ],
)
def test_a_delta_table_that_its_files_alone_would_misstate_is_refused(delta, version, action, words):
    write_log(delta, version, action)
    with pytest.raises(DataError, match=f"Delta.*{words}"):
        Read(delta)


def test_a_field_of_the_samples_gives_splits_and_folders_are_offered_as_labels(tmp_path):
    members = {}
    for row, (folder, split) in enumerate([("ant", "train"), ("ant", "test"), ("bee", "train"), ("bee", "train")]):
        members |= {f"{folder}/{row}.jpg": IMAGES[row], f"{folder}/{row}.json": json.dumps({"split": split}).encode()}
    data = write_tar(tmp_path / "000.tar", members)
    assert "The column __folder__ could hold labels" in Read(data).warnings
    read = Read(data, label_column="__folder__")
    assert read.labels == {"train": ["ant", "bee", "bee"], "test": ["ant"]}
    assert open_rows(data, "train", label_column="none").read(1) == read.images["train"][1] == IMAGES[2]


def test_a_download_whose_end_is_still_zeros_is_no_shorter_shard(tmp_path):
    whole = write_tar(tmp_path / "000.tar", samples_of(IMAGES)).read_bytes()
    (tmp_path / "000.tar").write_bytes(whole[: whole.index(b"000003.cls")].ljust(len(whole), b"\0"))
    with pytest.raises(DataError, match="unfinished download"):
        Read(tmp_path)
    (tmp_path / "000.tar").write_bytes(whole + whole)
    assert Read(tmp_path).images == {"train": IMAGES * 2}
