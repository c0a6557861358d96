"""The rule that distinguishes masks from photos: each pairs with a photo by its name, and has few values."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources import vocabulary
from trainready._sources.accounting import ignored
from trainready._sources.annotations.labelmaps import MaskClass
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.file_table import MASK_FILE
from trainready._sources.listing import Entry
from trainready._sources.paths import is_transient, unreadable_now
from trainready._sources.rules.patterns import outside
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.resolver import Question
from trainready._sources.splits import STANDARD, split_in_words
from trainready._sources.tree import ImageTree, Mask
from trainready._sources.vocabulary import (
    IMAGE_WORDS,
    MASK_IN_STEM,
    MASK_WORDS,
    PHOTO_IN_STEM,
    extension,
    has_word,
    words_in,
)
from trainready._text.phrases import counted, listed

_LOSSLESS = frozenset({".png", ".gif", ".bmp", ".tif", ".tiff", ".pgm", ".pbm"})
_MOST_UNNAMED_SETS = 50
_SAMPLED = 5
_MOST_PIXELS = 64_000_000
_MOST_NAMESAKES = 50


class Masks(NamedTuple):
    is_mask: Mask
    sets: Mapping[str, Mapping[str, Entry]]
    """For each column of masks, the mask of each photo that has one."""


QUESTION = Question[Masks]("masks", "the masks are", lambda first, second: "")


def proposals(tree: ImageTree, settings: SourceSettings) -> Iterator[Proposal[Masks]]:
    named, unnamed = _candidate_sets(tree)
    may_be_mask = outside(tree.names, settings.layout) if settings.layout else np.ones(len(tree), bool)
    sets = {
        name: positions
        for name, positions in (named | unnamed).items()
        if may_be_mask[positions].all() and _look_like_masks(tree, positions)
    }
    # Beside masks that are named so, plain drawings are what the masks belong to.
    are_named = not named.keys().isdisjoint(sets)
    sets = {name: positions for name, positions in sets.items() if name in named or not are_named}
    if partners := _partners(tree, sets, are_named):
        masks, notes = _as_columns(tree, sets, partners)
        strength = Strength.CONVENTION if are_named or settings.layout else Strength.GUESS
        why = "No name says so, but they pair up with the other images, and have few values."
        yield Proposal(masks, strength, "found", listed(partners, 3), evidence=why, notes=tuple(notes))
    yield Proposal(Masks(np.zeros(len(tree), bool), {}), Strength.GUESS, "none", "", "all images are photos")


def columns(masks: Masks, photos: ImageTree, classes: Sequence[MaskClass]) -> dict[pa.Field, pa.Array]:
    """`classes` are those of the first column."""
    found: dict[pa.Field, pa.Array] = {}
    for column, paired in masks.sets.items():
        if any(cells := [mask and mask._asdict() for mask in map(paired.get, photos.names)]):
            # Pillow, with which such masks are drawn and read, does not rotate a photo upright.
            declared = {"frame": "stored"} | ({"mask_classes": classes} if classes and not found else {})
            found[pa.field(column, MASK_FILE, metadata={DECLARATION: json.dumps(declared)})] = pa.array(
                cells, MASK_FILE
            )
    return found


def _partners(tree: ImageTree, sets: Mapping[str, list[int]], are_named: bool) -> dict[str, list[int | None]]:
    """For each of these sets that is one of masks, the photo of each."""
    is_photo = np.ones(len(tree), bool)
    for positions in sets.values():
        is_photo[positions] = False
    if not sets or not is_photo.any():
        return {}
    photos, found = _PhotoFinder(tree.names, np.flatnonzero(is_photo).tolist()), {}
    for name, positions in sets.items():
        partners = [photos.partner_of(tree.names[position]) for position in positions]
        paired = [partner for partner in partners if partner is not None]
        if are_named and not vocabulary.WEAK_MASK_WORDS.issuperset(MASK_WORDS.intersection(words_in(name)) or [""]):
            are_masks = 2 * len(paired) >= len(positions) or (name == "masks" and photos.have_own_folders)
        else:
            are_masks = len(set(paired)) >= 0.9 * len(positions) and _are_photos_of(tree, partners, positions)
        if are_masks:
            found[name] = partners
    return found


def _as_columns(
    tree: ImageTree, sets: Mapping[str, list[int]], partners: Mapping[str, list[int | None]]
) -> tuple[Masks, list[Finding]]:
    """The set that marks classes is `mask`. Sets of one kind, for different photos or with the same files, are one."""
    found: dict[str, dict[str, Entry]] = {}
    masks, notes = Masks(np.zeros(len(tree), bool), found), []
    kinds: dict[str, bool] = {}
    for name in sorted(partners, key=lambda name: (has_word(name, vocabulary.SECOND_MASK_WORDS), name)):
        masks.is_mask[sets[name]] = True
        paired: dict[str, Entry] = {}
        unpaired = [
            tree.names[mask]
            for mask, photo in zip(sets[name], partners[name], strict=True)
            if photo is None or paired.setdefault(tree.names[photo], tree.images[mask]).name != tree.names[mask]
        ]
        is_second = has_word(name, vocabulary.SECOND_MASK_WORDS)
        same = (column for column in found if kinds[column] == is_second and _agree(tree, found[column], paired))
        own = "_".join([word for word in words_in(name) if word not in ("mask", "masks")] + ["mask"])
        names = ["mask", *["instance_mask"] * has_word(name, vocabulary.INSTANCE_WORDS), own, f"mask_{len(found) + 1}"]
        column = next(same, None) or next(each for each in names if each not in found)
        found[column], kinds[column] = paired | found.get(column, {}), is_second
        if files := [mask.name for mask in paired.values()]:
            message = (
                f"{counted(len(files), 'image')} ({name}) are masks of the photos, and become the column {column}."
            )
            remedy = "If they are photos themselves, set layout."
            notes.append(Finding("masks_found", "info", len(files), message, remedy, tuple(files[:10])))
        why = "masks that are not the one mask of a photo"
        notes += ignored(unpaired, why, "Give each the name of its photo. If they are photos, set layout.")
    return masks, notes


def _agree(tree: ImageTree, first: Mapping[str, Entry], second: Mapping[str, Entry]) -> bool:
    shared = [(mask, second[photo]) for photo, mask in first.items() if photo in second]
    sample = shared[:: max(1, len(shared) // _SAMPLED)]
    return all(one.size == other.size for one, other in shared) and all(
        tree.listing.read(one.name) == tree.listing.read(other.name) for one, other in sample
    )


class _PhotoFinder:
    """Finds the photo that a mask belongs to."""

    def __init__(self, names: Sequence[str], positions: list[int]) -> None:
        self._names = names
        self._by_place: dict[tuple[tuple[str, ...], str], int] = {}
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for position in positions:
            folder, stem = _folder_and_stem(names[position])
            for key in {stem.lower(), PHOTO_IN_STEM.sub("", stem).lower()}:
                self._by_place[_plain_folder(folder), key] = position
                self._by_stem[key].append(position)
        self.have_own_folders = all("images" in names[position].split("/") for position in positions)

    def partner_of(self, mask: str) -> int | None:
        folder, stem = _folder_and_stem(mask)
        place, key = _plain_folder(folder), MASK_IN_STEM.sub("", stem).lower()
        if (partner := self._by_place.get((place, key))) is not None:
            return partner
        namesakes = self._by_stem.get(key, [])
        if not 0 < len(namesakes) <= _MOST_NAMESAKES:
            return None
        # Splits often number their images alike, so a name in another split is another image.
        if (split := split_in_words(folder)) in STANDARD:
            others = set(STANDARD) - {split}
            namesakes = [p for p in namesakes if split_in_words(posixpath.dirname(self._names[p])) not in others]
        shared = [len(set(place) & set(_plain_folder(posixpath.dirname(self._names[p])))) for p in namesakes]
        return namesakes[shared.index(max(shared))] if shared.count(max(shared, default=0)) == 1 else None


def _candidate_sets(tree: ImageTree) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """The images that are named as masks, by that name; and, in a small layout, each folder's other lossless ones."""
    roles = [_role(folder) for folder in tree.folders]
    named: dict[str, list[int]] = defaultdict(list)
    unnamed: dict[str, list[int]] = defaultdict(list)
    is_small = len(tree.folders) <= _MOST_UNNAMED_SETS
    kinds = set()
    for position, (name, folder) in enumerate(zip(tree.names, map(int, tree.folder_of), strict=True)):
        stem, _, kind = name.rpartition("/")[2].rpartition(".")
        match = MASK_IN_STEM.search(stem)
        in_stem = re.sub(r"[-_. \d]+$", "", match[0]).lstrip("-_. ") if match else ""
        if roles[folder] or in_stem:
            is_repeat = in_stem.lower().rstrip("s") in roles[folder].lower()
            named[roles[folder] if is_repeat else f"{roles[folder]} {in_stem}".strip()].append(position)
        elif is_small:
            kinds.add((folder, kind))
            if extension(name) in _LOSSLESS:
                unnamed[f"{tree.folders[folder]}/*.{kind}".lstrip("/")].append(position)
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


