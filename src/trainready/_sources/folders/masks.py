"""Tells masks from photos: each pairs with a photo by its name, and has few values."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa

from trainready._findings import Finding
from trainready._sources.accounting import ignored, uncertain
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.file_table import MASK_FILE
from trainready._sources.folders.draft import Draft
from trainready._sources.listing import extension
from trainready._sources.paths import is_passing, unreadable_now
from trainready._sources.words import IMAGE_WORDS, MASK_WORDS, words_in
from trainready._text.phrases import counted

_MASK_IN_STEM = re.compile(
    r"(?<=.)[-_. ](?:masks?|seg|segmentation|gt|gtfine|gtcoarse|labels?|annotation|trimap|matte|manual\d?|[lm]$)"
    r"(?![a-z]).*|^(?:mask|seg|gt|label)(?![a-z])[-_. ]?",
    re.IGNORECASE,
)
_PHOTO_IN_STEM = re.compile(
    r"[-_. ](?:image|img|sat|rgb|raw|training|test|leftimg8bit)$|^(?:image|img)(?![a-z])[-_. ]?", re.IGNORECASE
)
# These are also the names of classes.
_WEAK_WORDS = frozenset({"alpha", "ground", "manual", "ann"})
_SECOND_SETS = frozenset({"object", "instance", "instances", "panoptic", "color", "colour"})
_LOSSLESS = frozenset({".png", ".gif", ".bmp", ".tif", ".tiff", ".pgm", ".pbm"})
_MOST_UNNAMED_SETS = 50
_SAMPLED = 5
_MOST_PIXELS = 64_000_000
_MOST_NAMESAKES = 50


def set_aside_masks(draft: Draft, among: np.ndarray | None = None) -> None:
    """Move masks from the draft's images to its `masks`. With `among`, only those images can be masks."""
    named, unnamed = _candidate_sets(draft)
    sets = {
        name: positions
        for name, positions in (named | unnamed).items()
        if (among is None or among[positions].all()) and _look_like_masks(draft, positions)
    }
    # Beside masks that are named so, plain drawings are what the masks belong to.
    sets = {name: positions for name, positions in sets.items() if name in named} or sets
    is_candidate = np.zeros(len(draft), bool)
    for positions in sets.values():
        is_candidate[positions] = True
    if not sets or is_candidate.all():
        return
    photos = _PhotoFinder(draft.images.names, np.flatnonzero(~is_candidate).tolist())
    is_mask, unpaired = np.zeros(len(draft), bool), []
    for name, positions in sets.items():
        partners = [photos.partner_of(draft.images.names[position]) for position in positions]
        paired = [partner for partner in partners if partner is not None]
        if name in named and not _WEAK_WORDS.issuperset(MASK_WORDS.intersection(words_in(name)) or [""]):
            are_masks = 2 * len(paired) >= len(positions) or (name == "masks" and photos.have_own_folders)
        else:
            are_masks = len(set(paired)) >= 0.9 * len(positions) and _are_photos_of(draft, partners, positions)
        if are_masks:
            is_mask[positions] = True
            entries = draft.masks[name] = np.full(len(draft), None, object)
            for position, partner in zip(positions, partners, strict=True):
                if partner is None or entries[partner] is not None:
                    unpaired.append(draft.images.names[position])
                else:
                    entries[partner] = draft.images[position]
    draft.remove(is_mask)
    why = "masks that are not the one mask of a photo"
    draft.notes += ignored(unpaired, why, "Give each the name of its photo. If they are photos, set layout.")


def carry_masks(draft: Draft, is_settled: bool) -> None:
    """Make a column of each set of masks. The one that marks classes is `mask`."""
    taken: set[str] = set()
    for name in sorted(draft.masks, key=lambda name: (not _SECOND_SETS.isdisjoint(words_in(name)), name)):
        if not (names := [entry.name for entry in draft.masks[name] if entry is not None]):
            continue
        own = "_".join([word for word in words_in(name) if word not in ("mask", "masks")] + ["mask"])
        is_instances = not {"object", "instance", "instances"}.isdisjoint(words_in(name))
        choices = ["mask", *["instance_mask"] * is_instances, own, f"mask_{len(taken) + 1}"]
        taken.add(column := next(choice for choice in choices if choice not in taken))
        cells = [entry and entry._asdict() for entry in draft.masks[name]]
        # Pillow, with which such masks are drawn and read, does not turn a photo upright.
        field = pa.field(column, MASK_FILE, metadata={DECLARATION: '{"frame": "stored"}'})
        draft.add_column(field, pa.array(cells, MASK_FILE))
        message = f"{counted(len(names), 'image')} ({name}) are masks of the photos, and become the column {column}."
        remedy = "If they are photos themselves, set layout."
        if "*" in name and not is_settled:
            draft.notes.append(
                uncertain(
                    f"{message} No name says so: they pair up, and have few values.",
                    "Set layout to a pattern for the photos alone.",
                    names,
                )
            )
        else:
            draft.notes.append(Finding("masks_found", "info", len(names), message, remedy, tuple(names[:10])))


