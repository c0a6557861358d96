"""Settings of the model and the memory stage."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from trainready._settings.fields import Group


class MemorySettings(Group):
    """The model and memory."""

    model: str | None = None
    """A name in torchvision, timm or transformers, or `module:function` for your own; if unset, `resnet18`,
    `fasterrcnn_resnet50_fpn` or `deeplabv3_resnet50`, by the task."""
    task: Literal["classification", "detection", "segmentation", "none"] | None = None
    """What to train, where the data allows several; if unset, detection for boxes, else segmentation for masks, else
    classification. With `none`, only the loader is sized."""
    num_classes: PositiveInt | None = None
    """The number of classes in the model's head, if that is more than the dataset has."""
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
