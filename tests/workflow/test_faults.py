"""Kills, Ctrl-C, a full disk and failing stages."""

import json
import os
import random
import signal
import subprocess
import sys

import pytest
from builders import jpegs, write_dataset, write_shard
from stage_runner import plan_launch, run_stages
from workflow_runner import QUICK, command, contents, interrupt, snakemake

from trainready import TrainreadyError
from trainready._engine.run import Run

# Checking tf.data would import TensorFlow in every test, and the encoder PyTorch.
SETTINGS = {"formats": ["parquet", "webdataset"], "encoder": "none"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), train=400, size=(200, 150))


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    snakemake(folder, "verify", data=data, **SETTINGS)
    return converted(folder / "results")


def converted(results):
    return contents(results / "clean", results / "webdataset")


@pytest.mark.parametrize(
    ("stage", "sign", "to_all"),
    [
        ("scan", signal.SIGKILL, False),
        ("write_parquet", signal.SIGKILL, True),
        ("assemble", signal.SIGKILL, False),
        ("scan", signal.SIGINT, True),
    ],
    ids=str,
)
def test_an_interrupted_run_leaves_no_worker_and_the_same_command_finishes(
    data, undisturbed, tmp_path, stage, sign, to_all
):
    def has_started():
        return any(tmp_path.glob(f"results/.trainready/scratch/{stage}*"))

    status = interrupt(
        command("verify", data=data, **SETTINGS),
        tmp_path,
        has_started,
        random.Random(stage).uniform(0, 0.05),
        sign,
        to_all,
    )
    assert status != 0
    for name in ("clean", "webdataset"):
        assert contents(tmp_path / "results" / name) in (
            {},
            {k: v for k, v in undisturbed.items() if k.startswith(name)},
        )
    snakemake(tmp_path, "verify", data=data, **SETTINGS)
    assert converted(tmp_path / "results") == undisturbed


def test_a_full_disk_is_explained_and_the_same_command_finishes(data, undisturbed, tmp_path):
    results = tmp_path / "results"
    results.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", results]).returncode:
        pytest.skip("needs root, to mount a small file system")
    try:
        shown = snakemake(tmp_path, "verify", data=data, **SETTINGS, succeeds=False)
        assert ("is full" in shown or "is free" in shown) and "Traceback" not in shown
        assert not converted(results)
        subprocess.run(["mount", "-o", "remount,size=100m", results], check=True)
        snakemake(tmp_path, "verify", data=data, **SETTINGS)
        assert converted(results) == undisturbed
    finally:
        subprocess.run(["umount", results])


def run_as_inspect(tmp_path, body):
    """Run the job of `inspect` with this body, in a process of its own. Returns the run, and the terminal's text."""
    (tmp_path / "planted.py").write_text(f"import os, numpy\n\ndef run(job):\n    {body}\n")
    launch = plan_launch(write_dataset(tmp_path / "data", 4, 2), tmp_path / "results")
    launch.begin()
    code = (
        "import pathlib, sys; from trainready._engine.runner import run_job;"
        "from trainready._engine.stage import Stage;"
        "run_job({'inspect': Stage('inspect', 'planted', 'inspect')}, pathlib.Path(sys.argv[1]), 1)"
    )
    words = [sys.executable, "-c", code, launch.layout.artifact("inspect")]
    shown = subprocess.run(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True).stderr
    launch.end()
    return Run(tmp_path / "results"), shown


def test_a_short_write_that_names_no_cause_is_reported_as_a_full_disk(tmp_path):
    (disk := tmp_path / "results").mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", disk]).returncode:
        pytest.skip("needs root, to mount a small file system")
    try:
        run, shown = run_as_inspect(tmp_path, "numpy.ones(10**6).tofile(job.scratch / 'big')")
        assert "is full" in shown and "is full" in run.failure("inspect")
    finally:
        subprocess.run(["umount", disk])


def test_names_from_the_data_stay_text_in_a_log(tmp_path):
    run, _ = run_as_inspect(tmp_path, r"name = 'a\x1b[2J\udc80'; print(name); job.say(name); raise ValueError(name)")
    log = run.layout.log("inspect").read_text()
    assert "\x1b" not in log and log.splitlines()[:2] == [r"a\x1b[2J\udc80"] * 2 and log.endswith("a\\x1b[2J\\udc80\n")


def test_edits_that_change_during_a_run_are_never_cached_under_the_old_key(tmp_path):
    data, edits = write_dataset(tmp_path / "data"), tmp_path / "edits.csv"
    row = "id,action,value\ntrain-00000-of-00002.parquet#{},drop,\n".format
    edits.write_text(row(1))

    def change(stage, part):
        if stage == "select":
            edits.write_text(row(2))

    with pytest.raises(TrainreadyError, match="changed during the run"):
        run_stages(data, tmp_path / "results", "select", edits=edits, formats=[], before_job=change)
    edits.write_text(row(1))
    run_stages(data, tmp_path / "results", "select", edits=edits, formats=[])
    dropped = (tmp_path / "results/dropped.csv").read_text()
    assert "parquet#1" in dropped and "parquet#2" not in dropped


def test_a_failed_measurement_leaves_a_report_of_the_rest(data, tmp_path):
    (tmp_path / "crash.py").write_text("import os\n\ndef build():\n    os.kill(os.getpid(), 9)\n")
    shown = snakemake(
        tmp_path, "audit", "model_memory", data=data, model="crash:build", encoder="none", succeeds=False, **QUICK
    )
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert summary["splits"]["train"]["kept"] == 400
    assert any("killed" in finding["message"] for finding in summary["findings"])
    assert shown.rstrip().endswith("report.html")


def test_fail_on_exits_non_zero_after_the_report_and_again_from_the_cache(tmp_path):
    write_shard(tmp_path / "data/train.parquet", jpegs(4) * 2)
    for _ in range(2):
        assert "fail_on is warn" in snakemake(tmp_path, "audit", data="data", fail_on="warn", succeeds=False)
        assert (tmp_path / "results/report.html").is_file()
    snakemake(tmp_path, "audit", data="data")
