"""Chooses the device that the `device` setting means on this machine."""

import torch

from trainready._errors import TrainreadyError


def choose_device(setting: str = "auto") -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. A device that is named and absent is an error."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if setting == "auto":
        return torch.device(next(name for name, present in available.items() if present))
    device = torch.device(setting)
    if not available.get(device.type, True):
        raise TrainreadyError(
            f"device is {setting}, but {_why_absent(device.type)}. Run where there is one, or set it to auto or cpu."
        )
    return device


def synchronize(device: torch.device) -> None:
    """Wait for the work queued on the device."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception class for it; the CPU and MPS allocators raise RuntimeError."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in words)
    )


def _why_absent(kind: str) -> str:
    if kind == "mps":
        return "PyTorch finds no Apple GPU on this machine"
    if torch.version.cuda is None and torch.version.hip is None:
        return f"this build of PyTorch ({torch.__version__}) can't use a CUDA GPU"
    return "PyTorch finds no CUDA GPU on this machine"
