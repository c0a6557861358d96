"""What labelling tools export, and tables of boxes, read into the one model of objects."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from builders import encode, picture
from container_builders import write_files
from PIL import Image
from pycocotools import mask
from stage_runner import run_stages

from trainready import Stop
from trainready._settings.assignments import parse_assignments
from trainready._settings.source import SourceSettings
from trainready._sources.annotations.labelmaps import read_labelmap
from trainready._sources.annotations.registry import annotation_sets
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.listing import list_files
from trainready._stages.annotations.result import upright_boxes

SHARED = Path(__file__).resolve().parents[3] / "shared"
WIDTH, HEIGHT = 200, 100
PHOTO = encode(picture(0).resize((WIDTH, HEIGHT)))
BOX = [20, 10, 60, 40]
QUARTER_ROTATED = [70, 0, 70, 60, 30, 60, 30, 0]
"""BOX's corners, rotated clockwise about its centre."""
PATCH = np.array([[0, 1, 1], [1, 1, 0]], np.uint8)


class Export:
    """`export[NAME]` has a dictionary for each of that image's objects, and is None where they are unknown."""

    def __init__(self, folder, files=None, photos=("a.jpg", "b.jpg", "c.jpg"), **settings):
        texts = {k: (v if isinstance(v, str) else json.dumps(v)).encode() for k, v in (files or {}).items()}
        listing = list_files(str(write_files(folder, dict.fromkeys(photos, PHOTO) | texts) if files else folder))
        self.names = list(listing.images.names)
        self.sets, self.findings = annotation_sets(listing, self.names, SourceSettings(**settings))
        self.stops = [finding for finding in self.findings if finding.stops]
        if self.sets:
            self.declared = json.loads(self.sets[0].columns.schema.field("objects").metadata[DECLARATION])
            self.splits = {name: [self.names[n] for n in photos] for name, photos in self.sets[0].splits.items()}
            self._cells = dict(zip(self.names, self.sets[0].columns["objects"].to_pylist(), strict=True))

    def __getitem__(self, name):
        if (cell := self._cells[name]) is None:
            return None
        objects = [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
        return [each | {"class": [*self.declared["classes"], None][each["category"]]} for each in objects]

    def boxes(self, name):
        return self[name] and [(each["class"], np.round(each["bbox"], 4).tolist()) for each in self[name]]


def assert_is_patch(entry):
    whole = np.zeros((HEIGHT, WIDTH), np.uint8)
    whole[7:9, 5:8] = PATCH
    assert entry["bbox"] == [5, 7, 3, 2]
    assert entry["rle"] == mask.encode(np.asfortranarray(whole))["counts"].decode()


def cvat(body, labels="<label><name>dog</name></label><label><name>cat</name></label>", task=""):
    meta = f"<meta><task>{task}<labels>{labels}</labels></task></meta>"
    return {"annotations.xml": f"<annotations>\n<version>1.1</version>\n{meta}\n{body}\n</annotations>"}


def cvat_image(name, body="", extra=""):
    return f'<image id="0" name="{name}" width="{WIDTH}" height="{HEIGHT}" {extra}>{body}</image>'


def cvat_box(extra="", body=""):
    return f'<box label="cat" xtl="20" ytl="10" xbr="80" ybr="50" {extra}>{body}</box>'


def test_cvat_gives_boxes_rotations_polygons_ellipses_and_masks(tmp_path):
    drawn = cvat_box(
        'occluded="1"', '<attribute name="coat">red</attribute><attribute name="difficult">true</attribute>'
    )
    drawn += cvat_box('rotation="90.0"') + '<polygon label="dog" points="1,2;9,2;5,8"/>'
    drawn += '<ellipse label="dog" cx="50" cy="40" rx="30" ry="10" rotation="90"/>'
    drawn += '<mask label="dog" rle="1, 4, 1" left="5" top="7" width="3" height="2"/>'
    export = Export(tmp_path, cvat(cvat_image("a.jpg", drawn) + cvat_image("b.jpg")))
    box, rotated, polygon, ellipse, painted = export["a.jpg"]
    assert (box["class"], box["bbox"], box["difficult"]) == ("cat", BOX, 1)
    assert json.loads(box["attributes"]) == {"coat": "red", "occluded": True}
    assert (rotated["obb"], rotated["bbox"]) == (QUARTER_ROTATED, [30, 0, 40, 60])
    assert (polygon["segmentation"], polygon["bbox"]) == ([[1, 2, 9, 2, 5, 8]], [1, 2, 8, 6])
    assert ellipse["bbox"] == [40, 10, 20, 60]
    assert_is_patch(painted)
    assert (export["b.jpg"], export["c.jpg"], export.declared["classes"]) == ([], None, ["dog", "cat"])


def test_a_cvat_skeleton_gives_keypoints_in_the_declared_order_and_takes_its_groups_box(tmp_path):
    svg = '<line data-node-from="7" data-node-to="5"/><circle data-node-id="5" data-label-name="nose"/>'
    svg += '<circle data-node-id="7" data-label-name="tail"/>'
    labels = f"<label><name>cat</name><type>skeleton</type><svg>{svg.replace('<', '&lt;')}</svg></label>"
    labels += "".join(f"<label><name>{name}</name><parent>cat</parent></label>" for name in ("nose", "paw", "tail"))
    points = '<points label="tail" occluded="1" points="70,40"/><points label="paw" outside="1" points="3,3"/>'
    points += '<points label="nose" points="30,20"/>'
    grouped = f'<skeleton label="cat" group_id="4">{points}</skeleton>' + cvat_box('group_id="4"')
    images = cvat_image("a.jpg", f'<skeleton label="cat">{points}</skeleton>') + cvat_image("b.jpg", grouped)
    export = Export(tmp_path, cvat(images, labels))
    assert (export.boxes("a.jpg"), export.boxes("b.jpg")) == ([("cat", [30, 20, 40, 20])], [("cat", BOX)])
    assert export["a.jpg"][0]["keypoints"] == export["b.jpg"][0]["keypoints"] == [30, 20, 2, 0, 0, 0, 70, 40, 1]
    declared = [export.declared[key] for key in ("classes", "keypoint_names", "skeleton")]
    assert declared == [["cat"], ["nose", "paw", "tail"], [[2, 0]]]


def test_cvat_tracks_give_each_frame_its_boxes_until_the_object_leaves(tmp_path):
    track = (
        f"""<track id="3" label="cat">{cvat_box('frame="0" outside="0"')}{cvat_box('frame="1" outside="1"')}</track>"""
    )
    frames = [f"images/frame_00000{number}.jpg" for number in range(4)]
    export = Export(tmp_path, cvat(track, task="<start_frame>0</start_frame><stop_frame>2</stop_frame>"), frames)
    assert list(map(export.boxes, frames)) == [[("cat", BOX)], [], [], None]


def test_a_cvat_projects_subsets_are_splits_and_separate_files_of_one_name(tmp_path):
    images = cvat_image("a.jpg", cvat_box(), 'subset="Train"') + cvat_image("a.jpg", "", 'subset="Validation"')
    export = Export(tmp_path, cvat(images), photos := ["images/Train/a.jpg", "images/Validation/a.jpg"])
    assert list(map(export.boxes, photos)) == [[("cat", BOX)], []]
    assert export.splits == {"train": photos[:1], "validation": photos[1:]}


def test_a_line_is_named_as_not_read_and_an_image_with_nothing_else_is_no_background(tmp_path):
    line = '<polyline label="dog" points="1,2;9,9"/>'
    export = Export(tmp_path, cvat(cvat_image("a.jpg", cvat_box() + line) + cvat_image("b.jpg", line)))
    assert (export.boxes("a.jpg"), export["b.jpg"]) == ([("cat", BOX)], None)
    assert "polyline (2)" in export.findings[0].message


def labelme(name, *drawn):
    shapes = [
        {"label": label, "shape_type": kind, "points": points, **dict(*rest)} for label, kind, points, *rest in drawn
    ]
    return {"version": "5.5", "shapes": shapes, "imagePath": f"..\\{name}", "imageWidth": WIDTH, "imageHeight": HEIGHT}


def test_labelme_gives_rectangles_dragged_any_way_circles_masks_and_outlines_in_parts(tmp_path):
    patch = base64.b64encode(encode(Image.fromarray(PATCH), "PNG")).decode()
    drawn = labelme(
        "a.jpg",
        ("cat", "rectangle", [[80, 10], [20, 50]]),
        ("ball", "circle", [[50, 40], [53, 44]]),
        ("dog", "polygon", [[1, 2], [9, 2], [5, 8]], {"group_id": 0}),
        ("dog", "mask", [[5, 7], [7, 8]], {"mask": patch}),
        ("dog", "polygon", [[20, 2], [29, 2], [25, 9]], {"group_id": 0}),
    )
    export = Export(tmp_path, {"a.json": drawn, "b.json": labelme("b.jpg")})
    assert export.boxes("a.jpg")[:3] == [("cat", BOX), ("ball", [45, 35, 10, 10]), ("dog", [1, 2, 28, 7])]
    assert len(export["a.jpg"][2]["segmentation"]) == 2
    assert_is_patch(export["a.jpg"][3])
    assert (export["b.jpg"], export["c.jpg"], export.declared["frame"]) == ([], None, "upright")


def test_labelme_points_are_keypoints_of_their_group_or_of_the_one_box_around_them(tmp_path):
    box = ("cat", "rectangle", [[20, 10], [80, 50]])
    first = labelme("a.jpg", ("nose", "point", [[30, 20]]), box)
    second = labelme("b.jpg", box, (*box, {"group_id": 1}), ("tail", "point", [[70, 40]], {"group_id": 1}))
    export = Export(tmp_path, {"a.json": first, "b.json": second})
    assert (export.declared["classes"], export.declared["keypoint_names"]) == (["cat"], ["nose", "tail"])
    keypoints = [each["keypoints"] for each in export["a.jpg"] + export["b.jpg"]]
    assert keypoints == [[30, 20, 2, 0, 0, 0], None, [0, 0, 0, 70, 40, 2]]


def test_labelme_xml_gives_polygons_and_boxes_but_not_deleted_ones(tmp_path):
    outline = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in ((20, 10), (80, 10), (80, 50), (20, 50)))
    objects = "".join(
        f"<object><name>cat</name>{more}<polygon><username/>{outline}</polygon></object>"
        for more in ("<deleted>0</deleted>", "<type>bounding_box</type>", "<deleted>1</deleted>")
    )
    export = Export(tmp_path, {"a.xml": f"<annotation><filename>a.jpg</filename>{objects}</annotation>"})
    assert export.boxes("a.jpg") == [("cat", BOX)] * 2
    assert [bool(each["segmentation"]) for each in export["a.jpg"]] == [True, False]


