"""What COCO, Pascal VOC and YOLO files are read as."""

import io
import json

import pytest
from annotations.annotation_files import BOX, YOLO_BOX, Opened, cats, coco, photos, voc, write
from hypothesis import given
from hypothesis import strategies as st

from trainready._errors import DataError
from trainready._sources.annotations import json_stream
from trainready._sources.annotations.coco import keypoint_fields
from trainready._sources.annotations.yolo_config import read_configs
from trainready._sources.listing import list_files


def with_coco(root, text, **settings):
    return Opened(root, photos("images", "abc") | {"boxes.json": text}, **settings)


def with_yolo(root, line, files=(), **settings):
    return Opened(root, photos("images", "abc") | {f"labels/{n}.txt": line for n in "abc"} | dict(files), **settings)


def test_coco_categories_are_known_by_id(tmp_path):
    objects = {"a.png": [{"category_id": number, "bbox": [number, 1, 9, 9]} for number in (3, 1, 7)]}
    read = with_coco(tmp_path, coco(objects, ["mouse", "cat", "mouse"]))
    assert read.classes["images/a.png"] == ["mouse (3)", "mouse (1)", None]
    assert read.declared["category_ids"] == [1, 2, 3]


def test_a_coco_file_with_no_categories_has_their_ids_for_names(tmp_path):
    assert with_coco(tmp_path, coco(cats("a", category_id=5), [])).declared["classes"] == ["5"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_coco_lists_may_come_in_any_order_and_encoding(tmp_path, encoding):
    document = dict(sorted(json.loads(coco(cats("ab", area=float("nan")), ["chat é"])).items()))
    read = with_coco(tmp_path, json.dumps(document, ensure_ascii=False).encode(encoding))
    assert list(read.classes.values()) == [["chat é"], ["chat é"], None]


def test_a_test_split_with_no_answers_is_no_background(tmp_path):
    files = {"train.json": coco(cats("a") | {"b.png": []}), "test.json": coco({"c.png": []})}
    read = Opened(tmp_path, photos("images", "abc") | files)
    assert list(read.classes.values()) == [["cat"], [], None] and read.splits["images/c.png"] == "test"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (coco(cats("ab")).replace(', "annotations"', '\n\n "annotations"'), "line 3 column 2"),
        (coco(cats("ab"))[:-90], "line 1"),
        (coco(cats("ab")).replace('"id": 1, "file', '"id": 0, "file'), "image id 0 names both a.png and b.png"),
        (coco(cats("ab")).replace('"id": 2, "name', '"id": 1, "name'), "category id 1 names both cat and dog"),
        (coco(cats("ab")).replace('"image_id": 1', '"image": 1'), "no 'image_id'"),
    ],
    ids=["comma", "cut", "image ids", "category ids", "entry"],
)
def test_a_damaged_coco_file_is_a_doubt_with_its_cause_and_gives_no_boxes(tmp_path, text, words):
    read = Opened(tmp_path, photos("images", "abc") | {"boxes.json": text, "more.json": coco(cats("c"))})
    assert "boxes.json" in read.doubts[0].message and words in read.doubts[0].message
    for each in (read, *read.after_each_choice()):
        assert list(each.classes.values()) == [None, None, ["cat"]]


def test_an_entry_that_is_no_box_is_a_malformed_object_and_spares_the_rest(tmp_path):
    read = with_coco(tmp_path, coco(cats("a", bbox=["left", 1, 2, 3]) | cats("b", area="large")))
    assert str(read.objects["images/a.png"]["bbox"]) == "[[nan, nan, nan, nan]]"
    assert read.boxes("images/b.png") == [BOX]


