"""Our own processes: a quick start, and an end with the process that started them."""

import atexit
import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.2


def die_with_parent(parent: int | None = None) -> None:
    """End this process soon after its parent ends, also when the parent is killed outright.

    Pass the parent's id where it is known: it may have ended before this call.
    """
    expected = parent or os.getppid()

    # Linux's parent-death signal is tied to the thread that forked, and so fires too early under a thread pool.
    def watch() -> None:
        while os.getppid() == expected:
            time.sleep(_POLL_SECONDS)

    _die_after(watch)


def start_worker(number: int) -> None:
    """A DataLoader's `worker_init_fn`. Under Python 3.14 its parent is a fork server, which waits for it to end."""
    from multiprocessing import parent_process

    starter = parent_process()
    assert starter is not None
    _die_after(starter.join)


def die_first_if_memory_runs_out() -> None:
    """Have the kernel end this process, and not the job or a neighbour."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _die_after(wait: Callable[[], None]) -> None:
    def watch() -> None:
        wait()
        os._exit(1)

    threading.Thread(target=watch, name="die-with-parent", daemon=True).start()


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is not used in this process", name=name)


def do_without_pandas() -> None:
    """Keep pyarrow from importing pandas, which it does on first making an array: a fifth of a second in every job.

    Only for processes that run no user's code.
    """
    sys.meta_path.insert(0, _NoPandas())


def collect_garbage_rarely() -> None:
    """Otherwise seconds go on walking the objects of PyTorch, TensorFlow or Snakemake, which never die."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
