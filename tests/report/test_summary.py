import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from builders import encode, picture, write_dataset, write_shard
from stage_runner import run_stages

from trainready import TrainreadyError
from trainready._engine.run import Run
from trainready._report.finish import write_summary
from trainready._report.schema import Provenance, Summary
from trainready._report.terminal import verdict_text
from trainready._settings.loading import load_settings
from trainready._text.tables import write_csv

OUTPUTS = ("report.html", "summary.json", "summary.md", "flagged.csv", "review.html")


def ids(summary):
    return [finding.id for finding in summary.findings]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def written_at(results):
    return {name: (results / name).stat().st_mtime_ns for name in OUTPUTS}


def replan(results, *stages, **changes):
    """Begin a run with other settings, and run only these stages."""
    settings = {**Run(results).plan.settings, **changes}
    del settings["results"]
    return run_stages(settings.pop("data"), results, *stages, **settings)


def test_every_summary_says_where_the_repaired_data_is_until_it_is_stale(faulty):
    summary = write_summary(faulty)
    assert summary.converted == ["clean"]
    assert f"Repaired data: {faulty / 'clean'}" in verdict_text(summary, faulty).splitlines()
    assert "The repaired data is in <code>clean/</code>" in (faulty / "report.html").read_text()
    assert "**Repaired data:** `clean/`." in (faulty / "summary.md").read_text()
    replan(faulty, "inspect", resize=16)
    assert write_summary(faulty).converted == []


def test_summary_json_has_the_documented_figures(faulty, awkward_classes):
    write_summary(faulty)
    summary = json.loads((faulty / "summary.json").read_bytes())
    assert (summary["schema_version"], summary["verdict"], summary["recommended"]) == (1, "fail", None)
    assert summary["classes"] == awkward_classes
    assert summary["splits"] == {
        "train": {"images": 26, "kept": 20, "dropped": 6},
        "validation": {"images": 6, "kept": 6, "dropped": 0},
    }
    assert len(summary["pixel_mean"]) == len(summary["pixel_std"]) == 3
    assert {"id": "corrupt", "severity": "fail", "count": 1}.items() <= summary["findings"][0].items()
    harm = [["fail", "warn", "info"].index(finding["severity"]) for finding in summary["findings"]]
    assert harm == sorted(harm)
    assert [summary["stages"][name]["state"] for name in ("audit", "pack", "recommend")] == ["done", "off", "not_run"]


def test_the_demos_summary_recommends_settings_and_says_it_is_synthetic(demo_results):
    summary = json.loads((demo_results / "summary.json").read_bytes())
    fields = {"loader", "batch_size", "num_workers", "prefetch_factor", "host_memory_mb", "shm_mb", "cpus_per_task"}
    assert (
        summary["recommended"].keys() >= fields <= summary["recommended"]["augmented"].keys() and summary["synthetic"]
    )
    unasked = {name for name in summary["stages"] if re.search("reference|webdataset|archive|folders|yolo|coco", name)}
    unasked |= {"placement", "patches", "boxes", "leak_sample"}
    assert {stage["state"] for name, stage in summary["stages"].items() if name not in unasked} == {"done"}
    assert all("synthetic demo" in (demo_results / name).read_text() for name in ("report.html", "summary.md"))


def test_the_summary_records_what_reproduces_the_run(faulty):
    provenance = write_summary(faulty).provenance
    run = Run(faulty)
    assert load_settings(provenance.settings) == run.settings
    assert provenance.seeds == {"seed": 0, "shuffle_seed": None}
    assert [(f.name, f.fingerprint) for f in provenance.inputs.files] == [
        (f.name, f.fingerprint) for f in run.dataset.files
    ]
    assert "pyarrow" in provenance.packages


def test_the_manual_names_every_field_of_summary_json():
    manual = (Path(__file__).parents[2] / "docs" / "report.md").read_text()
    assert [name for name in (*Summary.model_fields, *Provenance.model_fields) if f"`{name}`" not in manual] == []


def test_valid_images_pass_only_once_they_are_audited(tmp_path):
    results = tmp_path / "results"
    run_stages(write_dataset(tmp_path / "data"), results, "inspect", image_size=32)
    summary = write_summary(results)
    assert (summary.verdict, summary.audited, ids(summary)) == ("warn", False, ["not_audited"])
    assert "not been checked" in verdict_text(summary, results)
    assert json.loads((results / "summary.json").read_bytes())["splits"]["train"] == {"images": 24}
    assert not (results / "flagged.csv").exists()
    replan(results, "audit")
    assert write_summary(results).verdict == "pass"
    assert read_csv(results / "flagged.csv") == []


def test_a_run_with_no_result_at_all_still_has_a_report(tmp_path):
    run_stages(None, tmp_path)
    summary = write_summary(tmp_path)
    assert (summary.verdict, summary.splits, summary.provenance.inputs) == ("warn", {}, None)


def test_a_failed_part_is_a_finding_and_its_sections_say_so(faulty, artifact_of):
    run = Run(faulty)
    part = run.plan.parts[0].name
    for path in (artifact_of(faulty, "scan", part), artifact_of(faulty, "audit")):
        path.unlink()
    run.layout.failure("scan", part).parent.mkdir(exist_ok=True)
    run.layout.failure("scan", part).write_text("The disk is on fire.")
    summary = write_summary(faulty)
    first = summary.findings[0]
    assert (summary.verdict, first.id, first.stage) == ("fail", "stage_failed", "scan")
    assert "The disk is on fire." in first.message and f"logs/scan/{part}.log" in first.remedy
    assert "There is nothing to show, because <code>scan</code> failed" in (faulty / "report.html").read_text()


