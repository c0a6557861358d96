"""Which photo an annotation file belongs to, and what is left unread."""

import json

import pytest
from annotations.scenes import Scene, reviewed
from container_builders import Read, write_files

PHOTOS = [Scene(shade=shade).photo for shade in range(4)]


def voc(name, named=""):
    box = "<bndbox><xmin>4</xmin><ymin>6</ymin><xmax>40</xmax><ymax>30</ymax></bndbox>"
    return f"<annotation><filename>{named}</filename><object><name>{name}</name>{box}</object></annotation>".encode()


def coco(names, **category):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    boxes = [{"image_id": number, "category_id": 5, "bbox": [1, 1, 9 + number, 9]} for number in range(len(names))]
    return json.dumps({"images": images, "annotations": boxes, **category}).encode()


def boxes_by_file(read):
    return {sample.file: row["objects"]["bbox"] for sample, row in zip(read.samples, read.other, strict=True)}


def test_the_boxes_of_a_missing_photo_do_not_go_to_its_namesake(tmp_path):
    files = {"a/1.png": PHOTOS[0], "a/2.png": PHOTOS[1], "boxes.json": coco(["b/1.png", "a/1.png", "a/2.png"])}
    read = Read(write_files(tmp_path, files))
    assert boxes_by_file(read) == {"a/1.png": [[1, 1, 10, 9]], "a/2.png": [[1, 1, 11, 9]]}
    assert "annotations_without_image" in read.warnings and "b/1.png" in read.warnings


def test_a_splits_file_takes_no_photo_from_another_splits_folder(tmp_path):
    files = {"train/1.png": PHOTOS[0], "train/2.png": PHOTOS[1], "val/3.png": PHOTOS[2]}
    read = Read(write_files(tmp_path, files | {"instances_train.json": coco(["1.png", "2.png", "3.png"])}))
    assert boxes_by_file(read)["val/3.png"] == [] and "3.png" in read.warnings


def test_a_voc_files_own_name_outranks_the_name_inside_another(tmp_path):
    files = {"1.png": PHOTOS[0], "2.png": PHOTOS[1], "0.xml": voc("dog", "1.png"), "1.xml": voc("cat")}
    result, *_ = reviewed(write_files(tmp_path / "data", files | {"x.xml": voc("bee", "2.png")}))
    assert (result.object_classes, result.splits["train"].boxes) == (["bee", "cat"], 2)


def test_a_coco_file_with_no_categories_has_their_ids_for_names(tmp_path):
    result, _, flags = reviewed(write_files(tmp_path / "data", {"1.png": PHOTOS[0], "boxes.json": coco(["1.png"])}))
    assert (result.object_classes, flags) == (["5"], {})


@pytest.mark.parametrize(
    "line",
    [
        b"Car 0.00 0 -1.58 58.0 17.3 61.4 20.1 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
        b"37,11,46,11,46,13,37,13,EXIT",
        b"0 4 6 40 30",
    ],
    ids=["KITTI", "ICDAR", "pixels"],
)
def test_coordinates_in_another_format_are_neither_yolo_nor_captions(tmp_path, line):
    files = {f"{n}.{kind}": data for n in range(4) for kind, data in (("png", PHOTOS[n]), ("txt", line))}
    read = Read(write_files(tmp_path, files))
    assert not any(read.other) and "unread_files" in read.warnings
