"""The batching stages in real jobs, and their text as a user would paste it."""

import base64
import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from builders import CLASSES, jpegs, write_dataset, write_shard
from PIL import Image
from stage_runner import run_stages
from torchvision.transforms import ToTensor
from torchvision.transforms.v2 import RandomHorizontalFlip

from trainready import TrainreadyError
from trainready._engine.job import Job
from trainready._stages.batching.pytorch_text import Training, pytorch_text
from trainready._stages.batching.result import DeviceResult, LoadersResult, ModelResult, RecommendResult, TrainingResult
from trainready._stages.batching.tensorflow_text import tensorflow_text
from trainready._stages.batching.torch_loaders import makes_transform
from trainready._stages.batching.what_to_load import what_to_load
from trainready._stages.catalog import STAGES
from trainready._stages.loader_setting import LoaderSetting

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

USER_CODE = """
import numpy as np
import torch

def model(num_classes):
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, num_classes))

def broken_model():
    return torch.nn.Linear(5, 2)

def corner(image):
    return torch.from_numpy(np.array(image)[:10, :12]).permute(2, 0, 1) / 255

def make_corner():
    return corner

def forgets_the_tensor(image):
    return image
"""
QUICK = {"image_size": 16, "batch_size": 4, "batch_sizes": [4], "worker_counts": [1], "prefetch_factors": [2]}
QUICK |= {"batching_seconds": 1, "device": "cpu"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batching") / 'it\'s "my" données'
    data = write_dataset(folder / "data")
    (folder / "my-code.py").write_text(USER_CODE)
    settings = {**QUICK, "model": f"{folder}/my-code.py:model", "target_images_per_second": 1e9}
    run = run_stages(data, folder / "results", "recommend", **settings)
    results = {
        "loaders": run.result("time_loaders", LoadersResult),
        "tfdata": run.result("time_tfdata", LoadersResult),
        "device": run.result("time_device", DeviceResult),
        "model": run.result("time_model", ModelResult),
        "training": run.result("time_training", TrainingResult),
        "advice": run.result("recommend", RecommendResult),
    }
    return SimpleNamespace(folder=folder, data=data, layout=run.layout, settings=settings, **results)


def rerun(finished, *stages, **changes):
    return run_stages(finished.data, finished.layout.root, *stages, **{**finished.settings, **changes})


def pasted(text, then):
    """Run the text as a script in a new process, and return what the code after it prints as JSON."""
    done = subprocess.run([sys.executable, "-c", f"{text}\nimport json\n{then}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def executed(text):
    names = {"__name__": "__main__"}
    exec(text, names)
    return names


def test_every_loader_is_timed_cold_and_warm(finished):
    timings = finished.loaders.timings + finished.tfdata.timings
    assert [each.setting.loader for each in timings] == ["dataloader", "image_loader", "image_loader_cached", "tfdata"]
    for timing in timings:
        assert timing.status == "ok" and timing.equivalent and timing.first_batch_seconds > 0
        assert timing.warm.repeats >= 3 and 0 < timing.warm.low <= timing.warm.median <= timing.warm.high
        assert (timing.cold is not None) == hasattr(os, "posix_fadvise")
    assert [each.batch_bytes // (4 * 3 * 16 * 16) for each in timings] == [4, 1, 1, 1]


def test_the_cache_that_was_timed_is_gone(finished):
    assert finished.loaders.cache_images == 24
    assert not list(finished.layout.state.rglob("*px.npy"))


def test_the_picture_is_a_real_batch_with_its_class_names(finished):
    picture = finished.loaders.picture
    assert Image.open(io.BytesIO(base64.b64decode(picture.jpeg_base64))).size == (38, 38)
    assert len(picture.labels) == 4 and set(picture.labels) <= set(CLASSES)
    assert (picture.shape, picture.dtype) == ([4, 3, 16, 16], "float32")


def test_batching_on_the_device_is_timed_plain_and_with_distractors(finished):
    timed = {(each.strategy, each.n_distractors) for each in finished.device.timings if each.rate}
    strategies = ("dataloader", "batching", "tensor_loader", "tensor_loader_view")
    assert timed == {(strategy, count) for strategy in strategies for count in (0, 9)}


def test_the_model_is_timed_alone_and_fed(finished):
    assert finished.model.step.rate.median > 0 and finished.model.gpu_pace is None
    assert finished.training.rate.median > 0 and 0 <= finished.training.waiting_share <= 1


def test_the_recommendation_is_near_the_best_and_judged_against_the_stated_pace(finished):
    advice = finished.advice
    best = max(timing.warm.median for timing in finished.loaders.timings)
    assert advice.recommended.batch_size == 4 and advice.rate.median >= 0.9 * best
    assert (advice.gpu_waits, advice.pace_source) == (True, "stated")
    assert advice.epoch_seconds == pytest.approx(24 / advice.rate.median)
    assert f"--mem={advice.recommended.host_memory_mb}M" in advice.sbatch_text


def test_the_pytorch_text_runs_as_it_stands(finished):
    shapes = pasted(finished.advice.pytorch_text, "print(json.dumps([list(x.shape) for x, _ in loader]))")
    assert shapes == [[4, 3, 16, 16]] * 6


def test_the_tensorflow_text_runs_as_it_stands_with_either_preset(finished):
    setting = finished.advice.tfdata.setting
    random = tensorflow_text(finished.layout.tfdata / "train", setting, 20, 0, "random_crop", stores_tensors=False)
    text = f"{finished.advice.tensorflow_text}\nplain = dataset\n{random}"
    shapes = pasted(text, "print(json.dumps([list(x.shape) for each in (plain, dataset) for x, _ in each]))")
    assert shapes == [[4, 16, 16, 3]] * 6 + [[4, 20, 20, 3]] * 6


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("transform", ["center_crop", "random_crop"])
@pytest.mark.parametrize(
    ("loader", "workers"), [("dataloader", 0), ("dataloader", 1), ("image_loader", 0), ("image_loader_cached", 1)]
)
def test_the_text_for_any_loader_gives_a_rank_its_share(
    finished, monkeypatch, tmp_path, loader, workers, transform, ranks
):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    training = Training(str(finished.layout.clean), "train", [], 16, 0, transform, None, tmp_path, ranks > 1, True)
    setting = LoaderSetting(loader=loader, batch_size=4, num_workers=workers, prefetch_factor=3 if workers else None)
    names = executed(pytorch_text(training, setting))
    assert sum(len(labels) for _, labels in names["loader"]) == 24 // ranks
    assert names["images"].shape == (4, 3, 16, 16) and 0 < names["images"].max() <= 1
    assert any(tmp_path.glob("*.npy")) == (loader == "image_loader_cached")


def test_recommending_imports_no_framework():
    check = "import sys, trainready._stages.batching.recommend; assert not {'torch', 'tensorflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_new_value_is_all_that_is_timed_and_one_that_cannot_fit_is_recorded(finished):
    run = rerun(finished, "time_loaders", worker_counts=[1, 10**6], batching_seconds=2.5)
    timings = run.result("time_loaders", LoadersResult).timings
    assert timings[:3] == finished.loaders.timings
    assert (timings[3].setting.name, timings[3].status) == ("dataloader-b4-w1000000-p2", "out_of_memory")


def test_a_users_transform_leaves_only_the_dataloader_to_compete(finished, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = rerun(finished, "time_loaders", transform=f"{finished.folder}/my-code.py:corner")
    timed = run.result("time_loaders", LoadersResult)
    assert [timing.setting.loader for timing in timed.timings if timing.equivalent and timing.warm] == ["dataloader"]
    assert timed.picture.shape == [4, 3, 10, 12]
    factory = timed.own_transform.model_copy(update={"function": "make_corner", "is_factory": True})
    for own in (timed.own_transform, factory):
        training = Training(str(finished.layout.clean), "train", [], 16, 0, timed.transform, own, "", False, False)
        assert executed(pytorch_text(training, timed.timings[0].setting))["images"].shape == (4, 3, 10, 12)


def test_a_function_that_needs_no_image_is_taken_to_make_the_transform():
    functions = [lambda: None, lambda size=3: None, lambda image: None, ToTensor(), RandomHorizontalFlip()]
    assert [makes_transform(function) for function in functions] == [True, True, False, False, False]


def test_a_transform_that_gives_no_tensor_is_a_clear_error(finished):
    with pytest.raises(TrainreadyError, match="must take a PIL image, and return a tensor"):
        rerun(finished, "time_loaders", transform=f"{finished.folder}/my-code.py:forgets_the_tensor")


@pytest.mark.parametrize(("transform", "words"), [("centre", "center_crop"), ("no_such_module:f", "no module")])
def test_an_unknown_transform_is_refused_before_any_job(tmp_path, transform, words):
    with pytest.raises(TrainreadyError, match=words):
        run_stages(None, tmp_path / "results", "time_loaders", transform=transform)
    assert not (tmp_path / "results" / "logs").exists()


def test_a_model_that_cannot_step_is_recorded_and_does_not_fail_the_job(finished):
    result = rerun(finished, "time_model", model=f"{finished.folder}/my-code.py:broken_model").result(
        "time_model", ModelResult
    )
    assert result.step is None and "shapes cannot be multiplied" in result.timings[0].reason


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_without_a_gpu_is_a_clear_error(finished):
    with pytest.raises(TrainreadyError, match="device is cuda, but"):
        rerun(finished, "time_model", device="cuda")


@pytest.mark.parametrize("unsound", [1, 30])
def test_without_parquet_the_text_loads_the_sources_sound_rows(tmp_path, unsound):
    images = [b"not an image"] * unsound + jpegs(5)
    write_shard(tmp_path / "data" / "train.parquet", images, other={"kind": [3] * unsound + [0, 0, 1, 1, 2]})
    run_stages(tmp_path / "data", tmp_path / "results", "select", formats=[], label_column="kind")
    job = Job(tmp_path / "results", STAGES["recommend"], None, 1)
    job.output(".npy").parent.mkdir()
    for loader in ("dataloader", "image_loader"):
        setting = LoaderSetting(loader=loader, batch_size=32, num_workers=0, prefetch_factor=None)
        text = pytorch_text(what_to_load(job, None), setting)
        assert sorted(executed(text)["labels"].tolist()) == [0, 0, 1, 1, 2]


@pytest.mark.gpu
@needs_cuda
def test_a_gpu_gives_a_measured_verdict_and_times_its_copies(finished):
    run = rerun(finished, "recommend", device="cuda", target_images_per_second=None)
    timed = {each.strategy for each in run.result("time_device", DeviceResult).timings if each.rate}
    assert {"pageable_copy", "pinned_copy"} <= timed
    advice = run.result("recommend", RecommendResult)
    assert advice.pace_source == "measured" and 0 <= advice.waiting_share <= 1
    assert run.result("time_training", TrainingResult).device == "cuda"
