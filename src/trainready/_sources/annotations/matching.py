"""Finds the photo that an annotation file speaks of, in time that does not grow with the number of its namesakes."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from statistics import median_low
from typing import NamedTuple

from trainready._sources.listing import IMAGE_EXTENSIONS, extension
from trainready._sources.splits import split_in_words
from trainready._sources.vocabulary import IMAGE_WORDS, folded, stem

_FEW = 8
"""So few namesakes are compared one by one."""
_PIECE = re.compile(r"[^\W_]+|[\W_]")

split_of = lru_cache(maxsize=4096)(split_in_words)


class Mention(NamedTuple):
    """How an annotation file names an image."""

    reference: str | None
    """None where the file's own name does."""
    file: str


class Nearness(NamedTuple):
    """How well a photo's folder fits a mention. An earlier field outweighs the later ones."""

    named_folders: int
    """At the end of the reference."""
    shared_folders: int
    """With the file's path."""
    folders_in_name: int
    """As `seq1` is in `instances_seq1.json`."""
    same_split: bool
    aligned_folders: int
    """Those that the two paths begin or end with."""
    is_named_for_images: bool


class Match(NamedTuple):
    photo: int
    nearness: Nearness


class PhotoIndex:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for photo, name in enumerate(names):
            self._by_stem[stem(name)].append(photo)
        self._namesakes: dict[str, dict[str, list[int]]] = {}

    def with_stem(self, name: str) -> Sequence[int]:
        """The photos that are named as this file is."""
        return self._by_stem.get(self._as_spelt(stem(name)), ())

    def _as_spelt(self, key: str) -> str:
        """As the photo has it, where a file differs only in letter case, or in how its accents are composed."""
        return key if key in self._by_stem else self._spellings.get(folded(key), key)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Where only one stem has that folded form."""
        counts = Counter(map(folded, self._by_stem))
        return {form: key for key in self._by_stem if counts[form := folded(key)] == 1}

    def match(self, mentions: Iterable[Mention]) -> dict[Mention, Match]:
        """The photo of each mention that has one. The mentions are those of one file, or of one folder of files.

        The annotations of a missing photo don't go to its namesake in another folder.
        """
        found: dict[Mention, Match] = {}
        chosen_among_several, ties = [], 0
        for mention in mentions:
            key, leaf, folder = self._parts(mention)
            photos = self._by_stem.get(key, ())
            place = _place(folder, mention.file if mention.reference else posixpath.dirname(mention.file) + "/")
            nearest = self._nearest(key, leaf, place) if len(photos) > 1 else photos
            ties += len(nearest) > 1
            if len(nearest) != 1:
                continue
            home = posixpath.dirname(self.names[nearest[0]])
            nearness = _nearness(home, place)
            # Splits often number their images alike, so a name in another split is another image.
            if nearness.named_folders or len({split_of(home), split_of("/".join(place.around))} - {None}) < 2:
                found[mention] = Match(nearest[0], nearness)
                if len(photos) > 1:
                    chosen_among_several.append(nearness[:4])
        if ties > len(found):
            found = {mention: match for mention, match in found.items() if any(match.nearness[:3])}
        if chosen_among_several:
            usual = median_low(chosen_among_several)
            found = {m: match for m, match in found.items() if match.nearness[0] or match.nearness[:4] >= usual}
        return self._without_worse_claims(found)

    def _without_worse_claims(self, found: dict[Mention, Match]) -> dict[Mention, Match]:
        def fit(mention: Mention) -> tuple[int, bool, bool]:
            (photo, nearness), (key, leaf, _) = found[mention], self._parts(mention)
            return nearness.named_folders, leaf == posixpath.basename(self.names[photo]), leaf.startswith(key)

        best: dict[int, Mention] = {}
        for mention, (photo, _) in found.items():
            if photo not in best or fit(mention) > fit(best[photo]):
                best[photo] = mention
        return found if len(best) == len(found) else {mention: found[mention] for mention in best.values()}

    def _parts(self, mention: Mention) -> tuple[str, str, str]:
        """The stem to look for, and the file name and folder that the mention gives."""
        folder, _, leaf = (mention.reference or "").replace("\\", "/").rpartition("/")
        if mention.reference is None:
            leaf = stem(mention.file)
        # `a.jpg.txt` names a.jpg, unless there is an a.jpg.png.
        is_stem = extension(leaf) not in IMAGE_EXTENSIONS or (mention.reference is None and leaf in self._by_stem)
        return self._as_spelt(leaf if is_stem else stem(leaf)), leaf, folder

    def _nearest(self, key: str, leaf: str, place: "_Place") -> Sequence[int]:
        """One photo, or some of those that fit equally well."""
        if key not in self._namesakes:
            self._namesakes[key] = defaultdict(list)
            for photo in self._by_stem[key]:
                self._namesakes[key][posixpath.dirname(self.names[photo])].append(photo)
        by_folder = self._namesakes[key]
        folders: Iterable[str] = by_folder
        if len(by_folder) > _FEW:
            folders = self._narrowed(by_folder, place)
        ranked = sorted(
            ((_nearness(folder, place), posixpath.basename(self.names[photo]) == leaf), photo)
            for folder in folders
            for photo in by_folder[folder]
        )
        return [photo for rank, photo in ranked if rank == ranked[-1][0]] or self._by_stem[key]

    def _narrowed(self, by_folder: dict[str, list[int]], place: "_Place") -> set[str]:
        """The few folders that have the strongest clues; none if many are left."""
        left: set[str] | None = None
        for clues in _clues_of_place(place):
            for having in sorted((self._by_clue[clue] for clue in clues if clue in self._by_clue), key=len):
                left = (by_folder.keys() & having if left is None else left & having) or left
                if left and len(left) <= _FEW:
                    return left
        return set()

    @cached_property
    def _by_clue(self) -> dict[object, set[str]]:
        having = defaultdict(set)
        for folder in set(map(posixpath.dirname, self.names)):
            for clue in _clues_of_folder(folder):
                having[clue].add(folder)
        return dict(having)


class _Place(NamedTuple):
    """What a mention says of its photo's folder."""

    named: tuple[str, ...]
    around: tuple[str, ...]
    in_name: frozenset[str]
    split: str | None


