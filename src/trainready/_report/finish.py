"""The end of every run: brings the report's files up to date, and applies `fail_on`."""

import hashlib
import json
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from trainready._engine.layout import INTERNAL, Layout
from trainready._engine.ledger import Ledger
from trainready._engine.locks import job_lock
from trainready._engine.run import Run
from trainready._engine.runner import explain
from trainready._report.schema import Summary
from trainready._report.terminal import verdict_text
from trainready._system.files import write_if_changed
from trainready._text.phrases import printable

_PACKAGE = Path(__file__).parent
_SHARED_CODE = ("_text/phrases.py", "_text/tables.py")
_FAILING = {"never": (), "warn": ("warn", "fail"), "fail": ("fail",)}


def finish(results: Path) -> tuple[str, int]:
    """Write the report. Returns the run's last words for the terminal, and its exit status."""
    layout = Layout(results)
    log = layout.log("summary")
    try:
        with job_lock(layout.job_lock("summary")):
            summary = write_summary(results)
            run = Run(results)
            text = verdict_text(summary, results, run).rstrip()
            gate = _gate(summary)
            text += f"\n{gate}" * bool(gate)
            with suppress(OSError):
                write_if_changed(log, f"{text}\n".encode())
    except Exception as error:
        with suppress(OSError):
            write_if_changed(log, printable(traceback.format_exc()).encode())
        return printable(f"The report could not be written: {explain(error, layout, log)}", keep=""), 1
    return text, int(bool(gate or run.stops))


def _gate(summary: Summary) -> str:
    """Why the run is to exit with an error; empty if it is not."""
    fail_on, gate = (summary.provenance.settings[name] for name in ("fail_on", "gate"))
    verdict, reason = summary.verdict, ""
    if gate == "repaired" and summary.repaired_verdict:
        verdict, reason = summary.repaired_verdict, " and gate is repaired"
    elif gate == "repaired":
        reason = ", and there is no repaired copy for gate to judge"
    return f"Exiting with an error, because fail_on is {fail_on}{reason}." if verdict in _FAILING[fail_on] else ""


def is_up_to_date(results: Path) -> bool:
    """Whether report.html and summary.json describe the folder as it is."""
    layout = Layout(results)
    written, stamp = _Stamps(layout), _stamp_of_run(layout)
    return all(written.holds(path, stamp) for path in (layout.report, results / "summary.json"))


def write_summary(results: Path) -> Summary:
    """Write the report's files, leaving alone each one that would not change."""
    run = Run(results)
    layout = run.layout
    as_json, as_markdown = layout.root / "summary.json", layout.root / "summary.md"
    flagged, review_page = layout.root / "flagged.csv", layout.root / "review.html"
    stamps = dict.fromkeys((layout.report, as_json, as_markdown), _stamp_of_run(layout))
    if (audit := run.artifact("audit")) and layout.images_table.is_file():
        stamps[flagged] = _stamp_of_flagged(layout, audit.key)
        stamps[review_page] = stamps[as_json]
    written = _Stamps(layout)
    outdated = {path for path, stamp in stamps.items() if not written.holds(path, stamp)}
    if not outdated:
        return Summary.model_validate_json(as_json.read_bytes())

    # Imported late, so that a run with nothing to do loads neither the stages' results nor the templates.
    from trainready._report.evidence import Evidence
    from trainready._report.flagged import write_flagged
    from trainready._report.markdown import render_markdown
    from trainready._report.page import render_page
    from trainready._report.review_page import Review
    from trainready._report.summary_json import summarize

    evidence = Evidence(run)
    summary = summarize(evidence)
    review = Review(evidence, summary.findings)
    summary.to_review = len(review.rows)
    ledger = Ledger(layout, "summary")
    if flagged not in stamps and flagged.name in ledger.files:
        ledger.clear()
    ledger.write(as_json, summary.model_dump_json(indent=2).encode() + b"\n")
    ledger.write(as_markdown, render_markdown(summary).encode())
    ledger.write(layout.report, render_page(evidence, summary, review.queues).encode())
    if review_page in stamps and evidence.audit:
        ledger.write(review_page, review.render(summary).encode())
    if flagged in outdated and evidence.audit:
        draft = layout.scratch("summary").with_suffix(".csv")
        draft.parent.mkdir(parents=True, exist_ok=True)
        write_flagged(layout.images_table, evidence.audit, draft)
        ledger.publish(draft, flagged)
    written.record(stamps)
    return summary


class _Stamps:
    """For each of the report's files, a stamp of what it was made from and of the file as it was written."""

    def __init__(self, layout: Layout) -> None:
        self._path = layout.state / "report.json"
        try:
            self._stamps: dict[str, str] = dict(json.loads(self._path.read_bytes())["stamps"])
        except (OSError, ValueError, KeyError, TypeError):
            self._stamps = {}

    def holds(self, output: Path, inputs: str) -> bool:
        return self._stamps.get(output.name) == _stamp(output, inputs)

    def record(self, outputs: dict[Path, str]) -> None:
        stamps = {output.name: _stamp(output, inputs) for output, inputs in outputs.items()}
        write_if_changed(self._path, json.dumps({"format_version": 1, "stamps": stamps}).encode())


def _stamp_of_run(layout: Layout) -> str:
    """Changes with the plan, the edits, any artifact, failure or published folder, and the report's own code."""
    folders = (layout.stage_folder("any").parent, layout.failure("any").parent)
    files = [file for folder in folders for file in _files_in(folder)]
    published = sorted(path.name for path in layout.root.iterdir() if path.is_dir() and path.name not in INTERNAL)
    code = [*_files_in(_PACKAGE), *(_PACKAGE.parent / name for name in _SHARED_CODE)]
    plan = layout.plan.read_bytes()
    # A note in the edits file is in no key, and review.html must give it back.
    if edits := json.loads(plan)["settings"].get("edits"):
        files.append(Path(edits))
    return _digest([plan, *map(_status, files), *published, *map(Path.read_bytes, code)])


def _stamp_of_flagged(layout: Layout, audit_key: str) -> str:
    """Changes with the audit and the code that writes the CSV, but not with the page's template."""
    code = (_PACKAGE / "flagged.py", _PACKAGE.parent / "_text/tables.py")
    return _digest([audit_key, _status(layout.images_table), *map(Path.read_bytes, code)])


def _stamp(output: Path, inputs: str) -> str:
    # Not the file's time, which Snakemake sets after the job that wrote it.
    return _digest([inputs, str(output.stat().st_size) if output.exists() else ""])


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", "cache"))
        yield from (Path(parent, name) for name in sorted(names))


def _status(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{path.name} {status.st_size} {status.st_mtime_ns}"


def _digest(pieces: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece if isinstance(piece, bytes) else os.fsencode(piece))
        digest.update(b"\0")
    return digest.hexdigest()
