"""The stopwatch against simulated loaders, on a simulated clock."""

import ctypes
import mmap
import os
import signal
import time
from functools import partial

import numpy as np
import pytest
import torch
from builders import picture
from PIL import Image

from trainready import TrainreadyError
from trainready._stages.batching import from_disk
from trainready._stages.batching.from_disk import PRELOAD_BYTES, Subject, check_batch, check_pixels, time_from_disk
from trainready._stages.batching.isolation import Stopped, run_isolated
from trainready._stages.batching.result import LoaderTiming
from trainready._stages.batching.stopwatch import Queue, Stream, time_in_turns, time_stream
from trainready._stages.memory.result import LoaderSetting


class Workers:
    """Each worker takes a second for a batch of 10, and stays at most `depth` batches ahead."""

    def __init__(self, batches, workers, depth, start_seconds=0.0):
        self.batches, self.workers, self.depth, self.start_seconds = batches, workers, depth, start_seconds
        self.now = 0.0

    def __iter__(self):
        self.now += self.start_seconds
        free_at, ready = [self.now] * self.workers, []

        def order():
            worker = len(ready) % self.workers
            free_at[worker] = max(free_at[worker], self.now) + 1
            ready.append(free_at[worker])

        for _ in range(self.depth):
            order()
        for number in range(self.batches):
            self.now = max(self.now, ready[number]) + 1e-6
            order()
            yield 10

    def stream(self, **options):
        return Stream(self, self.batches, lambda batch: batch, clock=lambda: self.now, **options)


@pytest.mark.parametrize("seconds", [0.1, 100])
def test_batches_that_were_queued_before_the_timing_do_not_raise_the_rate(seconds):
    loader = Workers(10_000, workers=4, depth=16)
    stream = loader.stream()
    stream.draw()
    loader.now += 1000
    rate = time_stream(stream, seconds, Queue(depth=16, burst=4))
    assert rate.repeats >= 3
    assert rate.median == pytest.approx(40, rel=0.01)


@pytest.mark.parametrize("batches", [1, 3])
def test_a_short_epoch_is_timed_whole_with_the_cost_of_starting_it(batches):
    stream = Workers(batches, workers=4, depth=8, start_seconds=1).stream()
    rate = time_stream(stream, 0.1, Queue(depth=8, burst=4))
    assert (rate.low, rate.high) == pytest.approx((batches * 5, batches * 5), rel=0.01)


def test_a_machine_that_slows_down_hits_loaders_in_turns_alike():
    now = [0.0]

    def stream(seconds):
        def consume(batch):
            now[0] += seconds * (1 + now[0] / 30)
            return batch

        return Stream([10] * 10**6, 10**6, consume, clock=lambda: now[0]), Queue(2)

    slower, faster = time_in_turns([stream(0.012), stream(0.01)], 60, clock=lambda: now[0])
    assert slower[0].median > 1.5 * faster[-1].median
    ratios = [one.median / other.median for one, other in zip(faster, slower, strict=True)]
    assert np.median(ratios) == pytest.approx(1.2, rel=0.03)


def test_the_time_spent_evicting_is_left_out():
    loader = Workers(2, workers=1, depth=1)

    def evict():
        loader.now += 50

    assert time_stream(loader.stream(before_epoch=evict), 30, Queue(1)).median == pytest.approx(10, rel=0.01)


def test_work_that_is_still_queued_on_the_device_is_counted():
    device = {"now": 0.0, "queued": 0.0}

    def launch(batch):
        device["now"] += 0.01
        device["queued"] += 0.99
        return batch

    def synchronize():
        device.update(now=device["now"] + device["queued"], queued=0.0)

    stream = Stream([10] * 5, 5, launch, synchronize=synchronize, clock=lambda: device["now"])
    assert time_stream(stream, 1, Queue()).median == pytest.approx(10)


