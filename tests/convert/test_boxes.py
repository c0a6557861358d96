"""The conversion's decisions on detection data."""

import pytest
from audit.photos import photos
from convert.converting import convert, dropped, stored

from trainready._findings import Stop
from trainready._report.finish import write_summary
from trainready._settings.loading import parse_assignments

IMAGES = photos(16, size=(64, 64))
CAT, DOG, OWL = "0 0.5 0.5 0.5 0.25\n", "1 0.25 0.25 0.25 0.25\n", "2 0.75 0.75 0.25 0.25\n"


def write_yolo(folder, **splits):
    """Each split is a list of an image's number and its label file's text."""
    for split, rows in splits.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for name, (image, text) in enumerate(rows):
            (folder / "images" / split / f"{name}.jpg").write_bytes(IMAGES[image])
            (folder / "labels" / split / f"{name}.txt").write_text(text)
    (folder / "data.yaml").write_text("".join(f"{name}: images/{name}\n" for name in splits) + "names: [cat, dog, owl]")
    return folder


def categories(results, split="train"):
    return [row["objects"]["category"] for row in stored(results, split)]


def test_a_copy_is_extra_only_if_its_boxes_add_nothing(tmp_path):
    train = [(0, ""), (0, CAT + DOG), (0, DOG + CAT), (0, OWL), (1, ""), (1, "")]
    convert(write_yolo(tmp_path / "data", train=train), tmp_path / "results")
    assert dropped(tmp_path / "results") == {f"images/train/{name}.jpg#0": "exact_duplicate" for name in (0, 2, 5)}


def test_a_cure_may_not_take_the_last_box_of_a_class_and_the_copy_is_judged_by_its_boxes(tmp_path):
    train = [*((image, CAT + DOG) for image in range(5)), (5, CAT + OWL)]
    data, results = write_yolo(tmp_path / "data", train=train, val=[(5, CAT + OWL), (6, DOG)]), tmp_path / "results"
    with pytest.raises(Stop, match="none of 1 class: owl") as stop:
        convert(data, results)
    convert(data, results, "verify", "recheck", **parse_assignments(stop.value.findings[0].choices[1].settings))
    assert (categories(results), categories(results, "validation")) == ([[0, 1]] * 5, [[0], [1]])
    assert write_summary(results).object_classes == ["cat", "dog"]

    (tmp_path / "edits.csv").write_text("id,action,value\ntrain/5.jpg,drop,")
    convert(data, results, "verify", "recheck", edits=str(tmp_path / "edits.csv"))
    assert "box_classes_absent_from_train" in [finding.id for finding in write_summary(results).new_in_repaired]


def test_edits_change_single_boxes_or_stop_the_copy(tmp_path):
    data, edits = write_yolo(tmp_path / "data", train=[(0, CAT + DOG), (1, CAT + OWL)]), tmp_path / "edits.csv"
    lines = ["id,action,Box,value", "0.jpg,remove_box,0,", "0.jpg,move_box,1,1 2 30 40", "1.jpg,relabel_box,0,DOG"]
    lines += ["1.jpg,add_box,0 0 9 9,new:fox", "1.jpg,add_box,50 0 9 9,fox"]
    edits.write_text("\n".join(lines))
    convert(data, tmp_path / "results", edits=str(edits))
    assert categories(tmp_path / "results") == [[1], [1, 2, 3, 3]]
    assert stored(tmp_path / "results")[0]["objects"]["bbox"] == [[1, 2, 30, 40]]
    edits.write_text("\n".join([*lines, "1.jpg,remove_box,7,"]))
    with pytest.raises(Stop, match=r"line 7, remove_box .*has 2 boxes"):
        convert(data, tmp_path / "results", edits=str(edits))


def test_a_holdout_gives_each_class_of_boxes_its_share_and_leaves_the_only_one_in_train(tmp_path):
    train = [(image, CAT + DOG * (image < 4) + OWL * (image == 4)) for image in range(15)]
    convert(write_yolo(tmp_path / "data", train=train), tmp_path / "results", holdout={"validation": 0.5})
    assert sorted(categories(tmp_path / "results", "validation")) == [[0]] * 5 + [[0, 1]] * 2
