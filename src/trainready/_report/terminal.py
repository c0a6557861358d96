"""The last lines of a run."""

import textwrap
from pathlib import Path

from trainready._engine.layout import Layout
from trainready._report.schema import Summary
from trainready._report.wording import CODE_SPAN, DEMO_NOTICE, clipped, recommended_line
from trainready._text.phrases import counted, printable

_SHOWN_FINDINGS = 5
_WIDTH = 100
_GLUE = "\0"


def verdict_text(summary: Summary, results: Path) -> str:
    """The verdict, the top findings and the report's path, as plain text."""
    blocks = [[f"Verdict: {summary.verdict.upper()}. {summary.headline}.", _wrapped(summary.explanation)]]
    if summary.synthetic:
        blocks[0].append(_wrapped(DEMO_NOTICE))
    shown = [finding for finding in summary.findings if finding.severity != "info"][:_SHOWN_FINDINGS]
    lines = []
    for finding in shown:
        lines.append(_wrapped(clipped(finding.message, 600), f"  {finding.severity}  "))
        if finding.severity == "fail" or finding.stage == "summary":
            lines.append(_wrapped(finding.remedy, " " * 8))
    if shown:
        rest = len(summary.findings) - len(shown)
        blocks.append([*lines, *[f"  The report has {counted(rest, 'more finding')}."] * (rest > 0)])
    layout = Layout(Path(results).absolute())
    ending = [printable(f"Repaired data: {layout.root / name}") for name in summary.converted]
    ending.append(printable(f"Report: {layout.report}"))
    if summary.recommended:
        ending.insert(0, _wrapped(f"Recommended: {recommended_line(summary.recommended)}"))
    return "\n\n".join("\n".join(block) for block in [*blocks, ending])


def _wrapped(text: str, lead: str = "") -> str:
    # A path or a command that is broken in two can't be copied.
    glued = CODE_SPAN.sub(lambda span: span[0].replace(" ", _GLUE), printable(text))
    return textwrap.fill(
        glued,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace(_GLUE, " ")
