"""Several datasets as one, joined by class name."""

import json

import pyarrow.parquet as pq
import pytest
from builders import jpegs, write_shard, write_table
from container_builders import write_zip
from stage_runner import run_stages
from trees import MASK, PHOTO, read, tree

from trainready import DataError
from trainready._sources.reader import carried_columns


def test_folders_a_table_and_an_archive_are_joined_by_class_name(tmp_path):
    first = tree(tmp_path / "a", "{train,test}/{bee,cat}/1.jpg")
    table = {"labels.csv": "file,label,age\n1.jpg,0,3\n2.jpg,1,4\n3.jpg,,5\n", "classes.txt": "cat\nant\n"}
    second = tree(tmp_path / "more/b", "{1,2,3}.jpg", files=table)
    third = write_zip(tmp_path / "c.zip", {"val/ant/1.jpg": PHOTO, "val/bee/1.jpg": PHOTO + b"x"})
    reading = read([first, second, third])
    assert reading.summary == {"train": "bee cat cat ant -", "validation": "ant bee", "test": "bee cat"}
    assert reading.classes == ["bee", "cat", "ant"] and reading.places["more/b/2.jpg"] == ("train", "ant")
    assert [row["age"] for row in reading.carried()] == [None, None, 3, 4, 5]


def test_objects_in_two_formats_get_one_list_of_classes(tmp_path):
    yolo = {"labels/1.txt": "1 0.5 0.5 0.5 0.5\n", "classes.txt": "car\nshark\n"}
    boxes = [{"id": 1, "image_id": 1, "category_id": 7, "bbox": [16, 12, 32, 24]}]
    images = [{"id": 1, "file_name": "1.jpg", "width": 64, "height": 48}]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "shark"}]}
    reading = read(
        [
            tree(tmp_path / "a", "images/1.jpg", files=yolo),
            tree(tmp_path / "b", "1.jpg", files={"x.json": json.dumps(coco)}),
        ]
    )
    classes = json.loads(carried_columns(reading.dataset).schema.field("objects").metadata[b"trainready"])["classes"]
    first, second = (row["objects"] for row in reading.carried())
    assert [classes[each["category"][0]] for each in (first, second)] == ["shark", "shark"]
    assert first["bbox"] == second["bbox"] and not reading.warnings


def test_masks_stay_with_their_photos(tmp_path):
    first = tree(tmp_path / "a", "images/1.jpg", files={"masks/1.png": MASK})
    second = write_zip(tmp_path / "b.zip", {"images/2.jpg": PHOTO, "masks/2.png": MASK + b"x"})
    assert [row["mask"]["bytes"] for row in read([first, second]).carried()] == [MASK, MASK + b"x"]


def test_a_way_out_of_one_datasets_doubt_need_not_fit_the_other(tmp_path):
    data = [
        tree(tmp_path / "a", "{ant,bee}/1.jpg"),
        tree(tmp_path / "b", "art/{ant,bee,cat}/1.jpg", "real/{ant,bee,cat}/2.jpg"),
    ]
    assert read(data).settled()[0].summary == {"train": "ant bee ant bee cat ant bee cat"}
    with pytest.raises(DataError, match="no column 'breed'"):
        read(data, label_column="breed")


def test_only_a_setting_that_matches_nothing_in_a_dataset_is_skipped_for_it(tmp_path):
    other = {"breed": ["pug", "lab"], "photo": jpegs(2, 8)}
    write_shard(tmp_path / "a/train.parquet", jpegs(2), other=other)
    write_shard(tmp_path / "b/train.parquet", jpegs(2, 2), classes=["ant", "bee"])
    write_shard(tmp_path / "c/train.parquet", jpegs(2, 4), other={"breed": [["pug"], ["lab", "pug"]]})
    a, b, c = (tmp_path / name for name in "abc")
    assert set(read([a, b], label_column="breed", image_column="photo").classes) == {"ant", "bee", "lab", "pug"}
    with pytest.raises(DataError, match="not one label for each row"):
        read([a, c], label_column="breed")


def test_an_exclude_that_empties_one_of_the_datasets_is_not_ignored(tmp_path):
    data = [tree(tmp_path / "a", "{ant,bee}/{1,bad}.jpg"), tree(tmp_path / "b", "{ant,bee}/bad.jpg")]
    with pytest.raises(DataError):
        read(data, exclude="bad.jpg")


def test_parquet_is_joined_by_name_and_copies_across_the_datasets_are_found(tmp_path):
    images = jpegs(12)
    write_shard(tmp_path / "a/train.parquet", images[:10], classes=["ant", "bee"])
    write_shard(tmp_path / "b/test.parquet", images[9:], classes=["cat", "dog"])
    data = [tmp_path / "a", tmp_path / "b"]
    assert read(data).classes == ["ant", "bee", "cat", "dog"]
    run_stages(data, tmp_path / "results", "audit", threads=1)
    table = pq.read_table(tmp_path / "results/audit/images.parquet").to_pylist()
    assert [row["id"] for row in table if "leak" in row["flags"]] == ["b/test.parquet#0"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda folder: tree(folder, "{0,1}/1.jpg"), "only numbers its classes"),
        (lambda folder: write_table(folder / "a.parquet", {"image": jpegs(1)}), "list their clean/ folders"),
        (lambda folder: folder.parent / "a/ant", "List it once"),
    ],
)
def test_datasets_that_cannot_be_joined_are_refused(tmp_path, other, message):
    with pytest.raises(DataError, match=message):
        read([tree(tmp_path / "a", "{ant,bee}/1.jpg"), other(tmp_path / "b")])


@pytest.mark.parametrize("folders", ["{ant,bee}", "{train,test}/{ant,bee}"])
def test_the_folders_of_one_dataset_are_not_joined_in_silence(tmp_path, folders):
    [doubt] = read(sorted(tree(tmp_path, folders + "/1.jpg").iterdir())).doubts
    assert doubt.choices[0].settings == (f"data={tmp_path}",)
