"""Drives review.html, and redraws it as a later run would."""

import json
import time

from trainready._engine.run import Run
from trainready._formats.edits import read_edits
from trainready._report.finish import write_summary
from trainready._stages.review import stored_review

SETTINGS = {"formats": ["parquet"], "image_size": 32}


def train(row):
    return f"train.parquet#{row}"


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def go_to(page, view):
    page.click(f"#findings a[href='#{view}']")


def downloaded(page, path):
    with page.expect_download() as download:
        page.evaluate("document.querySelector('#download').click()")
    download.value.save_as(path)
    page.evaluate("document.querySelector('#then').hidden = true")
    edits = read_edits(path, with_rejections=True)
    return [(edit.id, edit.action, edit.value, *filter(None, [edit.box])) for edit in edits]


def decisions(page):
    return page.locator(".card .decision").all_text_contents()


def rerun(results, edits):
    """Leaves the page that a run with this edits file, or with none, would. Nothing is converted."""
    path = Run(results).layout.plan
    plan = json.loads(path.read_bytes())
    plan["settings"]["edits"] = edits and str(edits)
    path.write_text(json.dumps(plan))
    write_summary(results)


def another_tab(page, view=""):
    tab = page.context.new_page()
    tab.goto(f"{page.url.partition('#')[0]}#{view}")
    return tab


def settle(tabs):
    """Chromium hands one tab's writes to the others a moment later."""
    deadline = time.monotonic() + 10
    state = "[steps.length, Object.keys(localStorage).length, newestPage].join()"
    while len({tab.evaluate(state) for tab in tabs}) > 1:
        assert time.monotonic() < deadline


def change_store(results, change, stage="audit"):
    stored = stored_review(Run(results), stage)
    change(stored)
    Run(results).side_file(stage, ".review").write_text(stored.model_dump_json())
