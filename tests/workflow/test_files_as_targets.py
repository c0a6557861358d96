"""The rules name real files: they can be asked for, taken as input, and listed truthfully."""

import json
import os
import re
import shutil

import pytest
from builders import jpegs, write_dataset, write_shard
from stage_runner import plan_launch
from workflow_runner import PROJECT, jobs_in, snakemake

from trainready._stages.catalog import STAGES

USERS_WORKFLOW = """
module trainready:
    snakefile: {snakefile!r}
    config: config
    prefix: "elsewhere"

use rule * from trainready as trainready_*

rule train:
    input: "results/clean/manifest.json"
    output: "trained.json"
    shell: "cp {{input}} {{output}}; echo ran >> runs.txt"
"""


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    write_dataset(folder / "data")
    assert jobs_in(snakemake(folder, "results/audit/images.parquet", data="data")).keys() == {"scan", "audit"}
    return folder


def listed_rules(shown):
    return set(re.findall(r"^ *(?:local)?rule (\w+):", shown, re.MULTILINE))


def test_a_users_rule_runs_after_the_conversion_and_again_when_a_setting_changes(tmp_path):
    images = jpegs(8)
    write_shard(tmp_path / "data/train.parquet", [*images, images[0]])
    (tmp_path / "Snakefile").write_text(USERS_WORKFLOW.format(snakefile=str(PROJECT / "workflow/Snakefile")))

    def train(**settings):
        jobs = jobs_in(snakemake(tmp_path, "train", project=tmp_path, data="data", formats="parquet", **settings))
        rows = json.loads((tmp_path / "trained.json").read_text())["splits"]["train"]["rows"]
        return rows, (tmp_path / "runs.txt").read_text().count("ran"), "scan" in jobs

    assert train() == (8, 1, True)
    assert train(keep="exact_duplicate") == (9, 2, False)
    assert train() == (9, 2, False)
    shutil.rmtree(tmp_path / ".snakemake")
    assert train(keep="") == (8, 3, False)


def test_two_files_can_be_asked_for_in_a_new_folder(tmp_path):
    results = tmp_path / "results"
    files = [results / "stages/inspect/result.json", results / "audit/images.parquet"]
    snakemake(tmp_path, *files, data=write_dataset(tmp_path / "data"), results=results)
    assert all(file.is_file() for file in files)


@pytest.mark.parametrize("name", ["report.html", "summary.json"])
def test_the_report_of_some_stages_does_not_pass_for_the_whole(audited, name):
    assert (audited / "results" / name).is_file()
    rules = listed_rules(snakemake(audited, f"results/{name}", "--dry-run", data="data"))
    assert {"write_report", "recommend", "verify"} <= rules and not {"scan", "audit_images"} & rules


def test_the_summary_says_which_files_a_changed_setting_will_make_again(audited):
    def plans(**settings):
        shown = snakemake(audited, "audit", "--summary", data="data", **settings)
        return {row[0]: row[-1] for row in (line.split("\t") for line in shown.splitlines())}

    assert plans()["results/audit/images.parquet"] == "no update"
    changed = plans(thresholds={"dark": 0.1})
    assert changed["results/audit/images.parquet"] == "update pending"
    assert {plan for name, plan in changed.items() if "/scan/" in name} == {"no update"}


def test_forcing_the_audit_target_audits_again(audited):
    jobs = jobs_in(snakemake(audited, "results/audit/images.parquet", "--forcerun", "audit", data="data"))
    assert (jobs["scan"], jobs["audit"]) == (2, 1)


def test_purged_scan_tables_are_made_again(audited):
    next((audited / "results/stages/scan").glob("train*.parquet")).unlink()
    assert jobs_in(snakemake(audited, "results/audit/images.parquet", data="data")) == {"scan": 1, "audit": 1}


def test_a_dry_run_leaves_a_results_folder_as_it_is(audited):
    def state():
        return {path: path.stat().st_mtime_ns for path in (audited / "results").rglob("*")}

    before = state()
    assert "scan" in listed_rules(snakemake(audited, "--dry-run", data="data", max_image_pixels=10**6))
    assert state() == before


@pytest.mark.parametrize("option", ["--dry-run", "--summary"])
def test_a_look_at_a_hub_dataset_downloads_and_writes_nothing(tmp_path, option):
    # Nothing listens on this port, so any request would fail the run.
    env = {**os.environ, "HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": "http://127.0.0.1:9"}
    assert "not-downloaded" in snakemake(tmp_path, option, data="hf://datasets/owner/name", env=env)
    assert [path.name for path in tmp_path.iterdir()] == [".snakemake"]


def test_each_rule_has_a_description_of_its_own(tmp_path):
    rules = re.findall(r"^(\w+) \((.+)\)$", snakemake(tmp_path, "--list-rules"), re.MULTILINE)
    assert len(rules) > len(STAGES) and len({text for _, text in rules}) == len(rules)


def test_the_plan_takes_what_each_stage_needs_from_the_rules(audited):
    def plan(**settings):
        return plan_launch(audited / "data", audited / "results", **settings).plan

    assert plan().needs["audit"] == ["annotations", "scan"]
    assert "audit" in plan().needs["select"] and "semantic" not in plan().with_needs(["assemble"])
    # A holdout wishes for the semantic check, and does without one that is off.
    assert "semantic" in plan(targets=["convert"], holdout={"test": 0.1}, encoder="json:loads").needs["select"]
    assert "semantic" not in plan(targets=["convert"], holdout={"test": 0.1}, encoder="none").needs["select"]
