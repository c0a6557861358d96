"""CSV files with a row for each box: Open Images', TensorFlow's, RetinaNet's, Kaggle's and their like."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from trainready._sources.annotations import shapes
from trainready._sources.annotations.box_columns import BoxColumns, Row, boxes_in_text, find_columns, names_a_box
from trainready._sources.annotations.choices import literal
from trainready._sources.annotations.collector import PARSE_ERRORS, Collector
from trainready._sources.annotations.drawing import exports
from trainready._sources.annotations.matching import split_of
from trainready._sources.annotations.sheet import Category, Layer, Object
from trainready._sources.annotations.text_tables import first_rows, read_columns, rows_of
from trainready._sources.vocabulary import is_container, is_group_column, is_place_column, stem

ORIGIN = "CSV"
_ONLY_CLASS = "object"
_EMPTY = frozenset({"", "na", "nan", "n/a", "#n/a", "<na>", "null", "none"})
_MARKS = ("iscrowd", "truncated", "difficult")
_PREDICTIONS = re.compile("pred|submission|result|detections|output", re.IGNORECASE)
_CLASS_LIST = re.compile("class|label|categor", re.IGNORECASE)
_THOUSANDS = r"^[1-9]\d?,\d{3}(\.\d+)?$"
_SAMPLED_ROWS = 2000
_MOST_SHARE = 2


def read(collector: Collector) -> None:
    @cache
    def folder_names() -> set[str]:
        return {word for folder in set(map(posixpath.dirname, collector.photos.names)) for word in folder.split("/")}

    tables = {}
    for name in exports(collector, ".csv", ".tsv", ".txt"):
        rows = first_rows(collector, name)
        # Hugging Face's metadata is carried as it is, and so is a table in which the user has named the images' labels.
        if stem(name) == "metadata" or (rows and collector.settings.label_column in rows[0]):
            continue
        if columns := find_columns(rows, collector.photos.with_stem):
            if columns.header or not _labels_whole_images(name, columns, rows, folder_names()):
                tables[name] = columns, _has_scores(columns, rows)
        elif not rows and names_a_box(re.split("[,;\t]", collector.head(name).partition("\n")[0])):
            with _refusing(collector, name):
                read_columns(collector, name)
    has_labels = bool(collector.layers) or not all(has_scores for _, has_scores in tables.values())
    for name, (columns, has_scores) in tables.items():
        if has_scores and (has_labels or _PREDICTIONS.search(name)) and not collector.settings.annotation_files:
            collector.set_aside([name], "a model's predictions")
        else:
            with _refusing(collector, name):
                _Table(collector, name, columns).read()


@contextmanager
def _refusing(collector: Collector, name: str) -> Iterator[None]:
    try:
        yield
    except PARSE_ERRORS as error:
        collector.refuse_file("box", name, error)


def _labels_whole_images(name: str, columns: BoxColumns, rows: Sequence[Row], folder_names: set[str]) -> bool:
    """As in Tiny ImageNet: one box for each image, of a class that has a folder of images, or lying in that folder."""
    own_folder = posixpath.basename(posixpath.dirname(name))
    if len({row[columns.image] for row in rows}) < len(rows):
        return False
    if columns.category is None:
        return own_folder in folder_names - {""} and not split_of(own_folder) and not is_container(own_folder)
    return 2 * sum(row[columns.category] in folder_names for row in rows) > len(rows)


def _has_scores(columns: BoxColumns, rows: Sequence[Row]) -> bool:
    """Open Images gives every true box a confidence of 1."""
    cells = [row[columns.roles["score"]] for row in rows[1:]] if "score" in columns.roles else []
    return any(0 < score < 1 for score in shapes.numbers(filter(None, cells)) or ())


class _Table:
    def __init__(self, collector: Collector, name: str, columns: BoxColumns) -> None:
        self._collector, self._name, self._columns = collector, name, columns
        self._cells = read_columns(collector, name)
        if len(columns.box) == 4 and _has_thousands([self._cells[at] for at in columns.box]):
            for at in columns.box:
                self._cells[at] = pc.replace_substring(self._cells[at], ",", "")
        used = {columns.image, *columns.box, columns.category, *columns.roles.values()}
        self._others = {at: title for at, title in enumerate(columns.header or ()) if at not in used and title}

    def read(self) -> None:
        columns, collector = self._columns, self._collector
        layer = collector.new_layer(ORIGIN, literal(self._name), files={self._name}, adds_up=True)
        box_format = self._box_format(layer)
        references = {cell: self._reference(cell) for cell in dict.fromkeys(row[columns.image] for row in self._rows())}
        if "" in references and any(self._boxes(row) for row in self._rows() if not row[columns.image]):
            raise ValueError("a row has a box and names no image")
        photos = collector.photos_in_file(layer, self._name, filter(None, references.values()))
        splits: dict[str, set[int]] = defaultdict(set)
        boxless = []
        groups = {at: dict[int, str]() for at, n in self._others.items() if is_group_column(n) or is_place_column(n)}
        for row in self._rows():
            if (photo := photos.get(references[row[columns.image]])) is None:
                continue
            if photo not in layer.photos and {"image_width", "image_height"} <= columns.roles.keys():
                layer.set_size(photo, shapes.numbers(row[columns.roles[f"image_{s}"]] for s in ("width", "height")))
            layer.photos.add(photo)
            if "split" in columns.roles and (split := split_of(row[columns.roles["split"]])):
                splits[split].add(photo)
            for at in [at for at in groups if row[at].lower() not in _EMPTY]:
                # A column that differs among an image's rows, as `person_id` may, is about its boxes.
                if groups[at].setdefault(photo, row[at]) != row[at]:
                    del groups[at]
            for four in (boxes := self._boxes(row)):
                collector.spool.add(layer, photo, self._object(row) | {"bbox": shapes.box(four, box_format)})
            if not boxes and columns.category is not None:
                boxless.append((photo, self._object(row)))
        # A row with no box marks a background, as `No finding` does. If its class has boxes, it has lost its own.
        for photo, entry in boxless:
            if entry["category"] and entry["category"] in layer.codes:
                collector.spool.add(layer, photo, entry | {"bbox": shapes.box(None, box_format)})
        if layer.object_count:
            layer.splits = {split: sorted(each) for split, each in splits.items()} or layer.splits
            layer.groups = {self._others[at]: cells for at, cells in groups.items()}
            layer.categories = self._categories(layer)
            collector.keep(layer)

    def _rows(self) -> Iterator[Row]:
        """Files that were joined end to end repeat their header."""
        return (row for row in rows_of(self._cells) if row != self._columns.header)

    def _boxes(self, row: Row) -> list[list[float] | None]:
        cells = [row[at] for at in self._columns.box]
        if all(cell.lower() in _EMPTY for cell in cells):
            return []
        return boxes_in_text(cells[0]) if len(cells) == 1 else [shapes.numbers(cells)]

    def _box_format(self, layer: Layer) -> str:
        """Set the layer's unit. Where several conventions are open, the numbers stay until the images decide."""
        formats = self._columns.formats
        chosen: str | None = self._collector.settings.box_format
        # Names have put the columns in order already.
        if chosen and chosen.startswith("yxyx") and self._columns.header and len(self._columns.box) == 4:
            chosen = chosen.replace("yxyx", "xyxy")
        sample = list(islice((box for row in self._rows() for box in self._boxes(row) if box), _SAMPLED_ROWS))
        are_shares = 2 * sum(max(box) <= _MOST_SHARE for box in sample) > len(sample)
        formats = (chosen,) if chosen else tuple(each + "_relative" * are_shares for each in formats)
        layer.unit, layer.box_formats = shapes.unit_of(formats[0]), formats if len(formats) > 1 else ()
        return "xywh" if layer.box_formats else formats[0]

    def _object(self, row: Row) -> Object:
        at, roles = self._columns.category, self._columns.roles
        # pandas writes whole numbers as floats if any is missing.
        name = _ONLY_CLASS if at is None else re.sub(r"^(\d+)\.0$", r"\1", row[at])
        entry: Object = {"category": None if name.lower() in _EMPTY - {"none"} else name}
        entry |= {mark: int(row[roles[mark]].lower() in ("1", "1.0", "true")) for mark in _MARKS if mark in roles}
        attributes = {title: row[at] for at, title in self._others.items() if row[at]}
        return entry | ({"attributes": json.dumps(attributes)} if attributes else {})

    def _reference(self, cell: str) -> str:
        """A spreadsheet takes the leading zeros from a name that is a number."""
        is_lost = cell.isdecimal() and not self._collector.photos.with_stem(cell)
        return self._numbered_photos.get(cell.lstrip("0"), cell) if is_lost else cell

    @cached_property
    def _numbered_photos(self) -> dict[str, str]:
        return {name.lstrip("0"): name for name in map(stem, self._collector.photos.names) if name.isdecimal()}

    def _categories(self, layer: Layer) -> dict[Hashable, Category]:
        """From a list beside the table that has every class, as Open Images' descriptions and RetinaNet's ids."""
        used = {str(key) for key in layer.codes if key is not None}
        for name in self._collector.files(".csv"):
            is_beside = f"{posixpath.dirname(self._name)}/".startswith(posixpath.dirname(name))
            if name != self._name and is_beside and _CLASS_LIST.search(stem(name)):
                with suppress(*PARSE_ERRORS):
                    if listed := _class_list(list(rows_of(read_columns(self._collector, name))), used):
                        layer.files.add(name)
                        return listed
        if all(map(str.isdecimal, used)):
            return {key: Category(key, int(key)) for key in sorted(used, key=int)}
        return {}


