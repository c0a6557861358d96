"""The rule for splits that the values of a column give, in a table or in files of rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._flags import UNLISTED
from trainready._settings.assignments import as_assignment
from trainready._sources.arrow_types import distinct_values
from trainready._sources.model import NoMatch, SourceFile, SplitRows
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.resolver import Answer, Question, resolve
from trainready._sources.splits import STANDARD, canonical, name_splits, split_in_name, split_order
from trainready._sources.vocabulary import SHORT_SPLIT_WORDS, SPLIT_COLUMN_WORDS, has_word, match_name, words_in
from trainready._text.phrases import listed

MOST_SPLITS = 100

_LEAST_TRAIN_SHARE = 0.4
"""Some benchmarks, such as VOC and Stanford Cars, train on only half of their images."""
_TRUE, _FALSE = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f"}


def is_split_name(column: str) -> bool:
    """Whether a column is named as one of splits is: `split`, `data set`, `is_train`."""
    return has_word(column, SPLIT_COLUMN_WORDS) or _flagged_split(column) is not None


def column_proposals(
    column: str, counts: Mapping[str | None, int], origin: str, is_chosen: bool
) -> Iterator[Proposal[dict[str, str]]]:
    """The split of each of a column's values, given the rows that each has."""
    texts = sorted(value for value in counts if value)
    plain = {text: re.sub(r"\.0+$", "", text.strip().lower()) for text in texts}
    values, words = set(plain.values()), set(words_in(column))
    is_flag = bool(texts) and values <= _TRUE | _FALSE
    named = [text for text in texts if split_in_name(text.strip())]

    def proposal(splits: dict[str, str], strength: Strength) -> Proposal[dict[str, str]]:
        word = as_assignment("split_column", column)
        meaning = f"in {origin}, " + listed(f"{text} is {split}" for text, split in splits.items())
        return Proposal(splits, Strength.SET if is_chosen else strength, column, origin, meaning, word)

    if texts and 2 * len(named) >= len(texts) and (is_chosen or is_split_name(column) or len(named) == len(texts) > 1):
        yield proposal(name_splits(texts), Strength.DECLARED)
    elif len(texts) > 1 and is_split_name(column) and values <= SHORT_SPLIT_WORDS.keys():
        yield proposal({text: SHORT_SPLIT_WORDS[plain[text]] for text in texts}, Strength.DECLARED)
    elif is_flag and (flagged := _flagged_split(column)):
        splits, rows = _by_flag(plain, flagged), sum(counts[text] for text in texts)
        train_share = sum(counts[text] for text in texts if splits[text] == "train") / rows
        # `train` may be a class of vehicle, and `is_valid` may say that an image is usable.
        is_bare = len(words) == 1
        if is_chosen or not (is_bare or flagged == "validation"):
            yield proposal(splits, Strength.DECLARED)
        elif train_share >= _LEAST_TRAIN_SHARE:
            yield proposal(splits, Strength.CONVENTION if is_bare else Strength.DECLARED)
        elif train_share:
            yield proposal(splits, Strength.GUESS)
    elif (
        is_chosen
        or (len(texts) > 1 and words & {"split", "partition"})
        or (column.lower() in ("set", "subset") and 1 < len(texts) <= len(STANDARD))
    ):
        own = {text: canonical(f"{column}_{text}" if text.lstrip("-").isdecimal() else text) for text in texts}
        if is_flag and (first_word := next(filter(None, map(split_in_name, words_in(column))), None)):
            own = _by_flag(plain, first_word)
        elif values in ({"0", "1", "2"}, {"1", "2", "3"}) and "fold" not in words and len(texts) == len(STANDARD):
            own = dict(zip(texts, STANDARD, strict=True))
        # Folds are of one size, and train is the largest split by far.
        is_usual = sum(counts[text] for text in texts if own[text] == "train") > 0.6 * sum(counts.values())
        yield proposal(own, Strength.CONVENTION if is_usual else Strength.GUESS)
        for train in texts if len(texts) == 2 and not is_chosen else ():
            if own[train] != "train":
                other = proposal({text: "train" if text == train else "test" for text in texts}, Strength.GUESS)
                yield replace(other, name=f"{column}: {train} is train", setting="")


def divide_files(
    files: list[SourceFile],
    origin: str,
    columns_of: Callable[[SourceFile], Sequence[str]],
    read: Callable[[SourceFile, str], pa.Array | pa.ChunkedArray | None],
    wanted: str | None,
    stated: Mapping[Any, str],
) -> Answer[list[SourceFile]]:
    """Files of many rows, each once for every split that its rows are in.

    `origin` is where the files' own splits came from. `read` gives None for a column that is not small.
    """
    names = [name for name in columns_of(files[0]) if name != files[0].label_column]
    if wanted not in (None, "none") and not match_name(str(wanted), names):
        raise NoMatch("split_column", f"{files[0].name} has no column {wanted!r}. It has {listed(names, 30)}.")
    strength = Strength.DECLARED if len({file.split for file in files}) > 1 else Strength.GUESS
    proposals = [Proposal(files, strength, "files", origin, "no column gives the splits", "split_column=none")]
    for name in filter(is_split_name, names) if not wanted else filter(None, [match_name(wanted, names)]):
        stored = _stored_values(files, name, lambda f, n: read(f, n) if n in columns_of(f) else None, bool(wanted))
        counts = Counter[str | None]()
        for texts, codes in stored:
            counts.update(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))
        for each in column_proposals(name, counts, f"column {name}", bool(wanted)) if stored else ():
            pairs = zip(files, stored, strict=True)
            divided = [part for file, found in pairs for part in _divide(file, name, *found, each.value)]
            if _places(divided) != _places(files) and (wanted or len({file.split for file in divided}) > 1):
                divided.sort(key=lambda file: split_order(file.split))
                proposals.append(each.with_value(divided))
    return resolve(_QUESTION, proposals, stated)


def _places(files: list[SourceFile]) -> set[tuple[str, str]]:
    return {(file.name, file.split) for file in files}


def _files_differ(first: list[SourceFile], second: list[SourceFile]) -> str | None:
    sizes = [[(file.name, file.split, file.group_rows) for file in files] for files in (first, second)]
    return None if sizes[0] == sizes[1] else ""


_QUESTION = Question("splits", "each image's split comes from", _files_differ)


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
    file: SourceFile, column: str, texts: list[str | None], codes: NDArray[Any], splits: Mapping[str, str]
) -> Iterator[SourceFile]:
    of_text = np.array([splits.get(text or "", UNLISTED) for text in texts])
    for split in dict.fromkeys(of_text.tolist()):
        counts = np.diff(np.concatenate([[0], np.cumsum((of_text == split)[codes])])[file.first_rows])
        values = tuple(text for text, own in zip(texts, of_text, strict=True) if own == split)
        yield replace(file, split=split, split_rows=SplitRows(column, values, tuple(counts.tolist())))


def _flagged_split(column: str) -> str | None:
    """The split that true means in a column such as `is_valid` or `is_training_image`."""
    words = [word for word in words_in(column) if word not in ("is", "in", "image", "img", "set")]
    is_clear = len(words) == 1 and (words[0] not in ("valid", "eval") or len(words_in(column)) > 1)
    return split_in_name(words[0]) if is_clear else None


def _by_flag(plain: Mapping[str, str], flagged: str) -> dict[str, str]:
    other = "test" if flagged == "train" else "train"
    return {text: flagged if value in _TRUE else other for text, value in plain.items()}
