"""Chooses the images that the report shows, and makes their thumbnails."""

import base64
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cv2
import numpy as np

from trainready._flags import FLAGS, STATUSES
from trainready._pixels.decode import UnreadableImage, decode_bytes, decode_rgb, read_header
from trainready._sources.model import Dataset
from trainready._sources.reader import fetch
from trainready._stages.audit.duplicates import NO_GROUP, Copies
from trainready._stages.audit.images import Images
from trainready._stages.audit.judging import Audit
from trainready._stages.audit.result import DuplicateGroup, Duplicates, Example
from trainready._text.phrases import MIB

_WORST_CASES = 8
_GROUPS_OF_A_KIND = 6
_MEMBERS = 4
_THUMBNAIL_SIDE = 160
_LARGE_BYTES = 64 * MIB
_MOST_BYTES = 512 * MIB
"""An image that takes more memory than this to decode gets no thumbnail."""
_COPY_FLAGS = ("leak", "label_conflict", "exact_duplicate", "near_duplicate")
_one_at_a_time = threading.Lock()


def worst_cases(audit: Audit) -> dict[str, list[Example]]:
    """A few images of each status but `ok`, and of each flag that is neither about copies nor normal."""
    images, cases = audit.images, {}
    for status in STATUSES[1:]:
        if len(rows := np.flatnonzero(images.having(status))[:_WORST_CASES]):
            cases[status] = [_example(images, row, "{reason}") for row in rows]
    for name, flag in FLAGS.items():
        if not flag.group and name not in audit.normal and len(rows := audit.worst_first(name)):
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
                members=_members(audit.images, copies, np.flatnonzero(group == number)),
            )
            for number in shown
        ],
    )


def add_thumbnails(dataset: Dataset, examples: Iterable[Example], pool: ThreadPoolExecutor) -> None:
    """These few images are all that the audit decodes."""
    wanted = [example for example in examples if example.width]
    samples = fetch(dataset, [example.id for example in wanted])
    thumbnails = dict(zip(samples, pool.map(_thumbnail, [s.data or b"" for s in samples.values()]), strict=True))
    for example in wanted:
        example.thumbnail = thumbnails.get(example.id)


def _members(images: Images, copies: Copies, rows: np.ndarray) -> list[Example]:
    telling = [rows[0]]
    for values in (images["split"], images["label"], copies.original):
        telling += list(rows[values[rows] != values[rows[0]]][:1])
    chosen = sorted(list(dict.fromkeys([*telling, *rows[:_MEMBERS]]))[:_MEMBERS])
    pairs, members = copies.near_pairs, []
    for position, row in enumerate(chosen):
        original, earlier = copies.original[row], copies.original[chosen[:position]]
        links = np.flatnonzero((pairs.first == original) | (pairs.second == original))
        links = links[np.isin(pairs.first[links], earlier) | np.isin(pairs.second[links], earlier)]
        note = "near copy" if position else ""
        if original in earlier:
            note = "exact copy"
        elif len(links):
            pair = pairs.take(links[pairs.similarity[links].argmax()])
            changes = ", mirrored" * bool(pair.mirrored) + ", cropped" * bool(pair.cropped)
            note = f"similarity {pair.similarity:.2f}{changes}"
        members.append(_example(images, row, note))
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
        width=image["width"] if image["sound"] else None,
        height=image["height"] if image["sound"] else None,
        note=note.format_map(image),
    )


def _thumbnail(data: bytes) -> str | None:
    try:
        header = read_header(data)
        if decode_bytes(header) > _MOST_BYTES:
            return None
        scale = min(1, _THUMBNAIL_SIDE / max(header.width, header.height))
        size = [max(1, round(side * scale)) for side in (header.width, header.height)]
        with _one_at_a_time if decode_bytes(header) > _LARGE_BYTES else nullcontext():
            small = cv2.cvtColor(cv2.resize(decode_rgb(data), size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    except (UnreadableImage, MemoryError):
        return None
    # A small image is shown enlarged, and JPEG's artefacts with it.
    encoded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80 if scale < 1 else 92])[1]
    return base64.b64encode(encoded.tobytes()).decode()
