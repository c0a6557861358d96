"""YOLO and COCO: what they hold, what they name as lost, and who reads them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from builders import jpegs, write_shard
from convert.converting import convert, findings
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from stage_runner import plan_launch
from trees import tree

from trainready import TrainreadyError
from trainready._cli.main import main
from trainready._settings.loading import parse_assignments

SQUARE = [8, 8, 24, 8, 24, 24, 8, 24]
PERSON = {"id": 7, "name": "no", "keypoints": ["left_eye", "nose", "right_eye"], "skeleton": [[1, 2], [2, 3]]}
CATEGORIES = [PERSON, {"id": 90, "name": "007: #é"}]


def write_coco(data, **splits):
    """Each split is a list of images of 64 by 48, and each of those a list of annotations, or None for unlisted."""
    (data / "annotations").mkdir(parents=True)
    for number, (split, images) in enumerate(splits.items()):
        (data / split).mkdir()
        for row, photo in enumerate(jpegs(len(images), 20 * number)):
            (data / split / f"{split}{row}.jpg").write_bytes(photo)
        listed = {row: objects for row, objects in enumerate(images) if objects is not None}
        annotations = [{"image_id": row, "category_id": 90, **each} for row in listed for each in listed[row]]
        document = {
            "images": [{"id": row, "file_name": f"{split}{row}.jpg", "width": 64, "height": 48} for row in listed],
            "annotations": [{"id": id, "bbox": [8, 8, 16, 16], **each} for id, each in enumerate(annotations)],
            "categories": CATEGORIES,
        }
        (data / f"annotations/instances_{split}.json").write_text(json.dumps(document))
    return data


def runs(pixels):
    encoded = mask.encode(np.asfortranarray(pixels, np.uint8))
    return {"segmentation": encoded | {"counts": encoded["counts"].decode()}, "bbox": mask.toBbox(encoded).tolist()}


def labels(results, name):
    path = next(results.glob(f"yolo/labels/*/{name}.txt"))
    return [list(map(float, line.split())) for line in path.read_text().splitlines()]


def counts(run, format):
    return {id.removeprefix(f"{format}_"): each["count"] for id, each in findings(run, f"publish_{format}").items()}


def filled(line):
    """As Ultralytics fills a polygon."""
    import cv2

    return cv2.fillPoly(np.zeros((48, 64), np.uint8), [(np.reshape(line[1:], (-1, 2)) * [64, 48]).astype(np.int32)], 1)


def test_yolo_names_all_that_it_cannot_hold_and_makes_no_false_background(tmp_path):
    ring = np.zeros((48, 64), np.uint8)
    ring[10:40, 20:60], ring[20:30, 30:50] = 1, 0
    crowd = runs(ring) | {"iscrowd": 1}
    parts = {"segmentation": [SQUARE, [x + 30 * (1 - i % 2) for i, x in enumerate(SQUARE)]], "bbox": [8, 8, 46, 16]}
    train = [[parts], [runs(ring)], [{"segmentation": [SQUARE]}, crowd, {"bbox": [32, 24, 16, 12]}], [crowd], []]
    data = write_coco(tmp_path / "data", train=train, validation=[[{"segmentation": [SQUARE]}], None])
    run = convert(data, results := tmp_path / "results", formats="yolo")

    assert counts(run, "yolo") == dict.fromkeys(
        ["parts", "run_lengths", "crowd", "box_as_polygon", "only_crowds", "unknown"], 1
    )
    assert {path.stem for path in results.glob("yolo/images/*/*")} == {
        "validation0",
        *(f"train{n}" for n in (0, 1, 2, 4)),
    }
    assert labels(results, "train4") == []
    assert labels(results, "train2")[1] == [1, 0.5, 0.5, 0.75, 0.5, 0.75, 0.75, 0.5, 0.75]
    [two], [holed] = labels(results, "train0"), labels(results, "train1")
    assert filled(two)[10:22, 10:22].all() and filled(two)[10:22, 40:52].all() and filled(two)[:, 26:36].sum() <= 10
    assert (filled(holed) != ring).sum() <= 4


def test_data_yaml_has_plain_names_and_no_path_of_this_machine(tmp_path):
    data = write_coco(tmp_path / "data", train=[[{}, {"category_id": 7, "bbox": [32, 0, 32, 24]}]], validation=[[{}]])
    convert(data, tmp_path / "results", formats="yolo")
    assert labels(tmp_path / "results", "train0") == [[1, 0.25, 0.333333, 0.25, 0.333333], [0, 0.75, 0.25, 0.5, 0.5]]
    moved = shutil.move(tmp_path / "results/yolo", tmp_path / "moved")
    config = yaml.safe_load((moved / "data.yaml").read_text(encoding="utf-8"))
    names = {0: "no", 1: "007: #é"}
    assert config == {"train": "images/train", "val": "images/validation", "task": "detect", "nc": 2, "names": names}
    (moved / "labels/train.cache").write_bytes(b"Ultralytics' own")
    assert main(["verify", str(moved)]) == 0
    (moved / "labels/train/train0.txt").write_text("0 0.250000 0.333333 0.250000 0.333333\n" * 2)
    assert main(["verify", str(moved)]) == 1


def write_photos(data, count):
    (data / "images").mkdir(parents=True)
    for number, photo in enumerate(jpegs(count)):
        (data / f"images/{number}.jpg").write_bytes(photo)
    return data


def numbers_in(results, split):
    return sorted(int(path.stem) for path in results.glob(f"yolo/images/{split}/*"))


def test_a_holdout_divides_no_patient_that_a_table_of_boxes_names(tmp_path):
    data = write_photos(tmp_path / "data", 16)
    rows = [f"{n}.jpg,p{n % 4},{box},8,8,{24 + 20 * box},24,cyst\n" for n in range(16) for box in (0, 1)]
    (data / "boxes.csv").write_text("".join(["file,patient_id,lesion_id,xmin,ymin,xmax,ymax,class\n", *rows]))
    convert(data, tmp_path / "results", formats="yolo", holdout={"validation": 0.25})
    held_out = numbers_in(tmp_path / "results", "validation")
    assert len(held_out) == 4 and len({number % 4 for number in held_out}) == 1


def test_resplit_does_not_train_on_a_test_split_whose_labels_are_withheld(tmp_path):
    data = write_photos(tmp_path / "data", 12)
    (data / "labels").mkdir()
    for number in range(8):
        (data / f"labels/{number}.txt").write_text("0 0.5 0.5 0.25 0.25\n")
    for split, numbers in {"train": range(6), "val": (6, 7), "test": range(8, 12)}.items():
        (data / f"{split}.txt").write_text("".join(f"images/{number}.jpg\n" for number in numbers))
    convert(data, tmp_path / "results", formats="yolo", resplit=True)
    assert numbers_in(tmp_path / "results", "test") == [8, 9, 10, 11]


def test_a_few_polygons_among_boxes_leave_a_detectors_labels_that_mix_no_kinds_in_a_file(tmp_path):
    train = [[{"segmentation": [SQUARE]}, {"bbox": [32, 24, 16, 12]}], [{}], [{}]]
    run = convert(write_coco(tmp_path / "data", train=train, validation=[[{}]]), tmp_path / "results", formats="yolo")
    assert [[len(line) for line in labels(tmp_path / "results", f"train{row}")] for row in (0, 1)] == [[9, 9], [5]]
    assert counts(run, "yolo") == {"mostly_boxes": 1}
    assert "task: detect" in (tmp_path / "results/yolo/data.yaml").read_text(encoding="utf-8")


def test_a_pose_has_its_shape_and_flips_and_each_offered_choice_gives_what_it_says(tmp_path):
    person = {"category_id": 7, "segmentation": [SQUARE], "keypoints": [16, 12, 2, 0, 0, 0, 8, 24, 1]}
    data = write_coco(tmp_path / "data", train=[[person, {"bbox": [32, 24, 16, 12]}]] * 10)
    run = convert(data, results := tmp_path / "results", formats="yolo")
    config = yaml.safe_load((results / "yolo/data.yaml").read_text(encoding="utf-8"))
    assert (config["task"], config["kpt_shape"], config["flip_idx"]) == ("pose", [3, 3], [2, 1, 0])
    assert [line[5:] for line in labels(results, "train0")] == [[0.25, 0.25, 2, 0, 0, 0, 0.125, 0.5, 1], [0] * 9]
    assert "val" not in config and counts(run, "yolo") == {"no_validation": 1, "segment": 10}

    words = [word for each in findings(run, "publish_yolo").values() for word in each["choices"][0]["settings"]]
    convert(data, results, formats="yolo", **parse_assignments(words))
    config = yaml.safe_load((results / "yolo/data.yaml").read_text(encoding="utf-8"))
    assert config["task"] == "segment" and len(list((results / "yolo" / config["val"]).iterdir())) == 1
    assert np.allclose(
        np.reshape(labels(results, "train0")[0][1:], (4, 2)) * [64, 48], np.reshape(SQUARE, (4, 2)), 1e-4
    )
    with pytest.raises(TrainreadyError, match="yolo_task: obb needs oriented boxes"):
        convert(data, results, formats="yolo", yolo_task="obb")


def test_images_that_would_share_a_label_file_get_one_each(tmp_path):
    boxes = [{"bbox": [[row, 0, 32, 24]], "category": ["cat"]} for row in (0, 8, 16)]
    write_shard(tmp_path / "data/train.parquet", jpegs(3), paths=["a.jpg", "A.jpeg", "b.jpg"], other={"objects": boxes})
    convert(tmp_path / "data", results := tmp_path / "results", formats=["yolo", "coco"], box_format="xywh")
    by_photo = {path.read_bytes(): labels(results, path.stem)[0][1] for path in results.glob("yolo/images/train/*")}
    assert [by_photo[photo] for photo in jpegs(3)] == [0.25, 0.375, 0.5]
    assert sorted(path.name for path in results.glob("coco/train/*")) == ["A.jpeg", "a.jpg", "b.jpg"]


def score(truth, kind):
    """The average precision of a model that gives back the truth."""
    fields = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}
    answers = [
        {"image_id": each["image_id"], "category_id": each["category_id"], "score": 1}
        | {fields[kind]: truth.annToRLE(each) if kind == "segm" else each[fields[kind]]}
        for each in truth.anns.values()
        if not each["iscrowd"] and (kind != "keypoints" or each.get("num_keypoints"))
    ]
    evaluation = COCOeval(truth, truth.loadRes(answers), kind)
    if kind == "keypoints":
        evaluation.params.catIds = [answers[0]["category_id"]]
        evaluation.params.kpt_oks_sigmas = np.full(len(answers[0]["keypoints"]) // 3, 0.05)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


def test_pycocotools_evaluates_the_copy_which_keeps_ids_crowds_keypoints_and_skeleton(tmp_path):
    from torchvision.datasets import CocoDetection

    person = {"category_id": 7, "segmentation": [SQUARE], "keypoints": [16, 12, 2, 0, 0, 0, 8, 24, 1]}
    pixels = np.zeros((48, 64), np.uint8)
    pixels[24:, 32:] = 1
    bare = {
        "category_id": 7,
        "segmentation": [[40, 4, 60, 4, 60, 20]],
        "bbox": [40, 4, 20, 16],
        "ignore": 0,
        "tag": "x",
    }
    data = write_coco(
        tmp_path / "data", train=[[person, runs(pixels) | {"iscrowd": 1}, bare], []], test=[[person], None]
    )
    run = convert(data, tmp_path / "results", formats="coco", resize=24)

    train, test = (COCO(tmp_path / f"results/coco/annotations/instances_{split}.json") for split in ("train", "test"))
    assert train.dataset["categories"] == test.dataset["categories"] == CATEGORIES
    assert [len(train.imgs), len(test.imgs)] == [2, 1] and counts(run, "coco") == {"unknown": 1}
    assert train.imgs.keys().isdisjoint(test.imgs) and min(train.anns) == 1
    loaded = CocoDetection(tmp_path / "results/coco/train", tmp_path / "results/coco/annotations/instances_train.json")
    assert [(image.size, len(objects)) for image, objects in loaded] == [((32, 24), 3), ((32, 24), 0)]
    first, crowd, last = train.imgToAnns[1]
    assert (first["bbox"], first["area"], first["keypoints"]) == ([4, 4, 8, 8], 64, [8, 6, 2, 0, 0, 0, 4, 12, 1])
    assert crowd["iscrowd"] == 1 and (train.annToMask(crowd) == pixels[::2, ::2]).all() and "keypoints" not in crowd
    assert (last["num_keypoints"], last["ignore"], last["attributes"]) == (0, 0, {"tag": "x"})
    assert [round(score(train, kind), 6) for kind in ("bbox", "segm", "keypoints")] == [1, 1, 1]


def test_tiny_coco_keeps_its_instances_crowds_and_keypoints_through_a_resize(tmp_path, shared):
    data = shared / "data/tiny-coco"
    convert(data, tmp_path / "results", formats="coco", resize=240)
    source, people = (COCO(next(data.rglob(f"{kind}_val*.json"))) for kind in ("instances", "person_keypoints"))
    copy = COCO(next(tmp_path.glob("results/coco/annotations/*.json")))
    assert {id: each["name"] for id, each in copy.cats.items()} == {id: e["name"] for id, e in source.cats.items()}
    assert all(copy.cats[1][key] == people.cats[1][key] for key in ("keypoints", "skeleton"))
    assert len(copy.anns) == 382 and sum(each["iscrowd"] for each in copy.anns.values()) == 5
    assert sum(each.get("num_keypoints", 0) > 0 for each in copy.anns.values()) == 46
    for id, image in copy.imgs.items():
        old = source.imgs[int(Path(image["file_name"]).stem)]
        scale = np.divide([image["width"], image["height"]], [old["width"], old["height"]])
        for was, now in zip(source.imgToAnns[old["id"]], copy.imgToAnns[id], strict=True):
            assert (now["category_id"], now["iscrowd"]) == (was["category_id"], was["iscrowd"])
            assert np.allclose(now["bbox"], was["bbox"] * np.tile(scale, 2), atol=1)
            areas = [coco.annToMask(each).sum() for coco, each in ((source, was), (copy, now))]
            assert areas[1] == pytest.approx(areas[0] * scale.prod(), rel=0.1, abs=12)
            if posed := people.anns.get(was["id"]):
                assert np.allclose(
                    np.reshape(now["keypoints"], (-1, 3)),
                    np.reshape(posed["keypoints"], (-1, 3)) * [*scale, 1],
                    atol=0.01,
                )
    assert [round(score(copy, kind), 6) for kind in ("bbox", "keypoints")] == [1, 1]


VOC = """<annotation><object><name>cat</name>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>"""


@pytest.mark.parametrize(
    ("photos", "files", "own"),
    [
        (["cat/a.jpg", "dog/b.jpg"], {}, ["folders"]),
        (["images/a.jpg"], {"labels/a.txt": "0 0.5 0.5 0.2 0.2"}, ["yolo"]),
        (["JPEGImages/a.jpg"], {"Annotations/a.xml": VOC}, ["coco"]),
        (["a.jpg", "b.jpg"], {"labels.csv": "file,label\na.jpg,cat\nb.jpg,dog"}, []),
    ],
)
def test_a_source_gets_its_own_kind_back_by_default(tmp_path, photos, files, own):
    tree(tmp_path / "data", *photos, files=files)
    planned = plan_launch(tmp_path / "data", tmp_path / "results").plan.settings["formats"]
    assert sorted(planned) == sorted(["parquet", "tfdata", *own])
