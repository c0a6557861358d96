"""`trainready.run` and `trainready.open_results`. Every job imports the package, so all else is imported late."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainready._errors import SettingsError, TrainreadyError, whole_number
from trainready._findings import Stop

if TYPE_CHECKING:
    import pandas as pd

    from trainready._report.notebook import NotebookGallery

_LAST_LINES = 20


class Results:
    """A results folder as its latest run left it. `run` and `open_results` give one."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        from trainready._report.stored_results import StoredResults

        self._stored = StoredResults(Path(folder))

    def __repr__(self) -> str:
        from trainready._report.terminal import verdict_text

        return verdict_text(self._stored.summary, self.folder)

    @property
    def folder(self) -> Path:
        """The absolute path of the results folder."""
        return self._stored.folder

    @property
    def verdict(self) -> str:
        """`pass`, `warn` or `fail`."""
        return self._stored.summary.verdict

    @property
    def summary(self) -> dict[str, Any]:
        """All of summary.json."""
        return self._stored.summary.model_dump(mode="json")

    @property
    def findings(self) -> "pd.DataFrame":
        """A row for each finding, worst first, with the fields that it has in summary.json."""
        return self._stored.findings

    @property
    def images(self) -> "pd.DataFrame":
        """A row for each image of the source. Raises TrainreadyError unless the audit has run."""
        return self._stored.images

    def show(self, flag: str | None = None, *, ids: Iterable[str] | None = None, limit: int = 48) -> "NotebookGallery":
        """A gallery, for a notebook, of at most `limit` images: those with `flag`, those with these `ids`, or else
        all that are flagged. Copies stand side by side."""
        from trainready._report.notebook import gallery

        return gallery(self._stored, flag, ids, whole_number("limit", limit, 1))


def open_results(results: str | os.PathLike[str] = "results") -> Results:
    """Open a results folder, changing nothing in it. Raises TrainreadyError if it holds no report."""
    return Results(results)


def run(
    data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None,
    target: str = "audit",
    results: str | os.PathLike[str] = "results",
    *,
    cores: int | None = None,
    **settings: Any,
) -> Results:
    """Run the workflow on `data` (a list is joined; None is the demo) as far as `target`, and open its results.

    `settings` are those of the config file; the folder keeps any that it remembers and that is not named. `cores`
    defaults to all. Progress goes to standard error. Raises SettingsError for a bad setting, Stop if a finding forbids
    the copy, and TrainreadyError if the data is refused, a stage fails or `fail_on` applies.
    """
    from trainready._cli.run import snakemake_call
    from trainready._engine.stage import TARGETS
    from trainready._settings.assignments import as_assignment
    from trainready._settings.loading import load_settings

    if target not in TARGETS:
        raise SettingsError(f"target: {target!r} is not a target. The targets are {', '.join(TARGETS)}.")
    given = {"data": data, "results": results, **settings}
    checked = load_settings(given)
    config = dict.fromkeys(given) | checked.model_dump(mode="json", exclude_unset=True)
    words = [as_assignment(key, value) for key, value in config.items()]
    call = snakemake_call(target, words, None if cores is None else whole_number("cores", cores, 1))
    _run_to_the_end(*call, checked.results)
    return Results(checked.results)


def _run_to_the_end(command: list[str], environment: dict[str, str], results: str) -> None:
    import signal
    import subprocess
    import sys

    from trainready._engine.run import Run
    from trainready._report.terminal import VERDICT

    lines = []
    # A notebook shows only what passes through sys.stderr.
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
    ) as process:
        try:
            for line in process.stdout or ():
                lines.append(line)
                print(line, end="", file=sys.stderr, flush=True)
        except BaseException:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    if process.returncode:
        if any(line.startswith(VERDICT) for line in lines) and (stops := Run(results).stops):
            raise Stop(finding for _, finding in stops)
        starts = [number for number, line in enumerate(lines) if line.startswith(("Error: ", VERDICT))]
        reason = "".join(lines[starts[0] if starts else -_LAST_LINES :]).strip().removeprefix("Error: ")
        raise TrainreadyError(reason or f"The workflow was ended, with status {process.returncode}.")
