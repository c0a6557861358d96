"""Chooses the images that the report shows, and makes their thumbnails."""

import base64
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from trainready._pixels.decode import decode_rgb
from trainready._pixels.errors import UnreadableImage
from trainready._sources.model import Dataset
from trainready._sources.reader import fetch
from trainready._stages.audit.duplicates import NO_GROUP
from trainready._stages.audit.evidence import Evidence
from trainready._stages.audit.images import Images
from trainready._stages.audit.result import DuplicateGroup, Duplicates, Example

_WORST_CASES = 8
_GROUPS_OF_A_KIND = 6
_MEMBERS = 4
_THUMBNAIL_SIDE = 160
_MOST_PIXELS = 100_000_000
_COPY_FLAGS = ("leak", "label_conflict", "exact_duplicate", "near_duplicate")

_NOTES: dict[str, Callable[[Images, int], str]] = {
    "dark": lambda images, row: f"highlights {images.value('highlights', row):.2f}",
    "bright": lambda images, row: f"shadows {images.value('shadows', row):.2f}",
    "blurry": lambda images, row: f"sharpness {images.value('sharpness', row):.2f}",
    "low_information": lambda images, row: f"entropy {images.value('entropy', row):.1f} bits",
    "label_out_of_range": lambda images, row: f"label {images.labels[row]}",
    **dict.fromkeys(("tiny", "odd_size", "odd_aspect", "unlabelled"), lambda images, row: ""),
}


def worst_cases(evidence: Evidence) -> dict[str, list[Example]]:
    images, cases = evidence.images, {}
    for status, has in images.statuses.items():
        if status != "ok" and has.any():
            rows = np.flatnonzero(has)[:_WORST_CASES]
            cases[status] = [_example(images, row, images.value("reason", row)) for row in rows]
    for name, flag in evidence.flags.items():
        if name not in (*_COPY_FLAGS, *evidence.normal) and flag.applies.any():
            rows = flag.worst_first()
            # One placeholder must not fill the gallery.
            first = np.unique(evidence.copies.original[rows], return_index=True)[1]
            rows = rows[np.sort(first)[:_WORST_CASES]]
            cases[name] = [_example(images, row, _NOTES.get(name, _stored_as)(images, row)) for row in rows]
    return cases


def summarize_copies(evidence: Evidence) -> Duplicates:
    group, pairs = evidence.copies.group, evidence.copies.near_pairs
    sizes = np.bincount(group[group != NO_GROUP])
    lowest = np.ones(len(sizes))
    np.minimum.at(lowest, group[pairs.first], pairs.similarity)
    kinds = {name: np.bincount(group[evidence.flags[name].applies], minlength=len(sizes)) > 0 for name in _COPY_FLAGS}
    ranked = np.lexsort((-sizes, -lowest))
    shown: dict[int, None] = {}
    for is_of_kind in kinds.values():
        is_new = ~np.isin(ranked, list(shown))
        shown |= dict.fromkeys(ranked[is_of_kind[ranked] & is_new][:_GROUPS_OF_A_KIND].tolist())
    return Duplicates(
        groups=len(sizes),
        exact_groups=int(evidence.copies.exact_group.max(initial=NO_GROUP)) + 1,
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
                members=_members(evidence, np.flatnonzero(group == number)),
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


def _members(evidence: Evidence, rows: np.ndarray) -> list[Example]:
    images, copies = evidence.images, evidence.copies
    telling = [rows[0]]
    for values in (images.split_numbers, images.labels, copies.original):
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


def _stored_as(images: Images, row: int) -> str:
    return f"{images.value('format', row)}, {images.value('mode', row)}"


def _example(images: Images, row: int, note: str) -> Example:
    is_sound = images.sound[row]
    return Example(
        id=images.id(row),
        split=list(images.splits)[images.split_numbers[row]],
        file=images.value("file", row),
        row=images.value("row", row),
        label=int(images.labels[row]),
        width=images.value("width", row) if is_sound else None,
        height=images.value("height", row) if is_sound else None,
        note=note,
    )


def _thumbnail(data: bytes) -> str | None:
    try:
        pixels = decode_rgb(data, _MOST_PIXELS)
    except UnreadableImage:
        return None
    scale = min(1, _THUMBNAIL_SIDE / max(pixels.shape))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    small = cv2.cvtColor(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    # A small image is shown enlarged, and JPEG's artefacts with it.
    encoded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80 if scale < 1 else 92])[1]
    return base64.b64encode(encoded.tobytes()).decode()
