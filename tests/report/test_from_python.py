"""`trainready.run`, `open_results` and `trainready diff`."""

import json
import shutil
import subprocess
import sys

import pytest
from builders import jpegs, write_dataset, write_shard
from stage_runner import run_stages
from workflow_runner import PROJECT

import trainready
from trainready._cli.main import main
from trainready._report.finish import write_summary


def audit(folder, **splits):
    """Each split is a list of (seed, label, file name)."""
    classes = splits.pop("classes")
    for split, rows in splits.items():
        seeds, labels, names = zip(*rows, strict=True)
        images = [jpegs(1, seed)[0] for seed in seeds]
        write_shard(folder / "data" / f"{split}.parquet", images, [classes.index(n) for n in labels], classes, names)
    run_stages(folder / "data", folder / "results", "audit")
    write_summary(folder / "results")
    return str(folder / "results")


def test_importing_the_package_loads_no_library():
    code = "import sys; before = set(sys.modules); import trainready; print(*set(sys.modules) - before)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert loaded - set(sys.stdlib_module_names) == {"trainready"}


def test_results_give_the_verdict_and_two_data_frames(faulty, awkward_classes):
    write_summary(faulty)
    results = trainready.open_results(faulty)
    assert results.verdict == "fail" and repr(results).startswith("Verdict: FAIL")
    assert results.findings.set_index("id").loc["corrupt", "count"] == 1
    images = results.images.set_index("id")
    assert len(images) == 32 and images.loc["train.parquet#21", "class"] == awkward_classes[1]
    assert (
        images.loc["train.parquet#21", "flags"] == ["blurry", "exact_duplicate"]
        and images["duplicate_group"].dtype == "Int64"
    )


def test_the_gallery_shows_copies_side_by_side_and_names_as_text(faulty):
    write_summary(faulty)
    results = trainready.open_results(faulty)
    gallery = results.show(flag="exact_duplicate", limit=4)
    assert repr(gallery).splitlines() == [
        "10 images with exact_duplicate, 4 shown",
        "  train.parquet#0  train.parquet#20",
        "  train.parquet#1  train.parquet#21",
    ]
    html = gallery._repr_html_()
    assert html.count("<img ") == 4 and "<script>" not in html and "&lt;script&gt;" in html
    assert results.show(ids=["train.parquet#9", "train.parquet#25"])._repr_html_().count("<img ") == 1
    assert repr(results.show()).startswith("12 images") and repr(results.show("leak")) == "0 images with leak"
    with pytest.raises(trainready.SettingsError, match="'leek' is not a flag"):
        results.show("leek")
    with pytest.raises(trainready.DataError, match="no image 'nope'"):
        results.show(ids="nope")


def test_a_results_folder_of_the_first_release_opens_shows_and_compares(tmp_path, capsys):
    shutil.unpack_archive(PROJECT / "tests/released/format-1/results-folder.tar.gz", tmp_path, filter="data")
    for path in (tmp_path / "results/.trainready").rglob("*.json"):
        path.write_text(path.read_text().replace("/tmp/example", str(tmp_path)))
    results = trainready.open_results(tmp_path / "results")
    assert set(results.images["class"]) == set(results.summary["classes"]) and not results.findings["resolved"].any()
    assert results.show("exact_duplicate")._repr_html_().count("<img ") == 2
    run_stages(tmp_path / "data", tmp_path / "later", "audit")
    write_summary(tmp_path / "later")
    main(["diff", str(results.folder), str(tmp_path / "later"), "--json"])
    assert json.loads(capsys.readouterr().out)["unchanged"] == len(results.images)


def test_a_folder_without_results_or_without_the_audit_is_named(tmp_path):
    with pytest.raises(trainready.TrainreadyError, match="is not a results folder"):
        trainready.open_results(tmp_path)
    run_stages(None, tmp_path)
    write_summary(tmp_path)
    with pytest.raises(trainready.TrainreadyError, match="Run the audit target"):
        _ = trainready.open_results(tmp_path).images


