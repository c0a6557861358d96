"""Annotations stay on their objects through a turn and a resize."""

import json
import tarfile

import numpy as np
import pyarrow as pa
import pytest
from annotations.scenes import (
    Scene,
    extent,
    is_near,
    object_in,
    pictures,
    pixels,
    settled,
    to_corners,
    write_coco,
    write_scenes,
)
from builders import encode
from container_builders import write_files
from convert.converting import convert, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco

from trainready import DataError
from trainready._annotations.columns import find_columns
from trainready._annotations.moving import move_annotations
from trainready._annotations.photos import Photos
from trainready._pixels.decode import decode_rgb
from trainready._settings.loading import parse_assignments
from trainready._sources.interface import Carried

FORMATS = [f"{order}{unit}" for order in ("xywh", "xyxy", "cxcywh", "yxyx") for unit in ("", "_relative")]


@st.composite
def sizes_and_boxes(draw):
    size = draw(st.tuples(st.integers(40, 160), st.integers(40, 160)))
    low = [draw(st.integers(0, side - 16)) for side in size]
    return size, (*low, *(draw(st.integers(start + 16, side)) for start, side in zip(low, size, strict=True)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("box_format", FORMATS)
@settings(max_examples=4)
@given(sizes_and_boxes(), st.booleans(), st.floats(0.25, 1), st.booleans())
def test_each_box_and_mask_is_on_its_object_within_a_pixel(orientation, box_format, shape, upright, scale, whole):
    size, box = shape
    scene = Scene(box, size, orientation, upright)
    is_whole = whole and box_format in ("xywh", "xyxy")
    numbers = [round(number) if is_whole else number for number in scene.box(box_format)]
    objects = pa.array([{"bbox": [numbers], "category": [3]}])
    table = pa.table(
        {"objects": objects, "mask": pictures([scene.mask(7)]), "width": [scene.width], "height": [scene.height]}
    )
    columns = find_columns(Carried(table.schema, {}), box_format)
    # A stated size tells the frame only after a quarter rotation of an oblong; for the rest, the dataset's frame does.
    is_told = orientation > 4 and size[0] != size[1]
    columns = columns.model_copy(update={"frame": "upright" if upright != is_told else "stored"})
    new_size = tuple(max(round(side * scale), 1) for side in size)
    moved = move_annotations(table, columns, Photos.of([scene.photo]), np.array([new_size]), ["one"])

    [row] = moved.to_pylist()
    truth, _ = object_in(encode(Image.fromarray(decode_rgb(scene.photo)).resize(new_size), "PNG"))
    mask = pixels(row["mask"]["bytes"])
    assert moved.schema == table.schema
    assert is_near(to_corners(row["objects"]["bbox"][0], box_format, new_size), truth)
    assert is_near(extent(mask), truth) and set(np.unique(mask)) <= {0, 7}
    assert (row["width"], row["height"]) == mask.shape[::-1] == new_size


def test_coco_files_become_columns_that_fit_the_converted_pixels(tmp_path):
    scenes = [Scene(orientation=turn, shade=turn) for turn in range(1, 9)]
    data = write_coco(tmp_path / "data", scenes)
    document = json.loads((data / "instances_train.json").read_text())
    runs = coco.encode(np.asfortranarray(scenes[5].marked))
    document["annotations"][5]["segmentation"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    (data / "instances_train.json").write_text(json.dumps(document))
    convert(data, tmp_path / "results", resize=32)

    rows = stored(tmp_path / "results")
    assert len(rows) == 8
    for number, row in enumerate(rows):
        (truth, size), objects = object_in(row["image"]["bytes"]), row["objects"]
        assert size == (48, 32) == (row["width"], row["height"])
        assert is_near(to_corners(objects["bbox"][0], "xywh", size), truth)
        assert (objects["category"], objects["category_id"], objects["area"]) == ([1], [18], [250])
        if number == 5:
            assert is_near(extent(coco.decode({"size": [32, 48], "counts": objects["rle"][0]})), truth)
        else:
            points = np.reshape(objects["segmentation"][0][0], (-1, 2))
            assert is_near([*points.min(0), *points.max(0)], truth)


@pytest.mark.parametrize(
    "columns",
    [
        lambda x0, y0, x1, y1: {"objects": [[{"xyxy": [x0, y0, x1, y1], "label": "cat"}]]},
        lambda x0, y0, x1, y1: {"xmin": [x0], "ymin": [y0], "xmax": [x1], "ymax": [y1]},
        lambda x0, y0, x1, y1: {"faces": [{"box": [{"x1": x0, "y1": y0, "x2": x1, "y2": y1}]}]},
        lambda *box: {"bbox_xyxy": pa.array([[list(box)]], pa.large_list(pa.list_(pa.float32(), 4)))},
    ],
)
def test_boxes_keep_their_columns_however_they_are_nested(columns):
    scene = Scene((40, 10, 90, 30), orientation=6)
    table = pa.table(columns(*scene.corners))
    found = settled(table, box_format="xyxy")[0].model_copy(update={"frame": "stored"})
    moved = move_annotations(table, found, Photos.of([scene.photo]), np.array([[48, 32]]), ["one"])
    assert moved == pa.table(columns(20, 5, 45, 15))


def test_a_palette_mask_keeps_its_indices_and_colours_and_an_untouched_row_its_bytes(tmp_path):
    scenes = [Scene(size=(96, 64)), Scene((2, 2, 20, 20), (30, 30))]
    masks = [Image.fromarray(scene.marked * 15).convert("P") for scene in scenes]
    for mask in masks:
        mask.putpalette([0, 0, 0] * 15 + [192, 128, 128])
    encoded = [encode(mask, "PNG") for mask in masks]
    convert(write_scenes(tmp_path / "data", scenes, annotation=pictures(encoded)), tmp_path / "results", resize=32)
    small, untouched = (row["annotation"]["bytes"] for row in stored(tmp_path / "results"))
    assert np.unique(pixels(small)).tolist() == [0, 15] and pixels(small).shape == (32, 48)
    assert bytes([192, 128, 128]) in small and untouched == encoded[1]


def test_geometry_that_is_not_understood_stops_a_conversion_that_moves_pixels(tmp_path):
    data = write_scenes(tmp_path / "data", [Scene()], keypoints=[[50.0, 20.0, 2.0]], note=["kept"])
    with pytest.raises(DataError, match=r"train\.parquet#0 .* keypoints looks like geometry") as stop:
        convert(data, tmp_path / "results", resize=32)
    omit, plain, same_size = (parse_assignments(choice.settings) for choice in stop.value.findings[0].choices)
    convert(data, tmp_path / "results", **{"resize": 32} | same_size)
    assert object_in(stored(tmp_path / "results")[0]["image"]["bytes"])[1] == (96, 64)
    convert(data, tmp_path / "results", resize=32, **omit)
    assert list(stored(tmp_path / "results")[0]) == ["image", "label", "id", "note", "group"]
    convert(data, tmp_path / "results", resize=32, **plain)
    assert stored(tmp_path / "results")[0]["keypoints"] == [50, 20, 2]


def test_a_size_column_follows_only_where_it_was_the_images_size(tmp_path):
    data = write_scenes(tmp_path / "data", [Scene(), Scene(shade=9)], width=[96, 4000], height=[64, 3000])
    convert(data, tmp_path / "results", resize=32)
    assert [(row["width"], row["height"]) for row in stored(tmp_path / "results")] == [(48, 32), (4000, 3000)]


def test_webdataset_has_the_boxes_in_its_json_and_the_mask_as_a_member(tmp_path):
    scene = Scene()
    data = write_scenes(tmp_path / "data", [scene], mask=pictures([scene.mask()]), objects=[{"bbox": [scene.box()]}])
    convert(data, tmp_path / "results", resize=32, formats="webdataset")
    with tarfile.open(next((tmp_path / "results/webdataset/train").glob("*.tar"))) as shard:
        members = {member.name.partition(".")[2]: shard.extractfile(member).read() for member in shard}
    assert json.loads(members["json"])["objects"]["bbox"] == [[20, 5, 25, 10]]
    assert extent(pixels(members["mask.png"])) == [20, 5, 45, 15]
    manifest = json.loads((tmp_path / "results/webdataset/manifest.json").read_text())
    assert manifest["annotations"] == {"kinds": ["boxes", "masks"], "box_format": "xywh", "object_classes": []}


def test_the_check_refuses_a_file_whose_boxes_are_not_the_sources(tmp_path, monkeypatch):
    def before_job(stage, part):
        monkeypatch.undo()
        if stage == "write_parquet":
            monkeypatch.setattr("trainready._stages.convert.rows.move_annotations", lambda table, *rest: table)

    with pytest.raises(DataError, match="other columns"):
        convert(write_coco(tmp_path / "data", [Scene()]), tmp_path / "results", resize=32, before_job=before_job)
    assert not (tmp_path / "results/clean").exists()


def test_the_shared_case_converts_once_its_convention_is_given(shared, tmp_path):
    convert(shared / "layouts/boxes-and-masks-resized", tmp_path, resize=32, box_format="xywh")
    rows = stored(tmp_path)
    assert len(rows) == 6
    for row in rows:
        mask = pixels(row["annotation"]["bytes"])
        assert mask.shape == pixels(row["image"]["bytes"]).shape[:2]
    assert [row["objects"]["bbox"] for row in rows[:2]] == [[[2, 30, 15, 15]], [[30, 15, 15, 15]]]


@pytest.mark.parametrize(
    "columns",
    [
        {"nose_x": [3.0], "nose_y": [4.0]},
        {"x1": [1], "y1": [1], "x2": [9], "y2": [1], "x3": [9], "y3": [9], "x4": [1], "y4": [9]},
        {"annotations": ['[{"points": [[3, 4], [9, 9]]}]']},
        {"label_file": ["1 0.5 0.5 0.2 0.2"]},
        {"mask": ["masks/0.png"]},
        {"mask": [[[0, 1], [1, 0]]]},
        {"depth": pictures([Scene().mask()])},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_other_geometry_stops_a_resize_however_it_is_stored(columns):
    table = pa.table(columns)
    with pytest.raises(DataError, match="column_roles"):
        halved(table)


@pytest.mark.parametrize(
    "columns",
    [
        {"landmark": ["Eiffel Tower"], "landmark_id": [7]},
        {"n_boxes": [3], "num_keypoints": [17]},
        {"umap_x": [0.3], "umap_y": [0.1]},
        {"annotations": ["checked twice"]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_column_that_only_sounds_like_geometry_is_carried(columns):
    assert halved(pa.table(columns)) == pa.table(columns)


def halved(table):
    columns = find_columns(Carried(table.schema, {}))
    return move_annotations(table, columns, Photos.of([Scene().photo]), np.array([[48, 32]]), ["one"])


def test_polygons_keep_their_own_unit_beside_boxes_in_another():
    def table(box, polygon):
        return pa.table({"objects": [{"bbox_xyxy": [box], "segmentation": [[polygon]]}]})

    shares = [0.25, 0.25, 0.5, 0.25, 0.5, 0.5]
    before = table([24.0, 16, 48, 32], shares)
    columns = find_columns(Carried(before.schema, {}), "xyxy")
    moved = move_annotations(before, columns, Photos.of([Scene().photo]), np.array([[48, 32]]), ["one"])
    assert moved == table([12.0, 8, 24, 16], shares)


def test_a_mask_with_an_exif_rotation_of_its_own_is_rotated_once(tmp_path):
    scene, exif = Scene(orientation=3), Image.Exif()
    exif[0x0112] = 3
    mask = {"bytes": encode(Image.fromarray(scene.marked), "TIFF", exif=exif), "path": "0.tif"}
    convert(write_scenes(tmp_path / "data", [scene], mask=[mask]), tmp_path / "results")
    [row] = stored(tmp_path / "results")
    assert extent(pixels(row["mask"]["bytes"])) == object_in(row["image"]["bytes"])[0]
    assert row["mask"]["path"] == "0.png"


def test_masks_in_files_of_their_own_refer_to_the_stored_pixels(tmp_path):
    scenes = [Scene(orientation=3, shade=shade) for shade in range(3)]
    files = {f"images/{n}.png": scene.photo for n, scene in enumerate(scenes)}
    files |= {f"masks/{n}.png": scene.mask() for n, scene in enumerate(scenes)}
    convert(write_files(tmp_path / "data", files), tmp_path / "results")
    rows = stored(tmp_path / "results")
    assert [extent(pixels(row["mask"]["bytes"])) for row in rows] == [
        object_in(row["image"]["bytes"])[0] for row in rows
    ]
