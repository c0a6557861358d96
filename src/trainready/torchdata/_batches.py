"""Fills batches on a pool of threads, a few batches ahead of their consumer, and moves them to the device."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch

from trainready._system.recycler import Recycler

Batch = tuple[torch.Tensor, torch.Tensor]
Fill = Callable[[np.ndarray, np.ndarray], None]
"""Writes the images of some visits into an NCHW array."""


def fill_batches(
    fill: Fill, batches: Iterable[np.ndarray], size: int, threads: int, ahead: int, pin: bool = False
) -> Iterator[torch.Tensor]:
    """The images of each batch of visits, in order."""
    recycler, process, is_exiting = Recycler(), os.getpid(), sys.is_finalizing
    pool = ThreadPoolExecutor(max(threads, 1), "ImageLoader")

    def start(visits: np.ndarray) -> tuple[np.ndarray, torch.Tensor, list[Future[None]]]:
        shape = (len(visits), 3, size, size)
        if pin:
            # PyTorch recycles pinned memory itself.
            images = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True)
        else:
            images = recycler.empty(shape, torch.uint8)
        if not threads:
            fill(visits, images.numpy())
            return visits, images, []
        # All threads share each batch, so memory does not grow with their number, and the first comes soon.
        step, array = -(-len(visits) // threads), images.numpy()
        starts = range(0, len(visits), step)
        return visits, images, [pool.submit(fill, visits[at : at + step], array[at : at + step]) for at in starts]

    unstarted = iter(batches)
    try:
        pending = deque(map(start, islice(unstarted, ahead if threads else 0)))
        while True:
            if process != os.getpid():
                # A forked child has none of the threads: neither ours, nor those that PyTorch's kernels would wait for.
                torch.set_num_threads(1)
                pool, process = ThreadPoolExecutor(max(threads, 1), "ImageLoader"), os.getpid()
                pending = deque(start(visits) for visits, _, _ in pending)
            pending.extend(map(start, islice(unstarted, 1)))
            if not pending:
                return
            for each in pending[0][2]:
                each.result()
            yield pending.popleft()[1]
    finally:
        # A pass that is still open at exit is closed after the pool's module, and perhaps this one, has been cleared.
        if not is_exiting() and process == os.getpid():
            pool.shutdown(wait=False, cancel_futures=True)


def to_device(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    if device.type == "cuda":
        return _overlapped(batches, device)
    # These copies block: on MPS, one that does not could read a batch whose memory is already in use again.
    return ((images.to(device), labels.to(device)) for images, labels in batches)


def _overlapped(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Copy each batch on a stream of its own, while the one before it is in use."""
    stream = torch.cuda.Stream(device)
    waiting: tuple[Batch, torch.cuda.Event] | None = None
    for images, labels in batches:
        with torch.cuda.stream(stream):
            moved = images.to(device, non_blocking=True), labels.pin_memory().to(device, non_blocking=True)
            copied = stream.record_event()
        if waiting:
            yield _handed_over(*waiting, device)
        waiting = moved, copied
    if waiting:
        yield _handed_over(*waiting, device)


def _handed_over(batch: Batch, copied: torch.cuda.Event, device: torch.device) -> Batch:
    current = torch.cuda.current_stream(device)
    current.wait_event(copied)
    for tensor in batch:
        # Or the allocator could give its memory to the next copy while a kernel still reads it.
        tensor.record_stream(current)
    return batch