@pytest.mark.parametrize("batches", [2, 4])
def test_an_epoch_of_the_wrong_length_is_refused(batches):
    with pytest.raises(ValueError, match="did not have the 3 batches"):
        time_stream(Stream([1] * batches, 3, lambda batch: batch), 0.01, Queue())


def test_the_warm_pass_over_large_data_reads_only_what_the_cold_pass_read():
    passes = []

    def make():
        passes.append(0)
        while True:
            passes[-1] += 1
            time.sleep(0.002 if len(passes) == 1 else 0)
            yield np.zeros((2, 4), np.uint8), np.zeros(2)

    subject = Subject(make, 10**9, 2, Queue(), [], PRELOAD_BYTES + 1)
    timing = time_from_disk(LoaderTiming(setting=LoaderSetting(batch_size=2)), subject, 0.2, lambda batch: None)
    assert timing.warm and timing.batch_bytes == 8
    assert passes[1] <= passes[0] + 1


@pytest.mark.skipif(not from_disk.CAN_EVICT, reason="this system has no posix_fadvise")
def test_eviction_empties_the_page_cache_of_a_file_that_is_mapped(tmp_path):
    path = tmp_path / "pixels"
    path.write_bytes(b"\7" * 64 * mmap.PAGESIZE)
    from_disk.flush([path])
    mapped = np.memmap(path, np.uint8, "r")

    def resident():
        pages = (ctypes.c_ubyte * 64)()
        ctypes.CDLL(None).mincore(ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(mapped.size), pages)
        return sum(page & 1 for page in pages)

    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if resident():
        pytest.skip("the temporary folder is held in memory")
    assert mapped.max() == 7 and resident() == 64
    from_disk.evict([path])
    assert resident() == 0
    assert mapped.min() == 7


@pytest.mark.parametrize(
    ("images", "labels", "words"),
    [
        (np.zeros((2, 3, 4, 5)), [0, 1], "images of"),
        (np.full((2, 3, 4, 4), np.nan), [0, 1], "not finite"),
        (np.zeros((2, 3, 4, 4)), [0, 7], "labels that the split does not"),
    ],
)
def test_a_wrong_batch_is_refused(images, labels, words):
    with pytest.raises(ValueError, match=words):
        check_batch((images, labels), (2, 3, 4, 4), np.arange(2))


def test_pixels_and_labels_are_held_to_the_originals():
    original = picture(1, (48, 48))
    right = np.asarray(original.resize((24, 24), Image.Resampling.BICUBIC))[None]
    check_pixels(right, np.array([3]), [(original, 3)])
    with pytest.raises(ValueError, match="pixels differ"):
        check_pixels(right[..., ::-1], np.array([3]), [(original, 3)])
    with pytest.raises(ValueError, match="label 2 in place of 3"):
        check_pixels(right, np.array([2]), [(original, 3)])


@pytest.mark.parametrize(
    ("work", "status", "words"),
    [
        (partial(signal.raise_signal, signal.SIGKILL), "out_of_memory", "killed"),
        (partial(torch.empty, 2**60, dtype=torch.uint8), "out_of_memory", "out of memory"),
        (partial(int, "x"), "failed", "ValueError"),
        (partial(os._exit, 3), "failed", "code 3"),
    ],
)
def test_a_measurement_fails_alone_and_says_how(work, status, words):
    with pytest.raises(Stopped) as stopped:
        run_isolated(work, 1)
    assert stopped.value.status == status and words in stopped.value.reason


def test_a_measurement_that_hangs_is_ended():
    with pytest.raises(Stopped) as stopped:
        run_isolated(partial(time.sleep, 600), 0, grace=0.1)
    assert stopped.value.status == "out_of_time"


def test_an_error_that_the_user_can_fix_passes_through_isolation():
    from trainready._system.user_code import load_function

    with pytest.raises(TrainreadyError, match="no_such_module"):
        run_isolated(partial(load_function, "no_such_module:f", "transform"), 1)
