"""Finds the tables and lists beside loose images, and joins them to the images."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import IO

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources import vocabulary
from trainready._sources.accounting import Failure, ignored
from trainready._sources.listing import IMAGE_EXTENSIONS, Entry, Listing
from trainready._sources.model import NoMatch
from trainready._sources.paths import is_transient, unreadable_now
from trainready._sources.splits import match_globs
from trainready._sources.tables.joining import Joined, Joiner, as_text, join_through, split_of_table
from trainready._sources.tables.merging import Column, holds_splits, merge_columns
from trainready._sources.tables.parsing import TABLE_EXTENSIONS, NotATable, ParsedTable, read_sheets
from trainready._sources.tree import ImageTree, Values
from trainready._sources.vocabulary import extension, has_word, is_ignorable, stem, words_in
from trainready._text.phrases import counted, listed

MOST_TABLES = 2000
_MANIFESTS = ("manifest.json", "dataset_metadata.json")
_MOST_KEPT_ROWS = 2_000_000


@dataclass
class Tables:
    chosen: list[str]
    """Those that `label_table` names."""
    joined: list[Joined] = field(default_factory=list)
    """Those whose rows name images."""
    forms: list[Joined] = field(default_factory=list)
    """A competition's sample submissions, whose labels are no data."""
    columns: dict[str, Column] = field(default_factory=dict)
    unjoined: dict[str, list[ParsedTable]] = field(default_factory=lambda: defaultdict(list))
    """The ways in which each of the others can be read."""
    failures: dict[str, Failure] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    notes: list[Finding] = field(default_factory=list)


def read_tables(tree: ImageTree, splits: Values, taken: Collection[str], settings: SourceSettings) -> Tables:
    """`splits` are those that the images' paths give, and `taken` the files that were read as annotations."""
    listing = tree.listing
    chosen, lists = _chosen_tables(listing, settings), _lists_in_setting(listing, settings)
    found = [] if settings.label_table == ("none",) else _candidates(listing, taken)
    entries = {entry.name: entry for entry in [*chosen, *lists, *found]}
    tables = Tables([entry.name for entry in chosen])
    joiner = Joiner(tree, splits, settings.image_column) if entries else None
    if joiner:
        _join_all(tables, listing, entries, joiner)
    if settings.image_column and not (joiner and joiner.used_key_column):
        raise NoMatch(
            "image_column",
            f"the images are files, and no table beside them has a column {settings.image_column!r}. Leave it unset.",
        )
    for key, named in (("label_table", chosen), ("splits", lists)):
        if failed := [entry.name for entry in named if entry.name in tables.failures]:
            raise DataError(f"{key}: {failed[0]} is not used, since {tables.failures[failed[0]].cause}.")
    asked = {entry.name for entry in [*chosen, *lists]}
    tables.forms = [table for table in tables.joined if _is_submission(table.name) and table.name not in asked]
    outputs = [table.name for table in tables.joined if _holds_predictions(table) and table.name not in asked]
    left_out = {*outputs, *(form.name for form in tables.forms)}
    tables.joined = [table for table in tables.joined if table.name not in left_out]
    tables.read.update(filter(_is_submission, entries))
    tables.notes += ignored(outputs, "a model's predictions", "If they are the labels, set label_table.", "info")
    tables.columns, notes = merge_columns(tree, tables.joined, tables.chosen, settings)
    tables.notes += notes + _rows_without_files(tables.joined)
    return tables


def _lists_in_setting(listing: Listing, settings: SourceSettings) -> list[Entry]:
    """The tables that the `splits` setting names. Each stands for the images that it lists."""
    globs = {s: [p for p in given if extension(p) in TABLE_EXTENSIONS] for s, given in (settings.splits or {}).items()}
    if not any(globs.values()):
        return []
    matched = match_globs(listing.others.names, globs)
    for split in globs:
        if not any(split in splits for splits in matched.values()):
            cause = f"no list matches for {split}. Give lists, relative to data, for every split or for none."
            raise DataError(f"splits: {cause}") if matched else NoMatch("splits", cause)
    return [entry for entry in listing.others if entry.name in matched]


def _chosen_tables(listing: Listing, settings: SourceSettings) -> list[Entry]:
    """What `label_table` names: in the data's folder, or else anywhere."""
    entries = []
    for pattern in settings.label_table if settings.label_table != ("none",) else ():
        path = os.path.abspath(pattern)
        inside = match_globs(listing.others.names, {"": [pattern]}) or [os.path.relpath(path, listing.root)]
        if matches := [e for e in listing.others if e.name in inside and extension(e.name) in TABLE_EXTENSIONS]:
            entries += matches
        elif path := next(filter(os.path.isfile, [os.path.join(listing.root, pattern), path]), ""):
            if extension(path) not in TABLE_EXTENSIONS:
                raise DataError(
                    f"label_table: {pattern} is not read. Export it as CSV, TSV, JSON, YAML, parquet or text."
                )
            entries.append(Entry(path, os.path.getsize(path), 0))
        else:
            raise NoMatch("label_table", f"there is no {pattern}, in {listing.root} or here. Give its path.")
    return entries


