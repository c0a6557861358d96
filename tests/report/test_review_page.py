"""review.html in a real browser, through to the converted data."""

import base64
import csv
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert
from PIL import Image
from report.browsing import opened
from report.reviewing import SETTINGS, change_store, decisions, downloaded, go_to, press, rerun, train

from trainready._engine.run import Run
from trainready._pixels.preview import PIXELS_PER_BYTE, preview
from trainready._pixels.rendering import Rendering
from trainready._report.finish import write_summary
from trainready._stages.review import MAP_SUFFIX, Pick, StoredMap, fair_share
from trainready._stages.semantic.picture_map import lay_out


def test_decisions_made_by_keyboard_survive_a_reload_and_are_exactly_what_clean_holds(browser, audited, results):
    edits = results.parent / "edits.csv"
    with opened(browser, results, "review.html") as page:
        assert page.inner_text("#title") == "Leak"
        assert page.locator(".set").first.locator(".label > span").all_inner_texts() == ["train", "validation"]
        press(page, "d", "ArrowRight", "d", "d", "u")
        while page.inner_text("#title") != "Dark":
            press(page, "n")
        assert page.locator(".card .id").all_text_contents() == [train(row) for row in (23, 22, 21, 20)]
        press(page, "k", "r", "1", "+", "Enter", "d", "k", "c")
        page.reload()
        assert decisions(page) == ["Keep", "→ =1+1", "Drop", ""]
        downloaded(page, edits)
    convert(audited / "data", results, "verify", "recheck", edits=str(edits), **SETTINGS)
    clean = {split: pq.read_table(results / "clean" / split).to_pydict() for split in ("train", "validation")}
    labels = {train(row): row % 5 for row in (*range(2, 21), 23)} | {train(22): 1}
    assert dict(zip(clean["train"]["id"], clean["train"]["label"], strict=True)) == labels
    assert clean["validation"]["id"] == [f"validation.parquet#{row}" for row in range(5)]
    write_summary(results)
    with opened(browser, results, "review.html") as page:
        go_to(page, "leak")
        assert "resolved in the copy" in page.text_content("h2") and "In the source:" in page.inner_text("#message")


def test_the_page_starts_from_the_edits_file_and_gives_back_what_it_does_not_show(browser, results):
    edits = results.parent / "edits.csv"
    edits.write_text(
        "id;action;value;content_hash;Why\n"
        f"{train(0)};drop;;;twice\n{train(0)};move;validation;;\n{train(9)};drop;;;a, b\n{train(1)};drop;;{'a' * 32};\n"
    )
    rerun(results, edits)
    with opened(browser, results, "review.html") as page:
        assert decisions(page) == ["Drop", "", "", ""]
        assert "1 edit made for another picture" in page.inner_text("main")
        press(page, "Home", "k")
        assert downloaded(page, edits) == [
            (train(0), "keep", ""),
            (train(0), "move", "validation"),
            (train(9), "drop", ""),
            (train(1), "drop", ""),
        ]
        with edits.open() as file:
            assert [row["Why"] for row in csv.DictReader(file)] == ["twice", "", "a, b", ""]