VIA_SHAPES = [
    {"name": "rect", "x": 20, "y": 10, "width": 60, "height": 40},
    {"name": "polygon", "all_points_x": [1, 9, 5], "all_points_y": [2, 2, 8]},
    {"name": "circle", "cx": 50, "cy": 40, "r": 5},
]


def via(attributes, as_mapping=False):
    regions = [{"shape_attributes": shape, "region_attributes": attributes} for shape in VIA_SHAPES]
    regions = dict(enumerate(regions)) if as_mapping else regions
    return {"a.jpg12": {"filename": "a.jpg", "regions": regions}, "b.jpg34": {"filename": "b.jpg", "regions": []}}


def via_csv():
    quoted = [json.dumps(each).replace('"', '""') for each in (*VIA_SHAPES, {"animal": "cat"})]
    rows = [f'a.jpg,12,"{{}}",3,{n},"{shape}","{quoted[-1]}"' for n, shape in enumerate(quoted[:-1])]
    header = "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes"
    return "\n".join([header, *rows, 'b.jpg,34,"{}",0,0,"{}","{}"'])


VIA_3 = {
    "project": {"vid_list": ["1", "2"]},
    "attribute": {"1": {"aname": "animal", "options": {"0": "cat"}}},
    "file": {"1": {"fname": "a.jpg"}, "2": {"fname": "b.jpg"}},
    "metadata": {
        f"1_{n}": {"vid": "1", "z": [], "xy": xy, "av": {"1": "0"}}
        for n, xy in enumerate([[2, *BOX], [7, 1, 2, 9, 2, 5, 8], [3, 50, 40, 5]])
    },
    "view": {"1": {"fid_list": ["1"]}, "2": {"fid_list": ["2"]}},
}


