"""What the `annotations` stage reads, settles and finds."""

import json

import numpy as np
import pytest
from annotations.scenes import Scene, pictures, pixels, reviewed, write_coco, write_scenes
from builders import encode, write_dataset
from convert.converting import convert, stored
from PIL import Image
from stage_runner import plan_launch

from trainready import DataError, SettingsError


def varied(count, **options):
    rng = np.random.default_rng(1)
    lows = rng.integers(0, (70, 40), (count, 2))
    return [Scene((*low, *rng.integers(low + 12, (97, 65))), shade=n, **options) for n, low in enumerate(lows)]


@pytest.mark.parametrize("unit", ["", "_relative"])
@pytest.mark.parametrize("order", ["xywh", "xyxy", "cxcywh"])
def test_the_convention_is_told_from_boxes_that_fit_only_one(tmp_path, order, unit):
    scenes = varied(30)
    objects = [{"bbox": [scene.box(order + unit)]} for scene in scenes]
    result, findings, flags = reviewed(write_scenes(tmp_path / "data", scenes, objects=objects))
    assert result.columns["boxes"]["formats"] == [order + unit]
    assert not flags and "box_format_unknown" not in findings


def test_two_conventions_that_fit_are_not_guessed_between(tmp_path):
    data = write_scenes(tmp_path / "data", [Scene()] * 3, objects=[{"bbox": [[5.0, 5.0, 30.0, 30.0]]}] * 3)
    assert "may be xywh or xyxy:" in reviewed(data)[1]["box_format_unknown"].message
    assert "box_format_unknown" not in reviewed(data, box_format="xyxy")[1]


def test_centres_in_pixels_give_way_to_cocos_boxes_with_a_warning(tmp_path):
    result, findings, _ = reviewed(write_scenes(tmp_path / "data", [Scene()], objects=[{"bbox": [[60, 30, 30, 30]]}]))
    assert result.columns["boxes"]["formats"] == ["xywh"] and findings["box_format_assumed"].severity == "warn"


def test_each_fault_of_a_box_is_named_and_flags_its_image(tmp_path):
    data = write_coco(tmp_path / "data", varied(9))
    document = json.loads((data / "instances_train.json").read_text())
    boxes = document["annotations"]
    for number, box in enumerate(([5, 5, 0, 9], [50, 50, -20, 9], [80, 5, 30, 9], [5, 5, 0.3, 0.3])):
        boxes[number]["bbox"] = box
    boxes[4]["category_id"] = 99
    document["images"][5]["width"] = 640
    document["images"].append({"id": 50, "file_name": "gone.png"})
    document["annotations"] = [*boxes[:8], boxes[6], {**boxes[0], "image_id": 50}]
    (data / "instances_train.json").write_text(json.dumps(document))

    result, findings, flags = reviewed(data)
    assert flags == {"bad_box": [0, 1, 2, 3, 4, 5, 6]}
    for fault in ("empty", "inverted", "outside", "too small", "of an unknown", "declared for", "repeated"):
        assert f"1 box {fault}" in findings["bad_box"].message
    assert findings["images_without_annotations"].examples == ("8.png#0",)
    assert (result.object_classes, result.splits["train"].boxes_by_class) == (["cat", "dog"], [0, 8])
    assert all(overlay.jpeg_base64 for overlay in result.overlays["bad_box"])
    notes = {note.id: note for note in plan_launch(data, tmp_path / "other")._source.dataset.notes}
    assert notes["annotations_without_image"].examples == ("gone.png",)


def test_each_fault_of_a_mask_is_named_and_a_thin_class_is_none(tmp_path):
    scenes = varied(12)
    for scene in scenes:
        scene.marked[0] = 2
    masks = [scene.mask() for scene in scenes]
    white = Image.fromarray((scenes[4].marked == 1) * np.uint8(255))
    masks[:5] = [
        masks[0][:60],
        encode(Image.fromarray(scenes[1].marked[:50]), "PNG"),
        scenes[2].mask(0),
        encode(Image.fromarray(np.where(scenes[3].marked == 1, 77, 0).astype(np.uint8)), "PNG"),
        encode(white, "JPEG"),
    ]
    masks[5] = encode(white.resize((61, 47)).resize(white.size, Image.Resampling.BILINEAR), "PNG")
    result, findings, flags = reviewed(write_scenes(tmp_path / "data", scenes, mask=pictures(masks)))
    assert flags == {"bad_mask": [0, 1, 2, 3, 4, 5]}
    for fault in ("1 mask unreadable", "1 mask of another size", "1 mask empty", "3 masks with values that are no"):
        assert fault in findings["bad_mask"].message
    assert result.splits["train"].masks_by_value[2] == sum(2 in pixels(mask) for mask in masks[1:])
    assert sum(result.mask_shares) == 11


def test_empty_captions_are_flagged_and_a_shared_one_is_named(tmp_path):
    texts = ["", " ", None, *["No description"] * 5, "a cat", "a dog"]
    result, findings, flags = reviewed(write_scenes(tmp_path / "data", varied(10), caption=texts))
    assert (result.kinds, flags) == (["captions"], {"empty_caption": [0, 1, 2]})
    assert '"No description" (5)' in findings["repeated_caption"].message


def test_tags_are_counted_by_class(tmp_path):
    result, *_ = reviewed(write_scenes(tmp_path / "data", varied(3), tags=[["sea", "sky"], ["sky"], []]))
    assert (result.kinds, result.tag_classes, result.splits["train"].images_by_tag) == (
        ["tags"],
        ["sea", "sky"],
        [1, 2],
    )


