"""An image's objects as torchvision's transforms and models take them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from trainready._annotations.columns import BoxColumns
from trainready._annotations.objects import Objects, keypoint_array
from trainready._annotations.shapes import instance_mask
from trainready._errors import DataError

_PROBE = "_handedness"
_BESIDE_BOXES = ("keypoints", "obb", "iscrowd")


def object_tensors(
    objects: Objects, columns: BoxColumns, size: np.ndarray, first_class: int, with_crowds: bool
) -> dict[str, Any]:
    """A crowd is no object to learn, but an evaluation must know where it is."""
    objects = objects if with_crowds else objects[~objects.is_crowd]
    width, height = size.tolist()
    corners = torch.tensor(objects.boxes, dtype=torch.float32)
    target = {
        "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width)),
        "labels": torch.tensor(objects.categories + first_class),
    }
    if columns.has_any_outline:
        masks = np.zeros((len(objects), height, width), np.uint8)
        for index in range(len(objects)):
            masks[index] = instance_mask(objects, index, size)
        target["masks"] = tv_tensors.Mask(masks)
    if columns.keypoint_counts:
        target["keypoints"] = torch.tensor(keypoint_array(objects, columns), dtype=torch.float32)
    if columns.obb:
        level = objects.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
        oriented = [box if own is None else own for own, box in zip(objects.obb, level, strict=True)]
        target["obb"] = torch.tensor(np.reshape(oriented, (-1, 4, 2)), dtype=torch.float32)
    if columns.crowd and with_crowds:
        target["iscrowd"] = torch.tensor(objects.is_crowd, dtype=torch.int64)
    return target


def transformed(transform: Callable[..., Any], image: Any, target: dict[str, Any], flip_order: Sequence[int]) -> Any:
    """Calls a transform so that keypoints follow it too.

    The models take x, y and visibility in one tensor, which v2 transforms would pass by. They move `KeyPoints`, but
    neither exchange left and right in a mirror, nor drop a pose whose box `SanitizeBoundingBoxes` drops.
    """
    if not target.keys() & _BESIDE_BOXES:
        return transform(image, target)
    canvas, pose = target["boxes"].canvas_size, target.get("keypoints")
    given = target | {"labels": _FollowedLabels.of(target["labels"], torch.arange(len(target["labels"])))}
    for name in target.keys() & {"keypoints", "obb"}:
        given[name] = tv_tensors.KeyPoints(target[name][..., :2].contiguous(), canvas_size=canvas)
    if pose is not None:
        triangle = torch.tensor([[0.4, 0.4], [0.6, 0.4], [0.4, 0.6]]) * torch.tensor(canvas[::-1])
        given[_PROBE] = tv_tensors.KeyPoints(triangle, canvas_size=canvas)
    image, result = transform(image, given)

    labels, triangle = result["labels"], result.pop(_PROBE, None)
    places = getattr(labels, "places", given["labels"].places)
    if len(places) != len(labels):
        raise DataError("The transform removed objects in a way that can't be followed. Index `labels` as `boxes`.")
    result["labels"] = labels.as_subclass(torch.Tensor)
    for name in result.keys() & _BESIDE_BOXES:
        values = result[name].as_subclass(torch.Tensor)
        result[name] = values if len(values) == len(places) else values[places]
    if pose is not None and "keypoints" in result:
        points, limits = result["keypoints"], torch.tensor(getattr(result["boxes"], "canvas_size", canvas)[::-1])
        # torchvision mirrors a point about the pixels' centres, so one on the edge lands a pixel outside.
        is_inside = ((points >= -1) & (points <= limits + 1)).all(dim=-1, keepdim=True)
        visibility = pose[places, :, 2:] * is_inside
        points = torch.cat([points.clamp(min=0).minimum(limits) * (visibility > 0), visibility], dim=-1)
        if triangle is not None and torch.det(triangle[1:] - triangle[0]) < 0 and len(flip_order) == points.shape[1]:
            points = points[:, list(flip_order)]
        result["keypoints"] = points
    return image, result


class _FollowedLabels(torch.Tensor):
    """Labels that remember which objects are left after a transform has indexed them."""

    places: torch.Tensor

    @classmethod
    def of(cls, labels: torch.Tensor, places: torch.Tensor) -> "_FollowedLabels":
        followed = labels.as_subclass(cls)
        followed.places = places
        return followed

    def __getitem__(self, which: Any) -> "_FollowedLabels":
        return self.of(self.as_subclass(torch.Tensor)[which], self.places[which])