@pytest.mark.parametrize(
    "files",
    [
        {"via_region_data.json": via({"animal": "cat"}, as_mapping=True)},
        {"via.json": via({"quality": "good", "Class": {"cat": True, "dog": False}})},
        {"project.json": {"_via_settings": {}, "_via_img_metadata": via({"pet_type": "cat", "size": "big"})}},
        {"via.csv": via_csv()},
        {"project.json": VIA_3},
    ],
)
def test_via_gives_the_same_objects_in_each_of_its_forms(files, tmp_path):
    export = Export(tmp_path, files)
    assert export.boxes("a.jpg") == [("cat", BOX), ("cat", [1, 2, 8, 6]), ("cat", [45, 35, 10, 10])]
    assert (export["b.jpg"], export["c.jpg"]) == ([], None)


def test_via_regions_without_attributes_have_one_class_and_with_two_unnamed_ones_are_a_doubt(tmp_path):
    assert Export(tmp_path, {"via.json": via({})}).declared["classes"] == ["object"]
    export = Export(tmp_path, {"via.json": via({"animal": "cat", "colour": "red"})})
    assert not export.sets and "animal and colour" in export.stops[0].message


SIZE = {"original_width": WIDTH, "original_height": HEIGHT}
PERCENT_BOX = {"x": 10, "y": 10, "width": 30, "height": 40}


