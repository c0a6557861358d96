"""Each task's usual measure, over all the processes of a job."""

import contextlib
import io
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainready._models.step import TrainingStep
from trainready._models.tasks import IGNORED


def evaluate(step: TrainingStep, loader: Iterable[tuple[torch.Tensor, Any]]) -> dict[str, float]:
    """The measures by name, the main one first, and the number of `images`. Every process of a job must call it.

    They are `accuracy`; `mIoU` and `pixel accuracy`; or COCO's `mAP` and `AP50`.
    """
    model, is_shared = step.model.eval(), dist.is_available() and dist.is_initialized()
    for name, buffer in model.named_buffers():
        # Each process has its own running statistics, and the checkpoint holds the first one's.
        if is_shared and "running_" in name:
            dist.broadcast(buffer, 0)
    summarize = _objects if model.task == "detection" else _counts
    batches = [(len(images), summarize(step.predict(images), targets, model.classes)) for images, targets in loader]
    model.train()
    if is_shared:
        gathered: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(gathered, batches)
        batches = [batch for own in gathered for batch in own]
    images = {"images": sum(count for count, _ in batches)}
    if model.task == "detection":
        return _average_precision([image for _, batch in batches for image in batch], model.classes) | images
    right, predicted, true = sum((counts for _, counts in batches), np.zeros((3, model.classes)))
    accuracy, union = float(right.sum() / max(true.sum(), 1)), predicted + true - right
    if model.task == "classification":
        return {"accuracy": accuracy, **images}
    return {"mIoU": float(np.mean(right[union > 0] / union[union > 0])), "pixel accuracy": accuracy, **images}


def _counts(predicted: torch.Tensor, true: torch.Tensor, classes: int) -> Any:
    """For each class: how many images or pixels were rightly given it, were given it, and have it."""
    true = true.to(predicted.device).long()
    predicted, true = predicted[true != IGNORED], true[true != IGNORED]
    counts = [each.bincount(minlength=classes) for each in (true[predicted == true], predicted, true)]
    return torch.stack(counts).cpu().numpy()


def _objects(found: Iterable[Mapping[str, torch.Tensor]], true: Iterable[Any], classes: int) -> Any:
    """For each image, rows of x, y, width, height, a value and the class. The value is a score, or marks a crowd."""

    def rows(objects: Mapping[str, torch.Tensor], values: torch.Tensor) -> np.ndarray:
        boxes = objects["boxes"].float().cpu().numpy()
        others = [each.float().cpu().numpy() for each in (values, objects["labels"])]
        return np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], *others])

    return [
        (rows(ours, ours["scores"]), rows(theirs, theirs.get("iscrowd", torch.zeros_like(theirs["labels"]))))
        for ours, theirs in zip(found, true, strict=True)
    ]


def _average_precision(images: list[tuple[np.ndarray, np.ndarray]], classes: int) -> dict[str, float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def coco(side: int, value: str) -> Any:
        objects = ((image, row) for image, pair in enumerate(images) for row in pair[side].tolist())
        made = COCO()
        made.dataset = {
            "images": [{"id": image} for image in range(len(images))],
            "categories": [{"id": number} for number in range(classes)],
            "annotations": [
                {"id": number, "image_id": image, "category_id": int(row[5]), value: row[4]}
                | {"bbox": row[:4], "area": row[2] * row[3]}
                for number, (image, row) in enumerate(objects, 1)
            ],
        }
        made.createIndex()
        return made

    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(coco(1, "iscrowd"), coco(0, "score"), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"mAP": float(scorer.stats[0]), "AP50": float(scorer.stats[1])}