@lru_cache(maxsize=1024)
def _place(named: str, file: str) -> _Place:
    pieces = _PIECE.findall(stem(file))[:32]
    runs = frozenset("".join(pieces[start:end]) for end in range(len(pieces) + 1) for start in range(end))
    return _Place(_words(named), _words(posixpath.dirname(file)), runs, split_of(stem(file)) or split_of(file))


def _words(folder: str) -> tuple[str, ...]:
    return tuple(word for word in folder.split("/") if word)


def _clues_of_folder(folder: str) -> Iterator[object]:
    words = _words(folder)
    yield from (("ends", words[start:]) for start in range(len(words)))
    yield from (("begins", words[: end + 1]) for end in range(len(words)))
    yield from words
    yield "split", split_of(folder)
    yield "for images", not IMAGE_WORDS.isdisjoint(map(str.lower, words))


def _clues_of_place(place: _Place) -> Iterator[Iterable[object]]:
    """In the order of `Nearness`."""
    yield (("ends", place.named[start:]) for start in range(len(place.named)))
    yield place.around
    yield sorted(place.in_name)
    yield [("split", place.split)]
    yield (("begins", place.around[: end + 1]) for end in range(len(place.around)))
    yield (("ends", place.around[start:]) for start in range(len(place.around)))
    yield [("for images", True)]


@lru_cache(maxsize=4096)
def _nearness(folder: str, place: _Place) -> Nearness:
    words = _words(folder)
    return Nearness(
        _common(words[::-1], place.named[::-1]),
        len(set(words) & set(place.around)),
        len(set(words) & place.in_name),
        split_of(folder) == place.split,
        _common(words, place.around) + _common(words[::-1], place.around[::-1]) + (words == place.around),
        not IMAGE_WORDS.isdisjoint(map(str.lower, words)),
    )


def _common(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(first), len(second)))