def result(key, value, **more):
    return {"id": key, **SIZE, "from_name": "label", "value": value, **more}


def task(image, *results, **marks):
    return {"data": {"image": image}, "annotations": [{"result": list(results), **marks}]}


def brush():
    """PATCH in Label Studio's packing: runs of one value, and a stretch of several at the end."""
    alpha = np.zeros((HEIGHT, WIDTH), np.uint8)
    alpha[7:9, 5:8] = PATCH * 255
    values = alpha.ravel().repeat(4)[:-2]
    starts = np.flatnonzero(np.diff(values, prepend=1))
    bits = f"{len(values) + 2:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for start, length in zip(starts, np.diff(starts, append=len(values)), strict=True):
        for piece in np.diff([*range(0, length, 2**16), length]):
            bits += f"111{piece - 1:016b}{values[start]:08b}"
    bits += f"000{1:03b}{0:016b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def test_label_studio_gives_pixels_from_percentages_and_rotates_about_the_first_corner(tmp_path):
    results = [
        result("box", PERCENT_BOX | {"rectanglelabels": ["cat"]}),
        result("box", PERCENT_BOX | {"choices": ["red"]}, from_name="coat"),
        result("turned", {"x": 35, "y": 0, "width": 30, "height": 40, "rotation": 90}),
        result("turned", {"labels": ["dog"]}),
        result("outline", {"points": [[0.5, 2], [4.5, 2], [2.5, 8]], "polygonlabels": ["dog"]}),
        result("round", {"x": 25, "y": 40, "radiusX": 5, "radiusY": 5, "ellipselabels": ["dog"]}),
        result("stroke", {"format": "rle", "rle": brush(), "brushlabels": ["dog"]}),
        result("point", {"x": 20, "y": 20, "width": 0.5, "keypointlabels": ["nose"]}, parentID="box"),
    ]
    export = Export(tmp_path, {"export.json": [task("/data/upload/1/a.jpg", *results)]})
    box, rotated, polygon, ellipse, painted = export["a.jpg"]
    assert (box["class"], box["bbox"], box["keypoints"]) == ("cat", BOX, [40, 20, 2])
    assert json.loads(box["attributes"]) == {"coat": "red"}
    assert (rotated["class"], rotated["obb"]) == ("dog", QUARTER_ROTATED)
    assert (polygon["segmentation"], ellipse["bbox"]) == ([[1, 2, 9, 2, 5, 8]], [40, 35, 20, 10])
    assert_is_patch(painted)


