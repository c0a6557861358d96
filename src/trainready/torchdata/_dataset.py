"""The map-style dataset."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset, get_worker_info

from trainready._settings.annotations import AnnotationSettings
from trainready._settings.source import SourceSettings
from trainready._sources.rows.index import Source, open_rows, stopping_with_keywords
from trainready.torchdata._labels import served_positions, with_class_map

# In a worker, glibc's heap fills with holes that are just too small for the next sample: two batches' worth within a
# few thousand images. Handing them back now and then keeps the worker at the size that it started with.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", None)
_TRIM_EVERY = 128


class ParquetImageDataset(Dataset[tuple[Any, Any]]):
    """One split as `(image, label)` pairs, any of which costs one read.

    Args:
        data: results/clean, or anything that the workflow accepts.
        split: The split's name.
        transform: Applied to each image, which is an upright RGB PIL image.
        skip: Positions in the split to leave out, such as those of unreadable images.
        annotations: Give `(image, target)` pairs, where `target` is a dict of the image's `label` and of whichever
            of `boxes` with their `labels`, `masks`, `keypoints`, `obb`, `iscrowd`, `mask`, `tags` and `captions` the
            data has. Boxes and masks are torchvision's `tv_tensors`, and `transform` is called with both the image
            and the target. Images whose annotations are unknown, or in train are broken, are left out.
        first_class: The id of the objects' first class. 1 keeps 0 for the background, as torchvision's detectors do.
        with_unlabelled: Also give the images that have no label, as -1. By default they are left out, with a warning,
            unless no image has one or `annotations` are asked for.
        fold: With data that has folds, the split `validation` is this fold of train, and `train` is the other folds.
        **source: The workflow's settings for reading the data, such as `label_column` or `subset`.
    """

    def __init__(
        self,
        data: Source,
        split: str = "train",
        transform: Callable[..., Any] | None = None,
        *,
        skip: Sequence[int] | np.ndarray = (),
        annotations: bool = False,
        first_class: int = 1,
        with_unlabelled: bool | None = None,
        fold: int | None = None,
        **source: Any,
    ) -> None:
        of_annotations = {name: source.pop(name) for name in AnnotationSettings.model_fields if name in source}
        settings = AnnotationSettings(**of_annotations)
        self._rows = with_class_map(open_rows(data, split, skip, fold, **source), settings.class_map, annotations)
        served = served_positions(
            self._rows, annotations if annotations and with_unlabelled is None else with_unlabelled
        )
        if len(served) < len(self._rows):
            self._rows = self._rows.subset(served)
        self._annotations = None
        if annotations:
            # torchvision takes seconds to import.
            from trainready.torchdata._annotations import RowAnnotations

            with stopping_with_keywords():
                self._annotations = RowAnnotations(self._rows, SourceSettings(**source), settings, first_class)
            if len(untrainable := self._annotations.untrainable):
                self._rows = self._rows.subset(np.delete(np.arange(len(self._rows)), untrainable))
                self._annotations.leave_out(untrainable)
        self.transform = transform
        self._reads = 0

    @property
    def classes(self) -> list[str]:
        """Class names by id, the same in every split."""
        return self._rows.classes

    @property
    def object_classes(self) -> list[str]:
        """The names of the boxes' classes by id, with `annotations`."""
        return self._annotations.object_classes if self._annotations else []

    @property
    def targets(self) -> np.ndarray:
        """Every image's label, as for a weighted sampler."""
        return self._rows.labels

    def id(self, index: int) -> str:
        """`<file>#<row>` of an image, relative to `data`."""
        return self._rows.id(index)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"{position} is out of range for {len(self):,} images")
        self._reads += 1
        if self._reads % _TRIM_EVERY == 0 and _trim_heap and get_worker_info():
            _trim_heap(ctypes.c_size_t(0))
        image = Image.fromarray(self._rows.pixels(position))
        label = int(self._rows.labels[position])
        if self._annotations is None:
            return image if self.transform is None else self.transform(image), label
        target = {"label": label, **self._annotations.target(position, self._rows.read(position))}
        return (
            (image, target) if self.transform is None else self._annotations.transformed(self.transform, image, target)
        )

    def __repr__(self) -> str:
        return f"ParquetImageDataset({self._rows.source!r}, split={self._rows.split!r}): {len(self):,} images"
