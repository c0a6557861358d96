"""Containers through the conversion, annotations included."""

import pytest
from annotations.scenes import Scene, extent, is_near, object_in, pixels, reviewed, to_corners
from builders import CLASSES, jpegs, write_dataset
from container_builders import Read, example_records, write_files, write_tar, write_zip
from convert.converting import convert, stored

SCENES = [Scene(box=(40, 10, 90, 30 + 5 * row), shade=row) for row in range(3)]
EDGES = ("xmin", "ymin", "xmax", "ymax")


def detection_record(scene, count):
    edges = {
        f"image/object/bbox/{edge}": [at] * count for edge, at in zip(EDGES, scene.box("xyxy_relative"), strict=True)
    }
    classes = {"image/object/class/label": [1] * count, "image/object/class/text": [b"dog"] * count}
    return {"image/encoded": scene.photo, "image/width": scene.width, "image/height": scene.height} | edges | classes


def tfds_record(scene, count):
    left, top, right, bottom = scene.box("xyxy_relative")
    return {"image": scene.photo, "objects/bbox": [top, left, bottom, right] * count, "objects/label": [1] * count}


@pytest.mark.parametrize("record", [detection_record, tfds_record])
def test_boxes_in_records_stay_on_their_objects_after_a_resize(tmp_path, record):
    records = example_records(record(scene, count) for scene, count in zip(SCENES, (1, 2, 1), strict=True))
    data = write_files(tmp_path / "data", {"train.tfrecord": records, "objects-label.labels.txt": b"cat\ndog\n"})
    result, *_ = reviewed(data, resize=32)
    assert (result.kinds, result.splits["train"].boxes) == (["boxes"], 4)
    assert "dog" in result.object_classes
    convert(data, tmp_path / "data-results", resize=32)
    rows = stored(tmp_path / "data-results")
    assert len(rows) == 3
    for row in rows:
        truth, size = object_in(row["image"]["bytes"])
        if record is tfds_record:
            box = [row["objects/bbox"][axis] for axis in (1, 0, 3, 2)]
        else:
            box = [row[f"image/object/bbox/{edge}"][0] for edge in EDGES]
            assert (row["image/width"], row["image/height"]) == size
        assert min(size) == 32 and is_near(to_corners(box, "xyxy_relative", size), truth)


def test_a_feature_with_several_values_in_one_file_is_a_list_in_all(tmp_path):
    files = {f"{n}.tfrecord": example_records([{"image": SCENES[n].photo, "tags": [7] * (n + 1)}]) for n in range(2)}
    assert Read(write_files(tmp_path, files)).other == [{"tags": [7]}, {"tags": [7, 7]}]


def test_the_text_and_mask_members_of_a_sample_are_its_caption_and_its_mask(tmp_path):
    members = {}
    for row, scene in enumerate(SCENES):
        members |= {f"{row}.png": scene.photo, f"{row}.mask.png": scene.mask(), f"{row}.txt": b"dog number %d" % row}
    write_tar(tmp_path / "data/000.tar", members)
    assert reviewed(tmp_path / "data", resize=32)[0].kinds == ["masks", "captions"]
    convert(tmp_path / "data", tmp_path / "data-results", resize=32)
    rows = stored(tmp_path / "data-results")
    assert sorted(row["txt"] for row in rows) == [f"dog number {row}" for row in range(3)]
    assert all(is_near(extent(pixels(row["mask.png"])), object_in(row["image"]["bytes"])[0]) for row in rows)


def test_our_own_tar_shards_are_data_and_convert_again(tmp_path):
    convert(write_dataset(tmp_path / "data", 8, 4), tmp_path / "first", formats=["parquet", "webdataset"])
    read = Read(tmp_path / "first/webdataset")
    assert (read.counts, read.classes, read.warnings) == ({"train": 8, "validation": 4}, CLASSES, "")
    assert set(zip(read.images["train"], read.labels["train"], strict=True)) == set(
        zip(jpegs(8), CLASSES * 2, strict=True)
    )
    convert(tmp_path / "first/webdataset", tmp_path / "second")
    first, second = (
        {(row["image"]["bytes"], row["label"]) for row in stored(tmp_path / name)} for name in ("first", "second")
    )
    assert first == second


def test_a_zip_converts_to_its_own_bytes_and_classes(tmp_path):
    images = jpegs(4)
    convert(write_zip(tmp_path / "a.zip", {f"{CLASSES[n]}/{n}.jpg": images[n] for n in range(4)}), tmp_path / "results")
    assert {row["label"]: row["image"]["bytes"] for row in stored(tmp_path / "results")} == dict(enumerate(images))
