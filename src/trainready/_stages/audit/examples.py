"""Chooses the images that the report and the review page show."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from trainready._flags import FLAGS, STATUSES
from trainready._stages.audit.duplicates import Copies
from trainready._stages.audit.groups import Found
from trainready._stages.audit.images import Images
from trainready._stages.audit.judging import Audit
from trainready._stages.audit.near_copies import Pairs
from trainready._stages.audit.result import DuplicateGroup, Duplicates, Example
from trainready._stages.grouping import NO_GROUP
from trainready._stages.review import MOST_IMAGES, MOST_IN_A_SET, Pick, Queues

_WORST_CASES = 8
_GROUPS_OF_A_KIND = 6
_GROUPS_SHOWN = 3
_MEMBERS = 4
_LARGEST_SET = 20_000
_PLAIN_COPIES = ("exact_duplicate", "near_duplicate")
_PLAIN_GROUPS, _PLAIN_PIXELS = 50, 20_000_000
"""Such copies come in thousands, which `drop` settles and nobody reads through. Past both, no more are shown."""
_COPY_FLAGS = ("leak", "label_conflict", "exact_duplicate", "near_duplicate")


def worst_cases(audit: Audit) -> dict[str, list[Example]]:
    """A few images of each status but `ok`, and of each flag that is neither about copies nor normal."""
    images, cases = audit.images, {}
    for status in STATUSES[1:]:
        if len(rows := np.flatnonzero(images.having(status))[:_WORST_CASES]):
            cases[status] = [_example(images, row, "{reason}") for row in rows]
    for name, flag in FLAGS.items():
        if flag.predicate and not flag.group and name not in audit.normal and len(rows := audit.worst_first(name)):
            # One placeholder must not fill the gallery.
            first = np.unique(images["original"][rows], return_index=True)[1]
            cases[name] = [_example(images, row, flag.note) for row in rows[np.sort(first)[:_WORST_CASES]]]
    return cases


def summarize_copies(audit: Audit, copies: Copies) -> Duplicates:
    """The counts of groups, and a few of each kind to show side by side."""
    group, pairs = copies.group, copies.near_pairs
    sizes = np.bincount(group[group != NO_GROUP])
    lowest = np.ones(len(sizes))
    np.minimum.at(lowest, group[pairs.first], pairs.similarity)
    kinds = {name: np.bincount(group[audit.flags[name]], minlength=len(sizes)) > 0 for name in _COPY_FLAGS}
    ranked = np.lexsort((-sizes, -lowest))
    shown: dict[int, None] = {}
    for is_of_kind in kinds.values():
        is_new = ~np.isin(ranked, list(shown))
        shown |= dict.fromkeys(ranked[is_of_kind[ranked] & is_new][:_GROUPS_OF_A_KIND].tolist())
    return Duplicates(
        groups=len(sizes),
        exact_groups=int(copies.exact_group.max(initial=NO_GROUP)) + 1,
        near_groups=int(kinds["near_duplicate"].sum()),
        leak_groups=int(kinds["leak"].sum()),
        conflict_groups=int(kinds["label_conflict"].sum()),
        redundant=int(sizes.sum()) - len(sizes),
        largest_group=int(sizes.max(initial=0)),
        examples=[
            DuplicateGroup(
                group=number,
                size=int(sizes[number]),
                exact=not kinds["near_duplicate"][number],
                leak=bool(kinds["leak"][number]),
                label_conflict=bool(kinds["label_conflict"][number]),
                similarity=round(float(lowest[number]), 3),
                members=[
                    _example(audit.images, row, note)
                    for row, note in _members(audit.images, copies, pairs, np.flatnonzero(group == number), _MEMBERS)
                ],
            )
            for number in shown
        ],
    )


def review_queues(audit: Audit, copies: Copies, found: Sequence[Found]) -> Queues:
    """The images of each flag that is not normal, worst first. They are worked out only as far as they are read."""
    queues = {
        name: _groups(audit, copies, name) if flag.group else _singles(audit, name)
        for name, flag in reversed(FLAGS.items())
        if name not in audit.normal and audit.flags[name].any()
    }
    return queues | {"group_leak": _leaking_groups(audit, found), "grouped": _some_groups(found)}


def _leaking_groups(audit: Audit, found: Sequence[Found]) -> Iterator[list[Pick]]:
    """Those with a leak that is no copy. Train's members and the leaks take turns, so that both are shown."""
    groups, splits, is_leak = audit.images["group"], audit.images["split"], audit.flags["group_leak"]
    for number in list(dict.fromkeys(groups[is_leak & ~audit.flags["leak"]].tolist()))[:_PLAIN_GROUPS]:
        sides = (np.flatnonzero((groups == number) & side)[:_LARGEST_SET].tolist() for side in (splits == 0, is_leak))
        rows = [row for pair in zip_longest(*sides) for row in pair if row is not None]
        shared = next((each.summary.title for each in found if (each.groups[rows] != NO_GROUP).sum() > 1), "")
        yield [Pick(row, _grouped_by(shared) * (row == rows[0]), None, bool(is_leak[row])) for row in rows]


