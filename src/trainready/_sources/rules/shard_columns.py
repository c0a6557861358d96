"""Chooses which columns of tar shards, TFRecord files and Arrow files hold the images and the labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from trainready._findings import Finding
from trainready._settings.assignments import quoted
from trainready._settings.source import SourceSettings
from trainready._sources.arrow_types import is_binary, is_text
from trainready._sources.card import class_names
from trainready._sources.containers.arrow_reader import ArrowReader
from trainready._sources.containers.descriptions import ANY_LABEL, Description
from trainready._sources.containers.shard_reader import ShardReader
from trainready._sources.containers.tar_samples import CLASS_SUFFIXES, FOLDER
from trainready._sources.model import ImageColumn, Location, SourceFile
from trainready._sources.parquet.footers import features_in
from trainready._sources.rules.image_column import (
    NoImageColumn,
    NoSuchImageColumn,
    UnclearImageColumn,
    choose_image_column,
    note_other_images,
)
from trainready._sources.rules.label_columns import ColumnSet, can_be_label, choose_label_column
from trainready._sources.rules.proposals import Strength
from trainready._sources.rules.resolver import Answer
from trainready._sources.vocabulary import match_name
from trainready._text.phrases import listed

_USUAL_IMAGES = ("image/encoded", "image", "img", "jpg", "jpeg", "webp", "png")
_PHOTO = re.compile(r"(?i)(?<![a-z])(image|img|rgb|photo|input)")
_NO_PHOTO = re.compile(r"(?i)(?<![a-z])(mask|seg|label|annot|depth|normal|flow|gt(?![a-z])|thumb)")
_USUAL_LABELS = (*CLASS_SUFFIXES[:2], "image/class/label")
_NAMES_OF_IDS = ("image/class/text", "image/class/synset", "class_name", "label_name", "label", "class", "class_label")
_CELLS_SAMPLED, _CELLS_SEARCHED = 16, 1024


@dataclass
class Shard:
    """An indexed file, whose columns are being chosen."""

    file: SourceFile
    schema: pa.Schema
    facts: dict[str, Any]

    def other_names(self) -> list[str]:
        assert self.file.image is not None
        taken = {self.file.label_column, self.file.image.name, *self.file.image.name.split(";")}
        taken.add(self.file.split_rows.column if self.file.split_rows else None)
        return [name for name in self.schema.names if name not in taken and self.schema.names.count(name) == 1]


def record_images(shards: list[Shard], wanted: str | None) -> list[Finding]:
    """Sets each file's image column: the likeliest one, and its alternatives, as `png` does for `jpg`."""
    sets = Counter[tuple[str, ...]]()
    for shard in shards:
        sets.update({tuple(names): count for names, count in shard.facts["image_sets"]})
    counts = Counter[str]()
    for names, count in sets.items():
        counts.update(dict.fromkeys(names, count))
    example, schema = shards[0].file.name, shards[0].schema
    if not counts:
        is_raw = any(is_binary(kind) or pa.types.is_list(kind) for kind in schema.types)
        raise NoImageColumn(
            f"{example} has no column of encoded images. Its columns are {listed(schema.names, 30) or 'none'}. "
            + (
                "Raw pixels are not read: store each image as a JPEG or PNG file's bytes."
                if is_raw
                else "Point data at images."
            )
        )
    if wanted:
        chosen = [match_name(name, list(counts)) or "" for name in wanted.split(";")]
        if not all(chosen):
            raise NoSuchImageColumn(
                "image_column", f"{example} has no images in {wanted!r}, but in {listed(counts, 30)}."
            )
    else:
        ranks = {name: _image_rank(name) for name in counts}
        first, *rest = sorted(counts, key=lambda name: (ranks[name], -counts[name], name))
        if rivals := [n for n in rest if ranks[n] == ranks[first] and any({first, n} <= set(names) for names in sets)]:
            raise UnclearImageColumn(
                f"{example} has several columns of images: {listed([first, *rivals])}. "
                f"Choose one, as in {quoted('image_column', first)}."
            )
        chosen = [first]
        for name in rest:
            if not _NO_PHOTO.search(name) and not any(name in names and set(chosen) & set(names) for names in sets):
                chosen.append(name)
    for shard in shards:
        shard.file = replace(shard.file, image=ImageColumn(";".join(chosen), "bytes"))
    return note_other_images(chosen[0], [name for name in counts if name not in chosen])


