"""The software and hardware that this process really has."""

import os
import platform
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from trainready._errors import TrainreadyError
from trainready._system.machine import shared_memory, usable_cores, usable_memory
from trainready._text.phrases import MIB, byte_size

# Whole names, not prefixes: reports get forwarded, and an environment holds tokens.
VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "CUDA_HOME"),
    *("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE", "NVIDIA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST"),
    *("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ENABLE_MPS_FALLBACK"),
    *("NCCL_DEBUG", "NCCL_ALGO", "NCCL_PROTO", "NCCL_SOCKET_IFNAME", "NCCL_IB_DISABLE", "NCCL_IB_HCA"),
    *("NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_NET_GDR_LEVEL"),
    *("TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_BLOCKING_WAIT"),
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_CPUS_PER_TASK", "SLURM_JOB_PARTITION"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS"),
)


def record_environment(device_setting: str | None) -> dict[str, Any]:
    """The environment as JSON values. `torch` and `device` are None in a process that holds TensorFlow alone."""
    record: dict[str, Any] = {
        "format_version": 1,
        "host": platform.node(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cpu": _cpu_name(),
        "logical_cores": psutil.cpu_count(),
        "physical_cores": psutil.cpu_count(logical=False),
        "usable_cores": usable_cores(),
        "memory_mb": psutil.virtual_memory().total // MIB,
        "usable_memory_mb": usable_memory() // MIB,
        "shm_mb": shm.total_mb if (shm := shared_memory()) else None,
        "slurm_job_id": os.environ.get("SLURM_JOB_ID"),
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
        "device": None,
        "torch": None,
        "gpus": [],
        "packages": _packages(),
    }
    if "torch" in sys.modules or "tensorflow" not in sys.modules:
        record.update(torch=_torch_state(), gpus=_gpus(), device=_chosen(device_setting))
    return record


def environment_rows(record: dict[str, Any]) -> list[tuple[str, str]]:
    """A record as labels and text, without its packages."""

    def size(mib: float) -> str:
        return byte_size(mib * MIB)

    rows = [
        ("Host", f"{record['host']}, {record['platform']}"),
        ("Python", record["python"]),
        ("CPU", f"{record['cpu']}; {record['usable_cores']} of {record['logical_cores']} cores usable"),
        ("RAM", f"{size(record['usable_memory_mb'])} of {size(record['memory_mb'])} usable"),
        ("/dev/shm", record["shm_mb"] and size(record["shm_mb"])),
        ("SLURM job", record["slurm_job_id"]),
        ("Device", record["device"]),
    ]
    if torch := record["torch"]:
        libraries = [f"{name} {torch[name.lower()] or 'absent'}" for name in ("CUDA", "cuDNN", "NCCL")]
        states = {True: "on", False: "off"}
        rows += [
            ("PyTorch", f"{torch['version']}; {', '.join(libraries)}"),
            ("TF32", f"{states[torch['tf32_matmul']]} for matmul, {states[torch['tf32_cudnn']]} for convolutions"),
            ("MPS", "available" if torch["mps_available"] else "not available"),
            ("CUDA GPUs", None if record["gpus"] else "none"),
        ]
    for gpu in record["gpus"]:
        kind = f"{gpu['name']}, capability {gpu['capability']}, {gpu['multiprocessors']} multiprocessors"
        use = f"{size(gpu['allocated_mb'])} allocated, {size(gpu['reserved_mb'])} reserved"
        rows.append((f"GPU {gpu['index']}", f"{kind}, {size(gpu['memory_mb'])} ({use})"))
    return [(label, text) for label, text in [*rows, *record["variables"].items()] if text is not None]


def _chosen(setting: str | None) -> str | None:
    from trainready._system.device import choose_device

    try:
        return choose_device(setting or "cpu").type
    except TrainreadyError:
        return None


def _torch_state() -> dict[str, Any]:
    import torch

    nccl = cudnn = None
    with suppress(AttributeError, RuntimeError):
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
    with suppress(RuntimeError):
        cudnn = torch.backends.cudnn.version()
    cudnn_settings: Any = torch.backends.cudnn
    return {
        "version": str(torch.__version__),
        "threads": torch.get_num_threads(),
        "cuda_available": torch.cuda.is_available(),
        "cuda": torch.version.cuda,
        "cudnn": cudnn,
        "cudnn_enabled": cudnn_settings.enabled,
        "cudnn_benchmark": cudnn_settings.benchmark,
        "nccl": nccl,
        # The older allow_tf32 flags raise once a program has set these.
        "tf32_matmul": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "tf32_cudnn": cudnn_settings.conv.fp32_precision == "tf32",
        "mps_built": torch.backends.mps.is_built(),
        "mps_available": torch.backends.mps.is_available(),
    }


def _gpus() -> list[dict[str, Any]]:
    import torch

    gpus = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        properties = torch.cuda.get_device_properties(index)
        gpus.append(
            {
                "index": index,
                "name": properties.name,
                "capability": f"{properties.major}.{properties.minor}",
                "memory_mb": properties.total_memory // MIB,
                "multiprocessors": properties.multi_processor_count,
                "allocated_mb": round(torch.cuda.memory_allocated(index) / MIB, 1),
                "reserved_mb": round(torch.cuda.memory_reserved(index) / MIB, 1),
            }
        )
    return gpus


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _packages() -> dict[str, str]:
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        fields = distribution.metadata
        if fields and "Name" in fields:
            found.setdefault(fields["Name"].lower(), fields["Version"])
    return dict(sorted(found.items()))
