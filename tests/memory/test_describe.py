import json
import subprocess
import sys

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from builders import write_dataset
from torch.utils.data import DataLoader, Subset, TensorDataset

from trainready import TrainreadyError
from trainready._system.device import choose_device
from trainready._system.machine import usable_cores
from trainready.describe import describe_dataset, describe_environment
from trainready.torchdata import ImageLoader, ParquetImageDataset

COLUMNS = {
    "image": [b"not an image"] * 8,
    "label": [0, 0, 0, 1, 1, -1, 0, 0],
    "indoor": [True, False, False, False] * 2,
    "camera": ["a", "a", "b", None] * 2,
    "name": list("stuvwxyz"),
}


def test_the_environment_holds_listed_variables_only(monkeypatch):
    given = {"NCCL_DEBUG": "WARN", "LOCAL_RANK": "3", "SLURM_JOB_ID": "77", "HF_TOKEN": "hush", "NCCL_TOKEN": "hush"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    described = describe_environment()
    assert "hush" not in json.dumps(described) + str(described)
    assert (described["slurm_job_id"], described["variables"]["LOCAL_RANK"]) == ("77", "3")
    assert described["usable_cores"] == usable_cores()
    assert described["torch"]["version"] == torch.__version__
    assert described["device"] == choose_device().type
    assert all(words in str(described) for words in ("NCCL_DEBUG", "TF32", "cuDNN", "pillow=="))


def test_tf32_is_reported_however_it_was_set():
    before = torch.backends.cuda.matmul.fp32_precision
    try:
        torch.set_float32_matmul_precision("high")
        assert describe_environment()["torch"]["tf32_matmul"]
        torch.set_float32_matmul_precision("highest")
        assert not describe_environment()["torch"]["tf32_matmul"]
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def test_a_process_that_holds_tensorflow_is_described_without_pytorch():
    script = """if True:
        import sys
        sys.modules["tensorflow"] = sys
        from trainready.describe import describe_environment
        print(describe_environment())
        sys.exit("torch" in sys.modules)"""
    assert (
        "cores usable"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA GPU")
def test_asking_for_an_absent_gpu_is_a_clear_error():
    with pytest.raises(TrainreadyError, match=r"device is cuda, but .* auto or cpu"):
        choose_device("cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_the_environment_shows_what_is_allocated_on_a_gpu():
    held = torch.empty(64 << 20, dtype=torch.uint8, device="cuda:0")
    gpu = describe_environment()["gpus"][0]
    assert gpu["memory_mb"] > gpu["reserved_mb"] >= gpu["allocated_mb"] >= held.nbytes >> 20


@pytest.mark.parametrize(
    "make", [pa.table, pd.DataFrame, datasets.Dataset.from_dict, lambda c: pa.table(c).to_pylist()]
)
def test_tables_give_their_labels_ratios_and_categories(make):
    described = describe_dataset(make(COLUMNS))
    split = described.splits["data"]
    assert (split.rows, split.label_counts, split.unlabelled) == (8, {"0": 5, "1": 2}, 1)
    assert split.columns["indoor"].true_ratio == 0.25
    assert (split.columns["camera"].counts, split.columns["camera"].nulls) == ({"a": 4, "b": 2}, 2)
    assert "Not counted: image and name" in str(described)
    assert describe_dataset(make(COLUMNS), "camera").splits["data"].label_counts == {"a": 4, "b": 2}


def test_hugging_face_splits_keep_their_class_names_and_selections():
    whole = datasets.Dataset.from_dict(COLUMNS).cast_column("label", datasets.ClassLabel(names=["ant", "bee", "cat"]))
    whole = whole.cast_column("image", datasets.Image())
    splits = describe_dataset(datasets.DatasetDict(train=whole, test=whole.select([3, 4]))).splits
    assert splits["train"].label_counts == {"ant": 5, "bee": 2, "cat": 0}
    assert splits["test"].label_counts == {"bee": 2, "ant": 0, "cat": 0}


def test_pytorch_datasets_are_described_without_reading_an_image(tmp_path):
    dataset = ParquetImageDataset(write_dataset(tmp_path), transform=pytest.fail)
    objects = {"all": dataset, "some": DataLoader(Subset(dataset, [0, 4, 1])), "tuned": ImageLoader(tmp_path)}
    splits = describe_dataset({**objects, "tensors": TensorDataset(torch.zeros(3, 2), torch.tensor([7, 7, 2]))}).splits
    assert splits["all"].label_counts == splits["tuned"].label_counts == {"ant": 6, "bee": 6, "cat": 6, "dog": 6}
    assert splits["some"].label_counts == {"ant": 2, "bee": 1, "cat": 0, "dog": 0}
    assert splits["tensors"].label_counts == {"7": 2, "2": 1}


def test_a_thousand_classes_print_in_a_few_lines_as_text():
    text = str(describe_dataset([(None, f"class\x1b[2J{number}") for number in range(1000)]))
    assert len(text.splitlines()) < 25
    assert "1,000 values" in text
    assert "\x1b" not in text


def test_what_cannot_be_described_is_named():
    with pytest.raises(TypeError, match="ParquetImageDataset"):
        describe_dataset("results/clean")
    with pytest.raises(ValueError, match="no column 'kind'"):
        describe_dataset(pa.table(COLUMNS), "kind")
