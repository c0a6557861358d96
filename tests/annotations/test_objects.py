"""The model of objects: its fixes, edits and class_map, and what becomes of them in each form of column."""

import numpy as np
import pyarrow as pa
import pytest
from annotations.scenes import Scene, extent, pictures, pixels, settled
from builders import encode
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco

from trainready import SettingsError
from trainready._annotations import faults
from trainready._annotations.class_map import REMOVED, check_class_map, map_classes
from trainready._annotations.columns import find_columns
from trainready._annotations.edits import BoxEdit
from trainready._annotations.masks import MaskForms, mask_values, measure_mask
from trainready._annotations.moving import move_annotations
from trainready._annotations.objects import read_objects
from trainready._annotations.photos import Photos
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.shapes import box_overlaps, covers_image, decode_runs, encode_runs
from trainready._annotations.upright import place_objects
from trainready._sources.interface import Carried

COCO = {"format": "xywh", "frame": "stored", "origin": "COCO", "classes": ["cat", "dog", "eel"]}
GOOD = [4.0, 4, 20, 10]


def revise(table, class_map=None, edits=(), declared=COCO, **options):
    table = pa.table(table if isinstance(table, dict) else {"objects": table})
    columns, photos = settled(table, declared=declared, **options)
    requests = Requests.of(columns.boxes, class_map, [BoxEdit("0", *edit) for edit in edits])
    placed = place_objects(table, columns, photos, np.zeros(len(table)))
    return Revised(placed, requests, [str(row) for row in range(len(table))])


def found(revised):
    return {fault for fault, which in revised.faults.items() if which.any()}


def cells(revised):
    return revised.table()["objects"].to_pylist()


def square(left, top, right, bottom):
    return [float(each) for each in (left, top, right, top, right, bottom, left, bottom)]


@pytest.mark.parametrize(
    ("box", "category", "fault", "left"),
    [
        ([80, 50, 30, 30], 1, faults.OVERHANGING, [[80, 50, 16, 14]]),
        ([-0.5, 30, 10, 10], 1, faults.AT_EDGE, [[0, 30, 9.5, 10]]),
        ([50, 50, 0, 9], 1, faults.NO_AREA, []),
        ([50, 50, 1, 1], 1, faults.NO_AREA, []),
        ([4, 4, 20, 10.5], 0, faults.REPEATED, []),
        ([50, 50, -9, 9], 1, faults.INVERTED, []),
        ([200, 5, 9, 9], 1, faults.OUTSIDE, []),
        ([5, 5, 9], 1, faults.MALFORMED, []),
        (None, 1, faults.MALFORMED, []),
        ([5, 5, 9, np.inf], 1, faults.MALFORMED, []),
        ([50, 30, 9, 9], 7, faults.UNKNOWN_CLASS, []),
        ([50, 30, 1, 30], 1, None, [[50, 30, 1, 30]]),
        (GOOD, 1, None, [GOOD]),
    ],
)
def test_a_bad_box_is_clipped_or_removed_and_the_good_one_stays(box, category, fault, left):
    revised = revise([{"bbox": [GOOD, box], "category": [0, category]}])
    assert found(revised) == {fault} - {None}
    assert cells(revised) == [{"bbox": [GOOD, *left], "category": [0, category][: 1 + len(left)]}]
    assert revised.has_loss.tolist() == [bool(fault and fault.is_loss)]


def test_in_voc_a_line_is_one_pixel_wide():
    revised = revise([{"bbox": [GOOD, [50, 30, 1, 30]], "category": [0, 0]}], declared=COCO | {"origin": "Pascal VOC"})
    assert found(revised) == {faults.NO_AREA}


def test_an_image_that_loses_its_only_object_becomes_unknown_and_no_background():
    lone = [{"bbox": [box], "category": [0]} for box in ([9.0, 9, 0, 0], [200, 5, 9, 9], [0, 0, 0, 0])]
    revised, empty = revise([*lone, None, {"bbox": [], "category": []}]), {"bbox": [], "category": []}
    assert cells(revised) == [None, None, empty, None, empty]
    assert revised.has_loss.tolist() == [True, True, False, False, False]


