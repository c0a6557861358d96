"""summary.md: the first screen of the report, for a pull request."""

import re

from trainready._report.schema import ReportedFinding, Summary
from trainready._report.sections.semantic import baseline_sentences
from trainready._report.wording import (
    CODE_SPAN,
    DEMO_NOTICE,
    channels,
    clipped,
    converted_folders,
    dataset_name,
    recommended_line,
)
from trainready._text.phrases import counted, printable

_SHOWN_FINDINGS = 12
_SHOWN_SPLITS = 12
_MARKUP = re.compile(r"[\\`*_\[\]<>|$~&!#]")
_MENTION = re.compile(r"(?<!\w)@(?=\w)")


def render_markdown(summary: Summary) -> str:
    blocks = [
        f"## trainready: {_escaped(dataset_name(summary))}",
        f"**{summary.verdict.upper()}. {summary.headline}.**",
    ]
    blocks[-1] += f" {_prose(summary.explanation)}"
    if summary.repaired_verdict:
        headline = f"Repaired copy: {summary.repaired_verdict.upper()}. {summary.repaired_headline}."
        blocks.append(f"**{headline}** {_prose(summary.repaired_explanation)}")
    blocks += [f"> {_prose(caveat)}" for caveat in summary.caveats]
    if summary.baseline:
        blocks.append(f"**True score:** {_prose(' '.join(baseline_sentences(summary.baseline)))}")
    if summary.synthetic:
        blocks.append(f"> {DEMO_NOTICE}")
    elif summary.how_read:
        blocks.append(f"**Read as:** {_prose(clipped(summary.how_read, 600))}")
    if summary.splits:
        blocks.append(_splits_table(summary))
    shown = [finding for finding in summary.findings if finding.severity != "info"][:_SHOWN_FINDINGS]
    new = [finding for finding in summary.new_in_repaired if finding.severity != "info"][:_SHOWN_FINDINGS]
    if items := [*map(_item, shown), *(_item(finding, ", only in the repaired copy") for finding in new)]:
        blocks.append("\n".join(items))
    if summary.next_command:
        blocks += ["**Next**, to write the repaired copy:", f"    {printable(summary.next_command, keep='')}"]
    if summary.converted:
        blocks.append(f"**Repaired data:** {converted_folders(summary)}.")
    if summary.recommended:
        blocks.append(f"**Recommended:** {recommended_line(summary.recommended)}")
    if summary.pixel_mean and summary.pixel_std:
        blocks.append(f"**Pixels:** mean `{channels(summary.pixel_mean)}`, std `{channels(summary.pixel_std)}`.")
    rest = len(summary.findings) - len(shown)
    more = f"{counted(rest, 'more finding')} and the" if rest else "The"
    blocks.append(f"{more} pictures are in report.html. Made by trainready {summary.provenance.version}.")
    return "\n\n".join(blocks) + "\n"


def _item(finding: ReportedFinding, where: str = "") -> str:
    state = ", resolved" if finding.resolved else ", ignored" if finding.ignored else where
    texts = [finding.message, finding.remainder]
    texts += [] if finding.resolved else [finding.remedy]
    state += ", stops the copy" * finding.stops
    lines = [f"- **{finding.severity}{state}**: {' '.join(_prose(clipped(text, 600)) for text in texts if text)}"]
    for choice in finding.choices:
        # Indented code has no fence that a name could close.
        lines += ["", f"  If {_prose(choice.meaning)}:", "", f"      {printable(choice.command, keep='')}", ""]
    return "\n".join(lines)


def _splits_table(summary: Summary) -> str:
    converted = any(split.kept is not None for split in summary.splits.values())
    columns = ["images", "kept", "dropped"] if converted else ["images"]
    rows = [["Split", *map(str.capitalize, columns)], ["---", *["--:"] * len(columns)]]
    for name, split in list(summary.splits.items())[:_SHOWN_SPLITS]:
        rows.append([_escaped(name), *(f"{getattr(split, column):,}" for column in columns)])
    if len(summary.splits) > _SHOWN_SPLITS:
        rows.append([f"{len(summary.splits) - _SHOWN_SPLITS:,} more", *[""] * len(columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _prose(text: str) -> str:
    """Escaped, except for the code spans that stages put in their messages."""
    pieces = CODE_SPAN.split(printable(text))
    return "".join(f"`{piece}`" if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _escaped(text: str) -> str:
    # A backslash does not stop a forge from notifying @someone, but a word joiner does.
    return _MENTION.sub("@\u2060", _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " ")))