def test_keypoints_join_their_instances_with_names_and_skeleton(tmp_path):
    person = {"id": 1, "name": "cat", "keypoints": ["left_ear", "right_ear"], "skeleton": [[1, 2]]}
    points = json.loads(coco(cats("ab", keypoints=[30, 30, 2, 0, 0, 0], num_keypoints=1))) | {"categories": [person]}
    instances = coco({"a.png": [{"category_id": 2, "iscrowd": 1}, {"iscrowd": 0}], "b.png": [{}]})
    read = Opened(tmp_path, photos("i", "ab") | {"a_keypoints.json": json.dumps(points), "instances.json": instances})
    cell = read.objects["i/a.png"]
    assert (cell["iscrowd"], cell["keypoints"]) == ([1, 0], [None, [30, 30, 2, 0, 0, 0]])
    assert (read.declared["keypoint_names"], read.declared["skeleton"]) == (person["keypoints"], [[0, 1]])


def test_cvats_rotation_makes_an_oriented_box_and_other_attributes_stay(tmp_path):
    attributes = {"rotation": 90.0, "colour": "red", "difficult": True}
    cell = with_coco(tmp_path, coco(cats("a", attributes=attributes, track_id=4))).objects["images/a.png"]
    assert (cell["bbox"], cell["obb"]) == ([[40, 8, 16, 48]], [[56, 8, 56, 56, 40, 56, 40, 8]])
    assert (json.loads(cell["attributes"][0]), cell["difficult"]) == ({"colour": "red", "track_id": 4}, [1])


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [24, 24, 72, 40], "area": 768},
        {"bbox": [24, 24, 72, 40], "segmentation": [[24, 24, 72, 24, 72, 40]]},
        {"bbox": [48, 32, 48, 16], "segmentation": [[24, 24, 72, 24, 72, 40]]},
        {"bbox": BOX, "area": 384, "segmentation": [[24, 24, 72, 24, 72, 40]]},
    ],
)
def test_areas_or_polygons_show_what_cocos_bbox_holds(tmp_path, fields):
    read = with_coco(tmp_path, coco(cats("abc", **fields)))
    assert read.boxes("images/a.png") == [BOX] and not read.warnings


@pytest.mark.parametrize("box", [[30, 24, 78, 40], [0.3125, 0.375, 0.5, 0.25]], ids=["corners", "shares"])
def test_a_coco_convention_that_cannot_be_detected_stops(tmp_path, box):
    first, *others = with_coco(tmp_path, coco(cats("abc", bbox=box))).after_each_choice()
    assert first.boxes("images/a.png") == [[30, 24, 48, 16]] and others


def test_box_format_applies_to_files(tmp_path):
    reads = [
        with_coco(tmp_path / "coco", coco(cats("a", bbox=[24, 24, 40, 72])), box_format="yxyx"),
        with_yolo(tmp_path / "shares", "0 0.375 0.25 0.625 0.75", box_format="yxyx_relative"),
        with_yolo(tmp_path / "pixels", "0 24 24 72 40", box_format="xyxy"),
    ]
    assert [read.boxes("images/a.png") for read in reads] == [[BOX]] * 3
    assert "xyxy" in with_yolo(tmp_path / "untold", "0 24 24 72 40").declared["formats"]


def test_annotation_files_can_be_none_and_must_match(tmp_path):
    assert not with_coco(tmp_path, coco(cats("a")), annotation_files="none").declared
    with pytest.raises(DataError, match=r"annotation_files: \*\.xml matches no file"):
        Opened(tmp_path, annotation_files="*.xml")


@pytest.mark.parametrize(
    ("other", "box"),
    [((1, 1, 96, 64), BOX), ((0, 0, 96, 64), [25, 25, 47, 15]), ((-5, 3, 9, 9), BOX)],
    ids=["from 1", "from 0", "a stray"],
)
def test_voc_counts_from_one_unless_its_corners_show_otherwise(tmp_path, other, box):
    read = Opened(tmp_path, photos("i", "ab") | {"i/a.xml": voc(), "i/b.xml": voc(corners=other)})
    assert read.boxes("i/a.png") == [box]


