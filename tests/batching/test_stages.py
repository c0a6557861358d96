"""The batching stages in real jobs, and the scripts that they write."""

import base64
import io
import os
import re
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from builders import CLASSES, write_dataset
from PIL import Image
from stage_runner import plan_launch, run_stages
from torchvision.transforms import ToTensor
from torchvision.transforms.v2 import RandomHorizontalFlip

from trainready import TrainreadyError
from trainready._models.loading import makes_transform
from trainready._stages.batching.result import DeviceResult, LoadersResult, ModelResult, RecommendResult, TrainingResult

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

def forgets_the_tensor(image):
    return image
"""
QUICK = {"image_size": 16, "batch_size": 4, "worker_counts": [1]}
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


def script(finished, name):
    return (finished.layout.root / "job" / name).read_text()


def timed(result):
    """Without the variations, which there may be no time for."""
    return [each for each in result.timings if each.setting.name.endswith("-b4-w1-p2")]


def test_every_loader_is_timed_cold_and_warm(finished):
    timings = timed(finished.loaders) + timed(finished.tfdata)
    assert [each.setting.loader for each in timings] == ["dataloader", "image_loader", "image_loader_cached", "tfdata"]
    for timing in timings:
        assert timing.status == "ok" and timing.equivalent and timing.first_batch_seconds > 0
        assert timing.warm.repeats >= 3 and 0 < timing.warm.low <= timing.warm.median <= timing.warm.high
        assert (timing.cold is not None) == hasattr(os, "posix_fadvise")
    augmented = timed(finished.loaders.augmented) + timed(finished.tfdata.augmented)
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
    taken = {(each.strategy, each.n_distractors) for each in finished.device.timings if each.rate}
    strategies = ("dataloader", "batching", "tensor_loader", "tensor_loader_view")
    assert taken == {(strategy, count) for strategy in strategies for count in (0, 9)}


def test_the_model_is_timed_alone_and_fed(finished):
    assert finished.model.step.rate.median > 0 and finished.model.gpu_rate is None
    assert finished.training.rate.median > 0 and 0 <= finished.training.waiting_share <= 1


def test_the_recommendation_is_near_the_best_and_judged_against_the_stated_rate(finished):
    advice = finished.advice
    assert advice.recommended.batch_size == 4 and (advice.gpu_waits, advice.pace_source) == (True, "stated")
    assert advice.rate.median >= 0.9 * advice.best_images_per_second or finished.loaders.finals
    assert advice.epoch_seconds == pytest.approx(24 / advice.rate.median)
    assert f"--mem={advice.lead.recommended.host_memory_mb}M" in script(finished, "train.sbatch")


def test_with_no_transform_set_the_advice_leads_with_random_crops(finished):
    plain, lead = finished.advice, finished.advice.lead
    assert (plain.recommended.transform, plain.recommended.augmented) == ("center_crop", lead.recommended)
    assert "RANDOM_CROP = True" in script(finished, "train_tensorflow.py")
    assert "TRANSFORM = 'random_crop'" in script(finished, "train.py")


def test_another_node_changes_the_advice_and_times_nothing(finished):
    asked = {}
    for cores in (256, 32):
        started = []
        node = {"gpus_per_node": 8, "cpus_per_node": cores, "target_images_per_second": 9000}
        run = rerun(finished, "recommend", before_job=lambda stage, part, to=started: to.append(stage), **node)
        advice = run.result("recommend", RecommendResult).lead
        assert started == ["memory_fit", "recommend"] and advice.recommended.batch_size == 4
        asked[cores] = int(re.search(r"#SBATCH --cpus-per-task=(\d+)", script(finished, "train.sbatch"))[1])
        assert asked[cores] == advice.recommended.cpus_per_task <= cores // 8
        assert asked[cores] == advice.cores_needed or (advice.cores_needed or 99) > cores // 8
        assert bool(advice.ways_out) == advice.gpu_waits


def test_a_moved_results_folder_gets_its_new_path_in_the_scripts_but_an_edited_one_is_kept(finished, tmp_path):
    before = plan_launch(finished.data, finished.layout.root, **finished.settings).plan.keys
    moved = shutil.copytree(finished.layout.root, tmp_path / "moved")
    run = run_stages(finished.data, moved, "recommend", **finished.settings)
    assert [stage for stage, key in run.plan.keys.items() if key != before[stage]] == ["recommend"]
    texts = {path.name: path.read_text() for path in (moved / "job").glob("train*")}
    assert len(texts) == 3 and all(str(moved) in text and "es/results" not in text for text in texts.values())

    (moved / "job/train.py").write_text(edited := texts["train.py"].replace("EPOCHS = 10", "EPOCHS = 99"))
    (moved / "job/train.sbatch").unlink()
    advice = run_stages(finished.data, moved, "recommend", **finished.settings).result("recommend", RecommendResult)
    after = {path.name: path.read_text() for path in (moved / "job").glob("train*")}
    assert after == texts | {"train.py": edited, "train.new.py": texts["train.py"]}
    assert "You have edited" in advice.lead.job_notes[-1]


def test_the_pytorch_job_runs_as_it_stands_under_two_gloo_ranks(finished, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    place |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, finished.layout.root / "job/train.py", "--epochs=2", f"--output={tmp_path}"]
    ranks = [
        subprocess.Popen(command, env={**os.environ, **place, "RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        first, second = (rank.communicate(timeout=300)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0] and not second
    assert "with 3 steps in an epoch" in first and re.search(r"Epoch 2 of 2: .*, accuracy .* on 8 images", first)
    assert torch.load(tmp_path / "best.pt")["classes"] == CLASSES


def test_the_tensorflow_job_evaluates_and_keeps_its_best(finished, tmp_path):
    # A small model takes the place of one that takes a minute to compile.
    code = """if True:
        import train_tensorflow as job
        keras = job.tf.keras
        layers = [keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(job.NUM_CLASSES)]
        job.build_model = lambda pretrained: keras.Sequential(layers)
        job.main()"""
    command = [sys.executable, "-B", "-c", code, "--epochs=2", f"--output={tmp_path}"]
    done = subprocess.run(command, cwd=finished.layout.root / "job", capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("val_accuracy") == 2, done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"best.keras", "last.keras"}


def test_recommending_imports_no_framework():
    check = "import sys, trainready._stages.batching.recommend; assert not {'torch', 'tensorflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_new_value_is_all_that_is_timed(finished):
    run = rerun(finished, "time_loaders", worker_counts=[1, 3], batching_seconds=2.5)
    timings = run.result("time_loaders", LoadersResult).timings
    assert timings[:3] == finished.loaders.timings[:3]
    assert timings[3].setting.num_workers == 3


def test_a_setting_that_cannot_fit_is_recorded(finished):
    first = rerun(finished, "time_loaders", worker_counts=[10**6]).result("time_loaders", LoadersResult).timings[0]
    assert (first.setting.name, first.status) == ("dataloader-b4-w1000000-p2", "out_of_memory")


def test_a_users_transform_leaves_only_the_dataloader_to_compete(finished, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = rerun(finished, "time_loaders", transform=f"{finished.folder}/my-code.py:corner")
    result = run.result("time_loaders", LoadersResult)
    assert [timing.setting.loader for timing in timed(result) if timing.equivalent and timing.warm] == ["dataloader"]
    assert result.picture.shape == [4, 3, 10, 12]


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


@pytest.mark.gpu
@needs_cuda
def test_a_gpu_gives_a_measured_verdict_and_times_its_copies(finished):
    run = rerun(finished, "recommend", device="cuda", target_images_per_second=None)
    taken = {each.strategy for each in run.result("time_device", DeviceResult).timings if each.rate}
    assert {"pageable_copy", "pinned_copy"} <= taken
    advice = run.result("recommend", RecommendResult)
    assert advice.pace_source == "measured" and 0 <= advice.waiting_share <= 1
    assert run.result("time_training", TrainingResult).device == "cuda"
