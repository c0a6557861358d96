"""Kills, Ctrl-C, a full disk and failing stages."""

import json
import os
import random
import signal
import subprocess

import pytest
from builders import write_dataset
from workflow_runner import QUICK, command, contents, interrupt, snakemake

# Checking tf.data would import TensorFlow in every test.
FORMATS = ["parquet", "webdataset"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), train=400, size=(200, 150))


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    snakemake(folder, "verify", data=data, formats=FORMATS)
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
        command("verify", data=data, formats=FORMATS),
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
    snakemake(tmp_path, "verify", data=data, formats=FORMATS)
    assert converted(tmp_path / "results") == undisturbed


def test_a_full_disk_is_explained_and_the_same_command_finishes(data, undisturbed, tmp_path):
    results = tmp_path / "results"
    results.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", results]).returncode:
        pytest.skip("needs root, to mount a small file system")
    try:
        shown = snakemake(tmp_path, "verify", data=data, formats=FORMATS, succeeds=False)
        assert "free" in shown.lower() and "Traceback" not in shown
        assert not converted(results)
        subprocess.run(["mount", "-o", "remount,size=100m", results], check=True)
        snakemake(tmp_path, "verify", data=data, formats=FORMATS)
        assert converted(results) == undisturbed
    finally:
        subprocess.run(["umount", results])


def test_a_failed_measurement_leaves_a_report_of_the_rest(data, tmp_path):
    (tmp_path / "crash.py").write_text("import os\n\ndef build():\n    os.kill(os.getpid(), 9)\n")
    shown = snakemake(tmp_path, "audit", "memory", data=data, model="crash:build", succeeds=False, **QUICK)
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert summary["splits"]["train"]["kept"] == 400
    assert any("killed" in finding["message"] for finding in summary["findings"])
    assert shown.rstrip().endswith("report.html")


def test_fail_on_exits_non_zero_after_the_report_and_again_from_the_cache(tmp_path):
    for _ in range(2):
        assert "fail_on is warn" in snakemake(tmp_path, "audit", fail_on="warn", succeeds=False)
        assert (tmp_path / "results/report.html").is_file()
    snakemake(tmp_path, "audit")
