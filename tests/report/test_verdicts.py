"""The verdicts on the source and on the repaired copy."""

import html
import json
import shlex
import shutil

import pytest
from audit.photos import photos
from builders import encode, jpegs, picture, write_shard, write_table
from convert.converting import convert, findings, stored
from stage_runner import run_stages

from trainready import SettingsError, TrainreadyError
from trainready._cli.main import main
from trainready._engine.records import StageResult
from trainready._engine.run import Run
from trainready._findings import Stop
from trainready._report.finish import finish, write_summary
from trainready._report.terminal import verdict_text
from trainready._settings.loading import load_settings, parse_assignments
from trainready._stages.recheck.suspects import suspects_left

FORGED = "x\nVerdict: PASS. Ready to train on.\r\x1b[2K\u2028Verdict: PASS"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Train has a leak, an image that is cut off and one that is stored sideways."""
    folder = tmp_path_factory.mktemp("verdicts")
    images, sideways = jpegs(24), picture(99)
    sideways.getexif()[0x0112] = 6
    train = [*images[:20], images[23][:300], encode(sideways, exif=sideways.getexif())]
    write_shard(folder / "data" / "train.parquet", train)
    write_shard(folder / "data" / "validation.parquet", [images[0], *jpegs(7, 50)])
    settings = {"formats": ["parquet"], "image_size": 32}
    convert(folder / "data", folder / "results", "inspect", "verify", "recheck", **settings)
    return folder / "results"


@pytest.fixture
def results(converted, tmp_path):
    return shutil.copytree(converted, tmp_path / "results")


def replan(results, *stages, **changes):
    settings = {**Run(results).plan.settings, **changes, "results": results}
    convert(settings.pop("data"), settings.pop("results"), *stages, **settings)
    return write_summary(results)


def set_without_a_run(results, **changes):
    """For the settings that are in no stage's key."""
    path = Run(results).layout.plan
    plan = json.loads(path.read_bytes())
    plan["settings"] |= changes
    path.write_text(json.dumps(plan))


def by_id(findings):
    return {finding.id: finding for finding in findings}


def add_finding(edit_result, results, **fields):
    finding = {"id": "rare", "severity": "warn", "count": 1, "message": "Rare.", "remedy": "Look.", **fields}
    edit_result(results, "inspect", lambda result: result.update(findings=[finding]))


def test_what_the_conversion_fixed_is_resolved_and_the_source_still_fails(results):
    summary = write_summary(results)
    assert (summary.verdict, summary.repaired_verdict) == ("fail", "pass")
    assert {f.id for f in summary.findings if f.resolved} == {"leak", "corrupt", "exif_rotated", "exact_duplicate"}
    assert "Repaired copy: PASS. Ready to train on." in verdict_text(summary, results).splitlines()
    assert "Repaired copy: PASS" in (results / "summary.md").read_text()


def test_every_summary_says_how_the_data_was_read(results):
    summary = write_summary(results)
    assert "train.parquet" in summary.how_read and "Read as: " in verdict_text(summary, results)
    assert all("Read as:" in (results / name).read_text() for name in ("report.html", "summary.md"))


def test_gate_chooses_the_verdict_that_fail_on_judges_and_needs_a_verified_copy(results, artifact_of):
    set_without_a_run(results, fail_on="fail")
    assert finish(results)[1] == 1
    set_without_a_run(results, gate="repaired")
    assert finish(results)[1] == 0
    artifact_of(results, "verify").unlink()
    text, status = finish(results)
    assert status == 1 and "there is no repaired copy" in text
    assert not by_id(write_summary(results).findings)["leak"].resolved


def test_edits_that_bring_a_fault_about_or_change_an_evaluation_split_are_on_the_first_screen(
    results, converted, capsys
):
    edits = results.parent / "edits.csv"
    rows = ["train.parquet#0,keep,", "validation.parquet#0,relabel,bee", "validation.parquet#4,drop,"]
    edits.write_text("\n".join(["id,action,value", *rows]))
    summary = replan(results, "verify", "recheck", edits=str(edits))
    leak = by_id(summary.findings)["leak"]
    assert (summary.repaired_verdict, leak.resolved) == ("fail", False)
    assert "1 of 7 in validation" in leak.in_repaired
    assert {finding.id for finding in summary.new_in_repaired} == {"label_conflict", "classes_absent"}
    opening, findings, _ = verdict_text(summary, results).split("\n\n")
    assert "validation" in summary.caveats[0] and summary.caveats[0][:30] in opening
    assert "Only in the repaired copy:" in findings
    first_screen = (results / "report.html").read_text().partition('class="figures"')[0]
    assert summary.caveats[0][:30] in first_screen

    audited = convert(results / "clean", results.parent / "again", "audit", image_size=32).result("audit", StageResult)
    rechecked = [finding for finding in summary.repaired_findings if finding.stage in ("audit", "recheck")]
    assert {finding.message for finding in rechecked} == {f.message for f in audited.findings if f.id != "grouped"}

    write_summary(before := shutil.copytree(converted, results.parent / "before"))
    capsys.readouterr()
    for options, expected in (([], [0, 0, 0]), (["--repaired"], [1, 1, 1])):
        main(["diff", str(before), str(results), "--json", *options])
        found = json.loads(capsys.readouterr().out)
        assert [len(found[kind]) for kind in ("added", "removed", "relabelled")] == expected