@pytest.mark.parametrize(
    ("kind", "good", "bad", "words"),
    [
        ("xml", voc(), voc("cats & dogs"), "line 1"),
        ("xml", voc(), b"", "line 1"),
        ("txt", f"0 {YOLO_BOX}", f"0 {YOLO_BOX}\n".encode() + b"\xff", "line 2 is not UTF-8"),
    ],
)
def test_a_damaged_file_is_a_doubt_and_its_image_no_background(tmp_path, kind, good, bad, words):
    read = Opened(tmp_path, photos("i", "abc") | {f"i/a.{kind}": good, f"i/b.{kind}": bad, f"i/c.{kind}": good})
    assert read.objects["i/b.png"] is None and f"i/b.{kind}" in read.warnings and words in read.warnings
    (chosen,) = read.after_each_choice()
    assert list(chosen.objects) == ["i/a.png", "i/c.png"]


def test_a_missing_label_file_means_background_only_among_labelled_images(tmp_path):
    files = photos("train/images", "ab") | photos("train/images/empty", "c") | photos("test/images", "d")
    files |= {"train/labels/a.txt": f"0 {YOLO_BOX}", "val/labels/e.txt": ""} | photos("val/images", "e")
    read = Opened(tmp_path, files | {"data.yaml": "train: train/images\nval: val/images\nnames: [cat]"})
    assert [read.classes[name] for name in sorted(read.classes, key=lambda n: n[-5])] == [["cat"], [], [], None, []]


def two_sets(**files):
    return {
        **photos("sharks/images", "a"),
        **photos("cars/images", "b"),
        "sharks/labels/a.txt": f"0 {YOLO_BOX}",
        "cars/labels/b.txt": f"0 {YOLO_BOX}",
    } | files


@pytest.mark.parametrize(
    "lists",
    [
        {"sharks/data.yaml": "names: [shark, fish]", "cars/data.yaml": "names: {0: car, 1: fish}"},
        {"sharks/labels/classes.txt": "# ours\nshark\nfish\n", "cars/obj.names": "0 car\n1 fish"},
        {"s.yaml": "train: sharks/images\nnames: [shark, fish]", "c.yaml": "path: cars\nval: images\nnames: [car]"},
    ],
    ids=["yaml", "text", "side by side"],
)
def test_a_class_list_belongs_to_its_own_labels_and_lists_are_joined_by_name(tmp_path, lists):
    read = Opened(tmp_path, two_sets(**lists))
    assert read.classes == {"cars/images/b.png": ["car"], "sharks/images/a.png": ["shark"]}
    assert sorted(read.declared["classes"]) == ["car", "fish", "shark"]


def test_labels_take_no_list_of_another_dataset_but_that_of_another_split(tmp_path):
    read = Opened(tmp_path / "two", two_sets(**{"sharks/classes.txt": "shark"}))
    assert read.classes["cars/images/b.png"] == ["0"] and "No list names the classes of cars/labels" in read.warnings
    files = {name.replace("sharks", "train").replace("cars", "val"): data for name, data in two_sets().items()}
    read = Opened(tmp_path / "one", files | {"train/labels/classes.txt": "shark"})
    assert list(read.classes.values()) == [["shark"]] * 2 and not read.warnings


def test_lists_side_by_side_that_differ_are_a_doubt(tmp_path):
    read = with_yolo(tmp_path, f"0 {YOLO_BOX}", {"data.yaml": "names: [cat, dog]", "classes.txt": "dog\ncat"})
    assert [each.classes["images/a.png"] for each in read.after_each_choice()] == [["cat"], ["dog"]]


@pytest.mark.parametrize("home", ["", "/content/drive/set/"], ids=["its paths", "another machine's"])
def test_a_list_among_one_splits_labels_does_not_silently_overrule_the_yaml(tmp_path, home):
    files = photos("images/train", "a") | photos("images/val", "b")
    files |= dict.fromkeys(["labels/train/a.txt", "labels/val/b.txt"], f"0 {YOLO_BOX}")
    files["data.yaml"] = f"train: {home}images/train\nval: {home}images/val\nnames: [cat, dog]"
    read = Opened(tmp_path / "stale", files | {"labels/train/classes.txt": "dog\ncat"})
    assert [list(each.classes.values()) for each in read.after_each_choice()] == [[["cat"]] * 2, [["dog"]] * 2]
    assert not Opened(tmp_path / "same", files | {"labels/train/classes.txt": "cat\ndog"}).warnings