@pytest.mark.parametrize(
    "differences",
    [
        {"iscrowd": [0, 1]},
        {"segmentation": [[[4.0, 4, 24, 4, 24, 14]], [[4.0, 4, 4, 14, 24, 14]]]},
        {"obb": [[4.0, 6, 6, 4, 24, 12, 22, 14], [4.0, 12, 6, 14, 24, 6, 22, 4]]},
        {"keypoints": [[5.0, 5, 2], [23.0, 13, 2]]},
    ],
    ids=lambda differences: next(iter(differences)),
)
def test_two_objects_in_one_box_are_not_drawn_twice(differences):
    assert revise([{"bbox": [GOOD] * 2, "category": [0, 0], **differences}]).is_kept.all()
    same = {name: values[:1] * 2 for name, values in differences.items()}
    assert revise([{"bbox": [GOOD] * 2, "category": [0, 0], **same}]).is_kept.tolist() == [True, False]


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4, st.integers(0, 1)), min_size=1, max_size=12))
def test_no_two_boxes_that_stay_are_one_and_the_first_always_stays(shifts):
    boxes = [[x, y, 40.0 + width, 40 + height] for x, y, width, height, _ in shifts]
    revised = revise([{"bbox": boxes, "category": [each[4] for each in shifts]}])
    kept = revised.kept
    first, second = np.triu_indices(len(kept), 1)
    is_twin = box_overlaps(kept.boxes[first], kept.boxes[second]) >= 0.9
    assert revised.is_kept[0] and not (is_twin & (kept.categories[first] == kept.categories[second])).any()


def test_outlines_are_clipped_without_bending_and_broken_ones_are_removed():
    outlines = [
        [[86.0, 0, 106, 0, 86, 20]],
        [square(0, 0, 9, 9), [1.0, 1, 2, 2]],
        [[1.0, 2, 3]],
        [square(30, 30, 50, 40)],
    ]
    boxes = [[86.0, 0, 20, 20], [0, 0, 9, 9], [20, 20, 5, 5], [0, 0, 0, 0]]
    revised = revise([{"bbox": boxes, "category": [0] * 4, "segmentation": outlines, "area": [200.0, 81, 25, 200]}])
    [cell] = cells(revised)
    assert cell["segmentation"] == [[[86, 0, 96, 0, 96, 10, 86, 20]], [square(0, 0, 9, 9)], [], outlines[3]]
    assert (cell["bbox"][0], cell["bbox"][3], cell["area"][0]) == ([86, 0, 10, 20], [30, 30, 20, 10], 150)
    assert revised.faults[faults.LOST_OUTLINE].tolist() == [False, False, True, False]


def test_a_placeholder_for_a_polygon_costs_no_image():
    revised = revise([{"bbox": [GOOD], "category": [0], "segmentation": [[GOOD]]}] * 3)
    assert found(revised) == {faults.UNUSED_OUTLINE} and not revised.has_loss.any()


def test_an_oriented_box_may_cross_the_edge():
    corners = [90.0, 10, 100, 20, 90, 30, 80, 20]
    revised = revise([{"bbox": [[80.0, 10, 20, 20]], "category": [0], "obb": [corners]}])
    assert not any(fault.is_flagged for fault in found(revised))
    assert cells(revised) == [{"bbox": [[80, 10, 16, 20]], "category": [0], "obb": [corners]}]


def test_a_broken_row_of_keypoints_goes_and_a_point_outside_is_unlabelled():
    poses = [[5.0, 5, 2, 9, 9, 1], [5.0, 5, 2, 200, 9, 2], [5.0, 5, 2], [5.0, 5, 2, 9], [5.0, 5, 7, 9, 9, 2]]
    revised = revise([{"bbox": [GOOD], "category": [0], "keypoints": [pose]} for pose in poses])
    assert [cell["keypoints"] for cell in cells(revised)] == [[poses[0]], [[5, 5, 2, 0, 0, 0]], [[]], [[]], [[]]]
    assert not revised.has_loss.any()