def test_label_studio_finds_uploads_and_only_a_finished_empty_task_is_background(tmp_path):
    box = result("box", PERCENT_BOX | {"rectanglelabels": ["cat"]})
    twice = task("https://host/x/f%20g.jpg?key=1", box, ground_truth=True)
    twice["annotations"].append({"result": []})
    tasks = [
        task("/data/upload/1/0a1b2c3d-my_cat_1.jpg", box),
        task("/data/local-files/?d=photos/b%2B.jpg"),
        task("s3://bucket/c.jpg", was_cancelled=True),
        {"data": {"image": "d.jpg"}, "annotations": [], "predictions": [{"result": [box]}]},
        twice,
    ]
    export = Export(
        tmp_path, {"export.json": tasks}, photos := ["my cat (1).jpg", "b+.jpg", "c.jpg", "d.jpg", "f g.jpg"]
    )
    assert list(map(export.boxes, photos)) == [[("cat", BOX)], [], None, None, [("cat", BOX)]]
    assert [finding.id for finding in export.findings] == ["annotated_twice"]


@pytest.mark.parametrize("name", ["min.json", "min.csv"])
def test_label_studios_short_forms_give_the_same_box(name, tmp_path):
    regions = [PERCENT_BOX | SIZE | {"rectanglelabels": ["cat"]}]
    as_csv = 'id,image,label\n1,/data/a.jpg,"{}"\n'.format(json.dumps(regions).replace('"', '""'))
    export = Export(tmp_path, {name: as_csv if name == "min.csv" else [{"image": "/data/a.jpg", "label": regions}]})
    assert export.boxes("a.jpg") == [("cat", BOX)]


KITTI = "Car 0.50 1 -1.57 20.00 10.00 80.00 50.00 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"


def test_kitti_gives_the_left_cameras_boxes_with_dont_care_as_a_crowd_and_passes_over_results(tmp_path):
    photos = [f"{split}/image_{camera}/000001.jpg" for split in ("training", "testing") for camera in (2, 3)]
    files = {
        "training/label_2/000001.txt": f"{KITTI}\nDontCare -1 -1 -10 1 2 9 8 -1 -1 -1 -1000 -1000 -1000 -10\n",
        "training/calib/000001.txt": "P0: 7.2e+02 0 6 0 0 7 1 0 0 0 1 0",
        "training/out/000001.txt": f"{KITTI} 0.93",
    }
    export = Export(tmp_path, files, photos)
    assert list(map(export.boxes, photos)) == [[("Car", BOX), ("DontCare", [1, 2, 8, 6])], None, None, None]
    assert [(each["iscrowd"], each["truncated"]) for each in export[photos[0]]] == [(0, 1), (1, None)]
    assert len(export.sets) == 1 and "predictions" in export.findings[0].message