class _PhotoFinder:
    """Finds the photo that a mask belongs to."""

    def __init__(self, names: Sequence[str], positions: list[int]) -> None:
        self._names = names
        self._by_place: dict[tuple[tuple[str, ...], str], int] = {}
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for position in positions:
            folder, stem = _folder_and_stem(names[position])
            for key in {stem.lower(), _PHOTO_IN_STEM.sub("", stem).lower()}:
                self._by_place[_plain_folder(folder), key] = position
                self._by_stem[key].append(position)
        self.have_own_folders = all("images" in names[position].split("/") for position in positions)

    def partner_of(self, mask: str) -> int | None:
        folder, stem = _folder_and_stem(mask)
        place, key = _plain_folder(folder), _MASK_IN_STEM.sub("", stem).lower()
        if (partner := self._by_place.get((place, key))) is not None:
            return partner
        namesakes = self._by_stem.get(key, [])
        if not 0 < len(namesakes) <= _MOST_NAMESAKES:
            return None
        shared = [len(set(place) & set(_plain_folder(posixpath.dirname(self._names[p])))) for p in namesakes]
        return namesakes[shared.index(max(shared))] if shared.count(max(shared)) == 1 else None


def _candidate_sets(draft: Draft) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """The images that are named as masks, by that name; and, in a small layout, each folder's other lossless ones."""
    roles = [_role(folder) for folder in draft.folders]
    named: dict[str, list[int]] = defaultdict(list)
    unnamed: dict[str, list[int]] = defaultdict(list)
    is_small = len(draft.folders) <= _MOST_UNNAMED_SETS
    kinds = set()
    for position, (name, folder) in enumerate(zip(draft.images.names, map(int, draft.folder_of), strict=True)):
        stem, _, kind = name.rpartition("/")[2].rpartition(".")
        match = _MASK_IN_STEM.search(stem)
        in_stem = re.sub(r"[-_. \d]+$", "", match[0]).lstrip("-_. ") if match else ""
        if roles[folder] or in_stem:
            is_repeat = in_stem.lower().rstrip("s") in roles[folder].lower()
            named[roles[folder] if is_repeat else f"{roles[folder]} {in_stem}".strip()].append(position)
        elif is_small:
            kinds.add((folder, kind))
            if extension(name) in _LOSSLESS:
                unnamed[f"{draft.folders[folder]}/*.{kind}".lstrip("/")].append(position)
    return named, unnamed if len(kinds) > 1 else {}


def _role(folder: str) -> str:
    """The parts of a folder's path that name masks, as `SegmentationClass`; with `train_masks`, just `masks`."""
    parts = [part for part in folder.split("/") if not MASK_WORDS.isdisjoint(words_in(part))]
    return re.sub(
        r"(?i)[-_ ]?(?<![a-z])(train|training|val|valid|validation|test)(?![a-z])\d*[-_ ]?", "", "/".join(parts)
    )


@lru_cache(maxsize=4096)
def _plain_folder(folder: str) -> tuple[str, ...]:
    """A folder's words and numbers, but for those that say whether it holds photos or masks."""
    pieces = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder).lower())
    return tuple(piece for piece in pieces if piece not in MASK_WORDS and piece not in IMAGE_WORDS)


def _folder_and_stem(name: str) -> tuple[str, str]:
    folder, _, leaf = name.rpartition("/")
    return folder, posixpath.splitext(leaf)[0]


def _look_like_masks(draft: Draft, positions: Sequence[int]) -> bool:
    sampled = positions[:: max(1, len(positions) // _SAMPLED)][:_SAMPLED]
    photos = 0
    for position in sampled:
        photos += not _has_few_values(_pixels(draft, position))
        if 2 * photos >= len(sampled):
            return False
    return True


def _are_photos_of(draft: Draft, partners: Sequence[int | None], masks: Sequence[int]) -> bool:
    """With no name to go by, the partners must have the masks' sizes, and not look like masks themselves."""
    pairs = [(partner, mask) for partner, mask in zip(partners, masks, strict=True) if partner is not None][:_SAMPLED]
    pictures = ((_pixels(draft, partner), _pixels(draft, mask)) for partner, mask in pairs)
    return all(photo.shape == mask.shape and not _has_few_values(photo) for photo, mask in pictures)


def _pixels(draft: Draft, position: int) -> np.ndarray:
    """RGB; empty for a file that does not decode."""
    from trainready._pixels.decode import UnreadableImage, decode_rgb

    entry = draft.images[position]
    if entry.readable and entry.size < _MOST_PIXELS:
        try:
            with draft.listing.open(entry.name) as stream, suppress(UnreadableImage):
                return decode_rgb(stream.read(), _MOST_PIXELS)
        except OSError as error:
            if is_passing(error):
                raise unreadable_now(entry.name, error) from error
    return np.empty((0, 0, 3), np.uint8)


def _has_few_values(pixels: np.ndarray) -> bool:
    """Few colours; or more, in flat patches; or black and white, but for JPEG's ringing."""
    if not pixels.size:
        return False
    pixels = pixels[:: pixels.shape[0] // 256 + 1, :: pixels.shape[1] // 256 + 1]
    colours = pixels @ np.array([1, 256, 65536])
    count, flat = len(np.unique(colours)), (colours[:, 1:] == colours[:, :-1]).sum() / colours.size
    return bool(
        count <= 32 or (count <= 256 and flat > 0.85) or ((pixels < 24) | (pixels > 231)).all(axis=2).mean() > 0.95
    )
