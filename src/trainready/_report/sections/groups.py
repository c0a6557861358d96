"""Groups: what says that images belong together, with examples, and the groups that lie on two sides."""

from trainready._report.blocks import Block, Gallery, Section, Table
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import status_of_findings
from trainready._report.strips import review_strips
from trainready._text.phrases import counted, listed

GROUP_FINDINGS = ("group_leak", "grouped", "one_clip")

_GALLERIES = (("group_leak", "Groups on both sides", 6), ("grouped", "Examples of the groups", 12))


def groups_section(evidence: Evidence, summary: Summary) -> Section | None:
    """None where no column, name or time suggests a group."""
    if not (audit := evidence.audit) or not audit.groupings:
        return None
    rows: list[list[str | int]] = [
        [
            each.title.replace("`", ""),
            f"{'Yes' if each.groups else 'No'}: {each.basis.replace('`', '')}",
            each.groups,
            each.images,
            each.largest,
            "" if each.likeness is None else f"{each.likeness:.0%}",
        ]
        for each in audit.groupings
    ]
    blocks: list[Block] = [
        Table(
            title="What the members share",
            columns=["Grouped by", "Used", "Groups", "Images", "Largest", "Similarity"],
            rows=rows,
            text_columns=2,
            note="Similarity is the share of unrelated pairs of one class that look less alike than a typical pair of "
            "members. Chance gives 50%. `group` states a column or a pattern in place of these, or none.",
            wide=True,
        )
    ]
    blocks += [
        Gallery(title=title, strips=strips)
        for finding, title, most in _GALLERIES
        if (strips := review_strips(evidence, finding, most))
    ]
    sentence = "The names and columns suggest groups, but the images confirm none."
    if used := [each.title for each in audit.groupings if each.groups]:
        sentence = f"Images are grouped by {listed(used)}."
        if leaks := sum(split.flags.get("group_leak", 0) for split in audit.splits):
            sentence += f" {counted(leaks, 'evaluation image shares', 'evaluation images share')} a group with train."
    return Section(
        "Groups",
        status_of_findings(finding for finding in summary.findings if finding.id in GROUP_FINDINGS),
        sentence,
        blocks,
        "A group is the images that must stay on one side of a split. Columns, file names, folders and times propose "
        "groups. A proposal is used if its column is named for an individual or a place, or if its members are closer "
        "in tone, colour and layout than other images of their class. Those that are used are joined with the copies, "
        "and with what the semantic check finds.",
    )
