"""Decoding in processes of its own, so that a decoder that crashes or hangs costs one image, within a memory budget."""

import multiprocessing
import os
import queue
import signal
import sys
import threading
import warnings
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np
import psutil

from trainready._errors import TrainreadyError
from trainready._pixels.decode import ALONE, Rendering
from trainready._stages.audit.measures import OUT_OF_MEMORY, WORKER_BYTES, Entry, ScanStatus, examine
from trainready._system.machine import usable_memory
from trainready._system.processes import die_with_parent
from trainready._text.phrases import MIB

# A forked worker starts with its libraries loaded, but only Linux forks safely.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_POLL_SECONDS = 0.25
_NO_IMAGE = -1
_JOB_BYTES = 400 * MIB
"""What a scan holds apart from the images that it is decoding."""
_LARGEST_MMAP_THRESHOLD = 30 * MIB
_start_lock = threading.Lock()


def reuse_freed_memory() -> None:
    """glibc maps each block above a threshold afresh, page fault by page fault, until a larger one is freed."""
    np.empty(_LARGEST_MMAP_THRESHOLD, np.uint8)


class Workers:
    """A fixed number of worker processes, for as many threads to call `examine` on."""

    def __init__(self, count: int, max_pixels: int, timeout: float, rendering: Rendering = ALONE) -> None:
        budget = _Budget(count)
        self._all = [_Worker(max_pixels, rendering, timeout, budget) for _ in range(count)]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._all:
            self._idle.put(worker)

    @property
    def lost(self) -> int:
        return sum(worker.lost for worker in self._all)

    def examine(self, entries: list[Entry]) -> dict[str, Any]:
        worker = self._idle.get()
        try:
            return worker.examine(entries)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._all:
            worker.close()


class _Budget:
    """A share of WORKER_BYTES for each worker. A large image takes several, and the largest take all and run alone."""

    def __init__(self, shares: int) -> None:
        self._shares = shares
        self._free = threading.Semaphore(shares)
        self._turn = threading.Lock()

    def take(self, size: int) -> int:
        """Wait for the shares that cover so many bytes, and give their number. The caller must hold none."""
        shares = min(-(-size // WORKER_BYTES), self._shares)
        with self._turn:
            for _ in range(shares):
                self._free.acquire()
        return shares

    def give_back(self, shares: int) -> None:
        if shares:
            self._free.release(shares)

    def has_room_for(self, size: int) -> bool:
        """Beyond the shares, an image may use what the job's limit allows and the machine has to spare."""
        # A cluster that polls a job's memory sets no cgroup limit.
        granted = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) * MIB or sys.maxsize
        room = min(min(granted, usable_memory()) - _JOB_BYTES, psutil.virtual_memory().available)
        return size <= max(room, self._shares * WORKER_BYTES)


class _Worker:
    def __init__(self, max_pixels: int, rendering: Rendering, timeout: float, budget: _Budget) -> None:
        self._budget = budget
        self._reserved = WORKER_BYTES
        self.lost = 0
        self._max_pixels, self._rendering = max_pixels, rendering
        self._timeout = timeout
        self._is_closed = False
        self._position = _CONTEXT.RawValue("i", _NO_IMAGE)
        self._start()

    def examine(self, entries: list[Entry]) -> dict[str, Any]:
        suspects: set[int] = set()
        while True:
            try:
                return self._attempt(entries)
            except TimeoutError:
                hung = True
            except (EOFError, OSError):
                hung = False
            position, failure = self._position.value, self._replace(hung)
            if position == _NO_IMAGE and position in suspects:
                raise TrainreadyError(f"A scan worker keeps failing between images: {failure.reason}. See its log.")
            # The first failure may be nothing to do with the image: anything stalls or dies when memory runs short.
            if position in suspects:
                entries[position] = (failure, None)
            suspects.add(position)

    def close(self) -> None:
        with _start_lock:
            self._is_closed = True
            self._process.kill()
            self._process.join()

    def _start(self) -> None:
        self._pipe, far_end = _CONTEXT.Pipe()
        arguments = (far_end, self._position, self._max_pixels, self._rendering, multiprocessing.current_process().pid)
        self._process = _CONTEXT.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        far_end.close()

    def _attempt(self, entries: list[Entry]) -> dict[str, Any]:
        self._position.value = _NO_IMAGE
        self._reserved = WORKER_BYTES
        shares = self._budget.take(WORKER_BYTES)
        try:
            self._pipe.send(entries)
            while isinstance(answer := self._receive(), int):
                self._budget.give_back(shares)
                self._reserved, shares = answer, self._budget.take(answer)
                self._pipe.send(self._budget.has_room_for(answer))
            return answer
        finally:
            self._budget.give_back(shares)

    def _receive(self) -> dict[str, Any] | int:
        """The batch's columns, or the bytes that the worker asks for."""
        # Counting polls, and not reading a clock, keeps a suspended job from blaming an image.
        position, waited = self._position.value, 0.0
        while not self._pipe.poll(_POLL_SECONDS):
            waited = waited + _POLL_SECONDS if position == self._position.value else 0
            position = self._position.value
            if waited >= self._timeout:
                raise TimeoutError
        return self._pipe.recv()

    def _replace(self, hung: bool) -> ScanStatus:
        """Start another process, and say what became of this one."""
        # Under the lock, no other new worker inherits this pipe's far end, which would hide the next crash.
        with _start_lock:
            if self._is_closed:
                raise TrainreadyError("The scan was stopped.")
            self._process.join(0 if hung else 5)
            self._process.kill()
            self._process.join()
            code = self._process.exitcode
            self._pipe.close()
            self._start()
        self.lost += 1
        if hung:
            return ScanStatus("corrupt", f"the decoder hung for over {self._timeout:g} s (decode_timeout)")
        if code == -signal.SIGKILL:
            return ScanStatus("too_large", "the decoder was killed twice, most likely for lack of memory", True)
        try:
            # A library that can't allocate may abort, and this process has the same limits as its workers.
            np.empty(self._reserved, np.uint8)
        except MemoryError:
            return OUT_OF_MEMORY
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return ScanStatus("corrupt", f"the decoder crashed ({cause})")


def _serve(pipe: Connection, position: Any, max_pixels: int, rendering: Rendering, parent: int) -> None:
    die_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    cv2.setNumThreads(0)
    announce = partial(setattr, position, "value")

    def reserve(size: int) -> bool:
        pipe.send(size)
        return bool(pipe.recv())

    while True:
        pipe.send(examine(pipe.recv(), max_pixels, rendering, announce, reserve))
