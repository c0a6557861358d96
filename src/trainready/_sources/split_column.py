"""Reads splits from the values of a column."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._sources.accounting import uncertain
from trainready._sources.arrow_types import distinct_values
from trainready._sources.label_column import match_name
from trainready._sources.model import SourceFile, SplitRows
from trainready._sources.splits import STANDARD, canonical, name_splits, split_in_name, split_order
from trainready._sources.words import words_in
from trainready._text.phrases import listed

UNLISTED = "unlisted"
"""The split of the images that nothing places, when others are placed."""
MOST_SPLITS = 100

_SPLIT_WORDS = frozenset({"split", "splits", "partition", "set", "subset", "usage", "phase", "stage", "dataset"})
_TRUE, _FALSE = {"1", "true", "yes"}, {"0", "false", "no"}


class Division(NamedTuple):
    splits: dict[str | None, str]
    """The split of each value."""
    notes: list[Finding]


def is_split_name(column: str) -> bool:
    """Whether a column is named as one of splits is: `split`, `data set`, `is_train`."""
    return not _SPLIT_WORDS.isdisjoint(words_in(column)) or _flagged_split(column) is not None


def divide_by(column: str, values: Collection[str | None], is_chosen: bool = False) -> Division | None:
    """What a column's distinct values say of splits; None if they are no splits, unless the user chose the column."""
    texts = sorted(value for value in values if value)
    empty: dict[str | None, str] = dict.fromkeys([None, ""], UNLISTED)
    named = [text for text in texts if split_in_name(text.strip())]
    if texts and 2 * len(named) >= len(texts) and (is_chosen or is_split_name(column) or len(named) == len(texts) > 1):
        return Division(empty | dict(name_splits(texts).items()), [])
    lowered = {text.lower() for text in texts}
    is_flag = bool(texts) and lowered <= _TRUE | _FALSE
    first_word = next(filter(None, map(split_in_name, words_in(column))), None)
    if is_flag and (flagged := _flagged_split(column)):
        return Division(empty | _by_flag(texts, flagged), [])
    if not is_chosen and not (len(texts) > 1 and {"split", "partition"} & set(words_in(column))):
        return _unused(column) if column.lower() in ("set", "subset") and 1 < len(texts) <= len(STANDARD) else None
    if is_flag and first_word:
        splits = _by_flag(texts, first_word)
    elif lowered in ({"0", "1", "2"}, {"1", "2", "3"}) and "fold" not in words_in(column):
        splits = dict(zip(texts, STANDARD, strict=True))
    else:
        own = {text: canonical(f"{column}_{text}" if text.lstrip("-").isdecimal() else text) for text in texts}
        return Division(empty | dict(own.items()), []) if is_chosen else _unused(column)
    meaning = ", ".join(f"{text} is {split}" for text, split in splits.items())
    message = f"The column {column} numbers its splits without naming them. The guess is that {meaning}."
    notes = (
        [] if is_chosen else [uncertain(message, f"Set split_column={column} if that is right, or split_column=none.")]
    )
    return Division(empty | splits, notes)


def divide_files(
    files: list[SourceFile],
    columns_of: Callable[[SourceFile], Sequence[str]],
    read: Callable[[SourceFile, str], pa.Array | pa.ChunkedArray | None],
    wanted: str | None,
) -> tuple[list[SourceFile], list[Finding], str | None]:
    """Files of many rows, each once for every split that a column puts its rows in; notes; and the column, in words.

    `read` gives None for a column that is not small. A column that the user did not choose yields to files that are
    named for several splits.
    """
    names = [name for name in columns_of(files[0]) if name != files[0].label_column]
    if wanted == "none":
        return files, [], None
    if wanted and not match_name(wanted, names):
        raise DataError(f"split_column: {files[0].name} has no column {wanted!r}. It has {listed(names, 30)}.")
    for name in [str(match_name(wanted, names))] if wanted else filter(is_split_name, names):
        stored = _stored_values(files, name, lambda f, n: read(f, n) if n in columns_of(f) else None, bool(wanted))
        division = stored and divide_by(name, {text for texts, _ in stored for text in texts}, bool(wanted))
        if not stored or not division:
            continue
        divided = [
            each for file, found in zip(files, stored, strict=True) for each in _divide(file, name, *found, division)
        ]
        before, after = ({(file.name, file.split) for file in each} for each in (files, divided))
        if not division.splits or before == after:
            return files, division.notes, None
        if not wanted and len({file.split for file in files}) > 1:
            message = f"The splits are read from the files' names, but the column {name} divides the rows otherwise."
            return files, [uncertain(message, f"Set split_column={name} to go by it, or split_column=none.")], None
        if wanted or len({file.split for file in divided}) > 1:
            return sorted(divided, key=lambda file: split_order(file.split)), division.notes, f"column {name}"
    return files, [], None


def _unused(column: str) -> Division:
    message = f"The column {column} may give splits, but its values name none, so it is not used."
    return Division({}, [uncertain(message, f"Set split_column={column} to use it, or split_column=none.")])


def _stored_values(
    files: list[SourceFile], name: str, read: Callable[[SourceFile, str], Any], is_chosen: bool
) -> list[tuple[list[str | None], NDArray[Any]]]:
    """Each file's distinct values as text, and its rows' positions among them; nothing unless all have a few."""
    stored = []
    for file in files:
        column = read(file, name)
        values, codes = ([], np.empty(0)) if column is None else distinct_values(column)
        if not 0 < len(values) <= MOST_SPLITS:
            if is_chosen:
                raise DataError(
                    f"split_column: {name} of {file.name} is absent, or is not a column of at most {MOST_SPLITS} names."
                )
            return []
        stored.append(([value if value is None else str(value) for value in values], codes))
    return stored


def _divide(
    file: SourceFile, column: str, texts: list[str | None], codes: NDArray[Any], division: Division
) -> Iterator[SourceFile]:
    for split in dict.fromkeys(division.splits.get(text, UNLISTED) for text in texts):
        is_in = np.array([division.splits.get(text, UNLISTED) == split for text in texts])
        counts = np.diff(np.concatenate([[0], np.cumsum(is_in[codes])])[file.first_rows])
        values = tuple(text for text, is_among in zip(texts, is_in, strict=True) if is_among)
        yield replace(file, split=split, split_rows=SplitRows(column, values, tuple(counts.tolist())))


def _flagged_split(column: str) -> str | None:
    """The split that true means in a column such as `is_valid` or `is_training_image`."""
    words = [word for word in words_in(column) if word not in ("is", "in", "image", "img", "set")]
    return (
        split_in_name(words[0])
        if len(words) == 1 and (words[0] not in ("valid", "eval") or len(words_in(column)) > 1)
        else None
    )


def _by_flag(texts: list[str], flagged: str) -> dict[str | None, str]:
    return {text: flagged if text.lower() in _TRUE else "test" if flagged == "train" else "train" for text in texts}
