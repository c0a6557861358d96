"""Batches from tensors that already sit on a device."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import index as as_integer

import torch
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset

from trainready._errors import whole_number
from trainready._system.recycler import Recycler

__all__ = ["TensorLoader", "add_distractors", "batching"]

_LARGE_BATCH_BYTES = 4 * 2**20
_LABEL_BLOCK_BYTES = 2**20


def batching(
    iterable: Iterable[Sequence[Tensor]], batch_size: int, drop_last: bool = False
) -> Iterator[tuple[Tensor, ...]]:
    """Stack an iterable of tensor tuples into tuples of batches, lazily and in order.

    Raises:
        ValueError: An element differs in shape from the first of its batch. The message names it.
    """
    return _stacked_batches(iter(iterable), whole_number("batch_size", batch_size, 1), drop_last)


def add_distractors(dataset: TensorDataset, n_distractors: int) -> Dataset[tuple[Tensor, ...]]:
    """A dataset of the same length whose sample `i` is images `i` to `i + n_distractors`, with label `i`.

    The images are the dataset's first tensor, and wrap past the end. They are not copied: a sample is a
    view of them unless it wraps.
    """
    if not getattr(dataset, "tensors", None):
        raise TypeError(f"add_distractors takes a TensorDataset, not {type(dataset).__name__}.")
    return _WithDistractors(dataset.tensors, whole_number("n_distractors", n_distractors, 0))


class TensorLoader:
    """Yields the batches of a DataLoader over `TensorDataset(images, labels)`, with no work for each sample.

    Unshuffled batches are views of `images` and `labels`, so clone one before changing it in place.
    A shuffled batch overlaps neither them nor any other batch.

    Args:
        images: A tensor with a row for each sample, on any device.
        labels: A tensor of the same length.
        batch_size: Samples in a batch.
        shuffle: Draw a new order for each epoch, on the images' device.
        drop_last: Leave out a last batch that is short.
        n_distractors: Above 0, yield the batches of `add_distractors`: (batch, n_distractors + 1, ...).
        generator: The source of the order; PyTorch's global one by default.
        copy: Copy unshuffled batches too.
    """

    def __init__(
        self,
        images: Tensor,
        labels: Tensor,
        batch_size: int = 32,
        shuffle: bool = False,
        drop_last: bool = False,
        n_distractors: int = 0,
        *,
        generator: torch.Generator | None = None,
        copy: bool = False,
    ) -> None:
        for name, tensor in (("images", images), ("labels", labels)):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} is a {type(tensor).__name__}. Make it a tensor with torch.as_tensor.")
            if tensor.dim() == 0:
                raise ValueError(f"{name} is a scalar, and needs a row for each sample.")
        if len(images) != len(labels):
            raise ValueError(f"There are {len(images):,} images but {len(labels):,} labels. Give one label for each.")
        self.images = images
        self.labels = labels
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.n_distractors = whole_number("n_distractors", n_distractors, 0)
        self._generator = generator
        self._copy = copy

    def __len__(self) -> int:
        full, rest = divmod(len(self.images), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        end = min(len(self) * self.batch_size, len(self.images))
        if end == 0:
            return iter(())
        if self.shuffle or self._copy:
            return self._gathered(self._order()[:end])
        return (self._viewed(start, min(start + self.batch_size, end)) for start in range(0, end, self.batch_size))

    def _order(self) -> Tensor:
        count, device = len(self.images), self.images.device
        if not self.shuffle:
            return torch.arange(count, device=device)
        drawn_on = self._generator.device if self._generator else device
        return torch.randperm(count, generator=self._generator, device=drawn_on).to(device)

    def _viewed(self, start: int, stop: int) -> tuple[Tensor, Tensor]:
        if not self.n_distractors:
            return self.images[start:stop], self.labels[start:stop]
        run = _wrapping_run(self.images, start, stop + self.n_distractors)
        return _windows(run, self.n_distractors + 1), self.labels[start:stop]

    def _gathered(self, order: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        images, width = self.images, self.n_distractors + 1
        is_large = images[0].nbytes * width * self.batch_size >= _LARGE_BATCH_BYTES
        # A GPU's allocator recycles memory by itself.
        recycler = Recycler() if is_large and images.is_cpu and not images.requires_grad else None
        for rows, labels in self._rows_and_labels(order):
            if recycler:
                shape = (len(rows), *([width] if self.n_distractors else []), *images.shape[1:])
                yield _gather_into(recycler.empty(shape, images.dtype), images, rows), labels
            elif self.n_distractors:
                yield _gather_runs(images, rows, width), labels
            else:
                yield images.index_select(0, rows), labels

    def _rows_and_labels(self, order: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        # Class ids are gathered for many batches at once, which large labels such as masks have no room for.
        batches = min(max(_LABEL_BLOCK_BYTES // max(self.labels[0].nbytes * self.batch_size, 1), 1), 256)
        for block in order.split((1 if self.labels.requires_grad else batches) * self.batch_size):
            labels = self.labels.index_select(0, block.to(self.labels.device))
            # Plain `split` shares one version counter, so changing one batch's labels would spoil another's backward.
            yield from zip(block.split(self.batch_size), labels.unsafe_split(self.batch_size), strict=True)


class _WithDistractors(Dataset[tuple[Tensor, ...]]):
    def __init__(self, tensors: Sequence[Tensor], n_distractors: int) -> None:
        self._images, *self._others = tensors
        self._length = len(self._images)
        self._width = n_distractors + 1

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        position = as_integer(index)
        if not -self._length <= position < self._length:
            raise IndexError(f"Index {position} is out of range for a dataset of {self._length:,} samples.")
        position %= self._length
        images = _wrapping_run(self._images, position, position + self._width)
        return images, *(tensor[position] for tensor in self._others)


def _wrapping_run(images: Tensor, start: int, stop: int) -> Tensor:
    """Rows `start` up to `stop`, going on from the first row after the last."""
    if stop <= len(images):
        return images[start:stop]
    return images.index_select(0, torch.arange(start, stop, device=images.device) % len(images))


def _windows(images: Tensor, width: int) -> Tensor:
    """A view of every run of `width` consecutive images."""
    return images.unfold(0, width, 1).movedim(-1, 1)


def _gather_runs(images: Tensor, starts: Tensor, width: int) -> Tensor:
    rows = (starts[:, None] + torch.arange(width, device=images.device)).remainder_(len(images))
    return images.index_select(0, rows.view(-1)).unflatten(0, (len(starts), width))


def _gather_into(batch: Tensor, images: Tensor, starts: Tensor) -> Tensor:
    if batch.dim() == images.dim():
        return torch.index_select(images, 0, starts, out=batch)
    width = batch.shape[1]
    last = len(images) - width
    if last < 0:
        return _gather_runs(images, starts, width)
    # One copy for each run is faster than one for each small image. The few runs that wrap are then fixed.
    torch.index_select(_windows(images, width), 0, starts.clamp(max=last), out=batch)
    for place in (starts > last).nonzero().view(-1).tolist():
        start = int(starts[place])
        torch.cat([images[start:], images[: start - last]], out=batch[place])
    return batch


def _stacked_batches(
    elements: Iterator[Sequence[Tensor]], batch_size: int, drop_last: bool
) -> Iterator[tuple[Tensor, ...]]:
    start = 0
    while (batch := list(islice(elements, batch_size))) and not (drop_last and len(batch) < batch_size):
        # Zipping bare tensors would pass for a tuple of their rows.
        if isinstance(batch[0], Tensor):
            raise TypeError(f"Element {start} is a bare tensor. Give tuples, such as (image,) or (image, label).")
        try:
            stacked = tuple(_stack(column) for column in zip(*batch, strict=True))
        except (RuntimeError, TypeError, ValueError) as error:
            if mismatch := _first_mismatch(batch, start):
                raise ValueError(mismatch) from error
            raise
        yield stacked
        start += len(batch)


def _stack(column: tuple[Tensor, ...]) -> Tensor:
    # Datasets commonly give a label as a plain number.
    return torch.stack(column if isinstance(column[0], Tensor) else [torch.as_tensor(value) for value in column])


def _first_mismatch(batch: list[Sequence[Tensor]], start: int) -> str | None:
    first = [tuple(getattr(value, "shape", ())) for value in batch[0]]
    for position, element in enumerate(batch, start):
        shapes = [tuple(getattr(value, "shape", ())) for value in element]
        if len(shapes) != len(first):
            return f"Element {position} holds {len(shapes)} tensors, but element {start} holds {len(first)}."
        for place, (shape, expected) in enumerate(zip(shapes, first, strict=True)):
            if shape != expected:
                return (
                    f"Element {position} has shape {shape} in its tensor {place}, but element {start} has {expected}. "
                    "Resize, crop or pad them to one shape first."
                )
    return None
