"""Finds the column of a table that names images, by its values: paths, file names or stems."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainready._sources.arrow_types import is_text
from trainready._sources.listing import IMAGE_EXTENSIONS
from trainready._sources.splits import split_in_name
from trainready._sources.tables.parsing import ParsedTable
from trainready._sources.tree import ImageTree, Values
from trainready._sources.vocabulary import CLASS_LIST_WORDS, KEY_WORDS, extension, has_word, match_name, stem, words_in

_EXTENSION = rf"\.({'|'.join(kind[1:] for kind in sorted(IMAGE_EXTENSIONS))})$"
_MOST_SEGMENTS = 6

# Names are compared as they are written; then without case or extension; then also without a number's leading zeros.
EXACT, STEM, NUMBER = range(3)


@dataclass
class Joined:
    """A table whose rows name images."""

    name: str
    positions: NDArray[np.int64]
    """The image of each row that has one."""
    columns: dict[str, pa.Array]
    """The other columns of those rows. One without a header is `column_2`, by its place in the file."""
    has_header: bool
    lost: list[str]
    """What the other rows name."""
    class_names: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def split(self) -> str | None:
        return split_of_table(self.name)


class _Match(NamedTuple):
    images: int
    positions: NDArray[np.int64]
    """For each row; -1 for none."""


def split_of_table(name: str) -> str | None:
    """The split that a table is named for. `train_test_split` and `eval_partition` are about splits, and name none."""
    split = split_in_name(stem(name))
    is_about_splits = "partition" in words_in(stem(name)) or split in ("train_test", "train_validation_test")
    return None if is_about_splits else split


def as_text(column: pa.Array) -> pa.Array | None:
    """A column of names or whole numbers as text, with null for an empty cell; None for any other."""
    if not (is_text(column.type) or pa.types.is_integer(column.type)):
        return None
    text = column.cast(pa.string())
    return pc.if_else(pc.equal(text, ""), pa.scalar(None, pa.string()), text)


class Joiner:
    """Joins tables to loose images, in time that grows in step with both."""

    def __init__(self, tree: ImageTree, splits: Values, key_column: str | None) -> None:
        self._tree, self._splits, self._key_column = tree, splits, key_column
        self._names = pa.array(tree.names, pa.string())
        self._keys: dict[tuple[int, int], pa.Array] = {}
        self._scopes: dict[tuple[str, str | None], NDArray[np.int64]] = {}
        kept = set(tree.names) if len(tree) != len(tree.listing.images) else None
        left_out = [name for name in tree.listing.images.names if kept and name not in kept]
        self._left_out = pa.array(left_out + tree.listing.excluded, pa.string())
        self.is_ambiguous = False
        """Whether the last table failed to join since several images have each of its names."""
        self.used_key_column = False

    def are_stems(self, names: list[str]) -> NDArray[np.bool_]:
        """Whether each of these files is named as an image is, but for its extension."""
        stems = _key(pa.array([stem(name) for name in names], pa.string()), STEM, 1)
        return np.asarray(pc.is_in(stems, self._image_keys(STEM, 1)))

    def join(self, name: str, sheet: ParsedTable) -> Joined | None:
        """None if no column names images."""
        self.is_ambiguous = False
        texts = {index: text for index, column in enumerate(sheet.columns) if (text := as_text(column)) is not None}
        heads = sheet.names or [str(column[0].as_py()) if len(column) else "" for column in sheet.columns]
        if chosen := self._key_column and match_name(self._key_column, heads):
            texts = {index: text for index, text in texts.items() if heads[index] == chosen}
            self.used_key_column = True
        distinct = {index: _key(text.unique().drop_null(), NUMBER, 1).unique() for index, text in texts.items()}
        best: tuple[_Match, int] | None = None
        for scope in self._scopes_of(name):
            known = self._image_keys(NUMBER, 1).take(scope)
            hits = {index: len(known.filter(pc.is_in(known, keys)).unique()) for index, keys in distinct.items()}
            scores = {i: _score(name, heads[i], texts[i], hits[i], len(distinct[i]), len(scope)) for i in hits}
            ranked = sorted((index for index in scores if scores[index]), key=scores.__getitem__, reverse=True)
            for index in ranked[:1]:
                match = self._with_shorter_paths(texts[index], scope, self._match(texts[index], scope))
                if 2 * match.images < hits[index]:
                    self.is_ambiguous = True
                elif best is None or match.images > best[0].images:
                    best = match, index
            # A nearer scope is kept unless some of the table lies outside it.
            if best and not self._names_more(distinct[best[1]], hits[best[1]]):
                break
        if best is None:
            return None
        text, positions = texts[best[1]], best[0].positions
        is_left_out = self._are_left_out(text, positions)
        return _joined(name, sheet, best[1], pc.if_else(is_left_out, None, text), np.where(is_left_out, -1, positions))

    def _are_left_out(self, text: pa.Array, positions: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each row names an image that was set aside, such as an icon: it is neither lost nor another's row."""
        if not len(self._left_out):
            return np.zeros(len(text), bool)
        by_path, by_name = (np.asarray(pc.is_in(_key(text, STEM, n), _key(self._left_out, STEM, n))) for n in (2, 1))
        is_kept = np.asarray(pc.is_in(_key(text, STEM, 2), self._image_keys(STEM, 2)))
        return np.asarray((by_path & ~is_kept) | (by_name & (positions < 0)))

    def _names_more(self, keys: pa.Array, hits: int) -> bool:
        return len(keys) > hits + 1 and bool(pc.is_in(keys, self._image_keys(NUMBER, 1)).true_count > hits)

    def _scopes_of(self, name: str) -> Iterator[NDArray[np.int64]]:
        """The images that a table may speak of, the likeliest first: those near it, and of the split in its name."""
        folders = ["/".join(name.split("/")[:depth]) for depth in reversed(range(name.count("/") + 1))]
        sizes = {0}
        for folder in folders:
            for split in dict.fromkeys([split_of_table(name), None]):
                if (folder, split) not in self._scopes:
                    inside = self._tree.under(folder)
                    self._scopes[folder, split] = np.flatnonzero(inside & (self._splits == split) if split else inside)
                if len(scope := self._scopes[folder, split]) not in sizes:
                    sizes.add(len(scope))
                    yield scope

    def _match(self, text: pa.Array, scope: NDArray[np.int64]) -> _Match:
        """The strictest comparison, over the most folders of a path, among those that find the most images."""
        depth = min(int(pc.max(pc.count_substring_regex(text, r"[/\\]")).as_py() or 0) + 1, _MOST_SEGMENTS)
        best = _Match(0, np.full(len(text), -1))
        most, has_header = len(text.unique().drop_null()), not re.search(r"\d", text[0].as_py() or "")
        for segments in range(depth, 0, -1):
            for level in (EXACT, STEM, NUMBER):
                positions = self._positions(text, scope, level, segments)
                images = np.count_nonzero(np.bincount(positions + 1)[1:])
                if images > best.images:
                    best = _Match(int(images), positions)
                if best.images >= min(most - has_header, len(scope)) and best.images and (positions[1:] >= 0).all():
                    return best
            # With fewer folders, a row whose file is gone could find another of its name.
            if 2 * best.images > min(most - 1, len(scope)):
                break
        return best

    def _positions(self, text: pa.Array, scope: NDArray[np.int64], level: int, segments: int) -> NDArray[np.int64]:
        """The image whose path ends as each row's does; -1 for none."""
        keys = self._image_keys(level, segments).take(scope).dictionary_encode()
        codes = np.asarray(keys.indices)
        # A name that two images have joins neither.
        owners = np.full(len(keys.dictionary) + 1, -1)
        owners[codes] = np.where(np.bincount(codes)[codes] == 1, scope, -1)
        rows = pc.index_in(_key(text, level, segments), keys.dictionary).fill_null(-1)
        return np.asarray(owners[np.asarray(rows)])

    def _with_shorter_paths(self, text: pa.Array, scope: NDArray[np.int64], match: _Match) -> _Match:
        """Where a table's paths differ in depth, a row that found nothing is compared over all that it has."""
        if not match.images or len(lost := np.flatnonzero(match.positions < 0)) == 0:
            return match
        paths = pc.replace_substring_regex(text.take(lost), r"^\.?[/\\]", "")
        depths = np.asarray(pc.count_substring_regex(paths, r"[/\\]").fill_null(0)) + 1
        positions = match.positions.copy()
        for depth in set(depths.tolist()).intersection(range(2, _MOST_SEGMENTS)):
            found = self._positions(paths.filter(depths == depth), scope, STEM, depth)
            positions[lost[depths == depth]] = np.where(np.isin(found, match.positions), -1, found)
        return _Match(int(np.count_nonzero(np.bincount(positions + 1)[1:])), positions)

    def _image_keys(self, level: int, segments: int) -> pa.Array:
        if (level, segments) not in self._keys:
            self._keys[level, segments] = _key(self._names, level, segments)
        return self._keys[level, segments]