def test_where_nothing_tells_which_way_up_the_formats_convention_is_followed_and_said(tmp_path):
    _, findings, _ = reviewed(write_coco(tmp_path / "data", [Scene(orientation=3)]))
    assert "the stored pixels, as is usual for COCO" in findings["turned_annotations"].message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_yolo_boxes_and_polygons_become_pixels(tmp_path, encoding):
    data = tmp_path / "data"
    lines = ["1 0.5 0.25 0.5 0.25\r\n\r\n", "0 0.25 0.25 0.75 0.25 0.5 0.75", "", "7 0.5 0.5 0.5 0.5\nnonsense"]
    for folder in ("images/train", "labels/train"):
        (data / folder).mkdir(parents=True)
    for number, scene in enumerate(varied(4)):
        (data / f"images/train/{number}.png").write_bytes(scene.photo)
        (data / f"labels/train/{number}.txt").write_text(lines[number], encoding=encoding)
    (data / "data.yaml").write_text("train: /elsewhere/images\nnames:\n  0: no\n  1: 007\n", encoding=encoding)
    result, findings, flags = reviewed(data)
    assert (result.object_classes, flags) == (["no", "007"], {"bad_box": [3]})
    assert "1 box not four numbers" in findings["bad_box"].message
    box, polygon, none, _ = (row["objects"] for row in stored(convert(data, tmp_path / "results").layout.root))
    assert (box["bbox"], box["category"], none["bbox"]) == ([[24, 8, 48, 16]], [1], [])
    assert (polygon["bbox"], polygon["segmentation"]) == ([[24, 16, 48, 32]], [[[24, 16, 72, 16, 48, 48]]])


def test_voc_and_caption_files_are_read_beside_their_images(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for number, scene in enumerate(varied(2)):
        (data / f"{number}.png").write_bytes(scene.photo)
        (data / f"{number}.txt").write_text(f"café {number}\n")
        (data / f"{number}.xml").write_text(
            "<annotation><filename>renamed.jpg</filename><object><name>cat</name><difficult>1</difficult><bndbox>"
            "<xmin>4</xmin><ymin>6.5</ymin><xmax>40</xmax><ymax>30</ymax></bndbox></object></annotation>"
        )
    row = stored(convert(data, tmp_path / "results").layout.root)[1]
    assert (row["objects"], row["text"]) == (
        {"bbox": [[4, 6.5, 36, 23.5]], "category": [0], "difficult": [1]},
        "café 1",
    )


def test_a_coco_file_with_a_broken_entry_is_refused_by_name(tmp_path):
    with pytest.raises(DataError, match=r"instances_train\.json is laid out as COCO"):
        plan_launch(write_coco(tmp_path / "data", [Scene()], area="large"), tmp_path / "results")


def test_plain_data_has_no_annotation_jobs_and_refuses_their_settings(tmp_path):
    data = write_dataset(tmp_path / "data")
    plan = plan_launch(data, tmp_path / "results").plan
    assert plan.jobs["scan_annotations"] == plan.jobs["annotations"] == []
    assert plan.keys["select"] == plan_launch(data, tmp_path / "results", image_size=99).plan.keys["select"]
    with pytest.raises(SettingsError, match="no column of boxes"):
        plan_launch(data, tmp_path / "results", box_format="xywh")
    with pytest.raises(SettingsError, match="no column 'depth'"):
        plan_launch(data, tmp_path / "results", column_roles={"depth": "omit"})


def test_blood_cells_has_its_boxes_and_two_bad_ones(shared, tmp_path):
    (tmp_path / "data").symlink_to(shared / "data/blood-cells")
    result, findings, _ = reviewed(tmp_path / "data")
    assert {name: split.images for name, split in result.splits.items()} == {"train": 205, "validation": 87, "test": 72}
    counts = np.sum([split.boxes_by_class for split in result.splits.values()], axis=0).tolist()
    assert dict(zip(result.object_classes, counts, strict=True)) == {"RBC": 4155, "WBC": 372, "Platelets": 361}
    assert findings["bad_box"].message == "2 images have a bad box: 2 boxes empty."
    assert {name[-11:-6] for name in findings["bad_box"].examples} == {"00338", "00343"}


def test_the_two_shark_exports_agree(shared, tmp_path):
    frames = []
    for name in ("sharks-yolo", "sharks-coco"):
        results = convert(shared / "data" / name, tmp_path / name).layout.root
        splits = {split: stored(results, split) for split in ("train", "validation", "test")}
        assert [sum(len(row["objects"]["bbox"]) for row in rows) for rows in splits.values()] == [44, 10, 6]
        rows = [row for rows in splits.values() for row in rows]
        frames.append({row["id"].rpartition("/")[2].partition("_jpg")[0]: row for row in rows})
    assert len(frames[0]) == 10
    for frame in frames[0]:
        yolo, coco = (each[frame] for each in frames)
        assert yolo["objects"]["category"] == coco["objects"]["category"]
        scale = np.tile(
            np.divide(pixels(coco["image"]["bytes"]).shape[1::-1], pixels(yolo["image"]["bytes"]).shape[1::-1]), 2
        )
        assert np.abs(yolo["objects"]["bbox"] * scale - coco["objects"]["bbox"]).max() <= 1.5
