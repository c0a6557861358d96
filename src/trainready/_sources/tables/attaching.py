"""Finds the tables and lists beside loose images, and gives the images what they say."""

import os
import posixpath
from collections import defaultdict

import numpy as np
import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored, is_litter
from trainready._sources.folders.draft import Draft
from trainready._sources.listing import Entry, extension
from trainready._sources.paths import is_passing, unreadable_now
from trainready._sources.splits import match_globs
from trainready._sources.tables.class_lists import use_card, use_class_lists
from trainready._sources.tables.joining import Joined, Joiner, join_through, split_of_table, table_stem
from trainready._sources.tables.merging import merge_columns
from trainready._sources.tables.parsing import TABLE_EXTENSIONS, NotATable, ParsedTable, read_sheets
from trainready._sources.tables.table_labels import choose_labels
from trainready._sources.tables.table_splits import split_by_column, split_by_lists
from trainready._sources.words import words_in
from trainready._text.phrases import counted, listed

MOST_TABLES = 2000
_MANIFESTS = ("manifest.json", "dataset_metadata.json")
_MOST_KEPT_ROWS = 2_000_000


def attach_tables(draft: Draft, settings: SourceSettings) -> None:
    """Tables outrank folders, and settings outrank both."""
    chosen = _chosen_tables(draft, settings)
    lists = lists_in_setting(draft, settings)
    found = [] if settings.label_table == ("none",) else _candidates(draft)
    found += [entry for entry in draft.listing.others if entry.name in lists]
    tables, sheets, failures = _join_all(draft, {entry.name: entry for entry in [*chosen, *found]}, settings)
    for name in [*(entry.name for entry in chosen), *lists]:
        if name in failures:
            raise DataError(
                f"{'splits' if name in lists else 'label_table'}: {name} is not used, since {failures[name]}."
            )
    forms = [table for table in tables if _is_submission(table.name) and table.name not in {e.name for e in chosen}]
    tables = [table for table in tables if table.name not in {form.name for form in forms}]
    draft.accounted.update(entry.name for entry in found if _is_submission(entry.name))
    before = draft.splits.copy()
    tables = split_by_lists(draft, tables, forms, lists, settings)
    columns = merge_columns(draft, tables, [entry.name for entry in chosen], settings)
    split_by_column(draft, columns, before, settings)
    label = choose_labels(draft, columns, [entry.name for entry in chosen], settings)
    use_class_lists(draft, sheets)
    use_card(draft, settings.label_column)
    for name, column in columns.items():
        draft.add_column(pa.field(name, column.values.type), column.values)
    _note_gaps(draft, tables, label.tables if label else [])
    _note_failures(draft, failures, is_settled=bool(settings.label_table))
    if lists:
        draft.leave_out(
            np.equal(draft.splits, np.array(None)), "they are in no list in splits", "Add their list if they are data."
        )


def lists_in_setting(draft: Draft, settings: SourceSettings) -> dict[str, str]:
    """The split of each table that the `splits` setting names itself: it stands for the images that it lists."""
    globs = {
        split: [p for p in patterns if extension(p) in TABLE_EXTENSIONS]
        for split, patterns in (settings.splits or {}).items()
    }
    if not any(globs.values()):
        return {}
    matched = match_globs(draft.listing.others.names, globs)
    for split in globs:
        if not any(split in splits for splits in matched.values()):
            raise DataError(
                f"splits: no list matches for {split}. Give lists, relative to data, for every split or for none."
            )
    return {name: splits[0] for name, splits in matched.items()}


def _chosen_tables(draft: Draft, settings: SourceSettings) -> list[Entry]:
    """What `label_table` names: in the data's folder, or else anywhere."""
    entries = []
    for pattern in settings.label_table if settings.label_table != ("none",) else ():
        path = os.path.abspath(pattern)
        inside = match_globs(draft.listing.others.names, {"": [pattern]}) or [os.path.relpath(path, draft.listing.root)]
        if matches := [e for e in draft.listing.others if e.name in inside and extension(e.name) in TABLE_EXTENSIONS]:
            entries += matches
        elif path := next(filter(os.path.isfile, [os.path.join(draft.listing.root, pattern), path]), ""):
            if extension(path) not in TABLE_EXTENSIONS:
                raise DataError(
                    f"label_table: {pattern} is not CSV, TSV, JSON, JSON Lines, parquet or text. Save it as CSV."
                )
            entries.append(Entry(path, os.path.getsize(path), 0))
        else:
            raise DataError(f"label_table: there is no {pattern}, in {draft.listing.root} or here. Give its path.")
    return entries


def _candidates(draft: Draft) -> list[Entry]:
    """A manifest is bookkeeping only if it names no images. A licence may name them all, and is still no table."""
    tables = (entry for entry in draft.unaccounted if extension(entry.name) in TABLE_EXTENSIONS and entry.size)
    return [entry for entry in tables if not is_litter(entry.name) or entry.name.lower().endswith(_MANIFESTS)]