def _has_thousands(columns: Sequence[pa.Array]) -> bool:
    """Whether every comma is followed by just three digits, as in 1,024. Decimals would vary in length."""
    cells = pa.concat_arrays(columns)
    with_commas = cells.filter(pc.match_substring(cells, ","))
    if pc.all(pc.match_substring_regex(with_commas, _THOUSANDS)).as_py() and len(with_commas) < len(cells):
        return True
    if len(with_commas) and len(with_points := cells.filter(pc.match_substring_regex(cells, r"^\d+\.\d{3}(,|$)"))):
        raise ValueError(f"it has decimal commas, and the point in {with_points[0]} may mark thousands")
    return False


def _class_list(rows: Sequence[Row], used: set[str]) -> dict[Hashable, Category]:
    """Two columns: the keys that the table uses, and a name or a number for each."""
    for keys, values in ((0, 1), (1, 0)) if len(rows[0]) == 2 else ():
        pairs = {row[keys]: row[values] for row in rows}
        if not used <= pairs.keys():
            continue
        if all(pairs[key].isdecimal() for key in used):
            return {key: Category(key, int(number)) for key, number in pairs.items() if number.isdecimal()}
        if all(map(str.isdecimal, used)):
            return {number: Category(name, int(number)) for number, name in pairs.items() if number.isdecimal()}
        # Open Images describes thousands of classes that have no boxes.
        names = sorted((pairs[key], key) for key in used)
        is_repeated = len({name for name, _ in names}) < len(names)
        return {key: Category(name, at if is_repeated else None) for at, (name, key) in enumerate(names)}
    return {}
