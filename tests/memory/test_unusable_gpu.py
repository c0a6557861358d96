"""A GPU that the driver lists and PyTorch can't use. A script stands in for the driver."""

import os
import warnings

import pytest
import torch

from trainready import TrainreadyError
from trainready._system import device
from trainready._system.device import choose_device, find_device, is_out_of_memory, process_device


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(driver="535.104.05", warning=None, capability=None, cuda="13.0"):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return capability is not None

        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + f"echo 'NVIDIA Mock, {driver}'" * bool(driver))
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "sm_120", "compute_120"])

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", *device._SET_FOR_A_JOB_WITH_GPUS):
        monkeypatch.delenv(name, raising=False)
    device._cuda_state.cache_clear()
    yield set_up
    device._cuda_state.cache_clear()


@pytest.mark.parametrize(
    ("state", "cause", "remedy"),
    [
        ({}, "built for CUDA 13.0, and the driver (535.104.05) is too old", "+cu126"),
        ({"driver": None, "warning": "The NVIDIA driver on your system is too old"}, "too old", "580 or later"),
        ({"driver": "470.82"}, "too old", "Update the driver to 580 or later."),
        ({"driver": "580.65", "capability": (7, 0)}, "no kernels for compute capability 7.0", "+cu126"),
        ({"driver": "580.65", "cuda": None}, "has no CUDA", "--torch-backend=cu130 torch=="),
        ({"driver": "580.65", "warning": "Error 802: system not yet initialized"}, "Error 802", "container"),
    ],
)
def test_the_cause_and_its_remedy_are_a_finding(machine, state, cause, remedy):
    machine(**state)
    chosen, note, [finding] = find_device("auto")
    assert (chosen.type, finding.id, finding.severity) == ("cpu", "gpu_unusable", "warn")
    assert cause in finding.message and remedy in finding.remedy and "No GPU" not in note


def test_a_job_that_asked_for_a_gpu_fails(machine, monkeypatch):
    machine()
    for ask in (lambda: find_device("cuda"), lambda: find_device("auto", asked_for_gpu=True)):
        with pytest.raises(TrainreadyError, match=r"gpu_unusable.*too old.*pip install"):
            ask()
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(TrainreadyError, match="asked for a GPU"):
        find_device("auto")
    assert find_device("cpu") == (torch.device("cpu"), None, ())


def test_training_never_falls_back_to_the_cpu_silently(machine, monkeypatch):
    machine()
    with pytest.warns(UserWarning, match="too old.*pip install"):
        assert process_device().type == "cpu"
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    with pytest.raises(TrainreadyError, match="asked for a GPU"):
        process_device()


@pytest.mark.parametrize(("variable", "visible", "index"), [("LOCAL_RANK", 4, 3), ("SLURM_LOCALID", 1, 0)])
def test_each_training_process_takes_its_own_gpu(machine, monkeypatch, variable, visible, index):
    machine(driver="580.65", capability=(8, 0))
    current = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setenv(variable, "3")
    assert [process_device()] == current == [torch.device("cuda", index)]


def test_a_gpu_that_is_absent_or_hidden_on_purpose_is_no_fault(machine, monkeypatch):
    machine(driver=None)
    assert find_device("auto").findings == ()
    machine()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_device("auto")[1:] == ("No GPU was found, so this was measured on the CPU.", ())


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 1), (13, 0)])
def test_a_gpu_runs_the_kernels_of_its_generation_or_earlier_ptx(machine, capability):
    machine(driver="580.65", capability=capability)
    assert choose_device().type == "cuda"


@pytest.mark.parametrize(
    "status", ["CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "CUDNN_STATUS_NOT_SUPPORTED"]
)
def test_cublas_and_cudnn_have_their_own_words_for_running_out_of_memory(status):
    assert is_out_of_memory(RuntimeError(f"CUDA error: {status} when calling a kernel"))
    assert not is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_INVALID_VALUE"))
