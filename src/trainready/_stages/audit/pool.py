"""The threads and processes that the searches for copies run in."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

import cv2
import faiss

from trainready._system.processes import die_with_parent

_Result = TypeVar("_Result")


class WorkerPool(ThreadPoolExecutor):
    """Threads in which faiss and OpenCV use one core each: results then never depend on the number of cores."""

    def __init__(self, threads: int, with_processes: bool = False) -> None:
        """Processes are forked at once, before any thread of the pool can hold a lock."""
        super().__init__(threads, initializer=faiss.omp_set_num_threads, initargs=(1,))
        cv2.setNumThreads(0)
        # By default faiss multiplies matrices only for thousands of queries, but it already pays for a cell's few.
        faiss.cvar.distance_compute_blas_threshold = 20
        self._processes = None
        if with_processes and threads > 1 and sys.platform == "linux":
            self._processes = ProcessPoolExecutor(threads, multiprocessing.get_context("fork"), _start, (os.getpid(),))
            self._processes.submit(int)

    def outside_the_gil(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call it in a process, if there are any. On many small arrays, two threads do the work of only 1.2."""
        return self._processes.submit(function, *arguments).result() if self._processes else function(*arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        if self._processes:
            self._processes.shutdown(wait)


def _start(parent: int) -> None:
    die_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The job turns this signal into an exception, which the pool would take for a task's.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
