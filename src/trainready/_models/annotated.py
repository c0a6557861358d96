"""Images with their boxes or their mask, as squares of one size. So a batch's memory is known beforehand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torchvision.transforms.v2 import functional

from trainready._models.spec import Task
from trainready._models.tasks import IGNORED, check_range
from trainready._sources.rows.index import RowIndex
from trainready.torchdata import ParquetImageDataset

_GREY = 114
_SCALES = 0.6, 1.4
_LEAST_VISIBLE = 0.25


@dataclass(frozen=True)
class Square:
    """Scales an image's longer side to `size`, and pads it. With `augments`, it scales, crops and flips at random."""

    size: int
    is_training: bool
    augments: bool
    mask_values: Sequence[int] = ()

    def __call__(self, image: Any, target: Mapping[str, Any]) -> tuple[torch.Tensor, Any]:
        pixels, size = functional.to_image(image), self.size
        check_range(pixels)
        # A float just outside 0 to 1 would wrap around.
        pixels = functional.to_dtype(pixels.clamp(0, 1) if pixels.is_floating_point() else pixels, torch.uint8, True)
        zoom, down, across, flip = torch.rand(4).tolist() if self.augments else (0.5, 0, 0, 1)
        scale = size / max(pixels.shape[1:]) * (_SCALES[0] + zoom * (_SCALES[1] - _SCALES[0]))
        height, width = (max(round(side * scale), 1) for side in pixels.shape[1:])
        top, left = int(down * max(height - size, 0)), int(across * max(width - size, 0))

        def placed(scaled: torch.Tensor, fill: int) -> torch.Tensor:
            square = torch.full((*scaled.shape[:-2], size, size), fill, dtype=scaled.dtype)
            square[..., : height - top, : width - left] = scaled[..., top : top + size, left : left + size]
            return square.flip(-1) if flip < 0.5 else square

        square = placed(functional.resize(pixels.as_subclass(torch.Tensor), [height, width]), _GREY)
        if "mask" in target:
            return square, placed(self._class_ids(target["mask"].numpy(), height, width), IGNORED)
        factors = torch.tensor([width / pixels.shape[2], height / pixels.shape[1]] * 2)
        whole = target["boxes"].as_subclass(torch.Tensor) * factors - torch.tensor([left, top] * 2)
        if flip < 0.5:
            whole = torch.stack([size - whole[:, 2], whole[:, 1], size - whole[:, 0], whole[:, 3]], dim=1)
        boxes = whole.clamp(0, size)
        objects = {"boxes": boxes, **{key: target[key] for key in target.keys() & {"labels", "iscrowd"}}}
        if not self.is_training:
            return square, objects
        sides = boxes[:, 2:] - boxes[:, :2]
        is_shown = (sides >= 1).all(1) & (sides.prod(1) >= _LEAST_VISIBLE * (whole[:, 2:] - whole[:, :2]).prod(1))
        return square, {key: values[is_shown] for key, values in objects.items()}

    def _class_ids(self, mask: np.ndarray, height: int, width: int) -> torch.Tensor:
        """Scaled by the nearest neighbour."""
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip((height, width), mask.shape, strict=True)
        )
        scaled, values = mask[rows][:, columns], np.array(self.mask_values)
        order = values.argsort()
        ids = order[np.searchsorted(values, scaled, sorter=order).clip(max=len(values) - 1)]
        return torch.from_numpy(np.where(values[ids] == scaled, ids, IGNORED).astype(np.int16))


class AnnotatedImages(ParquetImageDataset):
    """Those images that have the task's kind of annotation. A user's `transform` comes before `square`."""

    def __init__(
        self,
        data: Any,
        split: str,
        task: Task,
        transform: Callable[..., Any] | None,
        square: Square,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(
            data, split, transform, annotations=True, first_class=0, **{**options, "with_unlabelled": True}
        )
        assert self._annotations is not None
        self._annotations.restrict_to("boxes" if task == "detection" else "masks", with_crowds=not square.is_training)
        if len(lacking := self._annotations.untrainable):
            self._rows = self._rows.subset(np.delete(np.arange(len(self._rows)), lacking))
            self._annotations.leave_out(lacking)
        self._square = square

    @property
    def rows(self) -> RowIndex:
        return self._rows

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._square(*super().__getitem__(index))
