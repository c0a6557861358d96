"""Times a stream of batches: warm-up, then repeats. It knows no framework."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from trainready._stages.batching.result import Rate

Batch = TypeVar("Batch")

_REPEATS = 5
_FEWEST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 3, 6, 12


class Stream(Generic[Batch]):
    """Draws a loader's batches epoch after epoch, and hands each to `consume`, which returns its number of images.

    Its clock runs through the change of epoch, which training pays for too, but not through `before_epoch`.
    """

    def __init__(
        self,
        loader: Iterable[Batch],
        batches_per_epoch: int,
        consume: Callable[[Batch], int],
        before_epoch: Callable[[], None] = lambda: None,
        synchronize: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.batches_per_epoch = batches_per_epoch
        self.batches = 0
        self.images = 0
        self._loader = loader
        self._consume = consume
        self._before_epoch = before_epoch
        self._synchronize = synchronize
        self._clock = clock
        self._paused = 0.0
        self._iterator: Iterator[Batch] = iter(())

    @property
    def is_between_epochs(self) -> bool:
        return self.batches % self.batches_per_epoch == 0

    def now(self) -> float:
        return self._clock() - self._paused

    def settle(self) -> float:
        """The time at which the device has done all that it was given."""
        self._synchronize()
        return self.now()

    def draw(self) -> Batch:
        if self.is_between_epochs:
            started = self._clock()
            self._before_epoch()
            self._paused += self._clock() - started
            self._iterator = iter(self._loader)
        batch = next(self._iterator, None)
        self.batches += 1
        if batch is None or (self.is_between_epochs and next(self._iterator, None) is not None):
            raise ValueError(f"an epoch did not have the {self.batches_per_epoch:,} batches that were expected")
        self.images += self._consume(batch)
        return batch


@dataclass(frozen=True)
class Queue:
    """How a loader works ahead."""

    depth: int = 0
    """The batches that can be ready, or in the making, before they are asked for."""
    burst: int = 1
    """The batches that arrive together, as they do from a DataLoader's workers."""


def time_stream(
    stream: Stream[Batch],
    seconds: float,
    queue: Queue,
    most_batches: int | None = None,
    fewest_repeats: int = 3,
    most_repeats: int = _REPEATS,
) -> Rate:
    """Take about `seconds`, or longer where that is too short to drain the queue and repeat.

    `most_batches` cuts the repeats short so that, if it can, the stream ends within that many batches.
    """
    window = seconds / (most_repeats + 1)
    share = None if most_batches is None else most_batches // (most_repeats + 1)
    started, drawn = stream.settle(), stream.batches

    def run(least_batches: int, is_aligned: Callable[[int], bool]) -> tuple[int, float]:
        start, first, images = stream.settle(), stream.batches, stream.images
        while True:
            stream.draw()
            count = stream.batches - first
            is_long_enough = stream.now() - start >= window or (share is not None and count >= share)
            if count >= least_batches and is_long_enough and is_aligned(count):
                return stream.images - images, stream.settle() - start

    # In a short epoch the queue fills and drains all the time, so only whole epochs are alike.
    by_epoch = stream.batches_per_epoch <= 2 * queue.depth
    if not (by_epoch and drawn):
        # Batches that were made before the clock started would be credited with no time.
        run(queue.depth, lambda count: True)
        by_epoch |= (stream.now() - started) / (stream.batches - drawn) * stream.batches_per_epoch <= window
    while by_epoch and not stream.is_between_epochs:
        stream.draw()
    repeats: list[tuple[int, float]] = []
    while len(repeats) < fewest_repeats or (len(repeats) < most_repeats and stream.now() - started < seconds):
        if by_epoch:
            repeats.append(run(1, lambda count: stream.is_between_epochs))
        else:
            repeats.append(run(queue.depth, lambda count: count % queue.burst == 0))
    return Rate.of([images / elapsed for images, elapsed in repeats], sum(images for images, _ in repeats))


def time_in_turns(
    loaders: Sequence[tuple[Stream[Batch], Queue]], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> list[list[Rate]]:
    """Each loader's rate in each round. Every other round runs backwards, so that none always follows another."""
    turn, deadline = seconds / len(loaders) / _USUAL_ROUNDS, clock() + seconds
    rates: list[list[Rate]] = [[] for _ in loaders]
    for number in range(_MOST_ROUNDS):
        if number >= _FEWEST_ROUNDS and clock() > deadline:
            break
        for (stream, queue), own in list(zip(loaders, rates, strict=True))[:: -1 if number % 2 else 1]:
            own.append(time_stream(stream, turn, queue, fewest_repeats=1, most_repeats=1))
    return rates