@settings(max_examples=20)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 2**32 - 1), st.floats(0, 1))
def test_run_lengths_cover_only_the_image_that_they_were_made_for(width, height, seed, share):
    mask = np.random.default_rng(seed).random((height, width)) < share**4
    counts = coco.encode(np.asfortranarray(mask))["counts"].decode()
    assert covers_image(counts, (width, height))
    assert not covers_image(counts, (width + 1, height)) and not covers_image(counts + "é", (width, height))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_shape_follows_a_rotation_and_a_resize_and_a_mirror_exchanges_left_and_right(orientation):
    scene = Scene((40, 10, 90, 30), orientation=orientation)
    left, top, right, bottom = scene.corners
    # Seen from the nose, at one corner, the left ear lies clockwise of the right one.
    pose = [left, top, 2.0, left, bottom, 2, right, top, 1, 0, 0, 0]
    shapes = {"obb": [scene.polygon()], "rle": [encode_runs(scene.marked)], "keypoints": [pose]}
    table = pa.table({"objects": [{"bbox": [scene.box()], "category": [0], **shapes}]})
    declared = COCO | {"keypoint_names": ["nose", "left_ear", "right_ear", "tail"]}
    columns, photos = settled(table, declared=declared, orientation=orientation)
    size = np.array([[48, 32]])
    objects = read_objects(move_annotations(table, columns, photos, size, ["0"]), columns.boxes, size)

    corners, points = objects.obb[0].reshape(4, 2), objects.keypoints[0].reshape(4, 3)
    assert objects.boxes[0].tolist() == [*corners.min(0), *corners.max(0)] == [20, 5, 45, 15]
    assert extent(decode_runs(objects.rle[0], (48, 32))) == [20, 5, 45, 15]
    assert set(points[:3, 0]) == {20, 45} and set(points[:3, 1]) == {5, 15} and not points[3].any()
    assert np.linalg.det(points[1:3, :2] - points[0, :2]) < 0
    assert points[1:3, 2].tolist() == ([1, 2] if orientation in (2, 4, 5, 7) else [2, 1])


def test_keypoints_that_were_marked_upright_stay_and_those_with_no_flip_order_are_not_trained_on():
    objects = [{"bbox": [GOOD], "category": [0], "keypoints": [[5.0, 5, 2, 9, 9, 1]]}]
    assert cells(revise(objects, declared=COCO | {"frame": "upright", "flip_order": [1, 0]}, orientation=2)) == objects
    assert found(revise(objects, orientation=2)) == {faults.UNKNOWN_SIDES}


def test_a_column_of_keypoints_that_are_no_triples_is_not_understood():
    columns, _ = settled(pa.table({"objects": [{"bbox": [GOOD], "keypoints": [[5.0, 5, 9, 9, 7, 7]]}]}))
    assert columns.not_understood == (("objects", "keypoints"),) and not columns.boxes.keypoints


@pytest.mark.parametrize(
    ("box", "size", "expected", "fault"),
    [
        ([100.0, 80, 80, 40], (192, 128), [50, 40, 40, 20], faults.RESCALED),
        ([50.0, 40, 40, 20], (48, 32), [50, 40, 40, 20], faults.WRONG_SIZE),
        (GOOD, (192, 128), GOOD, faults.OTHER_SIZE),
    ],
)
def test_boxes_show_whether_they_go_by_a_declared_size_that_is_not_the_images(box, size, expected, fault):
    table = {"objects": [{"bbox": [box], "category": [0]}] * 2, "width": [size[0]] * 2, "height": [size[1]] * 2}
    revised = revise(table)
    assert (cells(revised)[0]["bbox"], found(revised)) == ([expected], {fault})
    columns, photos = settled(pa.table(table), declared=COCO)
    moved = move_annotations(pa.table(table), columns, photos, photos.sizes, "ab")
    assert moved["width"].to_pylist() == [size[0] if fault.is_loss else 96] * 2


def edges(boxes, **more):
    return {name: [box[side] for box in boxes] for side, name in enumerate(("xmin", "ymin", "xmax", "ymax"))} | more


