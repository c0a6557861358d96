"""The last job of every run: brings the report's files up to date."""

from pathlib import Path

from trainready._engine.ledger import Ledger
from trainready._engine.run import Run
from trainready._report.freshness import Freshness, stamp_of_flagged, stamp_of_run
from trainready._report.schema import Summary


def write_summary(results: Path) -> Summary:
    """Write report.html, summary.json, summary.md and flagged.csv, leaving alone each one that would not change."""
    run = Run(results)
    layout = run.layout
    as_json, as_markdown, flagged = (layout.root / name for name in ("summary.json", "summary.md", "flagged.csv"))
    stamps = dict.fromkeys((layout.report, as_json, as_markdown), stamp_of_run(layout))
    audit_key = run.plan.keys["audit"]
    if layout.artifact("audit", audit_key).is_file() and layout.images_table.is_file():
        stamps[flagged] = stamp_of_flagged(layout, audit_key)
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