def _join_all(
    draft: Draft, entries: dict[str, Entry], settings: SourceSettings
) -> tuple[list[Joined], dict[str, list[ParsedTable]], dict[str, str]]:
    """The tables that name images; and of the others, their readings and why they were not joined."""
    tables: list[Joined] = []
    sheets: dict[str, list[ParsedTable]] = defaultdict(list)
    failures: dict[str, str] = {}
    joiner = Joiner(draft, settings.image_column) if entries else None
    for name in _without_sidecars(list(entries), joiner)[:MOST_TABLES] if joiner else ():
        assert joiner is not None
        failures[name] = "none of its columns names the images"
        try:
            with open(name, "rb") if os.path.isabs(name) else draft.listing.open(name) as stream:
                for sheet in read_sheets(stream, name, entries[name].size):
                    if table := joiner.join(name, sheet):
                        draft.accounted.add(name)
                        tables += [table] if len(table.positions) else []
                        del failures[name]
                        sheets.pop(name, None)
                        break
                    if joiner.is_ambiguous:
                        failures[name] = "several images have each of its names, so it needs their folders too"
                    if len(sheet.columns[0]) <= _MOST_KEPT_ROWS:
                        sheets[name].append(sheet)
        except NotATable as reason:
            failures[name] = str(reason)
        except OSError as error:
            if is_passing(error) and entries[name].readable:
                raise unreadable_now(name, error) from error
            failures[name] = f"it can't be read: {error.strerror or error}"
    if settings.image_column and not (joiner and joiner.used_key_column):
        raise DataError(
            "image_column: the images are files, and no table beside them has a column "
            f"{settings.image_column!r}. Leave it unset."
        )
    for index in list(tables):
        beside = [name for name in sheets if posixpath.dirname(name) == posixpath.dirname(index.name)]
        joined = [
            t
            for name in beside
            if (t := next(filter(None, (join_through(name, s, index) for s in sheets[name])), None))
        ]
        for table in joined:
            del sheets[table.name], failures[table.name]
            index.columns = {}
        tables += joined
    draft.accounted.update(table.name for table in tables)
    return tables, sheets, failures


def _without_sidecars(names: list[str], joiner: Joiner) -> list[str]:
    """A file that is named after an image describes that image, as do the others of its kind in its folder."""
    is_sidecar = dict(zip(names, joiner.are_stems(names).tolist(), strict=True))
    kinds = defaultdict(list)
    for name in names:
        kinds[posixpath.dirname(name), extension(name)].append(is_sidecar[name])
    are_sidecars = {kind for kind, flags in kinds.items() if 2 * sum(flags) > len(flags)}
    return [
        name
        for name in names
        if not (is_sidecar[name] or ((posixpath.dirname(name), extension(name)) in are_sidecars and _has_digit(name)))
        or (split_of_table(name) and not _has_digit(name))
    ]


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, table_stem(name)))


def _is_submission(name: str) -> bool:
    words = set(words_in(table_stem(name)))
    is_example = words & {"sample", "example"} and words & {"solution", "answer", "answers", "output", "sub"}
    return bool(is_example or words & {"submission", "submissions", "samplesubmission"})


def _note_gaps(draft: Draft, tables: list[Joined], label_tables: list[str]) -> None:
    if short := [table for table in tables if table.lost]:
        lost = list(dict.fromkeys(name for table in short for name in table.lost))
        message = (
            f"No file was found for {counted(len(lost), 'image')} in "
            f"{listed((t.name for t in short), 3)}: {listed(lost, 3)}."
        )
        remedy = "Finish the download, or correct the rows. They are left out."
        draft.notes.append(Finding("rows_without_files", "warn", len(lost), message, remedy, tuple(lost[:10])))
    has_row = np.zeros(len(draft), bool)
    for table in tables:
        has_row[table.positions] |= table.name in label_tables
    # A split that no table speaks of, such as a competition's test set, has no gaps.
    covered = set(draft.splits[has_row])
    is_gap = ~has_row & np.fromiter((split in covered for split in draft.splits), bool, len(draft))
    if names := draft.names(is_gap):
        message = f"{listed(label_tables, 3)} has no row for {counted(len(names), 'image')}: {listed(names, 3)}."
        remedy = "Add their rows, or remove the files."
        draft.notes.append(Finding("files_without_rows", "warn", len(names), message, remedy, tuple(names[:10])))


def _note_failures(draft: Draft, failures: dict[str, str], is_settled: bool) -> None:
    by_reason = defaultdict(list)
    for name, reason in failures.items():
        if name not in draft.accounted and not is_litter(name):
            by_reason[reason].append(name)
    remedy = "If it holds labels or splits, mend that. If not, set label_table to the table that does, or to none."
    for reason, names in list(by_reason.items())[:10]:
        draft.notes += ignored(names, reason, remedy, "info" if is_settled else "warn")
        draft.accounted.update(names)