LAYOUTS = {
    "struct of lists": lambda boxes, names: {"objects": [{"bbox": boxes, "category": names}]},
    "list of structs": lambda boxes, names: {
        "objects": [[{"bbox": b, "label": n} for b, n in zip(boxes, names, strict=True)]]
    },
    "columns": lambda boxes, names: {"boxes": [boxes], "labels": [names], "captions": [["a", "b", "c", "d"]]},
    "end to end": lambda boxes, names: {"boxes": [[side for box in boxes for side in box]], "labels": [names]},
    "by edge": lambda boxes, names: {"objects": [edges(boxes, name=names)]},
    "records": lambda boxes, names: {
        f"image/object/{key}": [value] for key, value in edges(boxes, class_text=names).items()
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fixes_edits_and_class_map_reach_every_form_of_column(layout):
    boxes = [[4, 4, 24, 14], [9, 9, 9, 9], [80, 40, 120, 60], [30, 30, 40, 40]]
    table = LAYOUTS[layout](boxes, ["cat", "cat", "dog", "eel"])
    edits = [("add_box", "50 5 10 20", "fox", True), ("move_box", "0", "6 6 20 10")]
    revised = revise(table, {"dog": "pet", "eel": None}, edits, declared=None, box_format="xyxy")
    assert not revised.misfits
    expected = LAYOUTS[layout]([[6, 6, 26, 16], [80, 40, 96, 60], [50, 5, 60, 25]], ["cat", "pet", "fox"])
    assert revised.table().to_pydict() == expected


def test_a_row_of_one_box_is_clipped_or_made_unknown_and_an_edit_can_fill_it():
    table = edges([[None] * 4, [80, 40, 120, 60], [9, 9, 9, 9]], note=["a", "b", "c"])
    revised = revise(table, edits=[("add_box", "5 5 10 20", "")], declared=None)
    assert revised.table().to_pydict() == edges([[5, 5, 15, 25], [80, 40, 96, 60], [None] * 4], note=["a", "b", "c"])


def test_edits_name_a_box_by_its_number_or_its_place_and_can_save_an_image():
    outline = [square(50, 30, 60, 40)]
    objects = {"bbox": [GOOD, [50, 30, 10, 10], [1, 2], [70, 5, 9, 9]], "category": [9, 0, 0, 0]}
    edits = [
        ("relabel_box", "[4, 4.4, 20, 10]", "DOG"),
        ("move_box", "1", "40 30 20 20"),
        ("move_box", "2", "1 40 9 9"),
    ]
    revised = revise([objects | {"segmentation": [[], outline, [], []]}], edits=[*edits, ("remove_box", "3", "")])
    [cell] = cells(revised)
    assert (cell["bbox"], cell["category"]) == ([GOOD, [40, 30, 20, 20], [1, 40, 9, 9]], [1, 0, 0])
    assert cell["segmentation"][1] == [square(40, 30, 60, 50)] and not revised.has_loss.any()


def test_a_box_can_be_added_to_an_image_whose_objects_are_unknown():
    revised = revise([None, {"bbox": [GOOD], "category": [0], "iscrowd": [1]}], edits=[("add_box", "5 5 9 9", "dog")])
    assert cells(revised)[0] == {"bbox": [[5, 5, 9, 9]], "category": [1], "iscrowd": [0]}


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (("remove_box", "1", ""), "the image has 1 box, numbered from 0"),
        (("remove_box", "40 4 20 10", ""), "no box at 40 4 20 10"),
        (("remove_box", "", ""), "box must be x, y, width and height"),
        (("relabel_box", "0", "fox"), "no class of boxes has the name 'fox'"),
        (("move_box", "0", "5 5 nan 9"), "value must be x, y, width and height"),
        (("add_box", "500 5 9 9", "cat"), "covers none of the image"),
    ],
)
def test_an_edit_that_does_not_fit_says_why_and_changes_nothing(edit, why):
    objects = [{"bbox": [GOOD], "category": [0]}]
    revised = revise(objects, edits=[edit])
    assert why in revised.misfits[0][1] and cells(revised) == objects


