"""Boxes judged by a user's detector, the proposals as edits, and the faults of a whole split."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from boxes.shapes import CLASSES, SHIFTED, SIDE, drawn, predictions, with_faults, write_yolo
from stage_runner import plan_launch, run_stages

from trainready import TrainreadyError
from trainready._annotations.columns import BoxColumns
from trainready._stages.boxes.annotated import Annotated, Boxes
from trainready._stages.boxes.predictions import read_predictions
from trainready._stages.boxes.remaining import boxes_left
from trainready._stages.boxes.result import BoxesResult
from trainready._stages.boxes.swaps import find_swaps
from trainready._stages.review import stored_review


def saved(path, value):
    path.write_text(value if isinstance(value, str) else json.dumps(value))
    return path


def test_each_fault_is_proposed_and_changes_nothing_until_it_is_accepted(tmp_path):
    data, edits = write_yolo(tmp_path / "data", {"train": range(12)}), tmp_path / "edits.csv"
    settings = {"predictions": str(saved(tmp_path / "found.json", predictions(range(12)))), "encoder": "none"}
    run = run_stages(data, tmp_path / "results", "boxes", "select", **settings)
    rows = [row for row in pq.read_table(run.layout.root / "semantic/boxes.parquet").to_pylist() if row["flagged"]]
    firsts = [drawn(seed)[1][0] for seed in range(3)]
    assert [(row["id"], row["kind"], row["box"]) for row in rows] == [
        ("train/images/0.png#0", "missing_box", None),
        ("train/images/1.png#0", "wrong_class", 0),
        ("train/images/2.png#0", "loose_box", 0),
    ]
    assert [[CLASSES.index(row["suggested_class"]), *row["bbox"]] for row in rows] == firsts
    assert stored_review(run, "boxes").queues["loose_box"][0][0].proposal.bbox == tuple(firsts[SHIFTED][1:])
    assert [left.images for left in boxes_left(run).values()] == [1, 1, 1]

    missing, wrong, loose = rows
    edits.write_text(
        f'id,action,value,box\n{missing["id"]},add_box,{missing["suggested_class"]},"{missing["bbox"]}"\n'
        f"{wrong['id']},reject,wrong_class,0\n"
    )
    again = run_stages(data, tmp_path / "results", "select", edits=str(edits), **settings)
    assert again.plan.keys["boxes"] == run.plan.keys["boxes"]
    assert {kind: left.images for kind, left in boxes_left(again).items() if left.images} == {loose["kind"]: 1}


def test_a_split_with_swapped_axes_or_classes_fails(tmp_path):
    def objects_of(seed):
        objects = with_faults(seed)
        if seed >= 40:
            return [[label, y, x, height, width] for label, x, y, width, height in objects]
        return [[1 - label if seed >= 20 else label, *bbox] for label, *bbox in objects]

    data = write_yolo(tmp_path / "data", {"train": range(20), "val": range(20, 30), "test": range(40, 55)}, objects_of)
    found = saved(tmp_path / "found.json", predictions([*range(30), *range(40, 56)]))
    run = run_stages(data, tmp_path / "results", "boxes", predictions=str(found), encoder="none")
    findings = {finding.id: finding for finding in run.result("boxes", BoxesResult).findings}
    misplaced, swapped = findings["boxes_off_objects"], findings["box_classes_differ"]
    assert (misplaced.severity, swapped.severity) == ("fail", "fail")
    assert "of test" in misplaced.message and "would if x and y are swapped." in misplaced.message
    assert "In validation" in swapped.message and "red looks like blue" in swapped.message
    assert "55.png" in findings["predictions_unmatched"].message
    assert findings["missing_box"].count == 1


def test_a_class_that_is_only_hard_is_no_swap():
    classes, splits = np.tile(np.repeat([0, 1], 10), 2), np.repeat([0, 1], 20)
    boxes = Boxes(np.arange(40), np.zeros((40, 4)), classes, np.ones(40))
    assert not list(find_swaps(boxes, np.zeros(40, int), splits))
    assert not list(find_swaps(boxes, np.where(splits, 0, classes), splits))
    assert [swap[:3] for swap in find_swaps(boxes, classes ^ splits, splits)] == [(1, 0, 1), (1, 1, 0)]


def test_the_stages_are_off_for_few_images_and_a_file_that_is_absent_is_refused(tmp_path):
    data = write_yolo(tmp_path / "data", {"train": range(4)})
    assert not {"patches", "boxes"} & plan_launch(data, tmp_path / "results").plan.keys.keys()
    with pytest.raises(TrainreadyError, match=r"predictions: .*absent\.json can't be read"):
        plan_launch(data, tmp_path / "results", predictions=str(tmp_path / "absent.json"))


def read(folder, content):
    """Against two splits of three images, whose COCO files both count their ids from 0."""
    names = [f"{'train' if seed < 3 else 'valid'}/{seed + 100:06d}.png" for seed in range(6)]
    for split, own in (("train", names[:3]), ("valid", names[3:])):
        (folder / split).mkdir(exist_ok=True)
        images = [{"id": number, "file_name": name.split("/")[1]} for number, name in enumerate(own)]
        saved(folder / split / "_annotations.coco.json", {"images": images})
    table = np.array([[seed, *each] for seed in range(6) for each in drawn(seed)[1]])
    corners = np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:]]) / SIDE
    boxes = Boxes(table[:, 0], corners, table[:, 1], np.ones(len(table)))
    annotated = Annotated(boxes, np.arange(18) % 3, boxes[:0], np.arange(6), np.arange(2), list(CLASSES))
    columns = BoxColumns(coordinates=(), formats=("xywh",), category_ids=(7, 3), source_format="COCO")
    path = saved(folder / "found.txt", content)
    return read_predictions(path, folder, names, np.full((6, 2), SIDE), annotated, columns).boxes, boxes


@pytest.mark.parametrize(
    "content",
    [
        predictions(range(3, 6), lambda seed: seed - 3, (7, 3).__getitem__),
        predictions(range(3, 6), lambda seed: float(seed + 100), lambda label: label + 1),
        predictions(range(3, 6), lambda seed: f"C:\\data\\valid\\{seed + 100:06d}.png", ("Red", "blue").__getitem__),
        {
            "annotations": predictions(range(3, 6), lambda seed: 9 - seed, lambda label: 1 - label),
            "images": [{"id": 9 - seed, "file_name": f"{seed + 100:06d}.png"} for seed in range(3, 6)],
            "categories": [{"id": 0, "name": "blue"}, {"id": 1, "name": "red"}],
        },
    ],
)
def test_ids_are_read_in_the_way_that_fits_the_boxes(tmp_path, content):
    predicted, boxes = read(tmp_path, content)
    for field in ("rows", "corners", "classes"):
        assert getattr(predicted, field).tolist() == getattr(boxes[9:], field).tolist()


GOOD = {"image_id": 103, "category_id": 0, "bbox": [1, 2, 30, 40], "score": 0.9}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,x,y\n", "not a JSON list.*line 1"),
        ("[]", "holds no predictions"),
        ([GOOD, {"image_id": 1, "bbox": [1, 2, 3, 4]}], "number 2 has no score"),
        ([GOOD | {"bbox": [1, 2, 3]}], r"bbox of number 1 is \[1, 2, 3\]"),
        ([GOOD | {"score": 90}], "from 0 to 1"),
        ([GOOD | {"bbox": [0.1, 0.2, 0.3, 0.4]}], "in pixels"),
        ([GOOD | {"image_id": "cat"}], "no image_id .* such as 'cat'"),
        ([GOOD | {"image_id": 0, "bbox": [0, 0, 2, 2]}], "fit both alike"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(TrainreadyError, match=message):
        read(tmp_path, content)
