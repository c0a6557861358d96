"""Runs one measurement in a process of its own, so that it fails alone and starts from the same state as the rest."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from trainready._errors import TrainreadyError
from trainready._stages.batching.result import Measurement, Status
from trainready._system.device import is_out_of_memory
from trainready._system.processes import die_first_if_memory_runs_out, die_with_parent
from trainready._text.phrases import duration

Value = TypeVar("Value")
Measured = TypeVar("Measured", bound=Measurement)

_GRACE_SECONDS = 180
# How a DataLoader reports a worker that was killed, or that found /dev/shm full.
_WORKER_OUT_OF_MEMORY = ("signal: Killed", "signal: Bus error", "shared memory", "No space left on device")


class Stopped(Exception):
    """The work ended without a result."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason

    def recorded_in(self, blank: Measured) -> Measured:
        return blank.model_copy(update={"status": self.status, "reason": self.reason})


def stopped_by(error: Exception) -> Stopped:
    """What to record of an error. Its traceback goes to the log."""
    traceback.print_exception(error)
    lines = str(error).strip().splitlines() or [""]
    # An error from a DataLoader's worker holds that worker's traceback, which ends with the cause.
    cause = lines[-1] if lines[0].startswith("Caught ") else f"{type(error).__name__}: {lines[0]}"
    if is_out_of_memory(error) or any(words in str(error) for words in _WORKER_OUT_OF_MEMORY):
        return Stopped("out_of_memory", f"It ran out of memory ({cause[:300]}).")
    return Stopped("failed", f"It failed with {cause[:300].rstrip('.')}.")


def run_isolated(work: Callable[[], Value], seconds: float, grace: float = _GRACE_SECONDS) -> Value:
    """Return what `work` returns, or raise Stopped. It is ended once it is far beyond its `seconds`.

    On Linux the child is forked, which saves importing PyTorch again. The caller must therefore not have
    computed with PyTorch or touched CUDA: neither's threads survive a fork.
    """
    context = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender, os.getpid()))
    child.start()
    sender.close()
    limit = 5 * seconds + grace
    try:
        if not receiver.poll(limit):
            raise Stopped("out_of_time", f"It was stopped after {duration(limit)}. Raise `batching_seconds`.")
        answer = receiver.recv()
        child.join(10)
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGKILL:
            raise Stopped("out_of_memory", "The system killed it, as it does when memory runs out.") from None
        raise Stopped("failed", f"Its process ended with code {child.exitcode}.") from None
    finally:
        child.kill()
        child.join()
        receiver.close()
    if isinstance(answer, Exception):
        raise answer
    return answer


def _serve(work: Callable[[], object], sender: Connection, parent: int) -> None:
    die_with_parent(parent)
    die_first_if_memory_runs_out()
    try:
        answer = work()
    except TrainreadyError as error:
        answer = TrainreadyError(str(error))
    except Exception as error:
        answer = stopped_by(error)
    sender.send(answer)
