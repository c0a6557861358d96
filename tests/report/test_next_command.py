"""The report's one command, and how it distinguishes the source from the copy."""

import json
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert
from report.browsing import opened
from report.reviewing import SETTINGS, downloaded, go_to, press
from workflow_runner import paste

from trainready._engine.records import Launcher
from trainready._report.finish import write_summary
from trainready._report.next_command import _converting


def test_the_reports_command_drops_only_what_is_ticked_and_the_review_pages_applies_edits(browser, tmp_path):
    dark = [encode(picture(40 + n).point(lambda value: value // 6)) for n in range(2)]
    odd = [*dark, *jpegs(1, 50, (200, 40)), *jpegs(1, 60, (20, 20)), *jpegs(1, 70, (640, 480))]
    write_shard(tmp_path / "it's data" / "train.parquet", [*jpegs(20), *odd])
    words = [str(Path(sys.executable).with_name("trainready")), "run", "it's data", "--results", "my results"]
    paste(shlex.join([*words, "--target", "audit", "--set", "drop=tiny", "formats=parquet", "encoder=none"]), tmp_path)
    results = tmp_path / "my results"
    with opened(browser, results) as page:
        assert "drop: [" not in page.text_content("#findings")
        assert page.inner_text("#next pre") == json.loads((results / "summary.json").read_text())["next_command"]
        assert "dark" not in page.inner_text("#next pre")
        assert page.locator("#next input:checked").count() == 0
        for flag in ("dark", "odd_aspect", "odd_size"):
            page.get_by_label(flag).check()
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_label("Copy the next command").click()
        page.get_by_text("Copied", exact=True).wait_for()
        command = page.evaluate("navigator.clipboard.readText()")
    with opened(browser, results, "review.html") as page:
        go_to(page, "classes")
        press(page, "d")
        downloaded(page, tmp_path / "edits.csv")
        with_edits = page.inner_text("footer pre")
    assert with_edits.endswith("--target convert --set edits=edits.csv")
    paste(f"{command} edits=edits.csv", tmp_path)
    summary = json.loads((results / "summary.json").read_text())
    assert {"dark", "odd_aspect", "odd_size", "tiny"} <= {
        each["id"] for each in summary["findings"] if each["resolved"]
    }
    assert summary["splits"]["train"]["kept"] == 19 and summary["next_command"] == ""


@pytest.mark.parametrize(
    ("given", "converting"),
    [
        ("--cores 2 audit", "--cores 2 convert"),
        ("--forcerun semantic -c2 semantic", "--forcerun semantic -c2 convert"),
        ("audit all", "audit all"),
        ("--cores 2", "--cores 2"),
    ],
)
def test_snakemakes_own_command_gets_a_target_that_converts(given, converting):
    launcher = Launcher(program=["snakemake"], options=given.split(), option="--config")
    assert _converting(launcher).options == converting.split()


def test_after_a_repair_each_figure_and_picture_says_whose_it_is(browser, tmp_path):
    """Images 0 and 1 leak from train, which the copy fixes. Image 30 is in validation and in test, and stays so."""
    images = [*jpegs(20), *jpegs(2), *jpegs(2, 30), *jpegs(1, 30), *jpegs(1, 40)]
    splits, labels = ["train"] * 20 + ["validation"] * 4 + ["test"] * 2, [0, 1] * 13
    write_shard(tmp_path / "data" / "all.parquet", images, labels, ["ant", "bee"], other={"split": splits})
    convert(tmp_path / "data", tmp_path / "results", "inspect", "verify", "recheck", **SETTINGS)
    summary = write_summary(tmp_path / "results")
    size = (tmp_path / "data" / "all.parquet").stat().st_size
    assert (summary.provenance.inputs.file_count, summary.provenance.inputs.bytes) == (1, size)
    with opened(browser, tmp_path / "results") as page:
        assert "26 rows in 1 parquet file" in page.inner_text("#dataset .lead")
        leaked = page.locator(".figures div", has_text="Leaked").inner_text()
        assert leaked.split("\n")[1:] == ["2 in the copy", "Source: 4 (67%)"]
        assert "Of the source" in page.inner_text("#problems h2")
        leak = page.locator(".finding", has=page.locator(".id", has_text=re.compile("^leak$")))
        assert leak.locator(".remedy").inner_text().startswith("2 images have no copy in train")
        shown = page.locator(leak.get_by_role("link", name="Show", exact=True).get_attribute("href"))
        assert shown.locator(".left-out").count() == 0 and page.locator("#problems .left-out").count() == 2
        sentences = re.findall(r"[A-Z][^.\n]{60,}\.", "\n".join(page.locator("main p").all_text_contents()))
        assert [sentence for sentence, count in Counter(sentences).items() if count > 1] == []
    with opened(browser, tmp_path / "results", "review.html") as page:
        assert page.locator(".set").first.locator(".label > span").all_inner_texts() == ["validation", "test"]
        assert page.locator(".decision", has_text="Not in the copy").count() == 2
