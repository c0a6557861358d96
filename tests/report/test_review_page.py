"""review.html in a real browser, through to the converted data."""

import base64
import csv
import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert
from PIL import Image
from report.browsing import opened

from trainready._engine.run import Run
from trainready._formats.edits import read_edits
from trainready._report.finish import write_summary
from trainready._stages.review import Pick, StoredReview, fair_share, stored_reviews

SETTINGS = {"formats": ["parquet"], "image_size": 32}


def train(row):
    return f"train.parquet#{row}"


@pytest.fixture(scope="module")
def audited(tmp_path_factory, awkward_classes):
    """Train's rows 0 and 1 are also in validation, and its rows 20 to 23 are dark, the last one most."""
    folder = tmp_path_factory.mktemp("review")
    images = jpegs(20)
    dark = [encode(picture(40 + n).point(lambda value, n=n: value // (4 + 2 * n))) for n in range(4)]
    write_shard(folder / "data" / "train.parquet", [*images, *dark], classes=awkward_classes)
    write_shard(folder / "data" / "validation.parquet", [*images[:2], *jpegs(3, 50)], classes=awkward_classes)
    convert(folder / "data", folder / "results", "inspect", "audit", **SETTINGS)
    write_summary(folder / "results")
    return folder


@pytest.fixture
def results(audited, tmp_path):
    return shutil.copytree(audited / "results", tmp_path / "results")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def downloaded(page, path):
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(path)
    return [(edit.id, edit.action, edit.value) for edit in read_edits(path)]


def decisions(page):
    return page.locator(".card .decision").all_text_contents()


def test_decisions_made_by_keyboard_survive_a_reload_and_are_exactly_what_clean_holds(browser, audited, results):
    edits = results.parent / "edits.csv"
    with opened(browser, results, "review.html") as page:
        assert page.inner_text("#title") == "Leak"
        assert page.locator(".set").first.locator(".label span").all_inner_texts() == ["train", "validation"]
        press(page, "d", "ArrowRight", "d", "d", "u")
        while page.inner_text("#title") != "Dark":
            press(page, "n")
        assert page.locator(".card .id").all_text_contents() == [train(row) for row in (23, 22, 21, 20)]
        press(page, "k", "r", "1", "+", "Enter", "d", "k", "c")
        page.reload()
        assert decisions(page) == ["Keep", "→ =1+1", "Drop", ""]
        downloaded(page, edits)
    convert(audited / "data", results, "verify", edits=str(edits), **SETTINGS)
    clean = {split: pq.read_table(results / "clean" / split).to_pydict() for split in ("train", "validation")}
    labels = {train(row): row % 5 for row in (*range(2, 21), 23)} | {train(22): 1}
    assert dict(zip(clean["train"]["id"], clean["train"]["label"], strict=True)) == labels
    assert clean["validation"]["id"] == [f"validation.parquet#{row}" for row in range(5)]


def test_the_page_starts_from_the_edits_file_and_gives_back_what_it_does_not_show(browser, audited, results):
    edits = results.parent / "edits.csv"
    edits.write_text(
        "id;action;value;content_hash;Why\n"
        f"{train(0)};drop;;;twice\n{train(0)};move;validation;;\n{train(9)};drop;;;a, b\n"
    )
    convert(audited / "data", results, "select", edits=str(edits), formats=[], image_size=32)
    # It would have stopped the conversion.
    edits.write_text(f"{edits.read_text()}{train(1)};drop;;{'a' * 32};\n")
    write_summary(results)
    with opened(browser, results, "review.html") as page:
        assert decisions(page) == ["Drop", "", "Left out", ""]
        assert "1 edit made for another picture" in page.inner_text("main")
        press(page, "Home", "k")
        assert downloaded(page, edits) == [
            (train(0), "move", "validation"),
            (train(9), "drop", ""),
            (train(1), "drop", ""),
            (train(0), "keep", ""),
        ]
        with edits.open() as file:
            assert [row["Why"] for row in csv.DictReader(file)] == ["", "a, b", "", "twice"]
        # The file now says something else of that image, which outranks what the browser remembers.
        edits.write_text(f"id,action,value\n{train(0)},relabel,'=1+1\n")
        write_summary(results)
        page.reload()
        assert decisions(page)[0].endswith("→ =1+1")


def test_on_a_phone_a_tap_decides_and_a_whole_choice_spares_what_is_decided(browser, results, awkward_classes):
    with opened(browser, results, "review.html", width=390, has_touch=True) as page:
        page.locator("[data-action=keep]").first.tap()
        page.get_by_role("button", name="Drop the copies in train").tap()
        assert decisions(page) == ["Keep", "", "Drop", ""]
        page.tap("#undo")
        assert decisions(page) == ["Keep", "", "", ""]
        page.locator("[data-action=relabel]").nth(1).tap()
        assert page.locator("#classes span").all_text_contents() == awkward_classes
        page.locator("#classes li").last.tap()
        assert "This changes validation" in page.inner_text("#said")
        assert downloaded(page, results.parent / "edits.csv")[1] == (
            "validation.parquet#0",
            "relabel",
            awkward_classes[4],
        )
        assert page.locator(".label strong").first.text_content() == awkward_classes[0]


def test_two_thousand_images_are_shown_with_their_suggestions_and_the_rest_are_counted(browser, results, edit_result):
    path = Run(results).side_file("audit", ".review")
    stored = StoredReview.model_validate_json(path.read_bytes())
    stored.images = {row: stored.images[20].model_copy(update={"id": train(row)}) for row in range(2500)}
    stored.queues = {"dark": [[Pick(row, suggestion="=1+1")] for row in range(2500)]}
    path.write_text(stored.model_dump_json())
    edit_result(results, "audit", lambda result: [f.update(count=9000) for f in result["findings"]])
    write_summary(results)
    assert json.loads((results / "summary.json").read_text())["to_review"] == 2000
    with opened(browser, results, "review.html") as page:
        assert "leaves out 7,000 more images" in page.inner_text("#left-out")
        assert page.locator(".card").count() == 2000 and page.locator(".card img[src]").count() < 100
        press(page, "End", "d", "Home", "a")
        assert decisions(page)[:2] == ["→ =1+1", ""]
        page.click("#whole button")
        actions = [action for _, action, _ in downloaded(page, results.parent / "edits.csv")]
        assert actions == ["relabel"] * 1999 + ["drop"]


def test_boxes_are_drawn_and_a_bad_one_is_resolved_once_it_is_removed(tmp_path):
    grey = encode(Image.new("RGB", (64, 48), "grey"))
    objects = [{"bbox": [[8.0, 8.0, 20.0, 20.0]], "category": [0]} for _ in range(6)]
    objects[0] = objects[1] = {"bbox": [[8.0, 8.0, 20.0, 20.0], [30.0, 10.0, 0.0, 20.0]], "category": [0, 0]}
    write_shard(tmp_path / "data" / "train.parquet", [grey, *jpegs(5)], other={"objects": objects})
    (tmp_path / "edits.csv").write_text(f"id,action,value\n{train(1)},drop,\n")
    settings = {**SETTINGS, "box_format": "xywh", "edits": str(tmp_path / "edits.csv")}
    run = convert(tmp_path / "data", tmp_path / "results", "inspect", "verify", "recheck", **settings)
    [review] = stored_reviews(run)
    drawn = np.asarray(Image.open(io.BytesIO(base64.b64decode(review.images[0].thumbnail)))).astype(int)
    assert [picks[0].row for picks in review.queues["bad_box"]] == [0, 1] and (
        drawn[..., 0] - drawn[..., 1]
    ).max() > 150
    summary = write_summary(tmp_path / "results")
    assert (summary.annotations, summary.splits["train"].boxes) == (["boxes"], 8)
    assert "classes and boxes, all in train" in (tmp_path / "results/report.html").read_text()
    assert [(f.resolved, f.in_repaired) for f in summary.findings if f.id == "bad_box"] == [(True, "")]
    assert "images_timed_alone" not in [finding.id for finding in summary.findings]


def test_a_large_finding_crowds_out_no_other_and_an_image_counts_once():
    queues = {
        "many": ([Pick(row)] for row in range(10**9)),
        "pairs": [[Pick(0), Pick(900)], [Pick(901), Pick(902)]],
    }
    chosen = fair_share(queues, most=10)
    assert [len(sets) for sets in chosen.values()] == [7, 2]
