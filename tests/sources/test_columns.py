"""Finding and reading images and labels, however they are stored."""

import base64
import io

import numpy as np
import pyarrow as pa
import pytest
from builders import IMAGE_TYPE, jpegs, write_shard, write_table

from trainready import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.arrow_types import conform
from trainready._sources.labels import read_labels
from trainready._sources.opening import open_dataset
from trainready._sources.reader import carried_columns, fetch, read_batches, read_samples, stream_sample, whole_split

IMAGES = jpegs(3)
CELLS = [{"bytes": data, "path": None} for data in IMAGES]


def samples_of(data, **settings):
    return list(read_samples(whole_split(open_dataset(data, SourceSettings(**settings)), "train")))


def labels_of(data, **settings):
    labels = read_labels(open_dataset(data, SourceSettings(**settings)))
    return labels.classes, labels.ids.tolist()


@pytest.mark.parametrize(
    "column",
    [
        pa.array(CELLS, IMAGE_TYPE),
        pa.array(CELLS, pa.struct([("path", pa.large_string()), ("bytes", pa.large_binary())])),
        pa.array(IMAGES, pa.large_binary()),
        pa.array(IMAGES, pa.binary_view()),
        pa.array(IMAGES).dictionary_encode(),
        pa.array([base64.b64encode(data).decode() for data in IMAGES], pa.string_view()),
        pa.array([base64.encodebytes(data) for data in IMAGES]),
        pa.array([f"data:image/jpeg;base64,{base64.urlsafe_b64encode(data).decode().rstrip('=')}" for data in IMAGES]),
        pa.array([[cell] for cell in CELLS], pa.large_list(IMAGE_TYPE)),
    ],
    ids=lambda column: str(column.type),
)
def test_images_are_found_by_content_under_any_name(tmp_path, column):
    write_table(tmp_path / "a.parquet", {"image": ["a caption"] * 3, "hash": [b"\1\2"] * 3, "x": column})
    assert [sample.data for sample in samples_of(tmp_path)] == IMAGES


def test_each_image_of_a_list_is_a_sample_with_its_rows_columns(tmp_path):
    images = pa.array([CELLS[:2], [], None, [None, CELLS[2]]], pa.list_(IMAGE_TYPE))
    dataset = open_dataset(write_table(tmp_path / "a.parquet", {"images": images, "n": [1, 2, 3, 4]}))
    [batch] = read_batches(whole_split(dataset, "train"), other_columns=True)
    assert [sample.id.partition("#")[2] for sample in batch.samples] == ["0.0", "0.1", "1", "2", "3.0", "3.1"]
    assert [sample.status for sample in batch.samples] == [None, None, "missing", "missing", "missing", None]
    assert batch.other["n"].to_pylist() == [1, 1, 2, 3, 4, 4]
    assert {key: s.data for key, s in fetch(dataset, ["a.parquet#3.1", "a.parquet#9"]).items()} == {
        "a.parquet#3.1": IMAGES[2]
    }


def test_paths_are_followed_only_inside_the_dataset_or_image_root(tmp_path):
    data, outside = tmp_path / "data", tmp_path / "data-private"
    for path in (data / "images/0.jpg", outside / "1.jpg"):
        path.parent.mkdir(parents=True)
        path.write_bytes(IMAGES[0])
    (data / "link.jpg").symlink_to(outside / "1.jpg")
    paths = [
        "images/0.jpg",
        "images\\0.jpg",
        "../data-private/1.jpg",
        f"{outside}/1.jpg",
        "link.jpg",
        "http://a.invalid/0.jpg",
    ]
    write_table(data / "train.parquet", {"file_name": paths})
    assert [bool(sample.data) for sample in samples_of(data)] == [True, True, False, False, False, False]
    assert [bool(sample.data) for sample in samples_of(data, image_root=str(outside))] == [True] * 5 + [False]


def test_a_dataset_that_begins_with_bad_rows_is_still_read(tmp_path):
    write_shard(tmp_path / "a.parquet", [b"<html>"] * 40 + [None] * 40 + IMAGES)
    assert [sample.data for sample in samples_of(tmp_path)][-3:] == IMAGES


def test_an_image_past_the_byte_limit_is_too_large(tmp_path):
    write_shard(tmp_path / "a.parquet", [IMAGES[0], IMAGES[0] + bytes(20_000)])
    assert [sample.status for sample in samples_of(tmp_path, max_image_mb=0.01)] == [None, "too_large"]


def saved_array():
    buffer = io.BytesIO()
    np.save(buffer, np.zeros((4, 4)))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image": [saved_array()]}, "NumPy arrays: these are not encoded images"),
        ({"audio": [{"bytes": b"RIFF\0\0\0\0WAVEfmt ", "path": "a.wav"}]}, "audio: these are not encoded images"),
        ({"pixels": [[[0.5]]]}, "these are not encoded images"),
        ({"url": ["https://a.invalid/0.jpg"]}, "never fetched"),
        ({"image": ["elsewhere/0.jpg"]}, "Set image_root"),
        ({"before": IMAGES, "after": IMAGES}, "before and after.*image_column"),
        ({"sentence": ["hello"]}, r"no column of images.*sentence \(string\)"),
    ],
)
def test_columns_that_are_not_plainly_images_are_explained(tmp_path, columns, message):
    with pytest.raises(DataError, match=message):
        open_dataset(write_table(tmp_path / "a.parquet", columns))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array(["b", "a", None]).dictionary_encode(), (["a", "b"], [1, 0, -1])),
        ([True, None, False], (["False", "True"], [1, -1, 0])),
        ([2.0, float("nan"), None], (["0", "1", "2"], [2, -1, -1])),
        (pa.array([1, -1, -5], pa.int8()), (["0", "1"], [1, -1, -5])),
        ([10**9, 7, 7], (["7", "1000000000"], [1, 0, 0])),
        ([0.25, 1.0, 3.0], ([], [-1, -1, -1])),
        ([[0, 1], [1], []], ([], [-1, -1, -1])),
        (pa.nulls(3), ([], [-1, -1, -1])),
    ],
)
def test_labels_of_any_type_become_ids(tmp_path, values, expected):
    assert labels_of(write_table(tmp_path / "a.parquet", {"image": IMAGES, "Label": values})) == expected


