"""Chooses the device that the `device` setting means on this machine, and says why a GPU can't be used."""

import os
import re
import shlex
import sys
import warnings
from functools import cache
from importlib import metadata
from typing import NamedTuple

import torch

from trainready._errors import TrainreadyError
from trainready._findings import Finding
from trainready._system.nvidia import query_driver

# Within one major version of CUDA, any build runs on that version's first driver.
_FIRST_DRIVER = {12: 525, 13: 580}
# The last build with kernels for Maxwell, Pascal and Volta. It has none for Blackwell.
_OLDER_BUILD, _NEWER_BUILD = "cu126", "cu130"
_SET_FOR_A_JOB_WITH_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_OUT_OF_MEMORY = (
    *("out of memory", "can't allocate memory", "not enough memory"),
    *(
        "cublas_status_alloc_failed",
        "cudnn_status_alloc_failed",
        "cudnn_status_internal_error_device_allocation_failed",
    ),
    # cuDNN's word where no algorithm's workspace fits.
    "cudnn_status_not_supported",
)


class FoundDevice(NamedTuple):
    """The device that a measuring job uses."""

    device: torch.device
    note: str | None = None
    """Set when `auto` had to fall back to the CPU."""
    findings: tuple[Finding, ...] = ()
    """`gpu_unusable`, if there is a GPU that PyTorch can't use."""


def choose_device(setting: str = "auto") -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. A device that is named and absent is an error."""
    if setting == "auto":
        return torch.device("cuda" if _has_cuda() else "mps" if torch.backends.mps.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and not _has_cuda():
        if unusable := unusable_gpu():
            raise TrainreadyError(f"device is {setting}, but gpu_unusable: {unusable.message} {unusable.remedy}")
        is_built = torch.version.cuda or torch.version.hip
        why = "PyTorch finds no CUDA GPU on this machine" if is_built else f"PyTorch {torch.__version__} has no CUDA"
    elif device.type == "mps" and not torch.backends.mps.is_available():
        why = "PyTorch finds no Apple GPU on this machine"
    else:
        return device
    raise TrainreadyError(f"device is {setting}, but {why}. Run where there is one, or set it to auto or cpu.")


def find_device(setting: str, asked_for_gpu: bool = False) -> FoundDevice:
    """`choose_device` for a measuring job. A GPU that is there and can't be used fails a job that asked for one."""
    device = choose_device(setting)
    if setting != "auto" or device.type != "cpu":
        return FoundDevice(device)
    if not (unusable := unusable_gpu()):
        return FoundDevice(device, "No GPU was found, so this was measured on the CPU.")
    if asked_for_gpu or any(os.environ.get(name) for name in _SET_FOR_A_JOB_WITH_GPUS):
        raise TrainreadyError(f"This job asked for a GPU, but gpu_unusable: {unusable.message} {unusable.remedy}")
    return FoundDevice(device, "PyTorch can't use the GPU, so this was measured on the CPU.", (unusable,))


def process_device() -> torch.device:
    """The device of this training process: under torchrun or srun, its own GPU, which becomes the current one.

    A GPU that PyTorch can't use is an error in a SLURM job that was given one, and otherwise a warning.
    """
    device, _, unusable = find_device("auto")
    for finding in unusable:
        warnings.warn(f"{finding.message} {finding.remedy}", stacklevel=2)
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    return device


def unusable_gpu() -> Finding | None:
    """Why PyTorch can't use a GPU that the driver lists, and how to fix that. None if GPUs are hidden on purpose."""
    if _has_cuda() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    driver, (is_available, warning) = query_driver(), _cuda_state()
    is_too_old = "too old" in warning
    if not (driver or is_available or is_too_old):
        return None
    version = driver.version if driver else None
    major = int(version.partition(".")[0]) if version else None
    built_for = int(torch.version.cuda.partition(".")[0]) if torch.version.cuda else None
    needed = _FIRST_DRIVER.get(built_for or 0, 0)
    is_before_13 = major is not None and major < _FIRST_DRIVER[13]
    if is_available:
        capability = torch.cuda.get_device_capability()
        cause = f"it has no kernels for compute capability {capability[0]}.{capability[1]}"
        remedy = f"Install a build that has: {_install_command(_OLDER_BUILD if capability < (7, 5) else _NEWER_BUILD)}"
    elif built_for is None:
        cause = "this build has no CUDA"
        remedy = f"Install one that has: {_install_command(_OLDER_BUILD if is_before_13 else _NEWER_BUILD)}"
    elif is_too_old or (major is not None and major < needed):
        cause = f"it is built for CUDA {torch.version.cuda}, and the driver{f' ({version})' * bool(version)} is too old"
        remedy = f"Update the driver{f' to {needed} or later' * bool(needed)}"
        if built_for > 12 and (major is None or major >= _FIRST_DRIVER[12]):
            remedy += f", or install PyTorch for CUDA 12: {_install_command(_OLDER_BUILD)}"
        else:
            remedy += "."
    else:
        cause = f"CUDA did not start ({warning[:300].rstrip('.') or 'it finds no device'})"
        remedy = "Check CUDA_VISIBLE_DEVICES, and that the job or container was given the GPU, or set device to cpu."
    message = f"The driver lists {driver.gpu if driver else 'a GPU'}, which PyTorch {torch.__version__} can't use"
    return Finding("gpu_unusable", "warn", 1, f"{message}: {cause}.", remedy)


def synchronize(device: torch.device) -> None:
    """Wait for the computing that is queued on the device, and not for a copy that prefetches on another stream."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    elif device.type == "mps":
        torch.mps.synchronize()


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception class for it. The others, cuBLAS and cuDNN raise RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY)
    )


@cache
def _cuda_state() -> tuple[bool, str]:
    """Whether CUDA starts, and why not. PyTorch gives the cause only as a warning, and only the first time."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_available = torch.cuda.is_available()
    return is_available, " ".join(str(each.message).partition(" (Triggered")[0] for each in caught)


def _has_cuda() -> bool:
    if not _cuda_state()[0]:
        return False
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:
        return True  # ROCm names its architectures otherwise.
    # A kernel runs on later GPUs of its own generation, and PTX on all later ones.
    capability = torch.cuda.get_device_capability()
    return any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _install_command(build: str) -> str:
    # Without the build in the version, pip takes what is installed to satisfy it.
    wanted = [f"{name}=={metadata.version(name).partition('+')[0]}+{build}" for name in ("torch", "torchvision")]
    # uv knows where PyTorch keeps each build.
    steps = ["pip", "install", "uv"], ["uv", "pip", "install", f"--torch-backend={build}", *wanted]
    return f"`{' && '.join(shlex.join([sys.executable, '-m', *step]) for step in steps)}`."