def test_a_yaml_for_other_labels_is_no_rival_of_a_list(tmp_path):
    files = two_sets(**{"s.yaml": "train: sharks/images\nnames: [shark]", "cars/classes.txt": "car"})
    read = Opened(tmp_path, {name.replace("cars", "test"): data for name, data in files.items()})
    assert read.classes == {"test/images/b.png": ["car"], "sharks/images/a.png": ["shark"]} and not read.doubts


@pytest.mark.parametrize(
    ("text", "is_doubt"),
    [("cat\n\ndog\nbee", True), ("cat\r\r\ndog\r\r\nbee", False), ("# ours\n\ncat\ndog\nbee\n\n", False)],
)
def test_a_blank_line_among_the_classes_may_shift_their_ids(tmp_path, text, is_doubt):
    read = with_yolo(tmp_path, f"2 {YOLO_BOX}", {"classes.txt": text})
    assert ("blank line" in read.warnings, read.classes["images/a.png"]) == (is_doubt, ["bee"])


@pytest.mark.parametrize("line", [f"0 {YOLO_BOX} 30", f"0 {YOLO_BOX} -0.7", f"0 1 {YOLO_BOX}"])
def test_an_angle_or_a_tracks_id_is_not_taken_for_a_confidence(tmp_path, line):
    [chosen] = with_yolo(tmp_path, line).after_each_choice()
    assert chosen.boxes("images/a.png") == [BOX] or not line.startswith(f"0 {YOLO_BOX}")


def test_a_keypoint_with_a_confidence_for_its_visibility_is_written_as_labelled():
    assert keypoint_fields([1, 2, 0.9, 3, 4, 0], 2) == {"keypoints": [1, 2, 1, 0, 0, 0], "num_keypoints": 1}


@pytest.mark.parametrize(("more", "videos"), [({}, 1), ({"videos": [{"id": 1}]}, 2)], ids=["shared", "each file's own"])
def test_the_video_of_a_coco_image_is_a_column(tmp_path, more, videos):
    files = {"train.json": coco(cats("ab"), **more), "val.json": coco(cats("c"), **more)}
    files = {name: text.replace('"file_name"', '"video_id": 1, "file_name"') for name, text in files.items()}
    a, b, c = (row["video_id"] for _, row in sorted(Opened(tmp_path, photos("images", "abc") | files).rows.items()))
    assert a == b and len({a, b, c} - {None}) == videos


def test_nc_without_names_gives_the_number_of_classes(tmp_path):
    read = with_yolo(tmp_path, f"1 {YOLO_BOX}\n5 {YOLO_BOX}", {"data.yaml": "nc: 3"})
    assert (read.declared["classes"], read.classes["images/a.png"]) == (["0", "1", "2"], ["1", None])


@pytest.mark.parametrize(
    ("numbers", "config", "field", "values"),
    [
        ("0.25 0.375 0.75 0.375 0.75 0.625 0.25 0.625", "", "segmentation", None),
        ("0.25 0.375 0.75 0.375 0.75 0.625 0.25 0.625", "task: obb", "obb", None),
        ("0.3 0.375 0.75 0.425 0.7 0.625 0.25 0.575", "", "obb", None),
        ("0.3 0.375 0.75 0.425 0.7 0.625 0.25 0.575", "task: segment", "segmentation", None),
        ("0.5 0.375 0.75 0.5 0.6 0.625 0.4 0.625 0.25 0.5", "", "segmentation", None),
        (f"{YOLO_BOX} 0.4 0.5 0 0", "kpt_shape: [2, 2]", "keypoints", [0.4, 0.5, 2, 0, 0, 0]),
        (f"{YOLO_BOX} 0.4 0.5 1 0.6 0.5 2", "", "keypoints", [0.4, 0.5, 1, 0.6, 0.5, 2]),
        (f"{YOLO_BOX} 0.4 0.45 0.6 0.55", "", "keypoints", [0.4, 0.45, 2, 0.6, 0.55, 2]),
    ],
)
def test_yolos_kinds_of_line_are_distinguished(tmp_path, numbers, config, field, values):
    read = with_yolo(tmp_path, f"0 {numbers}", {"data.yaml": f"names: [cat]\n{config}"})
    cell, given = read.objects["images/a.png"], list(map(float, numbers.split()))
    assert read.boxes("images/a.png") == [BOX] and list(cell) == ["bbox", "category", field]
    assert cell[field] == [values or ([given] if field == "segmentation" else given)]


