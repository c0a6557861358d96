"""A stop ends a run with a report, no copy, and commands that work when they are pasted."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from builders import picture, write_dataset
from stage_runner import plan_launch, run_stages
from workflow_runner import PROJECT, jobs_in, offered, paste, snakemake

from trainready import Stop
from trainready._engine.run import Run
from trainready._findings import Choice, doubt
from trainready._report.finish import finish

BIN = Path(sys.executable).parent
NAME = 'it\'s $(touch RAN) `touch RAN`, "a"'
LAUNCHERS = {
    "trainready": "trainready run {data} --results {results} --target inspect --cores 1 --set",
    "snakemake": f"snakemake inspect -c1 -s {PROJECT}/Snakefile --config data={{data}} results={{results}} --config",
    "script": f"{PROJECT}/scripts/run inspect --config data={{data}} results={{results}}",
}


def write_pictures(folder, pages):
    for number in range(6):
        path = folder / "train" / "ab"[number % 2] / f"{number}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        more = [picture(number + 50)] * (pages - 1)
        picture(number).save(path, save_all=True, append_images=more)
    return folder


def test_a_stop_finishes_the_audit_withdraws_the_copy_and_offers_a_command_that_settles_it(tmp_path):
    data, results = write_pictures(tmp_path / NAME, pages=1), tmp_path / "results"
    settings = {"formats": ["parquet"], "encoder": "none"}
    run_stages(data, results, "verify", **settings)
    write_pictures(data, pages=2)
    shown = snakemake(tmp_path, "convert", "--retries", "2", succeeds=False)
    assert not [word for word in ("Traceback", "failed", "Error", "did not finish") if word in shown]
    assert shown.count("select: stopped") == 1 and "audit" in jobs_in(shown) and "No copy was written" in shown
    assert not [name for name in ("clean", "dropped.csv") if (results / name).exists()]
    summary = json.loads((results / "summary.json").read_text())
    assert summary["audited"] and not summary["converted"] and summary["repaired_verdict"] is None

    audited = snakemake(tmp_path, "audit")
    assert [meaning for meaning, _ in offered(audited)] == [meaning for meaning, _ in offered(shown)]
    paste(offered(shown)[0][1], tmp_path)
    assert (results / "clean/manifest.json").is_file() and not (tmp_path / "RAN").exists()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_an_offered_command_has_the_launchers_form_and_carries_any_text(tmp_path, launcher):
    data, results = tmp_path / NAME, tmp_path / f"{NAME} out"
    for number, name in enumerate(["a b/ant/1.jpg", "a b/bee/2.jpg", "x,y.csv", NAME, "old.txt"]):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        picture(number).save(data / name, "JPEG")
    # scripts/run is given an interpreter that finds the environment ready.
    env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}
    env |= {"TRAINREADY_VENV": str(BIN.parent), "TRAINREADY_PYTHON": "true"}
    line = LAUNCHERS[launcher].format(data=shlex.quote(str(data)), results=shlex.quote(str(results)))
    paste(f"{line} exclude=old.txt 'splits={{test: [a b/**]}}' fail_on=fail", tmp_path, env=env)

    words = (f"exclude={json.dumps(['x,y.csv', NAME])}", 'splits={"train": ["a b/**"]}', f"slurm_account={{a}}: {NAME}")
    choices = [Choice("one", words), Choice("another", ("layout={split}/{label}/*", "splits="))]
    run = Run(results)
    first, second = (run.command_for(doubt("", "", choices), choice) for choice in choices)
    assert first.split()[0] == line.split()[0] and "inspect" in first
    paste(first, tmp_path, env=env)
    settings = Run(results).settings
    assert (settings.exclude, settings.splits) == (("old.txt", "x,y.csv", NAME), {"train": ("a b/**",)})
    assert (settings.slurm_account, settings.fail_on) == (f"{{a}}: {NAME}", "fail")
    assert not (tmp_path / "RAN").exists()
    # The second choice puts back what the first one set.
    assert {"layout={split}/{label}/*", "splits=", "exclude=old.txt", "slurm_account="} <= set(shlex.split(second))


def test_a_stop_at_the_launch_leaves_a_report_and_no_copy_and_costs_no_scan(tmp_path, monkeypatch):
    data, results = write_dataset(tmp_path / "data"), tmp_path / "results"
    run_stages(data, results, "verify", formats=["parquet"])

    def stop(*arguments):
        raise Stop([doubt("Two readings fit.", "Choose.", [Choice("it has no labels", ("label_column=none",))])])

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr("trainready._sources.opening.open_dataset", stop)
        run_stages(data, results, "verify", formats=["parquet"])
    text, status = finish(results)
    [(_, line)] = offered(text)
    assert status == 1 and line.endswith("--set label_column=none") and not (results / "clean").exists()
    assert "Two readings fit." in (results / "report.html").read_text()
    launch = plan_launch(data, results)
    assert all(launch.is_current("scan", part.name) for part in launch.plan.parts)
