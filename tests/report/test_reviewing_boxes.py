"""Boxes on both pages, and the edits that review.html makes of them."""

import base64
import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from builders import IMAGE_TYPE, encode, jpegs, write_shard
from convert.converting import convert
from PIL import Image
from report.browsing import opened
from report.reviewing import change_store, decisions, downloaded, go_to, press

from trainready import open_results
from trainready._report.finish import write_summary
from trainready._sources.annotations.whereabouts import as_patterns, file_of
from trainready._stages.review import BoxProposal, Pick

SETTINGS = {"formats": ["yolo"], "image_size": 32}


def image(number):
    return f"train/images/{number}.jpg#0"


def yolo_boxes(results, name, size):
    """Each box's class, and its x, y, width and height in pixels."""
    [path] = (results / "yolo" / "labels").rglob(f"{name}.txt")
    lines = [[float(word) for word in line.split()] for line in path.read_text().splitlines()]
    return [
        (int(label), *(round(share * side) for share, side in zip((x - w / 2, y - h / 2, w, h), size * 2, strict=True)))
        for label, x, y, w, h in lines
    ]


def drag(page, start, end):
    """From and to shares of the enlarged picture's sides."""
    shot = page.locator("#viewer .current .shot").bounding_box()
    for share, then in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(shot["x"] + share[0] * shot["width"], shot["y"] + share[1] * shot["height"])
        then()


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    """Each image has a cat at 20, 10, 40, 20 and a dog at 120, 50, 40, 40. The first also has a dog with no area."""
    folder = tmp_path_factory.mktemp("boxed")
    for kind in ("images", "labels"):
        (folder / "data" / "train" / kind).mkdir(parents=True)
    (folder / "data" / "data.yaml").write_text("train: train/images\nnames: [cat, dog]\n")
    for number, jpeg in enumerate(jpegs(4, size=(200, 100))):
        (folder / "data" / "train" / "images" / f"{number}.jpg").write_bytes(jpeg)
        lines = "0 0.2 0.2 0.2 0.2\n1 0.7 0.7 0.2 0.4\n" + "1 0.7 0.7 0 0\n" * (not number)
        (folder / "data" / "train" / "labels" / f"{number}.txt").write_text(lines)
    convert(folder / "data", folder / "results", "inspect", "audit", **SETTINGS)
    write_summary(folder / "results")
    return folder


@pytest.fixture
def results(boxed, tmp_path):
    return shutil.copytree(boxed / "results", tmp_path / "results")


def test_a_bad_boxs_card_names_its_fault_and_its_file_and_boxes_can_be_hidden(browser, results):
    for name, card in (("report.html", "#annotations-bad_box figure"), ("review.html", ".card")):
        with opened(browser, results, name) as page:
            assert "Box 2 (dog), with no area. In train/labels/0.txt" in page.inner_text(card)
            page.click(f"{card} .frame")
            assert page.locator("#viewer .box").all_inner_texts() == ["cat", "dog", "dog"]
            shot, cat = (page.locator(f"#viewer {each}").first.bounding_box() for each in (".shot", ".box"))
            assert (cat["x"] - shot["x"]) / shot["width"] == pytest.approx(0.1, abs=0.005)
            assert cat["height"] / shot["height"] == pytest.approx(0.2, abs=0.005)
            press(page, "b")
            assert page.locator(".box:visible").count() == 0


def test_boxes_are_removed_relabelled_moved_and_added_by_keyboard_and_mouse(browser, boxed, results):
    edits = results.parent / "edits.csv"
    with opened(browser, results, "review.html") as page:
        press(page, "Space", "Delete")
        page.locator("#box-list").press("Home")
        page.locator("#box-class").press("Enter")
        press(page, "d", "Enter")
        drag(page, (0.65, 0.6), (0.65, 0.6))
        page.click("#box-redraw")
        drag(page, (0.5, 0.5), (0.9, 0.9))
        page.locator("#box-add").press("Enter")
        press(page, "c", "Enter")
        page.fill("#box-place", "0 60 30 500")
        press(page, "Enter", "Escape")
        page.reload()
        assert decisions(page) == ["4 box edits"]
        downloaded(page, edits)
    convert(boxed / "data", results, "verify", "recheck", edits=str(edits), **SETTINGS)
    assert yolo_boxes(results, "0", (200, 100)) == [(1, 20, 10, 40, 20), (1, 100, 50, 80, 40), (0, 0, 60, 30, 40)]
    assert [finding.resolved for finding in write_summary(results).findings if finding.id == "bad_box"] == [True]


