"""The batching stages in real jobs, and their text as a user would paste it."""

import base64
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from builders import CLASSES, jpegs, write_dataset, write_shard
from PIL import Image
from stage_runner import plan_launch, run_stages
from torchvision.transforms import ToTensor
from torchvision.transforms.v2 import RandomHorizontalFlip

from trainready import TrainreadyError
from trainready._engine.job import Job
from trainready._models.summary import ModelCode, Tuning
from trainready._stages.batching.pytorch_text import SplitToLoad, Training, pytorch_text, training_for
from trainready._stages.batching.result import DeviceResult, LoadersResult, ModelResult, RecommendResult, TrainingResult
from trainready._stages.batching.tensorflow_text import tensorflow_text
from trainready._stages.batching.torch_loaders import makes_transform
from trainready._stages.catalog import STAGES
from trainready._stages.memory.result import LoaderSetting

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


def training(finished, transform, cache="", **fields):
    code = "nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())"
    splits = SplitToLoad("train", 24), SplitToLoad("validation", 8)
    model = ModelCode(("from torch import nn",), code)
    return Training(str(finished.layout.clean), *splits, 16, transform, cache, model, **fields)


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
    augmented = finished.loaders.augmented.timings + finished.tfdata.augmented.timings
    assert [each.setting.loader for each in augmented if each.warm] == ["dataloader", "image_loader", "tfdata"]
    assert [each.batch_bytes // (4 * 3 * 16 * 16) for each in timings] == [4, 1, 1, 1]


def test_the_cache_that_was_timed_is_gone(finished):
    assert finished.loaders.cache_images == 24
    assert not list(finished.layout.state.rglob("*px.npy"))


def test_the_picture_is_a_real_batch_with_its_class_names(finished):
    picture = finished.loaders.lead.picture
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
    assert advice.recommended.batch_size == 4 and (advice.gpu_waits, advice.pace_source) == (True, "stated")
    assert advice.rate.median >= 0.9 * advice.best_images_per_second or finished.loaders.finals
    assert advice.epoch_seconds == pytest.approx(24 / advice.rate.median)
    assert f"--mem={advice.recommended.host_memory_mb}M" in advice.sbatch_text


def test_with_no_transform_set_the_advice_leads_with_random_crops(finished):
    plain, lead = finished.advice, finished.advice.lead
    assert (plain.recommended.transform, plain.recommended.augmented) == ("center_crop", lead.recommended)
    assert "random_crop" in lead.tensorflow_text and "random_crop" not in plain.tensorflow_text
    assert re.search("random_crop=True|RandomResizedCrop", lead.pytorch_text)


def test_another_node_changes_the_advice_and_times_nothing(finished):
    asked = {}
    for cores in (256, 32):
        started = []
        node = {"gpus_per_node": 8, "cpus_per_node": cores, "target_images_per_second": 9000}
        run = rerun(finished, "recommend", before_job=lambda stage, part, to=started: to.append(stage), **node)
        advice = run.result("recommend", RecommendResult).lead
        assert started == ["memory_fit", "recommend"] and advice.recommended.batch_size == 4
        asked[cores] = int(re.search(r"#SBATCH --cpus-per-task=(\d+)", advice.sbatch_text)[1])
        assert asked[cores] == advice.recommended.cpus_per_task <= cores // 8
        assert asked[cores] == advice.cores_needed or (advice.cores_needed or 99) > cores // 8
        assert bool(advice.ways_out) == advice.gpu_waits


def test_a_moved_results_folder_gets_its_new_path_in_the_text(finished, tmp_path):
    before = plan_launch(finished.data, finished.layout.root, **finished.settings).plan.keys
    moved = shutil.copytree(finished.layout.root, tmp_path / "moved")
    run = run_stages(finished.data, moved, "recommend", **finished.settings)
    assert [stage for stage, key in run.plan.keys.items() if key != before[stage]] == ["recommend"]
    advice = run.result("recommend", RecommendResult)
    for text in (text for each in (advice, advice.lead) for text in (each.pytorch_text, each.tensorflow_text)):
        assert str(moved) in text and "données/results" not in text


def test_the_pytorch_job_runs_as_it_stands_under_two_gloo_ranks(finished, tmp_path):
    # Seven images do not divide between two ranks.
    text = finished.advice.lead.pytorch_text.replace("split='validation',", "split='validation', skip=[0],")
    (tmp_path / "train.py").write_text(text + "print('weights', sum(p.sum().item() for p in model.parameters()))")
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    place |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, tmp_path / "train.py"]
    ranks = [
        subprocess.Popen(command, env={**os.environ, **place, "RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        first, second = (rank.communicate(timeout=300)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert re.search(r"Epoch 1: \d of 7 validation images right", first)
    assert first.splitlines()[-1] == second.splitlines()[-1]


def test_the_tensorflow_text_runs_as_it_stands_with_either_preset(finished):
    setting = finished.advice.tfdata.setting
    random = tensorflow_text(finished.layout.tfdata / "train", setting, 20, 0, "random_crop", stores_tensors=False)
    text = f"{finished.advice.tensorflow_text}\nplain = dataset\n{random}"
    shapes = pasted(text, "print(json.dumps([list(x.shape) for each in (plain, dataset) for x, _ in each]))")
    assert shapes == [[4, 16, 16, 3]] * 6 + [[4, 20, 20, 3]] * 6


@pytest.mark.parametrize("transform", ["center_crop", "random_crop"])
@pytest.mark.parametrize(
    ("loader", "workers"), [("dataloader", 0), ("dataloader", 1), ("image_loader", 0), ("image_loader_cached", 1)]
)
def test_the_text_for_any_loader_trains_and_gives_a_rank_its_share(
    finished, monkeypatch, tmp_path, loader, workers, transform
):
    setting = LoaderSetting(loader=loader, batch_size=4, num_workers=workers, prefetch_factor=3 if workers else None)
    tuned = {"gpu_tuning": Tuning(True, True, True, True), "precision": "bfloat16", "optimizer": "sgd"}
    text = pytorch_text(training(finished, transform, tmp_path, **tuned if workers else {}), setting)
    names = executed(text)
    assert names["images"].shape == (4, 3, 16, 16) and 0 < names["images"].max() <= 1
    assert names["counts"][1] == 8 and names["loss"].isfinite()
    assert any(tmp_path.glob("*.npy")) == (loader == "image_loader_cached")
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    exec(text, names := {"__name__": "imported"})
    assert [sum(len(labels) for _, labels in names[each]) for each in ("loader", "validation")] == [8, 2]


def test_data_without_labels_gets_a_job_that_runs(tmp_path):
    write_shard(tmp_path / "data" / "train.parquet", jpegs(5), labels=[-1] * 5)
    run_stages(tmp_path / "data", tmp_path / "results", "assemble")
    names = executed(text_for(tmp_path / "results", "image_loader", batch_size=2))
    assert names["labels"].tolist() == [-1, -1] and names["loss"] > 0 and "validation" not in names


def test_the_job_neither_trains_nor_scores_on_an_image_with_no_label(tmp_path):
    write_shard(tmp_path / "data" / "train.parquet", jpegs(5), labels=[0, -1, 1, 2, 3])
    write_shard(tmp_path / "data" / "validation.parquet", jpegs(3, start=5), labels=[-1, 0, 1])
    run_stages(tmp_path / "data", tmp_path / "results", "select", formats=[], keep="unlabelled")
    for loader in ("dataloader", "image_loader"):
        names = executed(text_for(tmp_path / "results", loader))
        assert (sorted(names["labels"].tolist()), names["targets"].tolist()) == ([0, 1, 2, 3], [0, 1])


def text_for(results, loader, batch_size=32):
    job = Job(results, STAGES["recommend"], None, 1)
    job.output(".npy").parent.mkdir(exist_ok=True)
    code = ModelCode(("from torch import nn",), "nn.Sequential(nn.Flatten(), nn.LazyLinear(4))")
    timed = SimpleNamespace(transform="center_crop", own_transform=None)
    described = training_for(job, timed, ModelResult(model="m", device="cpu", timings=[], code=code), 1)
    return pytorch_text(described, LoaderSetting(loader=loader, batch_size=batch_size))


def test_recommending_imports_no_framework():
    check = "import sys, trainready._stages.batching.recommend; assert not {'torch', 'tensorflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_new_value_is_all_that_is_timed(finished):
    run = rerun(finished, "time_loaders", worker_counts=[1, 3], batching_seconds=2.5)
    timings = run.result("time_loaders", LoadersResult).timings
    assert timings[:3] == finished.loaders.timings
    assert timings[3].setting.num_workers == 3


def test_a_setting_that_cannot_fit_is_recorded(finished):
    first = rerun(finished, "time_loaders", worker_counts=[10**6]).result("time_loaders", LoadersResult).timings[0]
    assert (first.setting.name, first.status) == ("dataloader-b4-w1000000-p2", "out_of_memory")


def test_a_users_transform_leaves_only_the_dataloader_to_compete(finished, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = rerun(finished, "time_loaders", transform=f"{finished.folder}/my-code.py:corner")
    timed = run.result("time_loaders", LoadersResult)
    assert [timing.setting.loader for timing in timed.timings if timing.equivalent and timing.warm] == ["dataloader"]
    assert timed.picture.shape == [4, 3, 10, 12]
    factory = timed.own_transform.model_copy(update={"function": "make_corner", "is_factory": True})
    for own in (timed.own_transform, factory):
        text = pytorch_text(training(finished, timed.transform, own_transform=own), timed.timings[0].setting)
        assert executed(text)["images"].shape == (4, 3, 10, 12)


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
    for loader in ("dataloader", "image_loader"):
        text = text_for(tmp_path / "results", loader)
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
