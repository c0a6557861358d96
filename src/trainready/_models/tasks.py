"""Gives the networks of every library one form for each task: batches go in, and a loss or predictions come out."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from trainready._errors import SettingsError
from trainready._models.spec import Task

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
UNCHANGED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
IGNORED = -1
"""In a mask: padding, and any value that is no class."""

_LABEL_SMOOTHING = 0.1
_AUXILIARY_WEIGHT = 0.4
_MOST_DETECTIONS = 100


class TaskModel(nn.Module):
    """`model(images, targets)` is the loss, and `model.predict(images)` what the task's measure takes.

    Images are uint8, or floats from 0 to 1. They are normalised here, so that training and use can't differ in that.
    """

    task: Task
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: Any, classes: int, statistics: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.network, self.classes = network, classes
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1))
        self.new_weights: list[str] = []
        """The names of the network's tensors that the pretrained weights lacked, such as its head."""
        # transformers' ViTs refuse any size but their own, unless they are told to resample their positions.
        can_resample = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if can_resample else {}

    def predict(self, images: torch.Tensor) -> Any:
        raise NotImplementedError

    def random_targets(self, images: torch.Tensor, objects: int) -> Any:
        """Targets for these images, of the form that the task's loader gives."""
        raise NotImplementedError

    def _run(self, images: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        scale = 1 if images.is_floating_point() else 255
        return self.network((images - scale * self.mean).div_(scale * self.std), *arguments, **options, **self.options)

    def _scores(self, images: torch.Tensor, shape: str) -> list[torch.Tensor]:
        """The network's main output, and then those of its auxiliary heads."""
        output = self._run(images)
        scores = tensors_in(getattr(output, "logits", output))
        if not scores or scores[0].dim() != len(shape.split(",")) or scores[0].shape[1] < self.classes:
            gave = f"a tensor of {tuple(scores[0].shape)}" if scores else f"a {type(output).__name__}"
            raise ValueError(f"it gave {gave}, and {self.task} needs scores of ({shape}) for {self.classes} classes")
        return [each for each in scores if each.shape[:2] == scores[0].shape[:2] and each.dim() == scores[0].dim()]


class Classifier(TaskModel):
    task = "classification"

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        scores = self._scores(images, "N, classes")
        return _total([functional.cross_entropy(each, labels, label_smoothing=_LABEL_SMOOTHING) for each in scores])

    def predict(self, images: torch.Tensor) -> torch.Tensor:
        return self._scores(images, "N, classes")[0][:, : self.classes].argmax(1)

    def random_targets(self, images: torch.Tensor, objects: int) -> torch.Tensor:
        return torch.zeros(len(images), dtype=torch.int64, device=images.device)


class Segmenter(TaskModel):
    task = "segmentation"

    def forward(self, images: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        masks = masks.long()
        # The mean of a batch whose pixels are all ignored would be NaN.
        pixels = (masks != IGNORED).sum().clamp(min=1)
        maps = self._maps(images)
        return (
            _total([functional.cross_entropy(m, masks, ignore_index=IGNORED, reduction="sum") for m in maps]) / pixels
        )

    def predict(self, images: torch.Tensor) -> torch.Tensor:
        return self._maps(images)[0][:, : self.classes].argmax(1)

    def random_targets(self, images: torch.Tensor, objects: int) -> torch.Tensor:
        return torch.zeros(len(images), *images.shape[2:], dtype=torch.int16, device=images.device)

    def _maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        size, maps = images.shape[2:], self._scores(images, "N, classes, H, W")
        return [
            each if each.shape[2:] == size else functional.interpolate(each, size, mode="bilinear") for each in maps
        ]


class Detector(TaskModel):
    """A network that is called as torchvision's are. Its class 0 is the background; the targets' count from 0."""

    task = "detection"

    def forward(self, images: torch.Tensor, targets: Sequence[Mapping[str, torch.Tensor]]) -> torch.Tensor:
        losses = self._run(images, [{"boxes": each["boxes"], "labels": each["labels"] + 1} for each in targets])
        return torch.stack([loss.float().mean() for loss in tensors_in(losses)]).sum()

    def predict(self, images: torch.Tensor) -> list[dict[str, torch.Tensor]]:
        return [found | {"labels": found["labels"] - 1} for found in self._run(images)]

    def random_targets(self, images: torch.Tensor, objects: int) -> list[dict[str, torch.Tensor]]:
        side, device = images.shape[-1], images.device
        starts, sizes = torch.rand(2, len(images), objects, 2, device=device)
        boxes = torch.cat([0.6 * starts, 0.6 * starts + 0.05 + 0.35 * sizes], dim=2) * side
        return [{"boxes": each, "labels": torch.zeros(objects, dtype=torch.int64, device=device)} for each in boxes]


class QueryDetector(Detector):
    """A detector of transformers, such as DETR. Its boxes are centres and sizes, as shares of the image's side."""

    def forward(self, images: torch.Tensor, targets: Sequence[Mapping[str, torch.Tensor]]) -> torch.Tensor:
        from torchvision.ops import box_convert

        side = images.shape[-1]
        labels = [
            {"class_labels": each["labels"], "boxes": box_convert(each["boxes"], "xyxy", "cxcywh") / side}
            for each in targets
        ]
        return self._run(images, labels=labels).loss

    def predict(self, images: torch.Tensor) -> list[dict[str, torch.Tensor]]:
        from torchvision.ops import box_convert

        output, config = self._run(images), self.network.config
        logits = output.logits.float()
        # DETR has one more class, for no object. Its successors score each class by itself.
        scores = logits.softmax(2)[..., :-1] if logits.shape[2] > config.num_labels else logits.sigmoid()
        best, places = scores.flatten(1).topk(min(_MOST_DETECTIONS, scores[0].numel()))
        corners = box_convert(output.pred_boxes.float(), "cxcywh", "xyxy") * images.shape[-1]
        return [
            {"boxes": boxes[own // scores.shape[2]], "labels": own % scores.shape[2], "scores": confidences}
            for boxes, own, confidences in zip(corners, places, best, strict=True)
        ]


def check_range(image: torch.Tensor) -> None:
    """Raise SettingsError if a user's transform has normalised it. Noise and bicubic resizing overshoot a little."""
    if image.is_floating_point() and (image.min() < -0.5 or image.max() > 1.5):
        raise SettingsError(
            f"The transform gives values from {image.min():.3g} to {image.max():.3g}. Let it give uint8, or floats "
            "from 0 to 1: the model normalises them as its weights expect, in evaluation too."
        )


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in a module's output, be it one, a tuple with auxiliary heads or a dictionary."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def _total(losses: Sequence[torch.Tensor]) -> torch.Tensor:
    return sum((_AUXILIARY_WEIGHT * loss for loss in losses[1:]), losses[0])