def test_dota_gives_oriented_boxes_below_its_header(tmp_path):
    corners, header = " ".join(map(str, QUARTER_ROTATED)), "imagesource:GoogleEarth\r\ngsd:0.14\r\n"
    files = {"labelTxt/a.txt": f"{header}{corners} small-vehicle 1\r\n{corners} tennis court", "labelTxt/b.txt": header}
    export = Export(tmp_path, files)
    assert export.boxes("a.jpg") == [("small-vehicle", [30, 0, 40, 60]), ("tennis court", [30, 0, 40, 60])]
    assert [(each["obb"], each["difficult"]) for each in export["a.jpg"]] == [
        (QUARTER_ROTATED, 1),
        (QUARTER_ROTATED, None),
    ]
    assert (export["b.jpg"], export["c.jpg"]) == ([], None)


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,cat,20,10,80,50\nb.jpg,200,100,,,,,\n",
        "id;Image Name;Y_Min;X_Min;Y_Max;X_Max;Label\n1;a.jpg;10;20,0;50;80;cat\n2;b.jpg;;;;;No finding\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width\ncat,20,10,60,40,a.jpg,200\n,,,,,b.jpg,9",
        "image_id,x_center,y_center,w,h,class\na,50,30,60,40,cat\nb,NA,NA,NA,NA,NA\n",
        "/data/a.jpg,20,10,80,50,cat\n/data/b.jpg,,,,,\n",
        "a.jpg,20,10,80,50,cat,\nb.jpg,,,,,,\nlost.jpg,1,2,3,4,cat,\nlost.jpg,n/a,2,3,4,cat,\n",
        "a.jpg,20,10,80,50,cat,200,100\nb.jpg,,,,,,200,100\n",
        "image,label,boxes\na.jpg,cat,\"[{'ymin': 10, 'xmin': 20, 'ymax': 50, 'xmax': 80}]\"\nb.jpg,,[]\n",
    ],
)
def test_a_table_gives_its_box_and_only_a_row_without_one_is_background(table, tmp_path):
    export = Export(tmp_path, {"boxes.csv": table})
    assert list(map(export.boxes, export.names)) == [[("cat", BOX)], [], None]
    assert (export.declared["format"], export.declared["classes"]) == ("xywh", ["cat"])


def test_open_images_has_shares_with_decimal_commas_groups_and_a_list_of_names(tmp_path):
    table = 'ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/01,1,"0,1","0,4","0,1",1,1\n'
    files = {"validation-annotations-bbox.csv": table, "class-descriptions.csv": "/m/00,Ant\n/m/01,Cat\n"}
    export = Export(tmp_path, files)
    assert (export.boxes("a.jpg"), export["a.jpg"][0]["iscrowd"]) == ([("Cat", [0.1, 0.1, 0.3, 0.9])], 1)
    assert (export.declared["format"], export.splits) == ("xywh_relative", {"validation": ["a.jpg"]})
    assert export.sets[0].files == set(files)


@pytest.mark.parametrize(
    ("table", "formats"),
    [
        ('image_id,bbox,source\na,"[20.0, 10.0, 60.0, 40.0]",farm\n', ["xywh", "xyxy", "cxcywh"]),
        ("image_name,BoxesString\na,20 10 60 40\nb,no_box\n", ["xywh", "xyxy", "cxcywh"]),
        ("a.jpg,cat,20,10,60,40\n", ["xywh", "xyxy", "cxcywh"]),
        ("file,x,y,width,height\na.jpg,20,10,60,40\n", ["xywh", "cxcywh"]),
    ],
)
def test_an_unnamed_convention_stays_open_until_box_format_chooses(table, formats, tmp_path):
    export = Export(tmp_path, {"boxes.csv": table})
    assert (export.declared["formats"], export["a.jpg"][0]["bbox"]) == (formats, BOX)
    assert Export(tmp_path, box_format="cxcywh")["a.jpg"][0]["bbox"] == [-10, -10, 60, 40]