def test_accepted_proposals_become_edits_and_a_rejected_one_changes_nothing(browser, boxed, results):
    def propose(stored):
        stored.queues["bad_box"] = [
            [Pick(1, proposal=BoxProposal("missing_box", bbox=(60, 60, 20, 30), class_name="dog"))],
            [Pick(1, proposal=BoxProposal("wrong_class", number=0, class_name="dog"))],
            [Pick(2, proposal=BoxProposal("loose_box", bbox=(110, 40, 40, 40), existing=(120, 50, 40, 40)))],
            [Pick(3, proposal=BoxProposal("wrong_class", number=1, class_name="cat"))],
        ]

    change_store(results, propose)
    write_summary(results)
    edits = results.parent / "edits.csv"
    with opened(browser, results, "review.html") as page:
        assert page.locator(".label strong").all_inner_texts() == ["Add dog", "cat → dog", "Move dog", "dog → cat"]
        press(page, "End", "a", "x", "Home", "d")
        page.get_by_role("button", name="Accept all 3").click()
        assert decisions(page) == ["Accepted"] * 3 + ["Rejected"]
        assert downloaded(page, edits)[-1] == (image(3), "reject", "wrong_class", "1")
    convert(boxed / "data", results, "verify", edits=str(edits), **SETTINGS)
    assert [yolo_boxes(results, name, (200, 100)) for name in "123"] == [
        [(1, 20, 10, 40, 20), (1, 120, 50, 40, 40), (1, 60, 60, 20, 30)],
        [(0, 20, 10, 40, 20), (1, 110, 40, 40, 40)],
        [(0, 20, 10, 40, 20), (1, 120, 50, 40, 40)],
    ]
    change_store(results, propose)
    write_summary(results)
    with opened(browser, results, "review.html") as page:
        go_to(page, "bad_box")
        assert decisions(page) == ["Accepted"] * 3 + ["Rejected"]


def test_a_box_added_and_a_box_removed_on_blood_cells_show_in_the_yolo_copy(browser, shared, tmp_path):
    data, results, edits = shared / "data" / "blood-cells", tmp_path / "results", tmp_path / "edits.csv"
    convert(data, results, "audit", **SETTINGS)
    write_summary(results)
    with opened(browser, results, "review.html") as page:
        go_to(page, "classes")
        page.locator(".card", has_text="BloodImage_00003").locator("[data-action=boxes]").click()
        images = json.loads(page.text_content("#data"))["images"].values()
        [before] = [each["marks"]["objects"] for each in images if "BloodImage_00003" in each["id"]]
        page.select_option("#box-list", index=0)
        page.click("#box-remove")
        drag(page, (0.1, 0.1), (0.2, 0.25))
        page.keyboard.insert_text("Platelets")
        press(page, "Enter")
        downloaded(page, edits)
    convert(data, results, "verify", edits=str(edits), **SETTINGS)
    kept = [(label, *bbox) for _, bbox, _, label, *_ in before[1:]]
    assert yolo_boxes(results, "BloodImage_00003", (640, 480)) == [*kept, (0, 64, 48, 64, 72)]


def test_a_mask_lies_over_its_picture_on_the_page_and_in_a_notebook(browser, tmp_path):
    mask = Image.new("L", (64, 48))
    mask.paste(1, (0, 0, 32, 48))
    masks = pa.array([{"bytes": encode(mask, "PNG"), "path": None}] * 2, IMAGE_TYPE)
    write_shard(tmp_path / "data" / "train.parquet", [encode(Image.new("RGB", (64, 48)))] * 2, other={"mask": masks})
    convert(tmp_path / "data", tmp_path / "results", "audit", image_size=32)
    write_summary(tmp_path / "results")

    def is_marked_on_the_left(picture):
        pixels = np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"))
        height, width, _ = pixels.shape
        return pixels[height // 3, width // 4].max() > 100 > pixels[height // 3, 3 * width // 4].max()

    with opened(browser, tmp_path / "results") as page:
        assert is_marked_on_the_left(page.locator("#annotations .shot").first.screenshot())
    [[card]] = open_results(tmp_path / "results").show(ids=["train.parquet#0"]).sets
    assert is_marked_on_the_left(base64.b64decode(card.jpeg_base64))


def test_the_file_of_an_images_objects_is_the_one_with_its_name_or_its_split(tmp_path):
    for split in ("train", "val"):
        (tmp_path / "labels" / split).mkdir(parents=True)
        (tmp_path / "labels" / split / "7.txt").touch()
    patterns = as_patterns(f"labels/{split}/{number}.txt" for split in ("train", "val") for number in range(20))
    assert file_of("images/val/7.jpg", "validation", patterns, str(tmp_path)) == "labels/val/7.txt"
    patterns = as_patterns(["annotations/instances_train2017.json", "annotations/instances_val2017.json"])
    assert file_of("val2017/7.jpg", "validation", patterns, str(tmp_path)) == "annotations/instances_val2017.json"
