"""The map-style dataset."""

import ctypes
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset, get_worker_info

from trainready._sources.rows.index import RowIndex, open_rows

# In a worker, glibc's heap fills with holes that are just too small for the next sample: two batches' worth within a
# few thousand images. Handing them back now and then keeps the worker at the size that it started with.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", None)
_TRIM_EVERY = 128


class ParquetImageDataset(Dataset[tuple[Any, int]]):
    """One split as `(image, label)` pairs, any of which costs one read. The label is -1 where there is none.

    Args:
        data: results/clean, or anything that the workflow accepts.
        split: The split's name.
        transform: Applied to each image, which is an upright RGB PIL image.
        skip: Positions in the split to leave out, such as those of unreadable images.
        **source: The workflow's settings for reading the data, such as `label_column` or `subset`.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | RowIndex,
        split: str = "train",
        transform: Callable[[Image.Image], Any] | None = None,
        *,
        skip: Sequence[int] | np.ndarray = (),
        **source: Any,
    ) -> None:
        self._rows = open_rows(data, split, skip, **source)
        self.transform = transform
        self._reads = 0

    @property
    def classes(self) -> list[str]:
        """Class names by id, the same in every split."""
        return self._rows.classes

    @property
    def targets(self) -> np.ndarray:
        """Every image's label, as for a weighted sampler."""
        return self._rows.labels

    def id(self, index: int) -> str:
        """`<file>#<row>` of an image, relative to `data`."""
        return self._rows.id(index)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"{position} is out of range for {len(self):,} images")
        self._reads += 1
        if self._reads % _TRIM_EVERY == 0 and _trim_heap and get_worker_info():
            _trim_heap(ctypes.c_size_t(0))
        image = Image.fromarray(self._rows.pixels(position))
        return image if self.transform is None else self.transform(image), int(self._rows.labels[position])

    def __repr__(self) -> str:
        return f"ParquetImageDataset({self._rows.source!r}, split={self._rows.split!r}): {len(self):,} images"
