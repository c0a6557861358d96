"""What is trained on a dataset, as plain values. It imports no PyTorch."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Task = Literal["classification", "detection", "segmentation", "none"]

SMALLEST_CROP = 0.25
"""Of an image's area. ImageNet's 0.08 is for a hundred epochs from random weights, and too harsh for fine-tuning."""

_VOID = 255
_VOID_NAMES = ("void", "ignore", "ignored")
_STRIDE, _SMALLEST_SIDE = 32, 128


class TaskDefaults(NamedTuple):
    model: str
    image_size: int
    batch_size: int


DEFAULTS: dict[Task, TaskDefaults] = {
    "classification": TaskDefaults("resnet18", 224, 32),
    "detection": TaskDefaults("fasterrcnn_resnet50_fpn", 640, 8),
    "segmentation": TaskDefaults("deeplabv3_resnet50", 512, 8),
    "none": TaskDefaults("", 224, 32),
}


@dataclass(frozen=True)
class TrainingSpec:
    task: Task = "classification"
    classes: int = 0
    """Of the images, the objects or the pixels. A detector's background is not among them."""
    image_size: int = 224
    batch_size: int = 32
    mask_values: tuple[int, ...] = ()
    """The value in the masks of each class."""
    most_objects: int = 0
    """In one image."""
    mean_objects: int = 0

    @property
    def pixel_bytes(self) -> int:
        """In a DataLoader's batch: three float32 channels, or three of uint8 with a mask of int16 or without."""
        return {"detection": 3, "segmentation": 5}.get(self.task, 12)


def has_targets(task: Task) -> bool:
    """Whether each image comes with boxes or a mask, which only a DataLoader gives."""
    return task in ("detection", "segmentation")


def tasks_of(kinds: Collection[str], classes: int) -> list[Task]:
    """The tasks that data with these kinds of annotation and so many image classes can train, the likeliest first."""
    fits: dict[Task, bool] = {
        "detection": "boxes" in kinds,
        "segmentation": "masks" in kinds,
        "classification": classes > 1,
        "none": True,
    }
    return [task for task, does in fits.items() if does]


def default_image_size(task: Task, longer_side: float) -> int:
    """A detector or a segmenter gains little from enlarged images. A classifier's weights expect their own size."""
    usual = DEFAULTS[task].image_size
    if not has_targets(task):
        return usual
    return min(usual, max(math.ceil(longer_side / _STRIDE) * _STRIDE, _SMALLEST_SIDE))


def class_values(values: Collection[int], names: Mapping[int, str]) -> tuple[int, ...]:
    """The values of a dataset's masks, less those that mark pixels to ignore.

    Beside two or more ids that count from 0, as in VOC and Cityscapes, an unnamed 255 is one. Beside 0 alone, or other
    greys, it is a class. So is a named void beside only one class, since any model would otherwise score 100%.
    """
    ids = set(values) - {_VOID}
    is_void = len(ids) > 1 and max(ids) < 2 * len(ids) + 20 and _VOID not in names
    candidates = sorted(ids if is_void else values)
    classes = [value for value in candidates if names.get(value, "").lower() not in _VOID_NAMES]
    return tuple(classes if len(classes) > 1 else candidates)