def _some_groups(found: Sequence[Found]) -> Iterator[list[Pick]]:
    """A few groups from across each grouping, with a few members from across each."""
    for summary, groups in found:
        for number in _spread_over(np.arange(summary.groups), _GROUPS_SHOWN):
            first, *others = _spread_over(np.flatnonzero(groups == number), _MEMBERS)
            yield [
                Pick(first, _grouped_by(summary.title), None, False),
                *(Pick(row, "", None, False) for row in others),
            ]


def _spread_over(values: np.ndarray, most: int) -> list[int]:
    return list(values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)].tolist())


def _grouped_by(title: str) -> str:
    return f"grouped by {title.replace('`', '')}"


def _singles(audit: Audit, name: str) -> Iterator[list[Pick]]:
    flag = FLAGS[name]
    # How an image is stored is no reason to drop it, and each picture costs the audit time.
    rows = audit.worst_first(name)[
        : MOST_IMAGES if flag.is_droppable or flag.is_dropped_by_default or not flag.predicate else _WORST_CASES
    ]
    # In source order, each row group of the scan is read once.
    notes = {row: flag.note and flag.note.format_map(audit.images.record(row)) for row in np.sort(rows)}
    return ([Pick(row, notes[row])] for row in rows)


def _groups(audit: Audit, copies: Copies, name: str) -> Iterator[list[Pick]]:
    group = audit.images[FLAGS[name].group or ""]
    numbers = list(dict.fromkeys(group[audit.worst_first(name)].tolist()))[:MOST_IMAGES]
    rows = np.flatnonzero(np.isin(group, numbers))
    pairs = copies.near_pairs.take(np.flatnonzero(np.isin(copies.near_pairs.first, rows)))
    pixels = 0
    for count, number in enumerate(numbers):
        if name in _PLAIN_COPIES and count >= _PLAIN_GROUPS and pixels >= _PLAIN_PIXELS:
            return
        members = rows[group[rows] == number]
        pixels += (audit.images["width"][members] * audit.images["height"][members])[:MOST_IN_A_SET].sum()
        shown = _members(audit.images, copies, pairs, members, MOST_IN_A_SET)
        shown += [(row, "") for row in np.setdiff1d(members, [row for row, _ in shown])[:_LARGEST_SET].tolist()]
        suggestions = _outvoted(audit.images, members) if name == "label_conflict" else {}
        yield [Pick(row, note, suggestions.get(row), bool(audit.flags[name][row])) for row, note in shown]


def _outvoted(images: Images, rows: np.ndarray) -> dict[int, str]:
    """Where most of some copies have one class, its name for each of the others."""
    labels = images["label"][rows]
    found, counts = np.unique(labels, return_counts=True)
    label = found[counts.argmax()]
    if 2 * counts.max() <= len(rows) or not 0 <= label < len(images.classes):
        return {}
    return dict.fromkeys(rows[labels != label].tolist(), images.classes[label])


def _members(images: Images, copies: Copies, pairs: Pairs, rows: np.ndarray, most: int) -> list[tuple[int, str]]:
    """Those of a group's rows that show its splits, labels and pictures, each with its likeness to the earlier ones."""
    informative = [rows[0]]
    for values in (images["split"], images["label"], copies.original):
        informative += list(rows[values[rows] != values[rows[0]]][:1])
    chosen = sorted(list(dict.fromkeys([*informative, *rows[:most]]))[:most])
    members = []
    for position, row in enumerate(chosen):
        original, earlier = copies.original[row], copies.original[chosen[:position]]
        note = "near copy" if position else ""
        if original in earlier:
            note = "exact copy"
        elif position:
            links = np.flatnonzero((pairs.first == original) | (pairs.second == original))
            links = links[np.isin(pairs.first[links], earlier) | np.isin(pairs.second[links], earlier)]
            if len(links):
                pair = pairs.take(links[pairs.similarity[links].argmax()])
                changes = (
                    ", mirrored" * bool(pair.mirrored)
                    + ", rotated" * bool(pair.rotated)
                    + ", cropped" * bool(pair.cropped)
                )
                note = f"similarity {pair.similarity:.2f}{changes}"
        members.append((row, note))
    return members


def _example(images: Images, row: int, note: str) -> Example:
    """`note` may name the image's columns in braces."""
    image = images.record(row)
    return Example(
        id=image["id"],
        split=list(images.splits)[image["split"]],
        file=image["file"],
        row=image["row"],
        label=image["label"],
        width=image["width"] if image["valid"] else None,
        height=image["height"] if image["valid"] else None,
        note=note.format_map(image),
    )