def join_through(name: str, sheet: ParsedTable, index: Joined) -> Joined | None:
    """Join a table that has no file names by the ids that another table, of nothing else, gives to the files."""
    if len(index.columns) != 1 or has_word(stem(name), CLASS_LIST_WORDS) or len(sheet.columns) < 2:
        return None
    [(head, column)] = index.columns.items()
    if head != "column_1" and words_in(head) not in (["id"], ["image", "id"], ["img", "id"], ["index"]):
        return None
    ids, text = as_text(column), as_text(sheet.columns[0])
    if ids is None or text is None or len(ids.unique()) < len(ids):
        return None
    rows = np.asarray(pc.index_in(text, ids).fill_null(-1))
    if not 0.9 * len(ids) <= len(np.unique(rows[rows >= 0])) or len(text) > len(ids) + len(index.lost) + 1:
        return None
    joined = _joined(name, sheet, 0, text, np.where(rows >= 0, index.positions[rows], -1))
    joined.lost = []
    return joined


def _key(names: pa.Array, level: int, segments: int) -> pa.Array:
    """The last `segments` parts of each path."""
    keys = pc.replace_substring(names, "\\", "/")
    cut = pc.split_pattern(keys, "/", max_splits=segments, reverse=True)
    # What comes before the last parts is the first item of each list that is full.
    offsets, items = np.asarray(cut.offsets), cut.values
    is_kept = np.ones(len(items), bool)
    is_kept[offsets[:-1][np.diff(offsets) > segments]] = False
    ends = np.concatenate([[0], np.cumsum(np.minimum(np.diff(offsets), segments))]).astype(np.int32)
    keys = pc.binary_join(pa.ListArray.from_arrays(ends, items.filter(is_kept), mask=cut.is_null()), "/")
    if level >= STEM:
        keys = keys if pc.all(pc.string_is_ascii(keys)).as_py() else pc.utf8_normalize(keys, "NFD")
        keys = pc.replace_substring_regex(pc.utf8_lower(keys), _EXTENSION, "", max_replacements=1)
    return (
        pc.replace_substring_regex(keys, r"(^|/)0*(\d+)(\.0)?$", r"\1\2", max_replacements=1)
        if level == NUMBER
        else keys
    )


