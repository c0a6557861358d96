"""Names show as they were typed on both pages, and reach the copy through the edits file."""

import json
import shlex

import pyarrow.parquet as pq
import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert
from report.browsing import opened
from report.reviewing import SETTINGS, downloaded, go_to, press, train

from trainready._cli.main import main
from trainready._report.finish import write_summary

LONG = [f"{'a very long name ' * 12}{word} {'that goes on and on ' * 8}here" for word in ("left", "right")]
CLASSES = [
    "men`s shoes",
    "women`s shoes",
    "`quoted`",
    "قطط 3",
    "כלב",
    "two  spaces",
    "trailing ",
    *LONG,
    "twin",
    "twin",
]
CLASSES += ["'=1+1"]
SHOWN = [*CLASSES[:9], "twin (class 9)", "twin (class 10)", "'=1+1"]

_LEFT_OF = """([selector, word]) => {
    const walker = document.createTreeWalker(document.querySelector(selector), NodeFilter.SHOW_TEXT);
    while (walker.nextNode() && !walker.currentNode.data.includes(word));
    const [range, start] = [new Range(), walker.currentNode.data.indexOf(word)];
    range.setStart(walker.currentNode, start);
    range.setEnd(walker.currentNode, start + word.length);
    return range.getBoundingClientRect().left;
}"""


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    write_shard(folder / "data" / "train.parquet", jpegs(2 * len(CLASSES)), classes=CLASSES)
    convert(folder / "data", folder / "results", "inspect", "audit", **SETTINGS)
    return folder


def test_the_report_shows_each_name_as_typed_in_charts_and_in_sentences(browser, named, edit_result):
    message = f"`drop` has {', '.join(CLASSES[:3])}, two  spaces, trailing  and `keep`."
    findings = [("first", message), ("second", "כלב, 17 and قطط 3 (25).")]
    findings = [{"id": name, "severity": "warn", "count": 1, "message": text, "remedy": ""} for name, text in findings]
    edit_result(named / "results", "inspect", lambda result: result.update(findings=findings))
    write_summary(named / "results")
    with opened(browser, named / "results") as page:
        assert page.locator("#dataset .bars > div > span:first-child").all_inner_texts() == SHOWN
        assert page.locator("#dataset .space").all_text_contents() == ["  ", " "]
        first = page.locator(".finding p").first
        assert first.inner_text().startswith(f"drop has {', '.join(CLASSES[:3])}, two  spaces, trailing  and keep.")
        assert first.locator("code:not(.id)").all_inner_texts() == ["drop", "keep"]
        places = [page.evaluate(_LEFT_OF, [".finding + .finding", word]) for word in ("כלב", "17", "قطط", "25")]
        assert places == sorted(places)


def test_each_name_is_shown_and_can_be_chosen_on_the_review_page(browser, named, tmp_path):
    write_summary(named / "results")
    with opened(browser, named / "results", "review.html") as page:
        go_to(page, "classes")
        page.select_option("#class", index=len(CLASSES))
        assert page.locator(".label strong").all_inner_texts() == SHOWN * 2
        assert page.evaluate("cards.every(card => card.scrollWidth <= card.clientWidth)")
        for row in range(len(CLASSES)):
            page.locator("[data-action=relabel]").nth(row).click()
            assert page.locator("#classes li > bdi").all_inner_texts() == SHOWN
            press(page, *["ArrowDown"] * ((row + 1) % len(CLASSES)), "Enter")
        downloaded(page, tmp_path / "edits.csv")
        convert(named / "data", tmp_path / "results", "verify", edits=str(tmp_path / "edits.csv"), **SETTINGS)
    clean = pq.read_table(tmp_path / "results" / "clean" / "train").to_pydict()
    labels = dict(zip(clean["id"], clean["label"], strict=True))
    assert [labels[train(row)] for row in range(len(CLASSES))] == [*range(1, len(CLASSES)), 0]


def test_an_id_copied_from_either_page_or_from_the_csv_works_in_show_and_in_edits(browser, tmp_path, monkeypatch):
    names = ["-it's  two.jpg", " '=קט.jpg", f"{'x' * 120}1{'x' * 100}.jpg", "bell\x07.jpg"]
    images = {name: encode(picture(seed).point(lambda value: value // 6)) for seed, name in enumerate(names)}
    (tmp_path / "data").mkdir()
    for name, jpeg in [*images.items(), *((f"{n}.jpg", jpeg) for n, jpeg in enumerate(jpegs(30, 10)))]:
        (tmp_path / "data" / name).write_bytes(jpeg)
    results = convert(tmp_path / "data", tmp_path / "results", "audit", **SETTINGS).layout.root
    write_summary(results)
    monkeypatch.chdir(tmp_path)

    def saved(words):
        assert main(["show", "--output", "one.jpg", *words]) == 0
        data = (tmp_path / "one.jpg").read_bytes()
        (tmp_path / "one.jpg").unlink()
        return data

    for name, frames, ids in (
        ("report.html", "#flag-dark .frame", "#flag-dark code"),
        ("review.html", ".card .frame", ".card .id"),
    ):
        with opened(browser, results, name) as page:
            assert {saved([str(results), "--", text]) for text in page.locator(ids).all_inner_texts()} == {
                *images.values()
            }
            commands = []
            for frame in page.locator(frames).all():
                frame.click()
                commands.append(shlex.split(page.inner_text("#viewer .snippet code")))
                press(page, "Escape")
            assert {saved(words[2:]) for words in commands} == {*images.values()}
            if name == "review.html":
                page.get_by_role("button", name="Drop all 4").click()
                assert {edit[0] for edit in downloaded(page, tmp_path / "edits.csv")} == {f"{n}#0" for n in names}
    assert saved([str(results), "'-it's  two.jpg#0"]) == images[names[0]]
    assert json.loads((results / "summary.json").read_text())["to_review"] == 4