def test_class_map_renames_merges_and_removes_at_once_and_leaves_no_gap():
    mapped = map_classes(["a", "b", "c", "d", "m", "m"], {"a": None, "b": "d", "c": "b"})
    assert mapped.classes == ("d", "b", "m", "m")
    assert mapped.apply(np.array([0, 1, 2, 3, 4, 5, -1, 9])).tolist() == [REMOVED, 0, 1, 0, 2, 3, -1, -1]
    objects = [{"bbox": [GOOD] * 3, "category": [0, 1, 2], "category_id": [17, 18, 40]}]
    revised = revise(objects, {"cat": None, "eel": "dog"}, declared=COCO | {"category_ids": [17, 18, 40]})
    assert cells(revised) == [{"bbox": [GOOD], "category": [0], "category_id": [1]}]


def test_class_map_merges_into_a_class_whose_name_has_a_stray_space():
    assert map_classes(["kitten", " cat"], {"kitten": "cat"}).classes == ("cat",)


def test_an_edit_names_a_class_as_the_source_does_where_class_map_swaps_two():
    edits = [("relabel_box", "0", "dog")]
    revised = revise([{"bbox": [GOOD], "category": [0]}], {"cat": "dog", "dog": "cat"}, edits)
    assert cells(revised) == [{"bbox": [GOOD], "category": [1]}]


def test_class_map_refuses_a_name_of_no_class_and_the_removal_of_all():
    check_class_map({"ant": "insect", "WBC": None}, ["ant"], ["RBC", "WBC"])
    with pytest.raises(SettingsError, match=r"no class is called 'wBC'\. Did you mean 'WBC'"):
        check_class_map({"wBC": "cell"}, [], ["RBC", "WBC"])
    with pytest.raises(SettingsError, match="removes every class"):
        check_class_map({"ant": None}, ["ant"], [])


def paletted(indices, *colours):
    mask = Image.fromarray(np.array([indices], np.uint8)).convert("P")
    mask.putpalette([channel for colour in colours for channel in colour])
    return mask


BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (255, 0, 0)


@pytest.mark.parametrize(
    ("masks", "values"),
    [
        ([[[BLACK, WHITE]], [[RED, WHITE]]], [[0, 0xFFFFFF], [0xFF0000, 0xFFFFFF]]),
        ([[[BLACK, WHITE]], [[0, 255]]], [[0, 255], [0, 255]]),
        ([paletted([0, 1], BLACK, RED), paletted([0, 2], BLACK, RED, WHITE), [[0, 1]]], [[0, 1], [0, 2], [0, 1]]),
        ([paletted([0, 1], BLACK, RED), paletted([0, 1], RED, WHITE)], [[0, 0xFF0000], [0xFF0000, 0xFFFFFF]]),
        ([Image.fromarray(np.array([[False, True]])), [[0, 255]]], [[0, 255], [0, 255]]),
    ],
    ids=["colours", "greys", "one palette", "a palette each", "one bit and eight"],
)
def test_a_class_has_one_value_in_all_of_a_datasets_masks(masks, values):
    masks = [each if isinstance(each, Image.Image) else Image.fromarray(np.array(each, np.uint8)) for each in masks]
    forms = MaskForms()
    for mask in masks:
        forms.add(*measure_mask(mask)[:2])
    assert [mask_values(mask, forms.form)[0].tolist() for mask in masks] == values


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_mask_with_its_photos_aspect_gets_its_size_and_one_of_another_shape_does_not(orientation):
    scene = Scene(orientation=orientation)
    halved, cut = (encode(Image.fromarray(each), "PNG") for each in (scene.marked[::2, ::2], scene.marked[:30, :30]))
    table, photos = pa.table({"mask": pictures([halved, cut])}), Photos.of([scene.photo] * 2)
    moved = move_annotations(table, find_columns(Carried(table.schema, {})), photos, photos.sizes, "ab")
    fitted, other = (pixels(cell["bytes"]) for cell in moved["mask"].to_pylist())
    assert (fitted.shape, extent(fitted), other.shape) == ((64, 96), [40, 10, 90, 30], (30, 30))
