"""What the `annotations` stage reads, settles and finds."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotations.scenes import Scene, pictures, pixels, reviewed, settled, write_coco, write_scenes
from builders import encode, write_dataset
from convert.converting import convert, stored
from PIL import Image
from stage_runner import plan_launch

from trainready import SettingsError
from trainready._annotations.columns import columns_in
from trainready._annotations.objects import Objects, read_objects
from trainready._engine.run import Run
from trainready._findings import Stop
from trainready._settings.loading import parse_assignments
from trainready._stages.annotations.box_classes import class_findings
from trainready._stages.annotations.box_figures import InputSizes
from trainready._stages.annotations.result import annotations_of, upright_boxes


def varied(count, **options):
    rng = np.random.default_rng(1)
    lows = rng.integers(0, (70, 40), (count, 2))
    return [Scene((*low, *rng.integers(low + 12, (97, 65))), shade=n, **options) for n, low in enumerate(lows)]


def fitting(objects, size=(96, 64), **options):
    return settled(pa.table({"objects": objects}), size, **options)[0].boxes.formats


@pytest.mark.parametrize("box_format", ["xywh", "xyxy", "cxcywh", "yxyx", "xywh_relative", "cxcywh_relative"])
def test_the_convention_is_detected_from_boxes_that_fit_only_one(box_format):
    assert fitting([{"bbox": [scene.box(box_format)]} for scene in varied(30)]) == (box_format,)


@pytest.mark.parametrize("box_format", ["xyxy_relative", "yxyx_relative"])
def test_only_an_outline_shows_which_side_comes_first_in_shares(box_format):
    objects = [{"bbox": [scene.box(box_format)], "segmentation": [[scene.polygon()]]} for scene in varied(30)]
    assert fitting([{"bbox": each["bbox"]} for each in objects]) == ("xyxy_relative", "yxyx_relative")
    assert fitting(objects) == (box_format,)


@pytest.mark.parametrize(
    ("beside", "formats"),
    [
        ({}, ("xywh", "xyxy", "cxcywh")),
        ({"area": [600.0]}, ("xywh", "cxcywh")),
        ({"area": [20.0]}, ("xyxy",)),
        ({"area": [600.0], "segmentation": [[[5.0, 8, 35, 8, 35, 28]]]}, ("cxcywh",)),
        ({"iscrowd": [0]}, ("xywh",)),
    ],
)
def test_what_stands_beside_the_boxes_breaks_a_tie(beside, formats):
    assert fitting([{"bbox": [[20.0, 18, 30, 20]], **beside}] * 3) == formats


def test_a_convention_in_doubt_stops_the_copy_and_each_choice_gives_its_own_boxes(tmp_path):
    data = write_scenes(tmp_path / "data", [Scene()], objects=[{"bbox": [[30.0, 20, 20, 16]]}])
    with pytest.raises(Stop, match="box_format") as stop:
        convert(data, tmp_path / "results")
    assert not (tmp_path / "results/clean").exists()
    readings = annotations_of(Run(tmp_path / "results")).overlays["readings"]
    assert [each.note for each in readings] == ["as xywh", "as cxcywh"]
    assert [each.marks.objects[0].bbox for each in readings] == [[30, 20, 20, 16], [20, 12, 20, 16]]
    corners = []
    for choice in stop.value.findings[0].choices:
        convert(data, tmp_path / "results", **parse_assignments(choice.settings))
        table = pq.read_table(next((tmp_path / "results/clean/train").glob("*.parquet")))
        corners += read_objects(table, columns_in(table.schema).boxes, np.array([[96, 64]])).boxes.tolist()
    assert corners == [[30, 20, 50, 36], [20, 12, 40, 28]]


def test_each_fault_of_a_box_is_named_and_flags_its_image(tmp_path):
    data = write_coco(tmp_path / "data", varied(9))
    document = json.loads((data / "instances_train.json").read_text())
    boxes = document["annotations"]
    for number, box in enumerate(([5, 5, 0, 9], [50, 50, -20, 9], [80, 5, 30, 9], [5, 5, 1.5, 1.5])):
        boxes[number] |= {"bbox": box, "segmentation": []}
    boxes[4]["category_id"] = 99
    document["images"][5]["width"] = 640
    document["images"].append({"id": 50, "file_name": "gone.png"})
    document["annotations"] = [*boxes[:8], boxes[6], {**boxes[0], "image_id": 50}]
    (data / "instances_train.json").write_text(json.dumps(document))

    result, findings, flags = reviewed(data)
    assert flags == {"bad_box": [0, 1, 2, 3, 4, 5, 6], "broken_annotation": [0, 1, 4, 5]}
    for fault in ("with no area", "inverted", "partly out", "smaller", "of an unknown", "declared for", "drawn twice"):
        assert f"1 box {fault}" in findings["bad_box"].message
    assert findings["images_without_annotations"].examples == ("8.png#0",)
    assert (result.object_classes, result.splits["train"].boxes_by_class) == (["cat", "dog"], [0, 8])
    assert all(overlay.jpeg_base64 for overlay in result.overlays["bad_box"])
    valid = upright_boxes(Run(tmp_path / "data-results"))
    assert valid["row"].tolist() == [2, 3, 5, 6, 7]
    assert np.allclose(valid["corners"][0], [80 / 96, 5 / 64, 1, 14 / 64])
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
    assert flags == {"bad_mask": [0, 1, 2, 3, 4, 5], "broken_annotation": [0, 1]}
    for fault in ("1 mask unreadable", "1 mask of another shape", "1 mask empty", "3 masks with values that are no"):
        assert fault in findings["bad_mask"].message
    assert result.splits["train"].masks_by_value[2] == sum(2 in pixels(mask) for mask in masks[1:])
    assert sum(result.mask_shares) == 11


@pytest.mark.parametrize(
    ("boxes", "found"),
    [
        ({"train": [50, 40, 30], "test": [5, 0, 1]}, {}),
        ({"train": [3, 2, 1]}, {}),
        ({"train": [50, 40, 0], "test": [5, 0, 1]}, {"box_classes_absent_from_train": ("eel",)}),
        ({"train": [50, 40, 0]}, {"box_classes_unused": ("eel",)}),
        ({"train": [20, 2, 20]}, {"box_classes_rare": ("dog",)}),
        ({"train": [900, 500, 40]}, {"box_class_imbalance": ("eel",)}),
    ],
)
def test_classes_are_judged_by_their_boxes_in_train(boxes, found):
    assert {each.id: each.examples for each in class_findings(["cat", "dog", "eel"], boxes, "train", 10)} == found


def test_lines_of_a_readme_are_no_class_names_and_signs_and_long_names_are():
    names = ["+", "-", "0", "potted plant", "great white shark, white shark, man-eater, man-eating shark, Carcharodon"]
    lines = ["- collect & organize images", "=" * 30, "leaves - v8 2024-09-22 8-35pm", "see https://example.org"]
    lines.append("This dataset was exported with a tool on a Sunday")
    [finding] = class_findings(names + lines, {"train": [20] * 10}, "train", 10)
    assert (finding.id, finding.examples) == ("odd_class_names", tuple(lines))


def test_the_input_size_keeps_boxes_eight_pixels_wide_but_enlarges_no_image():
    def advised(side, size):
        sizes = InputSizes()
        boxes = np.array([[0.0, 0, side, 50]] * 10 + [[0, 0, 300, 300]] * 10)
        sizes.add(Objects.of_boxes(np.zeros(20, int), boxes, np.zeros(20, int)), np.array([size]))
        return sizes.advised, sizes.small_boxes()[640]

    assert advised(25, (3200, 800)) == advised(25, (800, 3200)) == (1024, 10)
    assert advised(4, (800, 600)) == (800, 10)
    assert advised(50, (800, 600)) == (320, 0)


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


def test_where_nothing_shows_which_way_up_the_formats_convention_is_followed_and_said(tmp_path):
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
    assert (result.object_classes, flags) == (["no", "007"], {"bad_box": [3], "broken_annotation": [3]})
    assert "1 box not four numbers" in findings["bad_box"].message
    box, polygon, none, *_ = (row["objects"] for row in stored(convert(data, tmp_path / "results").layout.root))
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
        {"bbox": [[3, 5.5, 37, 24.5]], "category": [0], "difficult": [1]},
        "café 1",
    )


def test_plain_data_has_no_annotation_jobs_and_refuses_their_settings(tmp_path):
    data = write_dataset(tmp_path / "data")
    plan = plan_launch(data, tmp_path / "results").plan
    assert plan.jobs["scan_annotations"] == plan.jobs["annotations"] == []
    with pytest.raises(SettingsError, match="no column of boxes"):
        plan_launch(data, tmp_path / "results", box_format="xywh")
    with pytest.raises(SettingsError, match="no column 'depth'"):
        plan_launch(data, tmp_path / "results", column_roles={"depth": "omit"})


def test_blood_cells_has_its_boxes_and_nine_bad_ones(shared, tmp_path):
    (tmp_path / "data").symlink_to(shared / "data/blood-cells")
    result, findings, _ = reviewed(tmp_path / "data")
    assert {name: split.images for name, split in result.splits.items()} == {"train": 205, "validation": 87, "test": 72}
    counts = np.sum([split.boxes_by_class for split in result.splits.values()], axis=0).tolist()
    assert dict(zip(result.object_classes, counts, strict=True)) == {"RBC": 4155, "WBC": 372, "Platelets": 361}
    assert "7 boxes drawn twice; 2 boxes with no area." in findings["bad_box"].message
    assert "broken_annotation" not in findings


def test_the_two_shark_exports_agree(shared, tmp_path):
    frames = []
    for name in ("sharks-yolo", "sharks-coco"):
        results = convert(shared / "data" / name, tmp_path / name, keep="leak").layout.root
        splits = {split: stored(results, split) for split in ("train", "validation", "test")}
        assert [split.boxes for split in annotations_of(Run(results)).splits.values()] == [44, 10, 6]
        # One shark has a box as well as a polygon.
        assert sum(len(row["objects"]["bbox"]) for rows in splits.values() for row in rows) == 59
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
