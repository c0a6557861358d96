"""The ways in which Snakemake's users expect a workflow to behave, and the demo."""

import json
import subprocess
import sys

from builders import write_dataset
from workflow_runner import PROJECT, QUICK, contents, snakemake

from trainready._engine.run import Run
from trainready._stages.catalog import STAGES
from trainready._stages.demo.demo import write_demo


def test_the_demo_shows_its_planted_faults_and_says_that_it_is_synthetic(demo_results, tmp_path):
    summary = json.loads((demo_results / "summary.json").read_text())
    assert summary["splits"]["train"] | {"images": 204, "kept": 197, "dropped": 7} == summary["splits"]["train"]
    assert {"corrupt", "missing", "leak", "label_conflict", "dark", "blurry"} <= {f["id"] for f in summary["findings"]}
    assert "synthetic" in (demo_results / "report.html").read_text()
    write_demo(tmp_path / "demo")
    assert contents(tmp_path / "demo") == contents(demo_results / "demo")


def test_every_stage_leaves_an_artifact_and_a_log(demo_results):
    plan = Run(demo_results).plan
    for stage in filter(plan.job_names, plan.keys):
        assert list((demo_results / "stages" / stage).glob("*.json")), stage
        assert list(
            (demo_results / "logs").glob(f"{stage}/*.log" if STAGES[stage].has_many_jobs else f"{stage}.log")
        ), stage


def test_a_dry_run_writes_no_results(tmp_path):
    assert "scan" in snakemake(tmp_path, "--dry-run")
    assert not (tmp_path / "results").exists()


def test_snakemakes_own_report_lists_the_stages(demo_results, tmp_path):
    snakemake(tmp_path, "--report", "jobs.html", results=demo_results, **QUICK)
    assert "audit_images" in (tmp_path / "jobs.html").read_text()


def test_the_workflow_runs_as_a_module_of_another(tmp_path):
    write_dataset(tmp_path / "data")
    (tmp_path / "Snakefile").write_text(
        f"module trainready:\n    snakefile: {str(PROJECT / 'workflow/Snakefile')!r}\n"
        "    config: {'data': 'data', 'results': 'checked'}\n\n"
        "use rule * from trainready as trainready_*\n"
    )
    snakemake(tmp_path, "trainready_audit", project=tmp_path)
    assert json.loads((tmp_path / "checked/summary.json").read_text())["splits"]["train"]["images"] == 24


def test_planning_the_light_stages_and_the_report_import_neither_framework():
    modules = [STAGES[stage].module for stage in ("inspect", "scan", "audit", "assemble", "memory_fit", "recommend")]
    modules += ["trainready._engine.rules", "trainready._report.finish", "trainready._cli.main"]
    code = f"import sys, {', '.join(modules)}; print(sorted({{'torch', 'tensorflow'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