def _look_like_masks(tree: ImageTree, positions: Sequence[int]) -> bool:
    sampled = positions[:: max(1, len(positions) // _SAMPLED)][:_SAMPLED]
    photos = 0
    for position in sampled:
        photos += not _has_few_values(_pixels(tree, position))
        if 2 * photos >= len(sampled):
            return False
    return True


def _are_photos_of(tree: ImageTree, partners: Sequence[int | None], masks: Sequence[int]) -> bool:
    """With no name to go by, the partners must have the masks' sizes, and not look like masks themselves."""
    pairs = [(partner, mask) for partner, mask in zip(partners, masks, strict=True) if partner is not None][:_SAMPLED]
    pictures = ((_pixels(tree, partner), _pixels(tree, mask)) for partner, mask in pairs)
    return all(photo.shape == mask.shape and not _has_few_values(photo) for photo, mask in pictures)


def _pixels(tree: ImageTree, position: int) -> np.ndarray:
    """RGB; empty for a file that does not decode."""
    from trainready._pixels.decode import UnreadableImage, decode_rgb

    entry = tree.images[position]
    if entry.readable and entry.size < _MOST_PIXELS:
        try:
            with tree.listing.open(entry.name) as stream, suppress(UnreadableImage):
                return decode_rgb(stream.read(), _MOST_PIXELS)
        except OSError as error:
            if is_transient(error):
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