def test_a_finding_of_several_parts_is_given_once(faulty, edit_result):
    finding = {"id": "slow", "severity": "warn", "count": 2, "message": "2 are slow.", "remedy": "Wait."}
    for part in Run(faulty).plan.parts:
        edit_result(faulty, "scan", lambda result: result.update(findings=[finding]), part.name)
    assert [(f.count, f.stage) for f in write_summary(faulty).findings if f.id == "slow"] == [(4, "scan")]


def test_outputs_left_from_other_settings_are_named_and_not_described(faulty):
    assert "stale_clean" not in ids(write_summary(faulty))
    replan(faulty, resize=16, image_size=16)
    summary = write_summary(faulty)
    assert {"stale_clean", "stale_audit", "not_audited"} <= set(ids(summary))
    assert summary.splits["train"].kept is None and summary.pixel_mean is None
    assert not (faulty / "flagged.csv").exists()


def test_the_same_results_give_the_same_bytes(faulty):
    write_summary(faulty)
    before = {name: (faulty / name).read_bytes() for name in OUTPUTS}
    (faulty / "report.html").write_text("edited")
    for name in OUTPUTS[1:]:
        (faulty / name).unlink()
    subprocess.run([sys.executable, "-c", _SUMMARIZE, faulty], check=True)
    assert {name: (faulty / name).read_bytes() for name in OUTPUTS} == before


_SUMMARIZE = """
import sys
from trainready._report.finish import write_summary
write_summary(sys.argv[1])
print(*sorted({"jinja2", "pyarrow", "PIL", "matplotlib", "torch", "tensorflow"} & set(sys.modules)))
"""


def test_with_nothing_changed_nothing_is_loaded_or_written(faulty):
    command = [sys.executable, "-c", _SUMMARIZE, faulty]
    assert subprocess.check_output(command, text=True).split() == ["jinja2", "pyarrow"]
    before = written_at(faulty)
    assert subprocess.check_output(command, text=True).split() == []
    assert written_at(faulty) == before


def test_another_stages_result_rewrites_the_page_but_not_the_csv(faulty, artifact_of):
    write_summary(faulty)
    before = written_at(faulty)
    artifact_of(faulty, "verify").unlink()
    write_summary(faulty)
    assert [name for name, time in written_at(faulty).items() if time != before[name]] == [
        "report.html",
        "summary.json",
        "summary.md",
        "review.html",
    ]
    assert "The copy is not verified." in (faulty / "report.html").read_text()


def test_a_users_own_file_is_not_overwritten(faulty):
    (faulty / "summary.md").write_text("my notes")
    with pytest.raises(TrainreadyError, match="was not written by trainready"):
        write_summary(faulty)
    assert (faulty / "summary.md").read_text() == "my notes"


def test_the_csv_lists_flagged_images_with_formulas_made_text(faulty):
    write_summary(faulty)
    rows = {row["id"]: row for row in read_csv(faulty / "flagged.csv")}
    assert list(rows) == [*(f"train.parquet#{n}" for n in (*range(5), *range(20, 26))), "validation.parquet#5"]
    assert [rows[f"train.parquet#{n}"]["class"] for n in (0, 1, 3)] == [
        "<script>alert(1)</script>",
        "'=1+1",
        "猫 / ../chat",
    ]
    assert "exact_duplicate" in rows["train.parquet#20"]["flags"].split()
    assert rows["train.parquet#25"]["status"] == "corrupt" and rows["train.parquet#25"]["reason"]


def test_the_csv_leaves_out_what_is_normal_for_the_dataset(tmp_path):
    grey = [encode(picture(seed).convert("L")) for seed in range(24)]
    write_shard(tmp_path / "data" / "train.parquet", [*grey, b"no image"])
    run_stages(tmp_path / "data", tmp_path / "results", "audit")
    write_summary(tmp_path / "results")
    assert [row["row"] for row in read_csv(tmp_path / "results" / "flagged.csv")] == ["24"]


def test_only_text_that_starts_like_a_formula_is_marked(tmp_path):
    cells = ["=A1", "+1", "-1", "@x", " =1", "\t1", "a=b", -1, None]
    write_csv(tmp_path / "a.csv", ["cell"], [[cell] for cell in cells])
    expected = ["'=A1", "'+1", "'-1", "'@x", "' =1", "'\t1", "a=b", "-1", ""]
    assert [row["cell"] for row in read_csv(tmp_path / "a.csv")] == expected


def test_users_text_can_drive_neither_markdown_nor_the_terminal(faulty, edit_result, awkward_classes):
    message = f"Rare: {', '.join(awkward_classes)}."
    finding = {"id": "rare", "severity": "fail", "count": 5, "message": message, "remedy": "Set `drop`."}
    edit_result(faulty, "inspect", lambda result: result.update(findings=[finding]))
    words = verdict_text(write_summary(faulty), faulty)
    markdown = (faulty / "summary.md").read_text()
    assert r"\<script\>alert(1)\</script\>, =1+1, \$\\frac{a\$" in markdown and "Set `drop`." in markdown
    assert not re.search("@team|\x1b", markdown) and "\x1b" not in words
    assert "<script>alert(1)</script>" in words


def test_the_terminal_ends_with_the_verdict_the_worst_findings_and_the_path(faulty):
    summary = write_summary(faulty)
    lines = verdict_text(summary, faulty).splitlines()
    assert lines[0].startswith("Verdict: FAIL.") and "1 of 32 images can't be read" in lines[1]
    assert any(line.startswith(f"  fail  {summary.findings[0].message[:30]}") for line in lines)
    assert lines[-1] == f"Report: {faulty / 'report.html'}"