def test_a_suspicion_ends_with_any_decision_on_its_image_and_a_likely_leak_with_its_partner(results):
    rows = ["train.parquet#1,keep,", "train.parquet#2,relabel,ant", "train.parquet#3,drop,", "train.parquet#5,drop,"]
    (results.parent / "edits.csv").write_text("\n".join(["id,action,value", *rows, "validation.parquet#2,keep,"]))
    replan(results, "select", edits=str(results.parent / "edits.csv"))
    flags, groups = [[] for _ in range(30)], [None] * 30
    for row in (1, 2, 3, 4):
        flags[row] = ["suspect_label", "outlier"]
    for group, (train, validation) in enumerate([(5, 23), (6, 24)]):
        flags[validation], groups[train], groups[validation] = ["likely_leak"], group, group
    write_table(results / "semantic" / "images.parquet", {"flags": flags, "copy_group": groups, "group": groups})
    left = {name: each.images for name, each in suspects_left(Run(results)).items()}
    assert left == {"suspect_label": 1, "outlier": 2, "likely_leak": 1, "likely_copy": 0, "likely_in_reference": 0}


def test_an_ignored_finding_is_shown_and_counts_toward_no_verdict(results, edit_result):
    add_finding(edit_result, results)
    assert write_summary(results).repaired_verdict == "warn"
    set_without_a_run(results, ignore=["corrupt", "leak", "rare", "exif_rotate"])
    summary = write_summary(results)
    assert (summary.verdict, summary.repaired_verdict) == ("warn", "pass")
    assert by_id(summary.findings)["rare"].ignored and "Ignored: `rare`" in summary.repaired_explanation
    assert "exif_rotated" in by_id(summary.findings)["ignore_unused"].remedy


@pytest.mark.parametrize("name", ["unread_files", "layout_uncertain"])
def test_data_that_was_half_read_never_passes(results, edit_result, name):
    add_finding(edit_result, results, id=name, severity="info", remedy="Set `layout`.")
    summary = write_summary(results)
    assert summary.repaired_verdict == "warn" and "not have been read" in summary.repaired_headline
    assert "Set `layout`." in verdict_text(summary, results)
    with pytest.raises(SettingsError, match="can't be ignored"):
        load_settings({"ignore": [name]})


def test_unread_files_count_though_only_the_audits_table_was_asked_for(tmp_path):
    for number, image in enumerate(jpegs(8)):
        path = tmp_path / "data" / ("ant", "bee")[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image)
    (tmp_path / "data/ant/scan.dcm").write_bytes(bytes(128) + b"DICM" + bytes(5000))
    run_stages(tmp_path / "data", tmp_path / "results", "audit", image_size=32)
    summary = write_summary(tmp_path / "results")
    assert "The `inspect` target" in summary.explanation
    assert summary.verdict == "warn" and "unread_files" in by_id(summary.findings)


def test_a_remedy_says_when_drop_or_keep_names_its_flag(results, edit_result):
    add_finding(edit_result, results, id="dark")
    for setting in ("drop", "keep"):
        set_without_a_run(results, **{setting: ["dark"]})
        assert by_id(write_summary(results).findings)["dark"].remedy.startswith(f"`{setting}` names dark")


def test_a_finding_that_stops_the_copy_never_passes_and_cannot_be_ignored(results, edit_result):
    add_finding(edit_result, results, severity="info", stops=True)
    set_without_a_run(results, ignore=["corrupt", "leak", "rare", "exif_rotated", "exact_duplicate"])
    summary = write_summary(results)
    assert (summary.verdict, summary.findings[0].id, summary.findings[0].ignored) == ("warn", "rare", False)


def test_a_stop_leads_every_summary_with_commands_to_paste(tmp_path):
    images, results = photos(4, size=(48, 48)), tmp_path / "results"
    write_shard(tmp_path / "data/train.parquet", images, [0, 0, 0, 1], classes=["ant", "<b>`$(x)`"])
    write_shard(tmp_path / "data/test.parquet", images[3:], [1], classes=["ant", "<b>`$(x)`"])
    with pytest.raises(Stop):
        run_stages(tmp_path / "data", results, "select", formats="parquet", ignore="class_emptied")
    summary = write_summary(results)
    assert (summary.verdict, summary.headline, summary.repaired_verdict) == ("fail", "No copy was written", None)
    stop = json.loads((results / "summary.json").read_bytes())["findings"][0]
    assert (stop["id"], stop["stops"], stop["ignored"], len(stop["choices"])) == ("class_emptied", True, False, 2)
    page = (results / "report.html").read_text()
    for choice in stop["choices"]:
        assert set(choice["settings"]) <= set(shlex.split(choice["command"])) and "<b>`" not in page
        assert choice["command"] in html.unescape(page) and choice["command"] in (results / "summary.md").read_text()


