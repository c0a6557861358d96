"""results/job/train.py, run in this process: what it trains on, that it learns, and that it resumes."""

import re
import runpy
import shutil
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from annotations.annotation_files import coco, write
from builders import CLASSES, IMAGE_TYPE, encode, jpegs, picture, write_dataset, write_shard, write_table
from convert.converting import convert
from PIL import Image
from stage_runner import run_stages
from torchvision import transforms

from trainready import DataError, SettingsError
from trainready._engine.job import Job
from trainready._report.evidence import Evidence
from trainready._report.training import training_task
from trainready._stages.batching.job_data import NeedsCopy, job_data
from trainready._stages.batching.result import LoadersResult
from trainready._stages.batching.scripts import python_script
from trainready._stages.catalog import STAGES
from trainready._stages.memory.task import training_spec
from trainready.training import TrainingData, TrainingStep

MODELS = """
from torch import nn

def classifier(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.BatchNorm1d(12), nn.Linear(12, num_classes))
"""


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Runs the script for a run's data, with these arguments and constants, and returns what it printed."""
    (tmp_path / "small_models.py").write_text(MODELS)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_script(run, *arguments, **changes):
        job = Job(run.layout.root, STAGES["recommend"], None, 1)
        spec = training_spec(job)
        data = job_data(job, spec.task)
        constants = {"DATA": data.path, "VALIDATION_SPLIT": data.validation, "FOLD": data.fold, "TASK": spec.task}
        constants |= {"MASK_VALUES": spec.mask_values, "IMAGE_SIZE": 16, "BATCH_SIZE": 4, "EPOCHS": 1, "NUM_WORKERS": 0}
        constants |= {"MODEL": f"{tmp_path}/small_models.py:classifier", "LOADER": "dataloader"}
        (tmp_path / "train.py").write_text(python_script("train.py", constants | changes))
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
        capsys.readouterr()
        runpy.run_path(str(tmp_path / "train.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run_script
    sys.modules.pop("small_models", None)


@pytest.fixture
def batches(monkeypatch):
    """Notes each batch that is trained on, and is interrupted at the one that `stop_at` numbers."""
    seen, take_step = SimpleNamespace(labels=[], stop_at=None), TrainingStep.__call__

    def noted(step, images, labels):
        if len(seen.labels) == seen.stop_at:
            raise KeyboardInterrupt
        seen.labels.append(labels.tolist())
        return take_step(step, images, labels)

    monkeypatch.setattr(TrainingStep, "__call__", noted)
    return seen


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    return convert(write_dataset(folder / "data"), folder / "results")


def losses(printed):
    return [float(loss) for loss in re.findall(r"of \d+: loss ([\d.]+)", printed)]


@pytest.mark.parametrize("loader", ["dataloader", "image_loader", "image_loader_cached"])
def test_a_job_that_is_stopped_in_mid_epoch_ends_as_if_it_had_not_been(train, labelled, batches, tmp_path, loader):
    constants = {"EPOCHS": 2, "LOADER": loader, "TRANSFORM": "center_crop", "CHECKPOINT_SECONDS": -1}
    constants["CACHE"] = str(tmp_path / "cache")
    assert "on 8 images" in train(labelled, f"--output={tmp_path}/whole", **constants)
    whole, batches.labels, batches.stop_at = batches.labels, [], 8
    with suppress(KeyboardInterrupt):
        train(labelled, **constants)
    batches.stop_at = None
    assert "after 8 of 12 steps" in train(labelled, **constants) and batches.labels == whole
    ours, theirs = (torch.load(tmp_path / folder / "last.pt")["model"] for folder in ("checkpoints", "whole"))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    assert (tmp_path / "checkpoints/best.pt").is_file()


def test_with_only_a_test_split_nothing_is_scored_and_other_datas_checkpoint_is_refused(train, labelled, tmp_path):
    write_shard(tmp_path / "data/train.parquet", jpegs(3))
    write_shard(tmp_path / "data/test.parquet", jpegs(3, 10))
    printed = train(convert(tmp_path / "data", tmp_path / "results"))
    assert "holdout=" in printed and "accuracy" not in printed and len(losses(printed)) == 1
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.pt"]
    with pytest.raises(SystemExit, match=r"other settings \(data, "):
        train(labelled)


def test_a_checkpoint_names_every_output_and_is_refused_for_other_classes_or_splits(train, labelled, tmp_path):
    train(labelled, NUM_CLASSES=5)
    best = torch.load(tmp_path / "checkpoints/best.pt")
    assert best["classes"] == [*CLASSES, "4"] and len(best["model"]["network.3.bias"]) == 5
    with pytest.raises(SystemExit, match=r"other settings \(classes, splits\)"):
        train(labelled, VALIDATION_SPLIT="train")


def test_a_detectors_fold_is_scored_with_its_crowds_and_trained_without(tmp_path):
    objects = {f"{number}.png": [{}, {"iscrowd": 1, "bbox": [50, 2, 40, 20]}] for number in range(4)}
    files = {name: encode(picture(seed, (96, 64)), "PNG") for seed, name in enumerate(objects)}
    write(tmp_path / "data", files | {"instances.json": coco(objects)})
    run = convert(tmp_path / "data", tmp_path / "results", folds=2, formats="parquet")
    data = TrainingData(run.layout.clean, "detection", 96, "center_crop", fold=0)
    assert data.loader("validation", False).dataset[0][1]["iscrowd"].tolist() == [0, 1]
    assert len(data.loader("train", True).dataset[0][1]["boxes"]) == 1


def test_a_fold_is_validated_on_and_not_trained_on(train, batches, tmp_path):
    write_shard(tmp_path / "data/train.parquet", jpegs(24))
    run = convert(tmp_path / "data", tmp_path / "results", folds=3)
    assert "on 8 images" in train(run, "--fold=2") and sum(map(len, batches.labels)) == 16
    assert (tmp_path / "checkpoints-fold2/best.pt").is_file()
    assert job_data(Job(run.layout.root, STAGES["recommend"], None, 1), "classification").fold == 0


@pytest.mark.parametrize("loader", ["dataloader", "image_loader"])
def test_without_a_copy_the_job_has_the_edits_and_no_leak_or_unusable_image(train, batches, tmp_path, loader):
    images = [b"not an image", *jpegs(5)]
    write_shard(tmp_path / "data/train.parquet", images, labels=[3, 0, 0, 1, -1, 1])
    write_shard(tmp_path / "data/validation.parquet", [images[5], *jpegs(2, 20)], labels=[1, 0, -1])
    (tmp_path / "edits.csv").write_text("id,action,value\ntrain.parquet#1,relabel,cat\n")
    run = convert(tmp_path / "data", tmp_path / "results", "select", formats=[], edits=str(tmp_path / "edits.csv"))
    assert "on 2 images" in train(run, LOADER=loader)
    assert [sorted(labels) for labels in batches.labels] == [[0, 1, 2]]

    write_shard(tmp_path / "data/train.parquet", jpegs(6))
    with pytest.raises(DataError, match="has changed since"):
        TrainingData(tmp_path / "results/job/kept_images.npz").classes()


def test_without_a_copy_a_move_between_splits_leaves_no_job(tmp_path):
    (tmp_path / "edits.csv").write_text("id,action,value\ntrain-00000-of-00002.parquet#1,move,validation\n")
    settings = {"formats": [], "edits": str(tmp_path / "edits.csv")}
    run = convert(write_dataset(tmp_path / "data"), tmp_path / "results", "select", **settings)
    with pytest.raises(NeedsCopy, match="validation has images from several"):
        job_data(Job(run.layout.root, STAGES["recommend"], None, 1), "classification")


def test_a_users_transform_is_not_evaluated_with_and_does_not_normalise_twice(labelled):
    steps = [transforms.RandomResizedCrop(16), transforms.ToTensor(), transforms.Normalize(0.5, 0.01)]
    own, plain = (
        TrainingData(labelled.layout.clean, image_size=16, transform=each)
        for each in (transforms.Compose(steps), "center_crop")
    )
    own.check_transform()
    ours, theirs = (next(iter(data.loader("validation", False, num_workers=0)))[0] for data in (own, plain))
    assert torch.equal(ours, theirs)
    for transform, words in ((lambda image: transforms.Compose(steps)(image), "from 0 to 1"), (steps[1], "image_size")):
        with pytest.raises(SettingsError, match=words):
            TrainingData(labelled.layout.clean, image_size=16, transform=transform).check_transform()


def test_weights_that_cannot_be_had_stop_the_job(train, labelled, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(SystemExit, match=r"weights of resnet18 can't be downloaded.*--download"):
        train(labelled, MODEL="resnet18")


def test_data_without_labels_has_no_task(tmp_path):
    write_shard(tmp_path / "data/train.parquet", jpegs(3), labels=[-1] * 3)
    run = convert(tmp_path / "data", tmp_path / "results", "select")
    assert (
        training_task(Evidence(run)) == training_spec(Job(run.layout.root, STAGES["recommend"], None, 1)).task == "none"
    )


def test_a_detector_learns_on_blood_cells(train, shared, tmp_path):
    source = shared / "data/blood-cells"
    for split, numbers in {"train": (1, 3), "val": (4,)}.items():
        (tmp_path / "data" / split).mkdir(parents=True)
        for name in (f"BloodImage_{number:05}" for number in numbers):
            for file in (source / f"JPEGImages/{name}.jpg", source / f"Annotations/{name}.xml"):
                shutil.copy(file, tmp_path / "data" / split)
    run = convert(tmp_path / "data", tmp_path / "results")
    spec = training_spec(Job(run.layout.root, STAGES["recommend"], None, 1))
    assert (training_task(Evidence(run)), spec.image_size, spec.batch_size, spec.classes) == ("detection", 640, 8, 3)
    printed = train(run, "--from-scratch", MODEL="fasterrcnn_mobilenet_v3_large_fpn", IMAGE_SIZE=96, EPOCHS=5)
    assert losses(printed)[-1] < 0.9 * losses(printed)[0] and "mAP" in printed


def write_masks(folder):
    """A red disc is class 1 and a blue bar class 2, above a line of 255 that is to be ignored."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:48, :64]
    for split, count in {"train": 8, "validation": 2}.items():
        columns = {"image": [], "mask": []}
        for left, top in rng.integers(12, 36, (count, 2)):
            mask = np.where(np.hypot(x - left, y - top) < 11, 1, 2 * (abs(x - left - 22) < 6)).astype(np.uint8)
            pixels = np.array([[90, 90, 90], [200, 30, 30], [30, 30, 200]])[mask] + rng.integers(0, 50, (48, 64, 3))
            mask[44:] = 255
            for name, values in (("image", pixels.astype(np.uint8)), ("mask", mask)):
                columns[name].append({"bytes": encode(Image.fromarray(values), "PNG"), "path": None})
        write_table(folder / f"{split}.parquet", {name: pa.array(cells, IMAGE_TYPE) for name, cells in columns.items()})
    return folder


def test_a_validation_mask_that_is_damaged_or_of_another_shape_is_not_scored(tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[10:30, 10:40] = 1
    whole = encode(Image.fromarray(mask), "PNG")
    odd = [b"not a mask", whole[:-30], encode(Image.fromarray(mask[:, :20]), "PNG")]
    for start, (split, masks) in enumerate({"train": [whole] * 4, "validation": [whole, *odd]}.items()):
        columns = {"image": jpegs(4, 10 * start), "mask": masks}
        cells = {name: [{"bytes": each, "path": None} for each in files] for name, files in columns.items()}
        write_table(tmp_path / f"data/{split}.parquet", {name: pa.array(cells[name], IMAGE_TYPE) for name in cells})
    run = convert(tmp_path / "data", tmp_path / "results", formats="parquet")
    data = TrainingData(run.layout.clean, "segmentation", 64, mask_values=(0, 1))
    [(_, masks)] = data.loader("validation", False, num_workers=0)
    assert (masks >= 0).sum((1, 2)).tolist() == [48 * 64, 0, 0, 0]


def test_a_segmenter_learns_and_its_own_loader_is_timed(train, tmp_path):
    settings = {"formats": "parquet", "encoder": "none", "keep": "near_duplicate", "batching_seconds": 1}
    run = convert(write_masks(tmp_path / "data"), tmp_path / "results", **settings)
    printed = train(
        run, "--from-scratch", MODEL="lraspp_mobilenet_v3_large", IMAGE_SIZE=64, EPOCHS=4, LEARNING_RATE=3e-3
    )
    assert losses(printed)[-1] < 0.8 * losses(printed)[0] and "mIoU" in printed
    run = run_stages(tmp_path / "data", tmp_path / "results", "time_loaders", worker_counts=[0], **settings)
    timed = run.result("time_loaders", LoadersResult)
    assert (timed.spec.task, timed.spec.mask_values, timed.augmented) == ("segmentation", (0, 1, 2), None)
    assert timed.timings[0].warm and {timing.setting.loader for timing in timed.timings} == {"dataloader"}