def test_a_tables_numbers_may_have_lost_zeros_or_gained_thousands_and_a_lost_box_is_no_background(tmp_path):
    table = 'id,x1,y1,x2,y2,class,split\n7,20,10,"1,020",50,10,train\n7,1,2,3,4,9.0,train\n8,,,,,9,val\n'
    export = Export(tmp_path, {"boxes.csv": table}, ["007.jpg", "008.jpg"])
    assert export.boxes("007.jpg") == [("10", [20, 10, 1000, 40]), ("9", [1, 2, 2, 2])]
    assert np.isnan(export["008.jpg"][0]["bbox"]).all() and export.declared["classes"] == ["9", "10"]
    assert export.splits == {"train": ["007.jpg"], "validation": ["008.jpg"]}


@pytest.mark.parametrize(
    "table",
    [
        "file,label\na.jpg,cat\nb.jpg,dog\n",
        "a.jpg,0,1,0,0,1\nb.jpg,1,0,0,1,0\n",
        "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n200,100,20,10,80,50,3,a.jpg\n",
    ],
)
def test_a_table_of_image_labels_is_left_alone(table, tmp_path):
    export = Export(tmp_path, {"train.csv": table})
    assert not export.sets and not export.findings


def test_a_bare_table_with_one_box_for_each_image_of_a_class_folder_is_left_alone(tmp_path):
    files = {"train/cat/cat_boxes.txt": "a.jpg\t1\t2\t30\t40\n", "val/answers.txt": "b.jpg\tcat\t1\t2\t30\t40\n"}
    assert not Export(tmp_path, files, ["train/cat/images/a.jpg", "val/images/b.jpg"]).sets


def test_a_table_of_scores_is_a_models_and_label_column_keeps_a_table_for_the_images(tmp_path):
    table = "file,class,x1,y1,x2,y2{}\na.jpg,cat,20,10,80,50{}\n"
    export = Export(tmp_path, {"boxes.csv": table.format("", ""), "run.csv": table.format(",score", ",0.9")})
    assert [each.files for each in export.sets] == [{"boxes.csv"}]
    assert not Export(tmp_path, label_column="class").sets


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("annotations.xml", cvat(cvat_image("a.jpg", "<box"))["annotations.xml"], "line 4"),
        ("a.json", json.dumps(labelme("a.jpg"), indent=1)[:-9], "line 6"),
        ("via.json", json.dumps(via({}))[:-9], "line 1"),
        ("export.json", json.dumps([task("a.jpg", result("x", {"rectanglelabels": []}))])[:-3], "line 1"),
        ("label_2/a.txt", f"{KITTI}\n{KITTI[:30]}", "line 2"),
        ("labelTxt/a.txt", "gsd:1\n1 2 3 4 5 6 7 8 ship 0\n1 2 3", "line 3"),
        ("boxes.csv", 'file,class,x1,y1,x2,y2\na.jpg,cat,1,2,3,4\nb.jpg,"cat,1,2,3,4\n', "quote"),
        ("boxes.csv", "file;class;x1;y1;x2;y2\na.jpg;cat;1,5;2;1.200;4\n", "1.200"),
    ],
)
def test_a_damaged_file_is_a_doubt_with_its_cause(name, text, words, tmp_path):
    export = Export(tmp_path, {name: text})
    [stop] = export.stops
    assert not export.sets and name in stop.message and words in stop.message


@pytest.mark.skipif(not (SHARED / "data/box-formats").is_dir(), reason="needs the shared data box-formats")
def test_each_export_of_the_same_real_boxes_gives_them_within_a_pixel(tmp_path):
    source, found = SHARED / "data/box-formats", []
    for folder in sorted((source / "gts").iterdir()):
        (tmp_path / folder.name).mkdir()
        (tmp_path / folder.name / "images").symlink_to(source / "images")
        (tmp_path / folder.name / "labels").symlink_to(folder)
        export, boxes = Export(tmp_path / folder.name), []
        for name in export.names:
            with Image.open(source / name) as image:
                scale = np.tile(image.size if export.declared["format"].endswith("relative") else (1, 1), 2)
            corners = [(e["class"], np.cumsum((e["bbox"] * scale).reshape(2, 2), axis=0).ravel()) for e in export[name]]
            boxes += [(name, label, *each) for label, each in corners]
        found.append(sorted(boxes, key=lambda box: (*box[:2], *np.round(box[:3:-1]))))
        assert len(boxes) == 273 and not export.stops
    for boxes in found[1:]:
        assert [box[:2] for box in boxes] == [box[:2] for box in found[0]]
        assert np.abs(np.subtract([box[2:] for box in boxes], [box[2:] for box in found[0]])).max() <= 1.001


