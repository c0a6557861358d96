"""The last lines of a run."""

import textwrap
from pathlib import Path

from trainready._engine.commands import choice_lines
from trainready._engine.run import Run
from trainready._findings import HALF_READ, Choice, Finding
from trainready._report.schema import ReportedFinding, Summary
from trainready._report.wording import CODE_SPAN, DEMO_NOTICE, clipped, recommended_line
from trainready._text.phrases import counted, printable

VERDICT = "Verdict: "

_SHOWN_FINDINGS = 5
_SHOWN_RESOLVED = 3
_WIDTH = 100
_GLUE = "\0"
_INDENT = " " * 8


def verdict_text(summary: Summary, results: Path, run: Run | None = None) -> str:
    """The verdicts, the worst findings and where the results are, as plain text.

    Only our own words start a line, so that no name in the data can pass for a verdict. With `run`, commands take
    the form of the latest launch, which a report that was up to date has not seen.
    """
    opening = [f"{VERDICT}{summary.verdict.upper()}. {summary.headline}.", _wrapped(summary.explanation, "  ")]
    if summary.repaired_verdict:
        opening.append(f"Repaired copy: {summary.repaired_verdict.upper()}. {summary.repaired_headline}.")
        opening.append(_wrapped(summary.repaired_explanation, "  "))
    opening += [_wrapped(caveat, "  ") for caveat in summary.caveats]
    if summary.baseline:
        # The sections come late, so that a run with nothing to do need not load them.
        from trainready._report.sections.semantic import baseline_sentences

        opening.append(_wrapped(" ".join(baseline_sentences(summary.baseline)), "True score: "))
    if summary.synthetic:
        opening.append(_wrapped(DEMO_NOTICE, "  "))
    elif summary.how_read:
        opening.append(_wrapped(clipped(summary.how_read, 600), "Read as: "))
    ending = [f"Repaired data: {results.absolute() / name}" for name in summary.converted]
    if summary.recommended and (job := results.absolute() / "job" / "train.py").is_file():
        ending.append(f"Training job: {job}")
    ending += [f"Review: {results.absolute() / 'review.html'}"] * bool(summary.to_review)
    ending = [printable(line, keep="") for line in [*ending, f"Report: {results.absolute() / 'report.html'}"]]
    if summary.recommended:
        ending.insert(0, _wrapped(recommended_line(summary.recommended), "Recommended: "))
    following = ["Next, to write the repaired copy:", f"    {printable(summary.next_command, keep='')}"]
    blocks = opening, _findings(summary, run), following * bool(summary.next_command), _stops(summary, run), ending
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _stops(summary: Summary, run: Run | None) -> list[str]:
    """Every one, whole, and last, where it is seen."""
    lines = []
    for finding in (finding for finding in summary.findings if finding.stops):
        lines += [_wrapped(f"{finding.message} {finding.remedy}", "Stop: "), *_choices(finding, run)]
    if lines:
        lines.append("No copy was written." if run and run.stops else "No copy can be written until this is settled.")
    return lines


def _choices(finding: ReportedFinding, run: Run | None) -> list[str]:
    choices = tuple(Choice(choice.meaning, tuple(choice.settings)) for choice in finding.choices)
    plain = Finding(finding.id, finding.severity, finding.count, finding.message, finding.remedy, choices=choices)
    commands = [run.command_for(plain, each) for each in choices] if run else [each.command for each in finding.choices]
    return [
        line for each, command in zip(choices, commands, strict=True) for line in choice_lines(each.meaning, command)
    ]


def _findings(summary: Summary, run: Run | None) -> list[str]:
    others = [finding for finding in summary.findings if not finding.stops]
    faults = [finding for finding in others if finding.severity != "info" and not finding.ignored]
    new = [finding for finding in summary.new_in_repaired if finding.severity != "info" and not finding.ignored]
    standing = [finding for finding in faults if not finding.resolved][:_SHOWN_FINDINGS]
    resolved = [finding for finding in faults if finding.resolved][:_SHOWN_RESOLVED]
    lines = [line for finding in standing for line in _finding(finding, run)]
    for title, findings in (("Only in", new[:_SHOWN_FINDINGS]), ("Resolved in", resolved)):
        lines += [f"{title} the repaired copy:"] * bool(findings)
        lines += [line for finding in findings for line in _finding(finding, run)]
    if lines and (rest := len(others) - len(standing) - len(resolved)):
        lines.append(f"  The report has {counted(rest, 'more finding')}.")
    return lines


def _finding(finding: ReportedFinding, run: Run | None) -> list[str]:
    lines = [_wrapped(clipped(finding.message, 600), f"  {finding.severity}  ")]
    if finding.in_repaired:
        lines.append(_wrapped(clipped(finding.remainder, 600), _INDENT))
    if not finding.resolved and (finding.severity == "fail" or finding.stage == "summary" or finding.id in HALF_READ):
        lines += [_wrapped(finding.remedy, _INDENT), *_choices(finding, run)]
    return lines


def _wrapped(text: str, lead: str) -> str:
    # A path or a command that is broken in two can't be copied.
    glued = CODE_SPAN.sub(lambda span: span[0].replace(" ", _GLUE), printable(text, keep=""))
    return textwrap.fill(
        glued,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace(_GLUE, " ")
