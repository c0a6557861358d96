"""The end of every run: brings the report's files up to date, and applies `fail_on`."""

import traceback
from contextlib import suppress
from pathlib import Path

from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._engine.locks import job_lock
from trainready._engine.run import Run
from trainready._engine.runner import explain
from trainready._report.freshness import Freshness, stamp_of_flagged, stamp_of_run
from trainready._report.schema import Summary
from trainready._report.terminal import verdict_text
from trainready._system.files import write_if_changed
from trainready._text.phrases import printable

_FAILING = {"never": (), "warn": ("warn", "fail"), "fail": ("fail",)}


def finish(results: Path) -> tuple[str, int]:
    """Write the report. Returns the run's last words for the terminal, and its exit status."""
    layout = Layout(results)
    log = layout.log("summary")
    try:
        with job_lock(layout.job_lock("summary")):
            summary = write_summary(results)
            text = verdict_text(summary, results).rstrip()
            fail_on = summary.provenance.settings["fail_on"]
            is_failure = summary.verdict in _FAILING[fail_on]
            if is_failure:
                text += f"\nExiting with an error, because fail_on is {fail_on}."
            write_if_changed(log, f"{text}\n".encode())
    except Exception as error:
        with suppress(OSError):
            write_if_changed(log, traceback.format_exc().encode(errors="backslashreplace"))
        return printable(f"The report could not be written: {explain(error, layout, log)}", keep=""), 1
    return text, int(is_failure)


def is_up_to_date(results: Path) -> bool:
    """Whether report.html and summary.json describe the folder as it is."""
    layout = Layout(results)
    freshness, stamp = Freshness(layout), stamp_of_run(layout)
    return all(freshness.holds(path, stamp) for path in (layout.report, results / "summary.json"))


def write_summary(results: Path) -> Summary:
    """Write report.html, summary.json, summary.md and flagged.csv, leaving alone each one that would not change."""
    run = Run(results)
    layout = run.layout
    as_json, as_markdown, flagged = (layout.root / name for name in ("summary.json", "summary.md", "flagged.csv"))
    stamps = dict.fromkeys((layout.report, as_json, as_markdown), stamp_of_run(layout))
    if (audit := run.artifact("audit")) and layout.images_table.is_file():
        stamps[flagged] = stamp_of_flagged(layout, audit.key)
    freshness = Freshness(layout)
    outdated = {path for path, stamp in stamps.items() if not freshness.holds(path, stamp)}
    if not outdated:
        return Summary.model_validate_json(as_json.read_bytes())

    # Imported late, so that a run with nothing to do loads neither the stages' results nor the templates.
    from trainready._report.evidence import Evidence
    from trainready._report.flagged import write_flagged
    from trainready._report.markdown import render_markdown
    from trainready._report.page import render_page
    from trainready._report.summarize import summarize

    evidence = Evidence(run)
    summary = summarize(evidence)
    ledger = Ledger(layout, "summary")
    if flagged not in stamps and flagged.name in ledger.files:
        ledger.clear()
    ledger.write(as_json, summary.model_dump_json(indent=2).encode() + b"\n")
    ledger.write(as_markdown, render_markdown(summary).encode())
    ledger.write(layout.report, render_page(evidence, summary).encode())
    if flagged in outdated and evidence.audit:
        draft = layout.scratch("summary").with_suffix(".csv")
        draft.parent.mkdir(parents=True, exist_ok=True)
        write_flagged(layout.images_table, evidence.audit, draft)
        ledger.publish(draft, flagged)
    freshness.record(stamps)
    return summary
