"""review.html's decisions, through tabs, reloads, downloads and runs."""

import csv
import json
import os
import random
import shutil

import pyarrow.parquet as pq
import pytest
from convert.converting import convert
from report.browsing import opened
from report.reviewing import SETTINGS, another_tab, decisions, downloaded, go_to, press, rerun, settle, train

from trainready._report.finish import write_summary

DARK = [train(row) for row in (23, 22, 21, 20)]


@pytest.fixture
def page(browser, results):
    with opened(browser, results, "review.html") as page:
        go_to(page, "dark")
        yield page


@pytest.fixture
def edits(results):
    return results.parent / "edits.csv"


def test_an_old_tab_keeps_its_decisions_says_that_it_is_old_and_undoes_nothing(page, results, edits):
    press(page, "d")
    downloaded(page, edits)
    rerun(results, edits)
    later = another_tab(page, "dark")
    press(later, "k")
    settle([page, later])
    assert page.is_visible("#outdated") and not later.is_visible("#outdated")
    assert decisions(page) == ["Drop", "Keep", "", ""]
    press(page, "End", "d")
    assert sorted(downloaded(page, edits)) == [(DARK[3], "drop", ""), (DARK[1], "keep", ""), (DARK[0], "drop", "")]
    settle([page, later])
    assert decisions(later) == ["Drop", "Keep", "", "Drop"]


def test_what_is_changed_or_undone_after_a_download_outlasts_its_conversion(page, results, edits):
    press(page, "d", "d", "d")
    downloaded(page, edits)
    press(page, "u", "Home", "k")
    # As after a copy to a cluster, the file is dated later than those decisions.
    os.utime(edits)
    rerun(results, edits)
    page.reload()
    assert decisions(page) == ["Keep", "Drop", "", ""]
    assert "2 changes not in the edits file" in page.inner_text("#progress")


def test_a_run_without_edits_deletes_nothing(page, results, edits):
    edits.write_text(f"id,action,value\n{DARK[0]},drop,\n{train(9)},move,validation\n")
    rerun(results, edits)
    page.reload()
    press(page, "Home", "k", "d")
    rerun(results, None)
    page.reload()
    assert decisions(page) == ["Keep", "Drop", "", ""]
    assert (train(9), "move", "validation") in downloaded(page, edits)


def test_relabelling_leaves_a_keep_and_ends_a_drop(page, edits):
    press(page, "k", "d", "Home", "r", "1", "+", "Enter", "r", "1", "+", "Enter")
    assert decisions(page)[:2] == ["Keep → =1+1", "→ =1+1"]
    assert downloaded(page, edits) == [
        (DARK[1], "relabel", "=1+1"),
        (DARK[0], "keep", ""),
        (DARK[0], "relabel", "=1+1"),
    ]


def test_undo_survives_a_reload(page):
    press(page, "d", "k")
    page.get_by_role("button", name="Drop all 2").click()
    page.reload()
    press(page, "u")
    assert decisions(page) == ["Drop", "Keep", "", ""]
    page.reload()
    press(page, "u", "u")
    assert decisions(page) == [""] * 4 and page.is_disabled("#undo")


def test_a_change_to_the_file_beats_older_choices_and_loses_to_newer_ones(page, results, edits):
    press(page, "d", "d", "d", "d")
    downloaded(page, edits)
    rerun(results, edits)
    page.reload()
    press(page, "End", "k")
    edits.write_text(f"id,action,value,note\n{DARK[0]},keep,,\n{DARK[2]},relabel,'=1+1,\n{DARK[3]},drop,,so dark\n")
    page.wait_for_timeout(20)
    press(page, "ArrowLeft", "k")
    rerun(results, edits)
    page.reload()
    assert decisions(page) == ["Keep", "", "Keep → =1+1", "Keep"]


def test_a_note_added_to_the_file_changes_no_decision_and_is_given_back(page, results, edits):
    press(page, "d", "d")
    downloaded(page, edits)
    press(page, "Home", "k")
    header, *lines = edits.read_text().splitlines()
    edits.write_text("\n".join([f"{header},Why", *(f"{line},too dark" for line in lines)]))
    rerun(results, edits)
    page.reload()
    assert decisions(page)[:2] == ["Keep", "Drop"]
    downloaded(page, edits)
    with edits.open() as file:
        assert [row["Why"] for row in csv.DictReader(file)] == ["too dark"] * 2


