"""Problems: the worst cases of each flag, and copies side by side."""

from collections import Counter

from trainready._flags import FLAGS
from trainready._formats.edits import distinct_names
from trainready._report.blocks import Block, Card, Facts, Gallery, Section, Status, Strip
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.sections.groups import GROUP_FINDINGS
from trainready._report.status import DATASET_FINDINGS, absent_section, status_of_findings
from trainready._report.wording import percent
from trainready._stages.audit.result import AuditResult, DuplicateGroup, Example
from trainready._text.phrases import counted, listed

_TITLE = "Problems"
_STAGES = ("scan", "audit")
_UNREADABLE = {
    "missing": "Its bytes can't be found.",
    "corrupt": "Does not fully decode.",
    "unsupported": "Is not damaged, but can't be read as grey or RGB.",
    "too_large": "Is over the limit on pixels, bytes or memory, and was not decoded.",
}
_COPIES = {
    "leak": "leak",
    "label_conflict": "conflicting labels",
    "exact_duplicate": "exact copies",
    "near_duplicate": "near copies",
}
_MEANINGS = {**_UNREADABLE, **{name: flag.meaning for name, flag in FLAGS.items()}}


def problems_section(evidence: Evidence, summary: Summary) -> Section:
    audit = evidence.audit
    if audit is None:
        return absent_section(_TITLE, evidence, "audit")
    totals: Counter[str] = Counter()
    for split in audit.splits:
        totals.update({**split.status, **split.flags})
    counts = {name: totals[name] for name in _MEANINGS if totals[name] and name not in audit.normal_flags}
    blocks: list[Block] = []
    if counts:
        bars = [Bar(name, [n], f"{n:,} ({percent(n, audit.images)})") for name, n in Counter(counts).most_common()]
        blocks += [Bars(title="Images by flag", bars=bars, note="An image can have several flags."), _facts(audit)]
    if audit.duplicates.examples:
        shown, groups = len(audit.duplicates.examples), audit.duplicates.groups
        note = f"{shown} of {groups:,} groups. Every pair is in `audit/pairs.parquet`." if shown < groups else ""
        strips = [_copies(group, audit) for group in audit.duplicates.examples]
        blocks.append(Gallery(title="Copies and leaks, side by side", strips=strips, note=note))
    strips = [_worst_cases(name, count, audit) for name, count in counts.items() if audit.examples.get(name)]
    if strips:
        note = "Under each is its id, `file#row`. Enlarge a picture for the command that saves it at full size."
        blocks.append(Gallery(title="The worst cases of each flag", strips=strips, note=note))
    elsewhere = (*DATASET_FINDINGS, *GROUP_FINDINGS)
    status = status_of_findings(f for f in summary.findings if f.stage in _STAGES and f.id not in elsewhere)
    return Section(
        _TITLE,
        Status(status.tone, status.label),
        _sentence(audit, counts, totals),
        blocks,
        "Every image was decoded in full, once. Flags compare what was measured with the `thresholds` setting. Near "
        "copies are found by their pixels, also when mirrored, rotated or cropped. `flagged.csv` lists the flagged "
        "images, and `audit/images.parquet` all of them.",
    )


def _sentence(audit: AuditResult, counts: dict[str, int], totals: Counter[str]) -> str:
    unreadable = sum(totals[status] for status in _UNREADABLE)
    clauses = {
        f"{counted(unreadable, 'image')} that can't be read": unreadable,
        counted(audit.duplicates.groups, "group of copies", "groups of copies"): audit.duplicates.groups,
        f"{counted(totals['leak'], 'image')} that another split also has": totals["leak"],
    }
    found = [clause for clause, count in clauses.items() if count]
    if found:
        sentence = f"The audit found {listed(found)}."
    else:
        sentence = "Every image decodes, and none has a copy" + (
            "; some are flagged below." if counts else " or a fault."
        )
    normal = [f"`{flag}` ({percent(totals[flag], audit.images)})" for flag in audit.normal_flags]
    return f"{sentence} Normal for this dataset, and so not listed: {listed(normal)}." if normal else sentence


def _facts(audit: AuditResult) -> Facts:
    duplicates = audit.duplicates
    figures = {
        "Sets of exact copies": duplicates.exact_groups,
        "Groups of near copies": duplicates.near_groups,
        "Groups that span splits": duplicates.leak_groups,
        "Groups whose labels differ": duplicates.conflict_groups,
        "Images beyond the first of a group": duplicates.redundant,
        "Images in the largest group": duplicates.largest_group,
        "Valid images that stop stock Pillow": audit.stops_pillow,
        "Valid images that stop stock TensorFlow": audit.stops_tensorflow,
        "Valid images that the conversion repairs": audit.needs_repair,
    }
    return Facts(title="Copies and repairs", items=[(label, f"{count:,}") for label, count in figures.items()])


def _copies(group: DuplicateGroup, audit: AuditResult) -> Strip:
    faults = [name for name, holds in (("leak", group.leak), ("label_conflict", group.label_conflict)) if holds]
    kind = "exact_duplicate" if group.exact else "near_duplicate"
    similarity = "over 0.99" if group.similarity > 0.99 else f"{group.similarity:.2f}"
    likeness = "the same pixels" if group.exact else f"similarity {similarity}"
    return Strip(
        ", ".join(_COPIES[name] for name in faults or [kind]).capitalize(),
        f"{group.size:,} images, {likeness}",
        [_card(member, audit, "") for member in group.members],
        f"group-{group.group}",
        [*faults, kind],
    )


def _worst_cases(name: str, count: int, audit: AuditResult) -> Strip:
    cards = [_card(example, audit, example.note) for example in audit.examples[name]]
    shown = f", {len(cards)} shown" if len(cards) < count else ""
    return Strip(f"{name}: {counted(count, 'image')}{shown}", _MEANINGS[name], cards, f"flag-{name}", [name])


def _card(example: Example, audit: AuditResult, note: str) -> Card:
    if 0 <= example.label < len(audit.classes):
        label = distinct_names(audit.classes)[example.label]
    else:
        label = "no label" if example.label == -1 else f"label {example.label}"
    size = f", {example.width} × {example.height}" if example.width else ""
    return Card(example.thumbnail, label, [example.split + size, note], example.id)
