"""Joins several datasets into one, under the folder that holds them all. Their classes are matched by name."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._errors import DataError
from trainready._findings import Choice, Finding, doubt
from trainready._settings.assignments import as_assignment
from trainready._settings.source import SourceSettings
from trainready._sources.annotations.registry import annotation_sets
from trainready._sources.arrow_types import conform, wider_type
from trainready._sources.containers.archive_reader import ARCHIVE, PLACE_COLUMNS
from trainready._sources.file_table import CARRIED, LABEL, MASK_FILE, FileTable
from trainready._sources.labels import Labels, read_labels
from trainready._sources.listing import Entries, Listing
from trainready._sources.model import Dataset, Derivation
from trainready._sources.openers.found import Found
from trainready._sources.reader import READERS, carried_columns
from trainready._sources.splits import STANDARD, canonical, split_order
from trainready._text.phrases import listed


class Member(NamedTuple):
    dataset: Dataset
    found: Found


@dataclass
class _SideBySide(Listing):
    """The annotation files of all members."""

    homes: dict[str, Listing] = field(default_factory=dict)
    """Each member's listing, by the prefix of its names."""

    def open(self, name: str) -> IO[bytes]:
        prefix = max((prefix for prefix in self.homes if name.startswith(prefix)), key=len)
        return self.homes[prefix].open(name.removeprefix(prefix))


def join_datasets(source: str, members: Sequence[Member], settings: SourceSettings) -> Dataset:
    datasets = [member.dataset for member in members]
    root = Path(os.path.commonpath([each.location.root for each in datasets]))
    prefixes = [f"{Path(each.location.root).relative_to(root)}/".removeprefix("./") for each in datasets]
    labels = [read_labels(each) for each in datasets]
    _check(datasets, prefixes, labels)
    notes = [
        replace(note, message=f"In {each.source}: {note.message}")
        for each, own in zip(datasets, labels, strict=True)
        for note in [*each.notes, *(own.notes if each.files.are_images else [])]
    ]
    notes += _doubt_class_folders(datasets, root)
    origins = [each.derivation for each in datasets if each.derivation]
    derivation = Derivation(origins[0].split, origins[0].label, all(each.has_class_folders for each in origins))
    first = replace(datasets[0], source=source, subset=None, revision=None, derivation=derivation, is_joined=True)
    first = replace(first, location=replace(first.location, root=str(root)))
    if not first.files.are_images:
        return replace(_join_rows(first, datasets, prefixes), notes=tuple(notes))
    classes = tuple(dict.fromkeys(name for own in labels for name in own.classes))
    kind = "archive" if any(each.kind == "archive" for each in datasets) else "folder"
    table = pa.concat_tables(map(_rebased, datasets, prefixes), promote_options="permissive")
    carried = _carried(members, prefixes, root, table["name"].to_pylist(), settings, notes)
    if classes:
        position = {name: number for number, name in enumerate(classes)}
        # An id that was out of range stays so, and -1 stays none.
        maps = [np.array([*map(position.__getitem__, own.classes), len(classes), -1]) for own in labels]
        ids = [
            ids[np.where(own.ids < -1, -2, own.ids.clip(max=len(own.classes)))]
            for ids, own in zip(maps, labels, strict=True)
        ]
        table = table.append_column(LABEL, pa.array(np.concatenate(ids)).dictionary_encode())
    if carried.num_columns:
        arrays = [column.combine_chunks() for column in carried.columns]
        table = table.append_column(CARRIED, pa.StructArray.from_arrays(arrays, fields=list(carried.schema)))
    table = _with_places(table, carried.schema) if kind == "archive" else table
    splits = sorted(table["split"].unique().to_pylist(), key=split_order)
    table = table.take(np.asarray(pc.index_in(table["split"], pa.array(splits))).argsort(kind="stable"))
    table = table.set_column(1, "split", table["split"].combine_chunks().dictionary_encode())
    joined = replace(first, kind=kind, files=FileTable(table), class_lists=(classes,) if classes else ())
    return replace(joined, notes=tuple(notes), missing_label="-1")


def _check(datasets: Sequence[Dataset], prefixes: Sequence[str], labels: Sequence[Labels]) -> None:
    first, way_out = datasets[0], "Convert each by itself, and then list their clean/ folders."
    seen: set[str] = set()
    for each, prefix in zip(datasets, prefixes, strict=True):
        nouns = [READERS[dataset.kind].noun for dataset in (first, each)]
        if nouns[0] != nouns[1]:
            raise DataError(f"data: {first.source} holds {nouns[0]}s, and {each.source} {nouns[1]}s. {way_out}")
        names = {prefix + name for (name,) in each.files.values("name")}
        if not seen.isdisjoint(names):
            raise DataError(f"data: {min(seen & names)} is in {each.source} and in an earlier dataset. List it once.")
        seen |= names
        has_own_schema = not each.files.are_images and each.kind not in ("parquet", "delta")
        if has_own_schema and carried_columns(each).schema != carried_columns(first).schema:
            raise DataError(f"data: the columns of {each.source} differ from those of {first.source}. {way_out}")
    are_ids = {all(map(str.isdecimal, own.classes)): own for own in labels if own.classes}
    if len(are_ids) > 1:
        numbered, named = are_ids[True], are_ids[False]
        raise DataError(
            f"data: {numbered.dataset.source} only numbers its classes, so they can't be matched with those of "
            f"{named.dataset.source} ({listed(named.classes, 3)}). Give them names, as in a classes.txt."
        )


