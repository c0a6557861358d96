import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from builders import jpegs, write_shard
from stage_runner import plan_launch, run_stages

from trainready import SettingsError
from trainready._cli.main import main
from trainready._models.spec import TrainingSpec
from trainready._sources.opening import open_dataset
from trainready._stages.memory.loader_memory import Trial, calibration_trials, measure_loaders
from trainready._stages.memory.prediction import Room
from trainready._stages.memory.result import (
    LoaderCosts,
    LoaderMemoryResult,
    LoaderSetting,
    MemoryFitResult,
    ModelMemoryResult,
)
from trainready._stages.memory.watching import Workload, watch_loader

SETTINGS = {"batch_size": 16, "formats": []}
ROUGH = LoaderCosts(images=1000, image_size=224)
ONE_WORKER = LoaderSetting(batch_size=4, num_workers=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Compressed, with a row that the loaders must not be given."""
    folder = tmp_path_factory.mktemp("data")
    write_shard(folder / "train.parquet", [None, *jpegs(160)])
    write_shard(folder / "test.parquet", jpegs(8))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return run_stages(data, tmp_path_factory.mktemp("run") / "results", "memory_fit", **SETTINGS)


def estimate(capsys, run, *options):
    assert main(["estimate", str(run.layout.root), "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def test_real_loaders_are_measured_with_full_queues(run):
    result = run.result("loader_memory", LoaderMemoryResult)
    assert {each.status for each in result.measurements} == {"measured"}
    assert {each.setting.loader for each in result.measurements} == {"dataloader", "image_loader"}
    for each in result.measurements:
        is_standard = each.setting.loader == "dataloader"
        assert each.batch_shape == (16, 3, 224, 224)
        assert each.batch_bytes == result.batch_bytes // (1 if is_standard else 4)
        assert each.peak_mb == pytest.approx(max(m.private_mb + m.shm_mb for m in each.timeline), abs=0.1)
        if sys.platform == "linux":
            assert each.shm_mb == pytest.approx(each.predicted_shm_mb, rel=0.05, abs=0.1)
    # The test images are the first eight of train, which leave it as leaks.
    assert [(each.split, each.images) for each in result.decoded] == [("train", 152), ("test", 8)]


def test_a_run_left_out_of_the_fit_is_predicted(run):
    checks = [each for each in run.result("loader_memory", LoaderMemoryResult).measurements if not each.calibrates]
    assert checks[0].predicted_mb == pytest.approx(checks[0].peak_mb, rel=0.15)


def test_the_model_has_the_datasets_classes_and_jobs_record_their_machine(run):
    assert run.result("model_memory", ModelMemoryResult).summary.total_parameters == 11_689_512 - 996 * 513
    assert all(run.artifact(stage).environment["usable_cores"] for stage in ("loader_memory", "model_memory"))
    assert run.artifact("memory_fit").environment is None


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"model": "resnet34"}, {"model_memory", "memory_fit"}),
        ({"device": "cpu"}, {"model_memory", "memory_fit"}),
        ({"host_memory_gb": 8, "device_memory_gb": 8, "gpus_per_node": 2}, {"memory_fit"}),
    ],
)
def test_a_change_repeats_only_what_it_touches(data, run, tmp_path, change, stages):
    launch = plan_launch(data, tmp_path / "results", **{**SETTINGS, **change})
    ours = ("loader_memory", "model_memory", "memory_fit")
    assert {stage for stage in ours if launch.plan.keys[stage] != run.plan.keys[stage]} == stages


def test_a_misspelt_model_stops_the_run_before_any_job(data, tmp_path):
    with pytest.raises(SettingsError, match="Did you mean vit_b_16"):
        run_stages(data, tmp_path / "results", "memory_fit", model="vit_b16")
    assert not list(tmp_path.rglob("*.log"))


def test_judging_and_estimating_import_no_pytorch(run):
    script = f"""if True:
        import sys, trainready._stages.memory.memory_fit
        from trainready._cli.main import main
        sys.exit(main(["estimate", {str(run.layout.root)!r}]) or "torch" in sys.modules)"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert f"--mem={run.result('memory_fit', MemoryFitResult).headline.host_memory_mb}M" in output


def test_estimate_predicts_a_setting_that_was_not_run(capsys, run):
    one = estimate(capsys, run, "--batch-size", "20", "--num-workers", "3")
    assert one["shm_mb"] == pytest.approx(7 * 20 * 3 * 224 * 224 * 4 / 2**20, rel=0.001)
    assert one["shm_mb"] < one["loader_memory_mb"] < one["host_memory_mb"]
    assert one["device_memory_mb"] > 0
    two = estimate(capsys, run, "--batch-size", "20", "--num-workers", "3", "--gpus-per-node", "2")
    assert two["loader_memory_mb"] == pytest.approx(2 * one["loader_memory_mb"], abs=0.2)
    assert estimate(capsys, run, "--loader", "image_loader")["shm_mb"] == 0


def test_estimate_says_what_to_run_when_nothing_was_measured(capsys, run, tmp_path):
    shutil.copytree(run.layout.state, tmp_path / run.layout.state.name)
    assert main(["estimate", str(tmp_path)]) == 1
    assert "memory target" in capsys.readouterr().err


def test_a_setting_that_would_not_fit_is_predicted_and_skipped(data, tmp_path):
    workload = Workload(open_dataset(data), "train", None, tmp_path, TrainingSpec())
    trial = Trial(LoaderSetting(batch_size=64, num_workers=2))
    _, [skipped] = measure_loaders(workload, ROUGH, [trial], Room(memory_mb=8000, shm_mb=64), threads=1)
    assert (skipped.status, skipped.timeline) == ("skipped", [])
    assert "/dev/shm" in skipped.reason
    assert skipped.predicted_shm_mb > 64
    assert [each.setting.batch_size for each in calibration_trials(ROUGH, 512, (4, 0), Room(8000, 64))] == [8, 32]


def test_a_loader_that_outgrows_its_room_is_stopped_alone(data, tmp_path):
    watched = watch_loader(
        Workload(open_dataset(data), "test", None, tmp_path, TrainingSpec()), ONE_WORKER, limit_mb=30
    )
    assert "stopped when it exceeded 30.0 MiB" in watched.failure


@pytest.mark.slow
def test_a_loader_that_fails_is_recorded_with_its_error(data, tmp_path):
    workload = Workload(open_dataset(data), "train", np.zeros(4, int), tmp_path, TrainingSpec())
    _, [failed] = measure_loaders(workload, ROUGH, [Trial(ONE_WORKER)], Room(8000, 1000), threads=1)
    assert failed.status == "failed"
    assert "train.parquet#0" in failed.reason


@pytest.mark.slow
def test_the_quick_look_prints_the_answer_and_writes_nothing(capsys, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRAINREADY_CACHE", str(tmp_path))
    assert main(["memory", str(data), "--set", "num_classes=1000", "device_memory_gb=16"]) == 0
    output = capsys.readouterr().out
    for words in ("18.4 MiB", "11,689,512", "--mem=", "unchecked estimate", "Training holds only a few batches"):
        assert words in output
    assert not list(tmp_path.iterdir())
    assert len(list(data.iterdir())) == 2
