"""Splits from tables: from lists that are named for a split, and from a column."""

import posixpath
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored, uncertain
from trainready._sources.arrow_types import distinct_values, is_countable
from trainready._sources.folders.draft import Draft
from trainready._sources.label_column import match_name
from trainready._sources.listing import extension, natural_key
from trainready._sources.split_column import MOST_SPLITS, UNLISTED, divide_by, is_split_name
from trainready._sources.splits import STANDARD, canonical, name_splits, split_order, without_split
from trainready._sources.tables.joining import Joined
from trainready._sources.tables.merging import Column
from trainready._text.phrases import counted, listed


def split_by_lists(
    draft: Draft, tables: list[Joined], forms: list[Joined], given: dict[str, str], settings: SourceSettings
) -> list[Joined]:
    """Put each image in the split that its list is named for, or that `given` says. Returns the tables still in use.

    `forms` are sample submissions, whose images are the test set.
    """
    if given:
        names = name_splits(given.values())
        draft.splits = np.full(len(draft), None, object)
        _assign(draft, draft.splits, [(names[given[table.name]], table) for table in tables if table.name in given])
        draft.split_origin = "the splits setting"
        return [table for table in tables if table.name in given or not table.split]
    if settings.splits or "{split}" in (settings.layout or ""):
        return tables
    splits = np.full(len(draft), None, object)
    used, repeats, rivals = [], [], []
    for series in _series(tables):
        positions = np.concatenate([table.positions for _, table in series])
        is_placed = np.not_equal(splits[positions], np.array(None))
        if 2 * is_placed.sum() <= len(positions):
            used += [table.name for _, table in series]
            _assign(draft, splits, series)
        elif all(set(splits[table.positions]) <= {None, split, *split.split("_")} for split, table in series):
            repeats += [table for _, table in series]
        else:
            rivals += [table.name for _, table in series]
    if rivals and not settings.split_column:
        example = ", ".join(f"{table.split}: {table.name}" for table in tables if table.name in used[:3])
        message = f"The splits are read from {listed(used, 3)}, but {listed(rivals, 3)} divide the images otherwise."
        draft.notes.append(uncertain(message, f"Name the lists that you mean, as in splits={{{example}}}.", rivals))
    for form in forms if used else ():
        splits[form.positions[np.equal(splits[form.positions], np.array(None))]] = "test"
    if used:
        _override(draft, splits, f"the list{'s' * (len(used) > 1)} {listed(used, 3)}")
    # One list for each class, as in Pascal VOC, would make each image's label a matter of which came first.
    extra = [table.name for table in repeats if table.columns and not table.has_header and len(repeats) > 6]
    draft.notes += ignored(extra, "further lists of the same images", "Set label_table to one that holds the labels.")
    return [table for table in tables if table.name not in {*rivals, *extra}]


def split_by_column(
    draft: Draft, columns: dict[str, Column], by_folders: NDArray[np.object_], settings: SourceSettings
) -> None:
    """Divide the images by the column that gives splits, if any, and take it out of `columns`."""
    wanted = settings.split_column
    if settings.splits or "{split}" in (settings.layout or "") or wanted == "none":
        return
    names = sorted(
        (name for name in columns if name != settings.label_column), key=lambda name: not is_split_name(name)
    )
    if wanted:
        if (name := match_name(wanted, list(columns))) is None or not is_countable(columns[name].values.type):
            has = f"Their tables have {listed(columns, 30)}." if columns else "No table lies beside them."
            raise DataError(f"split_column: the images have no column {wanted!r} with one value for each. {has}")
        names = [name]
    for name in (name for name in names if is_countable(columns[name].values.type)):
        values, codes = distinct_values(columns[name].values)
        texts = [None if value is None else str(value) for value in values]
        if wanted and len(texts) > MOST_SPLITS:
            raise DataError(f"split_column: {name} has more than {MOST_SPLITS} values. Choose a column of splits.")
        if len(texts) <= MOST_SPLITS and (division := divide_by(name, texts, bool(wanted))):
            draft.notes += division.notes
            if division.splits:
                draft.splits = by_folders
                splits = np.array([division.splits[text] if text else None for text in texts], object)[codes]
                _override(draft, splits, f"column {name} of {listed(columns.pop(name).tables, 3)}")
                return


def _series(tables: list[Joined]) -> list[list[tuple[str, Joined]]]:
    """The lists that belong together, such as train1.txt and test1.txt, with their splits; the fullest series first."""
    groups = defaultdict(list)
    for table in tables:
        if table.split:
            groups[posixpath.dirname(table.name), without_split(table.stem), extension(table.name)].append(table)
    named = {table.split for table in tables}
    series = []
    for members in groups.values():
        plain = name_splits(table.stem for table in members if canonical(table.stem) in STANDARD)
        pairs = [(plain.get(table.stem) or str(table.split), table) for table in members]
        # `trainval` is no split beside `train`, and is the train split without it.
        if "train" in named:
            pairs = [(split, table) for split, table in pairs if not split.startswith("train_")]
        pairs = [("train" if split.startswith("train_") else split, table) for split, table in pairs]
        if pairs:
            series.append(sorted(pairs, key=lambda pair: split_order(pair[0])))

    def rank(pairs: list[tuple[str, Joined]]) -> tuple[int, int, bytes]:
        images = len(np.unique(np.concatenate([table.positions for _, table in pairs])))
        return -images, len(without_split(pairs[0][1].stem)), natural_key(pairs[0][1].name)

    return sorted(series, key=rank)


def _assign(draft: Draft, splits: NDArray[np.object_], lists: list[tuple[str, Joined]]) -> None:
    for split, table in lists:
        earlier = splits[table.positions]
        is_free = np.equal(earlier, np.array(None))
        splits[table.positions[is_free]] = split
        if len(twice := np.unique(table.positions[~is_free & (earlier != split)])):
            names = [draft.images.names[position] for position in twice.tolist()]
            message = (
                f"{table.name} lists {counted(len(names), 'image')} that {listed(sorted(set(splits[twice])))} has too: "
                f"{listed(names, 3)}. They are left out of {split}; as listed, they are leaks."
            )
            draft.notes.append(uncertain(message, "Take them out of one list, or name other lists in splits.", names))


def _override(draft: Draft, splits: NDArray[np.object_], origin: str) -> None:
    """Use these splits where they are set. An image that neither they nor its folder place is in no split of theirs."""
    is_set = np.not_equal(splits, np.array(None))
    if (splits[is_set] == draft.splits[is_set]).all():
        return
    named = set(splits[is_set])
    draft.splits, draft.split_origin = np.where(is_set, splits, draft.splits), origin
    is_left = np.equal(draft.splits, np.array(None))
    if "train" in named and len(named) > 1 and (names := draft.names(is_left)):
        draft.splits[is_left] = UNLISTED
        message = f"No split is given for {counted(len(names), 'image')} by {origin}: {listed(names, 3)}."
        remedy = (
            f"They are audited as a split called {UNLISTED}. List them, or name the lists in splits to leave them out."
        )
        draft.notes.append(Finding("files_without_rows", "warn", len(names), message, remedy, tuple(names[:10])))
