"""Fills batches on a pool of threads, a few batches ahead of their consumer."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from trainready._system.recycler import Recycler

Fill = Callable[[np.ndarray, np.ndarray], None]
"""Writes the images at some positions into an NCHW array."""


def fill_batches(
    fill: Fill, order: np.ndarray, batch_size: int, size: int, threads: int, ahead: int, pin: bool = False
) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
    """Each batch of images, in order, with its positions."""
    recycler = Recycler()

    def empty() -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        for start in range(0, len(order), batch_size):
            positions = order[start : start + batch_size]
            shape = (len(positions), 3, size, size)
            # PyTorch recycles pinned memory itself.
            if pin:
                yield torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True), positions
            else:
                yield recycler.empty(shape, torch.uint8), positions

    if not threads:
        for images, positions in empty():
            fill(positions, images.numpy())
            yield images, positions
        return

    pending: deque[tuple[torch.Tensor, np.ndarray, list[Future[None]]]] = deque()

    def finished() -> tuple[torch.Tensor, np.ndarray]:
        images, positions, slices = pending.popleft()
        for each in slices:
            each.result()
        return images, positions

    pool, is_exiting = ThreadPoolExecutor(threads, "ImageLoader"), sys.is_finalizing
    try:
        for images, positions in empty():
            # All threads share each batch, so memory does not grow with their number, and the first comes soon.
            step, array = -(-len(positions) // threads), images.numpy()
            starts = range(0, len(positions), step)
            slices = [pool.submit(fill, positions[at : at + step], array[at : at + step]) for at in starts]
            pending.append((images, positions, slices))
            if len(pending) > ahead:
                yield finished()
        while pending:
            yield finished()
    finally:
        # A pass that is still open at exit is closed after the pool's module, and perhaps this one, has been cleared.
        if not is_exiting():
            pool.shutdown(wait=False, cancel_futures=True)