def arrow_images(shards: list[Shard], reader: ArrowReader, location: Location, wanted: str | None) -> list[Finding]:
    """Sets each file's image column, as that of a parquet file is chosen."""
    families = defaultdict(list)
    for shard in shards:
        families[shard.schema.remove_metadata().to_string()].append(shard)
    notes = []
    for family in families.values():

        def sample(
            column: ImageColumn, search: bool, family: list[Shard] = family
        ) -> Iterator[tuple[str, Any, str | None]]:
            for shard in family[:: max(1, len(family) // 4)] if search else family[:1]:
                cells = reader.cells(location, shard.file, column, range(_CELLS_SEARCHED if search else _CELLS_SAMPLED))
                yield from ((shard.file.name, value, path) for value, path in cells)

        image, others = choose_image_column(family[0].file.name, family[0].schema, sample, location, wanted)
        notes += note_other_images(image.name, others)
        for shard in family:
            points = image.storage == "path" or bool(image.path_field and image.name in shard.facts["with_nulls"])
            shard.file = replace(shard.file, image=image, has_paths=points)
    return notes[:1]


def choose_shard_labels(
    shards: list[Shard],
    reader: ShardReader,
    location: Location,
    settings: SourceSettings,
    description: Description,
    card_features: Mapping[str, Any],
) -> tuple[tuple[tuple[str, ...], ...], Answer[str | None]]:
    """Sets each file's label column and class list, and gives the lists."""
    families: dict[tuple[Any, ...], ColumnSet] = {}
    sets = []
    for shard in shards:
        # A detection record's `image/segmentation/class/format` is `png`, and no class.
        columns = {name: shard.schema.field(name).type for name in shard.other_names() if not name.endswith("/format")}
        described = {name: {"names": list(names)} for name, names in description.class_names(shard.file.name).items()}
        features = {**card_features, **described, **features_in(shard.schema)}
        own = ColumnSet(shard.file.name, columns, features, partial(reader.column, location, shard.file))
        sets.append((families.setdefault(tuple(columns.items()), own), features))
    types = {name: kind for each in families.values() for name, kind in each.columns.items() if kind != pa.null()}
    usual = next((name for name in _USUAL_LABELS if name in types and can_be_label(types[name])), None)
    wanted, extra = settings.label_column, {usual: Strength.DECLARED} if usual else {}
    if not usual and FOLDER in types:
        folders = {name for shard in shards[:8] for name in reader.distinct(location, shard.file, FOLDER)[0]}
        if len(folders) > 1 and not all(re.fullmatch(r"0\d+", name or "") for name in folders):
            extra[FOLDER] = Strength.GUESS
    answer = choose_label_column(list(families.values()), wanted, settings.read_as, extra)
    lists: dict[tuple[str, ...], int] = {}
    for shard, (family, features) in zip(shards, sets, strict=True):
        if label := family.label:
            names = class_names(features.get(label)) or class_names(card_features.get(label))
            names = names or (class_names(features.get(ANY_LABEL)) if label == usual or not wanted else None)
            class_list = lists.setdefault(names, len(lists)) if names else None
            shard.file = replace(shard.file, label_column=label, class_list=class_list)
    label = next((family.label for family in families.values() if family.label), None)
    if label and not lists and (label == usual or not wanted) and pa.types.is_integer(types.get(label, pa.null())):
        for column in (name for name in _NAMES_OF_IDS if is_text(types.get(name, pa.null()))):
            if names := _names_of_ids(shards, reader, location, label, column):
                for shard in shards:
                    shard.file = replace(shard.file, class_list=0)
                return (names,), answer
    return tuple(lists), answer


def _names_of_ids(
    shards: list[Shard], reader: ShardReader, location: Location, ids: str, names: str
) -> tuple[str, ...]:
    """The class list that a column of names gives, if each id has one name of its own. An unused id names itself."""
    pairs: set[tuple[Any, Any]] = set()
    for shard in shards:
        if (numbers := reader.column(location, shard.file, ids)) is not None:
            if (texts := reader.column(location, shard.file, names)) is None:
                texts = pa.nulls(len(numbers), pa.string())
            distinct = (
                pa.table([numbers, texts], ["id", "name"]).group_by(["id", "name"], use_threads=False).aggregate([])
            )
            pairs.update(zip(distinct["id"].to_pylist(), distinct["name"].to_pylist(), strict=True))
    valid = [(number, name) for number, name in pairs if isinstance(number, int) and number >= 0]
    named = {number: name for number, name in valid if name}
    if len(named) != sum(bool(name) for _, name in valid) or named.keys() != {number for number, _ in valid}:
        return ()
    if not named or max(named) >= max(1000, 10 * len(named)) + 1:
        return ()
    classes = tuple(str(named.get(number, number)) for number in range(max(named) + 1))
    return classes if len(set(classes)) == len(classes) else ()


def _image_rank(name: str) -> int:
    if name.lower() in _USUAL_IMAGES:
        return _USUAL_IMAGES.index(name.lower())
    return len(_USUAL_IMAGES) + (2 if _NO_PHOTO.search(name) else 0 if _PHOTO.search(name) else 1)