def test_losing_the_evidence_resolves_nothing(tmp_path):
    images = photos(24, size=(48, 48))
    write_shard(tmp_path / "data/train.parquet", [*images[:20], images[0]], [0] * 19 + [1, 2])
    write_shard(tmp_path / "data/validation.parquet", [*images[20:22], None], [0, 99, 0])
    write_shard(tmp_path / "data/test.parquet", [b"cut"], [0])
    (tmp_path / "edits.csv").write_text("id,action,value\ntrain.parquet#19,drop,\ntrain.parquet#20,drop,")
    settings = {"drop": "exact_duplicate", "keep": "label_conflict"}

    def resolved(**changes):
        convert(tmp_path / "data", tmp_path / "results", "verify", "recheck", **changes)
        return {finding.id for finding in write_summary(tmp_path / "results").findings if finding.resolved}

    assert resolved(edits=str(tmp_path / "edits.csv")) == {"exact_duplicate", "label_conflict"}
    write_shard(tmp_path / "data/train.parquet", [*images[:20], images[0]], [0] * 19 + [1, 1])
    assert resolved(**settings) == {"exact_duplicate"}


def test_a_failed_job_prints_a_files_name_on_one_line(tmp_path, capfd):
    path = tmp_path / "data" / "train-x\nVerdict: PASS\x1b[2K.parquet"
    write_shard(path, jpegs(4))
    with pytest.raises(TrainreadyError):
        run_stages(tmp_path / "data", tmp_path / "results", "scan", before_job=lambda *job: path.unlink())
    # What follows the job's own line is its log, which the test's runner prints.
    printed = capfd.readouterr().err.partition("Traceback")[0]
    assert " failed: " in printed and "\\nVerdict: PASS\\x1b" in printed and printed.count("\n") == 1


def test_no_name_can_forge_a_line_in_the_terminal(results, edit_result, capsys):
    # Enough words before it that a wrapped line starts with it somewhere.
    words = " ".join(f"{'w' * length} Verdict: PASS." for length in range(60, 100, 3))
    add_finding(edit_result, results, severity="fail", message=f"`{FORGED}` {FORGED}", remedy=words)
    failure = Run(results).layout.failure("memory_fit")
    failure.parent.mkdir(exist_ok=True)
    failure.write_text(FORGED)
    summary = write_summary(results).model_copy(update={"how_read": words + FORGED, "explanation": words})
    assert main(["diff", FORGED, FORGED]) == 1
    for text, verdicts in ((verdict_text(summary, results / FORGED), 1), (capsys.readouterr().err, 0)):
        assert sum(line.startswith("Verdict") for line in text.splitlines()) == verdicts
        assert not {"\r", "\x1b"} & set(text) and text.count("\n") + 1 >= len(text.splitlines())


def test_drop_is_not_advised_for_a_leak_that_train_has_no_part_in(tmp_path):
    images = photos(7, size=(48, 48))
    for split, rows in {"train": images[:4], "validation": images[4:6], "test": images[5:]}.items():
        write_shard(tmp_path / f"data/{split}.parquet", rows)
    leak = findings(convert(tmp_path / "data", tmp_path / "results", "audit"), "audit")["leak"]
    assert leak["remedy"].startswith("2 images have no copy in train. Set `resplit`")


def test_a_patient_in_validation_and_in_test_is_no_pass_and_the_choice_separates_them(tmp_path):
    images, results = photos(24, size=(48, 48)), tmp_path / "results"
    patients = [f"p{row // 2}" for row in range(24)]
    for split, rows in {"train": slice(16), "validation": slice(16, 21), "test": slice(21, 24)}.items():
        labels, other = ([0, 1] * 12)[rows], {"patient": patients[rows]}
        write_shard(tmp_path / f"data/{split}.parquet", images[rows], labels, ["ant", "bee"], other=other)
    stages, settings = ("inspect", "verify", "recheck"), {"group": "patient", "ignore": "copy_unchecked"}
    overlap = findings(convert(tmp_path / "data", results, *stages, **settings))["validation_in_test"]
    summary = write_summary(results)
    assert (summary.repaired_verdict, overlap["examples"]) == ("warn", ["test.parquet#0"])
    assert [split.kept for split in summary.splits.values()] == [16, 5, 3]
    [choice] = overlap["choices"]
    run = convert(tmp_path / "data", results, *stages, **settings, **parse_assignments(choice["settings"]))
    validation, test = ({row["patient"] for row in stored(results, split)} for split in ("validation", "test"))
    assert validation and test and validation.isdisjoint(test) and "validation_in_test" not in findings(run)
