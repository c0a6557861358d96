"""Times batching from a sample of the user's images that is held on the device."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from trainready._engine.job import Job
from trainready._sources.rows.index import RowIndex
from trainready._stages.batching.isolation import stopped_by
from trainready._stages.batching.result import DeviceResult, DeviceTiming, Strategy
from trainready._stages.batching.stopwatch import Queue, Stream, time_stream
from trainready._stages.batching.sweep import Case, Sweep, job_cores, stage_budget
from trainready._stages.convert.training_data import training_data
from trainready._stages.memory.model_memory import job_device
from trainready._stages.memory.task import training_spec
from trainready._system.device import is_out_of_memory, synchronize
from trainready._system.machine import usable_memory
from trainready.batching import TensorLoader, add_distractors, batching
from trainready.torchdata import ImageLoader

_MOST_BYTES = 256 * 2**20
_LOADERS: tuple[Strategy, ...] = ("dataloader", "batching", "tensor_loader", "tensor_loader_view")
_COPIES: tuple[Strategy, ...] = ("pageable_copy", "pinned_copy")
_CHECKED_BATCHES = 2
_DISTRACTORS = 9


def run(job: Job) -> DeviceResult:
    settings, spec = job.settings, training_spec(job)
    device, note, unusable = job_device(job)
    if note:
        job.say(note.replace("this was", "batching and the model are"))
    data = training_data(job)
    rows = RowIndex(data.dataset, data.split, data.indices, cache=job.scratch)
    budget = stage_budget(job, len(rows))
    room = min(_MOST_BYTES, (torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else usable_memory()) // 16)
    batch_size, size = min(spec.batch_size, len(rows)), spec.image_size
    while size > 1 and batch_size * (_DISTRACTORS + 1) * 3 * size**2 > room:
        size //= 2
    loader = ImageLoader(rows, "", batch_size, size, True, settings.seed, job_cores(job), with_unlabelled=True)
    images = _sample(loader, room, budget / 3).to(device)

    def measure(blank: DeviceTiming, seconds: float) -> DeviceTiming:
        try:
            return blank.model_copy(
                update={"rate": time_stream(checked_stream(blank, images, batch_size), seconds, Queue())}
            )
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return stopped_by(error).recorded_in(blank)

    blanks = strategies(device, _DISTRACTORS)
    suffix = f"b{batch_size}-{size}px-{device.type}-seed{settings.seed}"
    cases = [Case(f"{blank.strategy}-d{blank.n_distractors}-{suffix}", blank, True) for blank in blanks]
    with Sweep(job, budget * 2 / 3, len(cases)) as sweep:
        timings = sweep.take(cases, measure)
    return DeviceResult(
        findings=list(unusable),
        provisional=bool(unusable),
        device=device.type,
        device_note=note,
        images=len(images),
        image_size=size,
        batch_size=batch_size,
        timings=timings,
    )


def _sample(loader: ImageLoader, most_bytes: int, seconds: float) -> torch.Tensor:
    deadline, batches = time.monotonic() + seconds, []
    for images, _ in loader:
        batches.append(images)
        if time.monotonic() > deadline or (len(batches) + 1) * images.nbytes > most_bytes:
            break
    return torch.cat(batches)


def strategies(device: torch.device, n_distractors: int) -> list[DeviceTiming]:
    """What is timed on this device, without figures."""
    return [
        DeviceTiming(strategy=strategy, n_distractors=count)
        for count in sorted({0, n_distractors})
        for strategy in _LOADERS + (_COPIES if device.type == "cuda" and not count else ())
    ]


def checked_stream(blank: DeviceTiming, images: torch.Tensor, batch_size: int) -> Stream[Any]:
    """A strategy's batches of these images. Raises ValueError if the first are wrong."""
    # With positions for labels, every batch says which images it should hold.
    positions = torch.arange(len(images), device=images.device)
    loader = _loader(blank, images, positions, batch_size)
    offsets = torch.arange(blank.n_distractors + 1, device=images.device)
    for batch, labels in islice(loader, _CHECKED_BATCHES):
        expected = images[(labels[:, None] + offsets) % len(images)] if blank.n_distractors else images[labels]
        if not torch.equal(batch, expected):
            raise ValueError(f"{blank.strategy} gave a batch that is not the images of its labels.")
    return Stream(loader, -(-len(images) // batch_size), _read, synchronize=partial(synchronize, images.device))


def _read(batch: tuple[torch.Tensor, torch.Tensor]) -> int:
    batch[0].amax()
    return len(batch[0])


def _loader(blank: DeviceTiming, images: torch.Tensor, labels: torch.Tensor, batch_size: int) -> Iterable[Any]:
    if blank.strategy in _COPIES:
        return _Copies(images, labels, batch_size, blank.strategy == "pinned_copy")
    if blank.strategy in ("tensor_loader", "tensor_loader_view"):
        shuffle = blank.strategy == "tensor_loader"
        return TensorLoader(images, labels, batch_size, shuffle, n_distractors=blank.n_distractors)
    plain = TensorDataset(images, labels)
    dataset = add_distractors(plain, blank.n_distractors) if blank.n_distractors else plain
    if blank.strategy == "dataloader":
        return DataLoader(dataset, batch_size, shuffle=True)
    return _Stacked(dataset, len(images), batch_size)


class _Stacked:
    def __init__(self, dataset: Dataset[Any], length: int, batch_size: int) -> None:
        self._dataset, self._length, self._batch_size = dataset, length, batch_size

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        return batching((self._dataset[row] for row in torch.randperm(self._length).tolist()), self._batch_size)


class _Copies:
    """Ready batches that go from RAM to a CUDA GPU."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor, batch_size: int, is_pinned: bool) -> None:
        self._views = TensorLoader(images.cpu().pin_memory() if is_pinned else images.cpu(), labels, batch_size)
        self._device = images.device

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        overlaps = self._device.type == "cuda"
        return ((images.to(self._device, non_blocking=overlaps), labels) for images, labels in self._views)
