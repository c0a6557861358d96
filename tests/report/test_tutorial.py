"""Follows docs/tutorial.md as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from report.browsing import opened
from workflow_runner import PROJECT

from trainready._formats.edits import read_edits


def review(browser, folder):
    """The keys that the tutorial names. Gives the edits that they lead to."""
    with opened(browser, folder / "results", "review.html") as page:
        for finding, keys in (("Label conflict", ["ArrowRight", "r", "Enter"]), ("Placeholder", ["d"])):
            for _ in range(page.locator("#findings a").count()):
                if page.inner_text("#title") != finding:
                    page.keyboard.press("n")
            for key in keys:
                page.keyboard.press(key)
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(folder / "edits.csv")
    return [f"{edit.id},{edit.action},{edit.value}" for edit in read_edits(folder / "edits.csv")]


def test_the_tutorial_leads_from_a_failing_source_to_a_trained_model(browser, tmp_path):
    text = (PROJECT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shown = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "text":
            assert set(block.splitlines()) <= set(shown.splitlines())
        elif language == "csv":
            assert review(browser, tmp_path) == block.splitlines()[1:]
        else:
            command = [{"sh": "sh", "py": sys.executable}[language], "-c", block]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            shown = done.stdout
    # Chance is one in six.
    assert int(re.fullmatch(r"Validation accuracy: (\d+)%\n", shown)[1]) > 33