def _candidates(listing: Listing, taken: Collection[str]) -> list[Entry]:
    """A manifest is bookkeeping only if it names no images. A licence may name them all, and is still no table."""
    tables = (e for e in listing.others.with_extension(TABLE_EXTENSIONS) if e.size and e.name not in taken)
    return [entry for entry in tables if not is_ignorable(entry.name) or entry.name.lower().endswith(_MANIFESTS)]


def _join_all(tables: Tables, listing: Listing, entries: dict[str, Entry], joiner: Joiner) -> None:
    for name in _without_sidecars(list(entries), joiner)[:MOST_TABLES]:
        try:
            _join(tables, listing, entries[name], joiner)
        except NotATable as reason:
            is_damage = reason.is_damage and name not in tables.unjoined
            tables.failures[name] = Failure(str(reason), is_damage, is_damage and _speaks_of_images(listing, name))
        except OSError as error:
            if is_transient(error) and entries[name].readable:
                raise unreadable_now(name, error) from error
            tables.failures[name] = Failure(f"it can't be read: {error.strerror or error}", is_damage=True)
    for index in list(tables.joined):
        count = len(tables.joined)
        for name in [name for name in tables.unjoined if posixpath.dirname(name) == posixpath.dirname(index.name)]:
            if table := next(filter(None, (join_through(name, sheet, index) for sheet in tables.unjoined[name])), None):
                del tables.unjoined[name], tables.failures[name]
                tables.joined.append(table)
                tables.read.add(name)
        index.columns = index.columns if len(tables.joined) == count else {}


def _speaks_of_images(listing: Listing, name: str) -> bool:
    """Whether a table that can't be parsed begins with the names of images, or of columns of labels or splits."""
    with _open(listing, name) as stream:
        head = stream.read(4096).replace(b"\0", b"").decode("ascii", "ignore").lower()
    columns = set(words_in(head.partition("\n")[0]))
    return any(kind in head for kind in IMAGE_EXTENSIONS) or not columns.isdisjoint(
        {*vocabulary.LABEL_COLUMNS, "split"}
    )


def _open(listing: Listing, name: str) -> IO[bytes]:
    return open(name, "rb") if os.path.isabs(name) else listing.open(name)


def _join(tables: Tables, listing: Listing, entry: Entry, joiner: Joiner) -> None:
    name, failure = entry.name, Failure("none of its columns names the images")
    with _open(listing, name) as stream:
        for sheet in read_sheets(stream, name, entry.size):
            if table := joiner.join(name, sheet):
                tables.read.add(name)
                tables.joined += [table] if len(table.positions) else []
                tables.unjoined.pop(name, None)
                return
            if joiner.is_ambiguous:
                failure = failure._replace(cause="several images have each of its names, so it needs their folders too")
            if any(holds_splits(text.slice(1)) for text in map(as_text, sheet.columns) if text is not None):
                failure = failure._replace(is_needed=True)
            if len(sheet.columns[0]) <= _MOST_KEPT_ROWS:
                tables.unjoined[name].append(sheet)
    tables.failures[name] = failure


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
    return any(map(str.isdigit, stem(name)))


def _is_submission(name: str) -> bool:
    words = set(words_in(stem(name)))
    is_example = words & {"sample", "example"} and words & {"solution", "answer", "answers", "output", "sub"}
    return bool(is_example or words & {"submission", "submissions", "samplesubmission"})


def _holds_predictions(table: Joined) -> bool:
    """By its name; or by a column's, unless the file is named as labels or for a split alone."""
    words = set(words_in(stem(table.name)))
    is_data = not words.isdisjoint(vocabulary.ANNOTATION_FILE_WORDS) or words <= vocabulary.SPLIT_WORDS.keys()
    has_column = any(has_word(column, vocabulary.SCORE_WORDS) for column in table.columns)
    return not words.isdisjoint(vocabulary.PREDICTION_WORDS) or (
        has_column and not is_data and vocabulary.is_from_training(table.name)
    )


def _rows_without_files(tables: list[Joined]) -> list[Finding]:
    if not (lost := list(dict.fromkeys(name for table in tables for name in table.lost))):
        return []
    where = listed((table.name for table in tables if table.lost), 3)
    message = f"No file was found for {counted(len(lost), 'image')} in {where}: {listed(lost, 3)}."
    remedy = "Finish the download, or correct the rows. They are left out."
    return [Finding("rows_without_files", "warn", len(lost), message, remedy, tuple(lost[:10]))]