def _are_numbers(text: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(text.slice(1, 100) if len(text) > 1 else text, r"^\d+(\.0)?$")).as_py())


def _score(table: str, head: str, text: pa.Array, hits: int, distinct: int, images: int) -> tuple[int, ...]:
    """Orders the columns that may name the images; empty for one that can't.

    Most of its values are images, or most images are among them. Any column of small numbers matches `1.jpg`.
    """
    if not hits or (2 * hits < distinct - 1 and 2 * hits < images):
        return ()
    words = set(words_in(head))
    is_named_as_key = bool(words & KEY_WORDS) and not words & {"label", "class", "category"}
    if not _are_numbers(text):
        return True, hits, True, is_named_as_key
    is_unique = distinct == len(text) - text.null_count
    if has_word(stem(table), CLASS_LIST_WORDS) or not (
        is_named_as_key or (is_unique and (2 * hits > images or split_of_table(table)))
    ):
        return ()
    return is_named_as_key, hits, False, is_named_as_key


def _joined(name: str, sheet: ParsedTable, key: int, text: pa.Array, positions: NDArray[Any]) -> Joined:
    heads, is_row = sheet.names, np.asarray(text.is_valid()).copy()
    if heads is None and positions[0] < 0 and is_row[0] and _is_header(sheet, key):
        heads, is_row[0] = [column[0].as_py() for column in sheet.columns], False
    columns: dict[str, pa.Array] = {}
    kept = np.flatnonzero(is_row & (positions >= 0))
    for index, column in enumerate(sheet.columns):
        head = heads[index].strip() if heads else ""
        is_row_number = heads is not None and any(heads) and (not head or head.startswith("Unnamed: "))
        if (
            index != key
            and not is_row_number
            and (not is_text(column.type) or pc.any(pc.not_equal(column, "")).as_py())
        ):
            columns[head if head and head not in columns else f"column_{index + 1}"] = column.take(kept)
    lost = text.filter(is_row & (positions < 0)).to_pylist()
    return Joined(name, positions[kept], columns, bool(heads and any(heads)), lost, sheet.class_names)


def _is_header(sheet: ParsedTable, key: int) -> bool:
    """Whether a first row that names no image is a header, and not the row of a file that is gone."""
    cell, below = sheet.columns[key][0].as_py(), sheet.columns[key][-1].as_py()
    if extension(cell) in IMAGE_EXTENSIONS or (re.search(r"\d", cell) and re.search(r"\d", below) and ":" not in cell):
        return False
    return "/" not in cell or "/" not in below