def labelmap(folder, files):
    write_files(folder, {name: text.encode() for name, text in files.items()} | {"a.jpg": PHOTO})
    return read_labelmap(list_files(str(folder)), SourceSettings())


@pytest.mark.parametrize(
    ("name", "text", "values", "colours"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nvoid:0,0,0::\nroad sign:9,8,7::\n", [0, 1], True),
        ("train/_classes.csv", "Pixel Value, Class\n0, void\n5, road sign", [0, 5], False),
        ("class_dict.csv", "name,r,g,b\r\nvoid, 0, 0, 0\r\nroad sign, 9, 8, 7\r\n", [None, None], True),
        ("label_colors.txt", "0 0 0\t\tvoid\n9 8 7\troad sign\n", [None, None], True),
    ],
)
def test_a_labelmap_names_a_masks_values_or_colours(name, text, values, colours, tmp_path):
    found = labelmap(tmp_path, {name: text, "classes.txt": "cat\n", "_classes.csv": "filename, cat\na.jpg, 1\n"})
    expected = zip(("void", "road sign"), values, ([0, 0, 0], [9, 8, 7]) if colours else (None, None), strict=True)
    assert [tuple(each.values()) for each in found.classes] == list(expected)
    assert (found.files, found.doubts) == ({name}, [])


def test_labelmaps_add_up_and_one_that_is_damaged_or_contradicts_another_is_a_doubt(tmp_path):
    files = {
        "train/_classes.csv": "Pixel Value, Class\n0, void\n",
        "valid/_classes.csv": "Pixel Value, Class\n1, cat\n",
    }
    assert [each["name"] for each in labelmap(tmp_path, files).classes] == ["void", "cat"]
    more = {"test/_classes.csv": "Pixel Value, Class\n1, dog\n", "labelmap.txt": "void:0,0,0::\ncat:1,"}
    damaged, contradicted = labelmap(tmp_path, more).doubts
    assert "line 2" in damaged.message and len(contradicted.choices) == 2


def test_a_table_whose_convention_the_images_do_not_show_stops_and_each_choice_gives_its_boxes(tmp_path):
    files = {"a.jpg": PHOTO, "boxes.csv": b'image_id,bbox\na,"[40, 30, 60, 50]"\n'}
    data = write_files(tmp_path / "data", files)
    with pytest.raises(Stop) as stopped:
        run_stages(data, tmp_path / "results", "select")
    boxes = {}
    for choice in stopped.value.findings[0].choices:
        settings = parse_assignments(choice.settings)
        [box] = upright_boxes(run_stages(data, tmp_path / "results", "annotations", **settings))
        boxes[settings["box_format"]] = np.round(box["corners"] * [WIDTH, HEIGHT, WIDTH, HEIGHT]).tolist()
    assert boxes == {"xywh": [40, 30, 100, 80], "xyxy": [40, 30, 60, 50], "cxcywh": [10, 5, 70, 55]}


@pytest.mark.parametrize("head", ["cls", "labels", "Finding Label", "defect_class_name", "defect_type"])
def test_a_column_of_classes_under_a_longer_name_does_not_leave_one_class(tmp_path, head):
    table = f"file,{head},xmin,ymin,xmax,ymax\na.jpg,cat,20,10,80,50\nb.jpg,dog,20,10,80,50\n"
    export = Export(tmp_path, {"boxes.csv": table})
    assert [export.boxes("a.jpg"), export.boxes("b.jpg")] == [[("cat", BOX)], [("dog", BOX)]]