def test_a_small_polygon_near_the_centre_is_no_pose(tmp_path):
    read = with_yolo(tmp_path, "0 0.45 0.45 0.5 0.42 0.55 0.45 0.55 0.55 0.45 0.55")
    assert "segmentation" in read.objects["images/a.png"]


def test_only_a_datasets_yaml_is_a_config_or_a_doubt(tmp_path):
    files = {
        "pets.yaml": "path: ../x\ntrain: [a, b.txt]\nval: c\ntest:\nnames: [no, '007']\nflip_idx: [1, 0]",
        "args.yaml": 'epochs: 3\nval: true\nnc: 2\ndata: "C:\\Users"',
        "model.yaml": "nc: 80\nbackbone: []",
        "broken.yml": 'names: [cat]\npath: "C:\\Users\\me"',
    }
    (config,), (doubt,) = read_configs(list_files(str(write(tmp_path, files))))
    assert (config.names, config.path, config.flip_idx) == (("no", "007"), "../x", (1, 0))
    assert config.splits == {"train": ["a", "b.txt"], "val": ["c"]}
    assert doubt.stops and doubt.examples == ("broken.yml",) and "line 2" in doubt.message


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.text(max_size=3), values, max_size=4), st.integers(1, 40), st.sampled_from([None, 1]))
def test_streamed_json_is_what_the_standard_parser_reads_wherever_the_window_ends(document, window, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_READ_CHARACTERS", window)
        text = json.dumps(document, indent=indent).encode()
        streamed = {key: list(items) for key, items in json_stream.lists_in(io.BytesIO(text))}
        assert streamed == {key: value for key, value in document.items() if isinstance(value, list)}
        with pytest.raises(ValueError, match=f"line {text.count(10) + 1} column"):
            list(json_stream.lists_in(io.BytesIO(text[:-1] + b"]")))


def test_a_file_that_is_named_as_coco_and_is_no_json_is_a_doubt(tmp_path):
    files = {"train/_annotations.coco.json": coco(cats("a")), "valid/_annotations.coco.json": ""}
    (doubt,) = Opened(tmp_path, photos("train", "a") | photos("valid", "b") | files).doubts
    assert doubt.examples == ("valid/_annotations.coco.json",)


def test_lines_of_pixels_that_end_in_their_class_are_not_yolos(tmp_path):
    assert not with_yolo(tmp_path, "24 24 72 40 1").declared


def test_a_yaml_with_only_paths_gives_the_splits_and_hides_no_class_list(tmp_path):
    files = photos("images/x", "a") | photos("images/y", "b") | {"cfg/obj.names": "cat"}
    files |= {"labels/x/a.txt": f"0 {YOLO_BOX}", "labels/y/b.txt": f"0 {YOLO_BOX}"}
    read = Opened(tmp_path, files | {"d.yaml": "train: images/x\nval: images/y", "params.yaml": "train: 0.8\nval: 0.2"})
    assert (list(read.splits.values()), read.declared["classes"]) == (["train", "validation"], ["cat"])
    assert [config.file for config in read_configs(list_files(str(tmp_path)))[0]] == ["d.yaml"]