def test_decisions_that_the_last_release_left_in_the_browser_still_open(page, edits):
    data = json.loads(page.text_content("#data"))
    hashes = {image["id"]: image["hash"] for image in data["images"].values()}
    made = {DARK[0]: "drop", DARK[1]: "relabel:=1+1", DARK[2]: "keep", train(5): "drop"}
    stored = [[image, {"decision": each, "over": "", "hash": hashes.get(image, "")}] for image, each in made.items()]
    key = f"trainready-review-1-{data['dataset']}"
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, json.dumps(stored)])
    page.reload()
    assert decisions(page) == ["Drop", "→ =1+1", "Keep", ""]
    press(page, "Home", "k")
    page.reload()
    assert decisions(page)[0] == "Keep" and len(downloaded(page, edits)) == 4
    assert json.loads(page.evaluate("key => localStorage[key]", key)) == stored


def test_a_decision_for_another_picture_waits_and_is_not_downloaded(page, results, edits):
    press(page, "d", "d")
    original = (results / "review.html").read_text()
    content_hash = json.loads(page.text_content("#data"))["images"]["23"]["hash"]
    (results / "review.html").write_text(original.replace(content_hash, "a" * 32))
    page.reload()
    assert "1 edit made for another picture" in page.inner_text("#misfits")
    assert downloaded(page, edits) == [(DARK[1], "drop", "")]
    (results / "review.html").write_text(original)
    page.reload()
    assert decisions(page) == ["Drop", "Drop", "", ""]


def test_a_full_storage_is_said_and_the_download_is_whole(page, edits):
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    press(page, "d", "k")
    assert page.is_visible("#unsaved") and len(downloaded(page, edits)) == 2


def test_the_storage_can_be_freed_only_once_the_file_has_everything(page, results, edits):
    press(page, "d", "d")
    go_to(page, "decisions")
    page.get_by_label(f"Clear drop {DARK[0]}").click()
    assert page.is_disabled("#forget")
    downloaded(page, edits)
    rerun(results, edits)
    page.reload()
    page.click("#forget")
    assert page.is_disabled("#undo") and downloaded(page, edits) == [(DARK[1], "drop", "")]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_random_series_loses_nothing(page, audited, results, edits, awkward_classes, seed):
    """The model: one set of decisions, whichever tab makes them and whichever download a run is given."""
    rng, tabs, files = random.Random(seed), [page], []
    state, earlier = {}, []
    labels = {image: awkward_classes[int(image[-2:]) % 5] for image in DARK}

    def decide(tab):
        place, action = rng.randrange(4), rng.choice(["keep", "drop", "relabel", "clear"])
        image, before = DARK[place], dict(state)
        press(tab, "Home", *["ArrowRight"] * place, action[0])
        if action == "relabel":
            name = rng.choice([name for name in awkward_classes[:4] if name != labels[image]])
            tab.keyboard.insert_text(name)
            press(tab, "Enter")
            state[image, "label"] = ("relabel", name)
            if state.get((image, "fate")) == ("drop", ""):
                del state[image, "fate"]
        elif action == "clear":
            state.pop((image, "fate"), None), state.pop((image, "label"), None)
        else:
            state[image, "fate"] = (action, "")
        earlier.extend([before] * (before != state))

    def undo(tab):
        press(tab, "u")
        if earlier:
            state.clear()
            state.update(earlier.pop())

    def download(tab):
        files.append(results.parent / f"{len(files)}.csv")
        assert sorted(downloaded(tab, files[-1])) == sorted((image, *edit) for (image, _), edit in state.items())

    def run(tab):
        given = rng.choice([None, *files, *files[-1:] * 3])
        rerun(results, given and shutil.copyfile(given, edits))

    def open_tab(tab):
        tabs.append(another_tab(tab, "dark"))
        if len(tabs) > 3:
            tabs.pop(1).close()

    for _ in range(70):
        step = rng.choices([decide, undo, download, run, open_tab, lambda tab: tab.reload()], [8, 2, 3, 2, 1, 3])[0]
        step(rng.choice(tabs))
        settle(tabs)
    for tab in tabs:
        download(tab)
        settle(tabs)
    convert(audited / "data", results, "verify", edits=str(files[-1]), **SETTINGS)
    write_summary(results)
    page.reload()
    download(page)
    assert "not in the edits file" not in page.inner_text("#progress")
    clean = pq.read_table(results / "clean" / "train").to_pydict()
    assert {i: awkward_classes[n] for i, n in zip(clean["id"], clean["label"], strict=True) if i in DARK} == {
        image: state.get((image, "label"), ("", labels[image]))[1]
        for image in DARK
        if state.get((image, "fate")) != ("drop", "")
    }
