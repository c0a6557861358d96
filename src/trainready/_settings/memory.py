"""Settings of the model and the memory stage."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from trainready._settings.fields import Group


class MemorySettings(Group):
    """The model and memory."""

    model: str = "resnet18"
    """A classifier's name in torchvision, timm or transformers, or `module:function` for your own."""
    num_classes: PositiveInt | None = None
    """The width of the model's head; if unset, the dataset's classes, or 1,000 when it has no labels."""
    device: Literal["auto", "cuda", "mps", "cpu"] = "auto"
    """Where to measure; `auto` takes CUDA, else MPS, else the CPU."""
    optimizer: Literal["sgd", "adamw"] = "adamw"
    """The optimiser of the training step; `sgd` has momentum."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of the training step; `bfloat16` is autocast, with float32 weights."""
    host_memory_gb: PositiveFloat | None = None
    """GiB of RAM that training will have on a node; if unset, the GPU partition's, or what the measuring jobs had."""
    device_memory_gb: PositiveFloat | None = None
    """GiB of memory on each training GPU; if unset, that of the GPU that was measured, if any."""
    gpus_per_node: PositiveInt = 1
    """Training processes on a node, each with a loader of its own."""
    cpus_per_node: PositiveInt | None = None
    """The cores of the node that will train, which its GPUs share; if unset, those of the GPU partition's nodes."""
