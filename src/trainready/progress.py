"""A count, a rate and the time left: a bar on a terminal, and a line at intervals in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, TextIO

from trainready._text.phrases import duration

__all__ = ["Progress", "ProgressCallback"]

_REDRAW_SECONDS = 0.2
_FIRST_LINE_SECONDS = 10.0
_BAR_CELLS = 20
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """Reports long work. Use it as a context manager, and call `advance` from any thread.

    Args:
        total: The count at which the work is done, or None if that is unknown.
        description: What is being done.
        unit: What is counted, in the plural.
        stream: Where to write; standard error by default.
        interval: Seconds between lines when `stream` is not a terminal.
        initial: The count at which resumed work starts. It is left out of the rate.
    """

    def __init__(
        self,
        total: int | None,
        description: str = "",
        unit: str = "it",
        stream: TextIO | None = None,
        *,
        interval: float = 30.0,
        initial: int = 0,
    ) -> None:
        if total is not None and total < 0:
            raise ValueError(f"total is {total}. Give a count of 0 or more, or None if it is unknown.")
        self.total = total
        self.count = initial
        self._initial = initial
        self._description = description
        self._unit = unit
        self._stream = stream or sys.stderr
        self._is_terminal = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._interval = _REDRAW_SECONDS if self._is_terminal else interval
        self._metrics: dict[str, object] = {}
        self._epoch = ""
        self._has_shown = False
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._due = self._started + min(self._interval, _FIRST_LINE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def rate(self) -> float:
        """Units a second since the start."""
        return (self.count - self._initial) / max(time.monotonic() - self._started, 1e-9)

    @property
    def seconds_left(self) -> float | None:
        """The time left at the rate so far; None with no total, or before the first advance."""
        rate = self.rate
        return max(self.total - self.count, 0) / rate if self.total is not None and rate > 0 else None

    def advance(self, n: int = 1, **metrics: object) -> None:
        """Count `n` more units. Metrics, such as `loss=loss`, show until they are replaced.

        A tensor is read only when a line is drawn, so passing one does not make every step wait for the GPU.
        """
        with self._lock:
            self.count += n
            self._metrics.update(metrics)
            now = time.monotonic()
            if now >= self._due:
                self._due = now + self._interval
                self._show()

    def epoch(self, number: int, of: int | None = None) -> None:
        """Say that an epoch begins, and name it on later lines."""
        self._epoch = f"epoch {number}/{of}" if of else f"epoch {number}"
        self._announce(f"{self._epoch} begins")

    def evaluation(self, metrics: Mapping[str, object]) -> None:
        """Write the result of an evaluation on a line that stays."""
        self._announce("evaluation", _metric_words(metrics))

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Write where a checkpoint was saved on a line that stays."""
        self._announce("checkpoint", [os.fspath(path)])

    def close(self) -> None:
        """End with the count and the time taken, unless the work ended before anything was shown."""
        with self._lock:
            if self._has_shown:
                self._write_line(self._line(f"in {duration(time.monotonic() - self._started)}"))
            self._has_shown = False

    def __str__(self) -> str:
        left = self.seconds_left
        return self._line("" if left is None else f"{duration(left)} left")

    def _line(self, time_words: str) -> str:
        count = f"{self.count:,} {self._unit}"
        if self.total:
            count = f"{self.count:,}/{self.total:,} {self._unit} ({100 * self.count // self.total}%)"
        rate = self.rate
        speed = f"{duration(1 / rate)} each" if 0 < rate < 1 else f"{rate:,.{0 if rate >= 100 else 1}f}/s"
        words = [self._epoch, count, speed, time_words, *_metric_words(self._metrics)]
        return self._titled(", ".join(filter(None, words)))

    def _titled(self, text: str) -> str:
        return f"{self._description}: {text}" if self._description else text

    def _announce(self, event: str, details: list[str] | None = None) -> None:
        with self._lock:
            text = f"{event} at {self.count:,} {self._unit}"
            self._write_line(self._titled(f"{text}: {', '.join(details)}" if details else text))
            if self._is_terminal:
                self._show()

    def _show(self) -> None:
        self._has_shown = True
        if not self._is_terminal:
            self._write_line(str(self))
            return
        filled = min(_BAR_CELLS * self.count // self.total, _BAR_CELLS) if self.total else None
        bar = "" if filled is None else f"[{'#' * filled:-<{_BAR_CELLS}}] "
        # A line that wraps can't be redrawn.
        self._write(_CLEAR_LINE + f"{bar}{self}"[: self._columns() - 1])

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except (OSError, ValueError):
            return 80

    def _write_line(self, text: str) -> None:
        self._write(f"{_CLEAR_LINE if self._is_terminal else ''}{text}\n")

    def _write(self, text: str) -> None:
        # A closed pipe or a full log must not end the work that it reports on.
        with suppress(OSError, ValueError):
            self._stream.write(text)
            self._stream.flush()


class ProgressCallback:
    """Shows a `transformers.Trainer`'s steps, epochs, evaluations and checkpoints with `Progress`.

    Pass it in the Trainer's `callbacks`. Only the main process writes.
    """

    def __init__(self, description: str = "Training", stream: TextIO | None = None, *, interval: float = 30.0) -> None:
        self._description = description
        self._stream = stream
        self._interval = interval
        self._progress: Progress | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if state.is_world_process_zero:
            self._progress = self._start(state)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._progress:
            self._progress.epoch(int(state.epoch or 0) + 1, state.num_train_epochs)

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._progress:
            self._progress.advance(state.global_step - self._progress.count)

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any] | None = None, **others: Any) -> None:
        if self._progress and logs and "loss" in logs:
            self._progress.advance(0, loss=logs["loss"])

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any] | None = None, **others: Any
    ) -> None:
        if state.is_world_process_zero:
            (self._progress or self._start(state)).evaluation(metrics or {})

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._progress:
            self._progress.checkpoint(os.path.join(args.output_dir, f"checkpoint-{state.global_step}"))

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._progress:
            self._progress.close()
        self._progress = None

    def __getattr__(self, name: str) -> Callable[..., None]:
        # The Trainer calls every event on every callback, and its releases add events.
        if name.startswith("on_"):
            return lambda *arguments, **options: None
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _start(self, state: Any) -> Progress:
        total = state.max_steps if state.max_steps > 0 else None
        return Progress(
            total, self._description, "steps", self._stream, interval=self._interval, initial=state.global_step
        )


def _metric_words(metrics: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in metrics.items():
        number = value.item() if getattr(value, "shape", None) == () else value
        words.append(f"{name} {number:.4g}" if isinstance(number, float) else f"{name} {number}")
    return words