def test_run_gives_the_results_of_its_target_with_its_settings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    results = trainready.run(write_dataset(tmp_path / "007"), "inspect", "out", cores=1, thresholds={"dark": 0.1})
    assert (results.folder, results.verdict, results.findings["id"][0]) == (tmp_path / "out", "warn", "not_audited")
    assert results.summary["provenance"]["settings"]["thresholds"]["dark"] == 0.1
    assert "inspect: done" in capsys.readouterr().err


def test_a_moved_data_folder_keeps_its_results_and_is_not_scanned_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_stages(write_dataset(tmp_path / "old"), tmp_path / "results", "inspect", "audit")
    capsys.readouterr()
    results = trainready.run((tmp_path / "old").rename(tmp_path / "new"), cores=1)
    assert results.summary["provenance"]["inputs"]["source"] == str(tmp_path / "new")
    assert "scan " not in capsys.readouterr().err
    assert results.show(ids=results.images["id"][:1])._repr_html_().count("<img ") == 1


def test_the_gate_lets_a_repaired_leak_through_and_the_source_still_fails(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = shared / "cases/duplicates"
    settings = {"drop": ["leak"], "formats": ["parquet"], "fail_on": "fail", "encoder": "none"}
    results = trainready.run(data, "convert", gate="repaired", **settings)
    assert (results.verdict, results.summary["repaired_verdict"]) == ("fail", "warn")
    with pytest.raises(trainready.TrainreadyError, match="because fail_on is fail"):
        trainready.run(data, "convert", **settings)


def test_run_raises_for_a_bad_setting_and_for_data_that_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(trainready.SettingsError, match="image_size"):
        trainready.run("data", imagesize=3)
    with pytest.raises(trainready.SettingsError, match="is not a target"):
        trainready.run("data", target="--unlock")
    with pytest.raises(trainready.TrainreadyError, match="absent"):
        trainready.run(tmp_path / "absent")


def test_diff_follows_images_by_content_through_shifted_rows_and_renumbered_classes(tmp_path, capsys):
    same = [(seed, "cat", f"{seed}.jpg") for seed in range(10, 16)]
    old = audit(
        tmp_path / "old",
        classes=["cat", "dog"],
        train=[(1, "cat", "gone"), *same, (2, "cat", "b"), (3, "cat", "c"), (4, "cat", "d"), (10, "dog", "twin")],
        validation=[(5, "dog", "e")],
    )
    new = audit(
        tmp_path / "new",
        classes=["ant", "cat", "dog"],
        train=[(10, "dog", "twin"), *same[::-1], (7, "ant", "new"), (2, "dog", "b"), (8, "cat", "c")],
        validation=[(4, "cat", "d"), (5, "dog", "renamed")],
    )
    for side in ("old", "new"):
        shutil.rmtree(tmp_path / side / "data")
    capsys.readouterr()
    assert main(["diff", old, new, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "added": ["train.parquet#7"],
        "removed": ["train.parquet#0"],
        "changed": ["train.parquet#9"],
        "relabelled": ["train.parquet#8"],
        "moved": ["validation.parquet#0"],
        "unchanged": 8,
        "findings_came": [],
        "findings_went": [],
    }
    main(["diff", old, new])
    lines = capsys.readouterr().out.splitlines()
    assert {"  train.parquet#8  cat → dog", "  validation.parquet#0  train → validation"} <= set(lines)


def test_diff_names_the_findings_that_came_and_went(faulty, edit_result, tmp_path, capsys):
    old = shutil.copytree(faulty, tmp_path / "old")
    edit_result(faulty, "audit", lambda result: result["findings"][0].update(id="other"))
    for results in (old, faulty):
        write_summary(results)
    main(["diff", str(old), str(faulty), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["findings_came"], found["findings_went"], found["unchanged"]) == (["other"], ["corrupt"], 32)
