"""The job that every target ends in: writes the report, and applies `fail_on`."""

import sys
import traceback
from pathlib import Path

from trainready._engine.locks import job_lock
from trainready._engine.run import Run
from trainready._engine.runner import explain
from trainready._report.summary import write_summary
from trainready._report.terminal import closing_words
from trainready._system.files import write_if_changed

_FAILING = {"never": (), "warn": ("warn", "fail"), "fail": ("fail",)}


def finish(results: Path) -> int:
    """Returns the exit status. The verdict is left for the Snakemake process to print as its last words."""
    run = Run(results)
    layout, log = run.layout, run.layout.log("summary")
    try:
        with job_lock(layout.job_lock("summary")):
            summary = write_summary(layout.root)
            words = closing_words(summary, layout.root).rstrip()
            fail_on = run.plan.settings["fail_on"]
            is_failure = summary.verdict in _FAILING[fail_on]
            if is_failure:
                words += f"\nExiting with an error, because fail_on is {fail_on}."
            write_if_changed(log, f"{words}\n".encode())
            write_if_changed(layout.closing_words, words.encode())
    except Exception as error:
        print(f"The report could not be written: {explain(error, layout, log)}", file=sys.stderr)
        try:
            write_if_changed(log, traceback.format_exc().encode())
            write_if_changed(layout.closing_words, b"")
        except OSError:
            pass
        return 1
    return int(is_failure)
