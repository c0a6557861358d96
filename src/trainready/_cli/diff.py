"""Say what was added, removed, changed, relabelled or moved between two results.

Images are matched by content, so one that was renamed or lies in another shard is the same image. Both folders need
the audit, and neither needs its source.

Examples:
  trainready diff results-march results-april
  trainready diff results-march results-april --json
"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from trainready._text.phrases import printable

if TYPE_CHECKING:
    from trainready._report.comparison import Differences

_KINDS = {"added": None, "removed": None, "changed": None, "relabelled": "class", "moved": "split"}
"""Each with the column that differs."""
_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD_RESULTS", help="the earlier results folder")
    parser.add_argument("new", metavar="NEW_RESULTS", help="the later one")
    parser.add_argument(
        "--repaired", action="store_true", help="compare the repaired copies, after edits, drop and holdout"
    )
    parser.add_argument("--json", action="store_true", help="print every id, as JSON")


def run(arguments: argparse.Namespace) -> int:
    from trainready._report.comparison import compare
    from trainready._report.stored_results import StoredResults

    old, new = StoredResults(Path(arguments.old)), StoredResults(Path(arguments.new))
    comparison = compare(old, new, arguments.repaired)
    if arguments.json:
        ids = {kind: getattr(comparison, kind)["id"].tolist() for kind in _KINDS}
        findings = {kind: [f.id for f in getattr(comparison, kind)] for kind in ("findings_came", "findings_went")}
        print(json.dumps({**ids, "unchanged": comparison.unchanged, **findings}, indent=2))
    else:
        summaries = old.summary, new.summary
        verdicts = [str(each.repaired_verdict if arguments.repaired else each.verdict).upper() for each in summaries]
        lines = [*_lines(comparison), "", f"Verdict: {' → '.join(dict.fromkeys(verdicts))}"]
        if not arguments.repaired and all(each.repaired_verdict for each in summaries):
            lines.append("These are the sources. --repaired compares the converted copies.")
        print(*(printable(line, keep="") for line in lines), sep="\n")
    return 0


def _lines(comparison: "Differences") -> list[str]:
    tables = {kind: getattr(comparison, kind) for kind in _KINDS}
    counts = [f"{len(table):,} {kind}" for kind, table in tables.items()]
    lines = [f"Images: {', '.join(counts)}, {comparison.unchanged:,} unchanged."]
    for kind, table in tables.items():
        lines += ["", kind.capitalize()] * bool(len(table))
        for image in table.head(_SHOWN).to_dict("records"):
            column = _KINDS[kind]
            detail = f"{image[f'{column}_old']} → {image[column]}" if column else f"{image['split']}, {image['class']}"
            lines.append(f"  {image['id']}  {detail}")
        lines += [f"  and {len(table) - _SHOWN:,} more, which --json lists"] * (len(table) > _SHOWN)
    for title, findings in (("came", comparison.findings_came), ("went", comparison.findings_went)):
        lines += ["", f"Findings that {title}"] * bool(findings)
        lines += [f"  {finding.severity}  {finding.id}: {finding.message}" for finding in findings]
    return lines