def _doubt_class_folders(datasets: Sequence[Dataset], root: Path) -> list[Finding]:
    """A shell turns `birds/*` into a list of the class folders, or of the splits."""
    for each in datasets:
        is_bare = each.files.are_images and not {LABEL, CARRIED} & set(each.files.table.column_names)
        is_split = each.splits == ["train"] and canonical(Path(each.source).name) in STANDARD[1:]
        if Path(each.source).parent != root or not each.derivation:
            return []
        if is_split or (is_bare and each.derivation.label_reading):
            message = (
                f"{each.source} is listed as a dataset, but looks like a {'split' if is_split else 'class'} of one."
            )
            whole = Choice(f"the dataset is {root}", (as_assignment("data", str(root)),))
            unlabelled = Choice("they are datasets with no labels", ("label_column=none",))
            return [doubt(message, "Say which is right.", [whole] if is_split else [whole, unlabelled])]
    return []


def _join_rows(first: Dataset, datasets: Sequence[Dataset], prefixes: Sequence[str]) -> Dataset:
    lists: dict[tuple[str, ...], int] = {}
    files = []
    for each, prefix in zip(datasets, prefixes, strict=True):
        for file in each.files:
            names = None if file.class_list is None else each.class_lists[file.class_list]
            number = None if names is None else lists.setdefault(names, len(lists))
            files.append(replace(file, name=prefix + file.name, class_list=number))
    files.sort(key=lambda file: split_order(file.split))
    return replace(first, files=FileTable.of_files(files), class_lists=tuple(lists))


def _prefixed(prefix: str, names: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(prefix, names, "")


def _rebased(dataset: Dataset, prefix: str) -> pa.Table:
    """A table of images without its labels and carried columns."""
    table = dataset.files.table
    columns = {name: table[name] for name in table.column_names if name not in (LABEL, CARRIED)}
    columns |= {"name": _prefixed(prefix, table["name"]), "split": table["split"].cast(pa.string())}
    for name in [name for name in columns if name.rpartition(":")[2] == ARCHIVE]:
        column = columns[name].combine_chunks()
        archives = [json.loads(text) for text in column.dictionary.to_pylist()]
        moved = pa.array([json.dumps(each | {"file": prefix + each["file"]}) for each in archives], pa.string())
        columns[name] = pa.DictionaryArray.from_arrays(column.indices, moved)
    return pa.table(columns)


def _with_places(table: pa.Table, carried: pa.Schema) -> pa.Table:
    """Among archives, a loose file has no archive and a place of zeros."""
    columns = {name: table[name] for name in table.column_names}
    for prefix in ["", *(f"{each.name}:" for each in carried if each.type == MASK_FILE)]:
        columns.setdefault(prefix + ARCHIVE, pa.nulls(len(table), pa.string()))
        for name in (prefix + name for name in PLACE_COLUMNS):
            columns[name] = columns.get(name, pa.nulls(len(table), pa.int64())).fill_null(0)
    return pa.table(columns)


def _carried(
    members: Sequence[Member],
    prefixes: Sequence[str],
    root: Path,
    names: list[str],
    settings: SourceSettings,
    notes: list[Finding],
) -> pa.Table:
    """The members' columns. Their annotation files are read again together, which gives them one list of classes."""
    fields: dict[str, pa.Field] = {}
    tables, listing = [], _SideBySide(root, is_whole_folder=True)
    for (dataset, found), prefix in zip(members, prefixes, strict=True):
        assert found.reading is not None
        listing.homes[prefix] = own = found.reading.tree.listing
        files = found.reading.annotation_files
        listing.others = Entries(
            [*listing.others, *(e._replace(name=prefix + e.name) for e in own.others if e.name in files)]
        )
        table, columns = dataset.files.table, {}
        for each in table[CARRIED].type if CARRIED in table.column_names else ():
            if each.name in found.reading.annotation_columns:
                continue
            earlier = fields.setdefault(each.name, each)
            if earlier.metadata != each.metadata:
                raise DataError(f"data: {each.name} has other classes in {dataset.source}. Give them one list first.")
            fields[each.name] = earlier.with_type(wider_type(earlier.type, each.type))
            columns[each.name] = column = pc.struct_field(table[CARRIED], each.name).combine_chunks()
            if each.type == MASK_FILE:
                name, *rest = column.flatten()
                parts = [_prefixed(prefix, name), *rest]
                columns[each.name] = pa.StructArray.from_arrays(parts, fields=list(MASK_FILE), mask=column.is_null())
        tables.append((pa.table(columns), len(table)))
    schema = pa.schema(fields.values())
    joined = pa.concat_tables(conform(table, schema, rows) for table, rows in tables) if fields else pa.table({})
    arrays = dict(zip(schema, joined.columns, strict=True))
    sets, findings = annotation_sets(listing, names, settings.model_copy(update={"annotation_files": ()}))
    notes += [each for each in findings if each.stops and not any(note.stops for note in notes)]
    for each in {each.kind: each for each in reversed(sets)}.values():
        arrays |= zip(each.columns.schema, each.columns.columns, strict=True)
    return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(list(arrays)))