def test_on_a_phone_a_tap_decides_and_a_whole_choice_spares_what_is_decided(browser, results, awkward_classes):
    with opened(browser, results, "review.html", width=390, has_touch=True, color_scheme="dark") as page:
        page.locator("[data-action=keep]").first.tap()
        page.get_by_role("button", name="Drop the copies in train (1)").tap()
        assert decisions(page) == ["Keep", "", "Drop", ""]
        page.tap("#undo")
        assert decisions(page) == ["Keep", "", "", ""]
        page.locator("[data-action=relabel]").nth(1).tap()
        assert page.locator("#classes li > bdi").all_text_contents() == awkward_classes
        page.locator("#classes li").last.tap()
        assert "This changes validation" in page.inner_text("#said")
        edit = ("validation.parquet#0", "relabel", awkward_classes[4])
        assert downloaded(page, results.parent / "edits.csv")[1] == edit
        page.locator(".card .frame").first.tap()
        assert page.evaluate("viewer.scrollWidth") <= 390


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Train has 60 copies of a validation image, two pairs of copies whose labels differ, and a pair that agrees."""
    folder, (leaked, *others) = tmp_path_factory.mktemp("copies"), jpegs(4)
    images, labels = [*[leaked] * 60, *(each for each in others for _ in range(2))], [0] * 60 + [0, 1, 0, 1, 1, 1]
    write_shard(folder / "data" / "train.parquet", images, labels, ["benign", "malignant"])
    write_shard(folder / "data" / "validation.parquet", [leaked, *jpegs(1, 9)], classes=["benign", "malignant"])
    convert(folder / "data", folder / "results", "audit", **SETTINGS)
    write_summary(folder / "results")
    return folder / "results"


def test_dropping_the_copies_in_train_reaches_those_that_have_no_card(browser, copies, tmp_path):
    with opened(browser, copies, "review.html") as page:
        go_to(page, "leak")
        assert page.locator(".card").count() == 48 and "13 more" in page.inner_text(".rest")
        page.locator("#whole").get_by_text("Drop the copies in train (60)").click()
        assert downloaded(page, tmp_path / "edits.csv") == [(train(row), "drop", "") for row in range(60)]


def test_leaving_one_of_each_settles_no_conflict_of_labels(browser, copies, tmp_path):
    with opened(browser, copies, "review.html") as page:
        go_to(page, "exact_duplicate")
        assert "In 2 sets the copies differ" in page.inner_text("#differing")
        page.get_by_role("button", name="Leave one of each in train (drops 60)").click()
        assert downloaded(page, tmp_path / "edits.csv") == [(train(row), "drop", "") for row in (*range(1, 60), 65)]
        page.locator(".card", has_text=train(60)).locator("[data-action=relabel]").click()
        press(page, "Enter")
        page.get_by_role("button", name="Leave one of each in train (drops 1)").click()
        assert {(train(60), "relabel", "malignant"), (train(61), "drop", "")} <= {*downloaded(page, tmp_path / "e.csv")}


def test_one_group_is_settled_by_its_own_button_or_by_a_key(browser, copies, tmp_path):
    with opened(browser, copies, "review.html") as page:
        go_to(page, "exact_duplicate")
        page.locator(".for-set").get_by_text("Leave one of each in train (drops 59)").click()
        assert len(downloaded(page, tmp_path / "edits.csv")) == 59
        press(page, "u", "End", "g")
        assert downloaded(page, tmp_path / "edits.csv") == [(train(65), "drop", "")]


def test_a_key_never_acts_on_a_card_that_is_off_screen(browser, copies):
    with opened(browser, copies, "review.html") as page:
        go_to(page, "leak")
        for key in "dkrc ":
            press(page, "Home")
            page.evaluate("scrollTo(0, 1500)")
            press(page, key)
            assert not any(decisions(page)) and page.locator("dialog[open]").count() == 0
        press(page, "d")
        assert 0 < page.locator(".card.drop").bounding_box()["y"] + 120 < 768


def test_two_thousand_images_are_shown_with_their_suggestions_and_the_rest_are_counted(browser, results, edit_result):
    def enlarge(stored):
        stored.images = {row: stored.images[20].model_copy(update={"id": train(row)}) for row in range(2500)}
        stored.queues, stored.browsed = {"dark": [[Pick(row, suggestion="=1+1")] for row in range(2500)]}, []

    change_store(results, enlarge)
    edit_result(results, "audit", lambda result: [f.update(count=9000) for f in result["findings"]])
    write_summary(results)
    assert json.loads((results / "summary.json").read_text())["to_review"] == 2000
    with opened(browser, results, "review.html") as page:
        assert "leaves out 7,000 more" in page.inner_text("#left-out")
        assert page.locator(".card").count() == 2000 and page.locator(".card img[src]").count() < 100
        press(page, "End", "d", "Home", "a")
        assert decisions(page)[:2] == ["→ =1+1", ""]
        page.click("#whole button")
        page.reload()
        actions = [action for _, action, _ in downloaded(page, results.parent / "edits.csv")]
        assert actions == ["relabel"] * 1999 + ["drop"]


def test_copies_enlarge_side_by_side_with_the_sources_detail_on_both_pages(browser, tmp_path):
    images = jpegs(4, size=(800, 600))
    write_shard(tmp_path / "data" / "train.parquet", images)
    write_shard(tmp_path / "data" / "validation.parquet", images[:1])
    convert(tmp_path / "data", tmp_path / "results", "audit", **SETTINGS)
    write_summary(tmp_path / "results")
    for name, first in (("report.html", ".strip button.frame"), ("review.html", ".card")):
        with opened(browser, tmp_path / "results", name) as page:
            page.locator(first).first.press("Space")
            left, right = page.locator("#viewer .pictures img").all()
            assert [
                each.evaluate("image => image.decode().then(() => image.naturalWidth)") for each in (left, right)
            ] == [800, 800]
            assert 600 < left.bounding_box()["width"] < right.bounding_box()["x"]
            press(page, "ArrowRight")
            assert page.inner_text("#viewer .snippet code").endswith(" 'validation.parquet#0'")
            press(page, "Escape")


def test_a_picture_keeps_to_its_bytes_and_says_nothing_of_where_it_was_taken():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (900, 1200, 3), dtype=np.uint8))
    assert len(preview(encode(noise, "PNG"), Rendering(), 110_000)) <= 110_000 // PIXELS_PER_BYTE
    tagged = picture(1)
    tagged.getexif().update({0x0112: 6, 0x013B: "somebody"})
    shown = preview(encode(tagged, exif=tagged.getexif()), Rendering(), 110_000)
    assert b"somebody" not in shown and Image.open(io.BytesIO(shown)).size == (48, 64)


def test_any_class_can_be_browsed_and_decided_on_without_a_flag(browser, results, awkward_classes):
    with opened(browser, results, "review.html") as page:
        go_to(page, "classes")
        page.select_option("#class", index=2)
        page.select_option("#split", "train")
        assert page.locator(".card .id").all_text_contents() == [train(row) for row in range(2, 24, 5)]
        assert "The source has 6 images" in page.inner_text("#browsing")
        page.locator("[data-action=drop]").nth(1).click()
        assert downloaded(page, results.parent / "edits.csv") == [(train(7), "drop", "")]
        assert base64.b64decode(page.get_attribute(".card img", "src").partition(",")[2]) == jpegs(1, 2)[0]


def test_the_map_lists_the_strays_and_then_the_images_near_a_point(browser, results):
    places = {row: (row / 28, row % 5 / 4) for row in range(29)}
    Run(results).side_file("audit", MAP_SUFFIX).write_text(StoredMap(places=places, strays=[7]).model_dump_json())
    rerun(results, None)
    with opened(browser, results, "review.html") as page:
        go_to(page, "map")
        assert page.locator("#plane i").count() == 29 and page.locator("#legend li").count() == 5
        assert page.locator(".card .id").all_text_contents() == [train(7)]
        page.select_option("#colour", "split")
        assert page.locator("#legend li").all_inner_texts() == ["train", "validation"]
        page.click("#plane", position={"x": 1, "y": 1})
        assert page.locator(".card .id").first.inner_text() == train(0)
        page.locator("#plane").press("ArrowDown")
        assert page.locator(".card").count() == 24


def test_the_maps_layout_keeps_clusters_together_and_apart():
    rng, clusters = np.random.default_rng(0), np.arange(300) % 10
    vectors = rng.normal(size=(10, 64))[clusters] + 0.6 * rng.normal(size=(300, 64))

    def nearest(points):
        return np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1:11]

    places = lay_out(vectors, nearest(vectors))
    assert (clusters[nearest(places)] == clusters[:, None]).mean() > 0.97 and np.ptp(places, axis=0).tolist() == [1, 1]


def test_a_large_finding_crowds_out_no_other_and_an_image_counts_once():
    queues = {
        "many": ([Pick(row)] for row in range(10**9)),
        "pairs": [[Pick(0), Pick(900)], [Pick(901), Pick(902)]],
    }
    chosen = fair_share(queues, most=10)
    assert [len(sets) for sets in chosen.values()] == [7, 2]