def test_names_get_the_same_ids_in_every_split(tmp_path):
    write_table(tmp_path / "train.parquet", {"image": IMAGES, "class": ["dog", "cat", "dog"]})
    write_table(tmp_path / "test.parquet", {"image": IMAGES, "class": ["dog", "ant", ""]})
    assert labels_of(tmp_path) == (["ant", "cat", "dog"], [2, 1, 2, 2, 0, -1])


def test_labels_in_partition_folders_are_read(tmp_path):
    for label in ("10", "2", "__HIVE_DEFAULT_PARTITION__"):
        write_table(tmp_path / f"label={label}/part.parquet", {"content": IMAGES[:1]})
    assert labels_of(tmp_path)[1] == [2, 10, -1]


def test_two_classes_may_share_a_name(tmp_path):
    write_shard(tmp_path / "a.parquet", IMAGES, classes=["crane", "cat", "crane"])
    assert labels_of(tmp_path) == (["crane", "cat", "crane"], [0, 1, 2])


def test_class_lists_that_differ_are_matched_by_name(tmp_path):
    write_shard(tmp_path / "train.parquet", IMAGES, [0, 1, 2], classes=["cat", "dog"])
    write_shard(tmp_path / "test.parquet", IMAGES, [0, 1, 2], classes=["dog", "ant", "cat"])
    classes, ids = labels_of(tmp_path)
    assert (classes, ids[:2], ids[3:]) == (["cat", "dog", "ant"], [0, 1], [1, 2, 0])
    assert ids[2] >= len(classes), "an id that was out of range must not become ant"


def test_labels_that_cannot_be_matched_name_both_files(tmp_path):
    write_shard(tmp_path / "a/train.parquet", IMAGES, classes=["cat", "dog"])
    write_shard(tmp_path / "a/test.parquet", IMAGES, classes=["n01", "n02"])
    write_table(tmp_path / "b/train.parquet", {"image": IMAGES, "label": ["x", "y", "z"]})
    write_table(tmp_path / "b/test.parquet", {"image": IMAGES, "label": [0, 1, 2]})
    for folder in "ab":
        with pytest.raises(DataError, match=r"train\.parquet.*test\.parquet"):
            labels_of(tmp_path / folder)


def test_another_label_column_never_replaces_an_absent_one(tmp_path):
    write_table(tmp_path / "train.parquet", {"img": IMAGES, "fine_label": [0, 1, 2], "coarse_label": [0, 0, 1]})
    write_table(tmp_path / "test.parquet", {"img": IMAGES, "coarse_label": [1, 1, 1]})
    assert labels_of(tmp_path)[1] == [0, 1, 2, -1, -1, -1]
    assert labels_of(tmp_path, label_column="coarse_label")[1] == [0, 0, 1, 1, 1, 1]
    assert labels_of(tmp_path, label_column="none")[1] == [-1] * 6


@pytest.mark.parametrize("metadata", ["{not json", "[]", '{"info": {"features": {"label": {"names": 3}}}}'])
def test_broken_metadata_costs_only_the_class_names(tmp_path, metadata):
    write_table(tmp_path / "a.parquet", {"image": IMAGES, "label": [0, 1, 1]}, {"huggingface": metadata})
    assert labels_of(tmp_path) == (["0", "1"], [0, 1, 1])


def test_other_columns_of_differing_shards_share_one_schema(tmp_path):
    write_table(
        tmp_path / "1.parquet", {"image": IMAGES[:1], "n": pa.array([1], pa.int8()), "key": [7], "only": [True]}
    )
    write_table(tmp_path / "2.parquet", {"image": CELLS[:1], "n": [2.5], "key": ["x"]})
    dataset = open_dataset(tmp_path)
    batches = read_batches(whole_split(dataset, "train"), other_columns=True)
    rows = pa.concat_tables(conform(batch.other, carried_columns(dataset).schema, 1) for batch in batches).to_pylist()
    assert rows == [{"n": 1, "key": "7", "only": True}, {"n": 2.5, "key": "x", "only": None}]
    assert [note.id for note in dataset.notes] == ["schemas_differ"]


def test_a_shard_without_images_among_shards_with_them_is_refused(tmp_path):
    write_table(tmp_path / "part-1.parquet", {"image": IMAGES})
    write_table(tmp_path / "part-2.parquet", {"text": ["a"]})
    with pytest.raises(DataError, match=r"part-2\.parquet does not"):
        open_dataset(tmp_path)


def test_a_sample_comes_from_across_the_split(tmp_path):
    for shard in range(4):
        write_shard(tmp_path / f"{shard}.parquet", IMAGES * 30, row_group_size=10)
    samples = list(stream_sample(open_dataset(tmp_path), "train", 40))
    assert len({sample.id for sample in samples}) == 40
    assert len({sample.file for sample in samples}) == 4
    assert all(sample.data == IMAGES[sample.row % 3] for sample in samples)
