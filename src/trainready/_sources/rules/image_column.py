"""Finds the column of images by type, content and name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.assignments import quoted
from trainready._sources.arrow_types import is_binary, is_list, is_text
from trainready._sources.listing import IMAGE_EXTENSIONS, extension
from trainready._sources.model import ImageColumn, Location, NoMatch
from trainready._sources.parquet.cells import first_cells, unpack
from trainready._sources.parquet.footers import Footer, damaged, open_parquet
from trainready._sources.paths import NotFollowed, resolve
from trainready._sources.signatures import URL, describe_blob, from_base64, is_image
from trainready._sources.vocabulary import MASK_WORDS, match_name, words_in
from trainready._text.phrases import listed

_USUAL_NAMES = (
    *("image", "img", "images", "jpg", "jpeg", "png", "webp", "image_bytes", "picture", "photo", "content", "bytes"),
    *("image_path", "file_name", "filename", "file_path", "filepath", "path", "file"),
)
_PATH_FIELDS = ("path", "filename", "file_name", "origin")
_CELLS_SAMPLED = 16
_CELLS_SEARCHED = 1024

Sampler = Callable[[ImageColumn, bool], Iterator[tuple[str, Any, str | None]]]
"""Gives the file, the stored value and the path of a column's first few images or, given True, of more."""


class UnclearImageColumn(DataError):
    """The files are valid parquet, but it is not clear where their images are."""


class NoImageColumn(UnclearImageColumn):
    """The files have no column that could hold images."""


class NoSuchImageColumn(NoMatch, NoImageColumn):
    """The files lack the column that `image_column` names."""


@dataclass(frozen=True)
class _ExaminedColumn:
    column: ImageColumn
    holds: Literal["images", "paths", "lost_paths", "nothing", "urls", "blobs", "text"]
    example: str = ""


def find_image_column(
    footers: Sequence[Footer], location: Location, wanted: str | None
) -> tuple[ImageColumn, list[str]]:
    """The image column of files that share a schema, and the names of their other columns of images."""
    return choose_image_column(footers[0].entry.name, footers[0].schema, partial(_sample, footers), location, wanted)


def choose_image_column(
    file: str, schema: pa.Schema, sample: Sampler, location: Location, wanted: str | None
) -> tuple[ImageColumn, list[str]]:
    """The same for a table in any format, of which `file` is an example."""
    fields = list(schema)
    if wanted is not None:
        name = match_name(wanted, schema.names)
        if name is None:
            raise NoSuchImageColumn(
                "image_column", f"{file} has no column {wanted!r}. Its columns are {listed(schema.names, 30)}."
            )
        fields = [schema.field(name)]
    shapes = [shape for field in fields if schema.names.count(field.name) == 1 and (shape := _shape(field))]
    candidates = [_examine(shape, sample, location, wanted is not None) for shape in shapes]
    for kind in ("images", "paths"):
        if found := [candidate.column for candidate in candidates if candidate.holds == kind]:
            usual = sorted((column for column in found if _is_usual(column.name)), key=_rank)
            photos = [column for column in found if MASK_WORDS.isdisjoint(words_in(column.name))]
            usual = usual or (photos if len(photos) == 1 else [])
            if len(found) > 1 and not usual:
                raise UnclearImageColumn(
                    f"{file} has {len(found)} columns of images: {listed(column.name for column in found)}. "
                    f"Choose one, as in {quoted('image_column', found[0].name)}."
                )
            chosen = (usual or found)[0]
            return chosen, [column.name for column in found if column != chosen and kind == "images"]
    for candidate in candidates:
        if candidate.holds == "nothing" and (wanted or _is_usual(candidate.column.name)):
            return candidate.column, []
    raise _explain(file, schema, fields, candidates, location)


def note_other_images(chosen: str, others: list[str]) -> list[Finding]:
    message = f"The images are read from {chosen}; {listed(others)} also holds images."
    remedy = "Set image_column to audit another column. The others are copied unchecked."
    return [Finding("other_image_columns", "info", len(others), message, remedy)] if others else []


def _is_usual(name: str) -> bool:
    return name.lower() in _USUAL_NAMES


def _rank(column: ImageColumn) -> int:
    return _USUAL_NAMES.index(column.name.lower())


def _shape(field: pa.Field) -> ImageColumn | None:
    """How the column would hold images, going by its type alone."""
    many = is_list(field.type)
    kind = field.type.value_type if many else field.type
    if is_binary(kind) or is_text(kind):
        return ImageColumn(field.name, "bytes" if is_binary(kind) else "base64", many)
    if not pa.types.is_struct(kind):
        return None
    path = next((child.name for child in kind if child.name.lower() in _PATH_FIELDS and is_text(child.type)), None)
    for child in sorted(kind, key=lambda child: child.name != "bytes"):
        if is_binary(child.type) or (child.name == "bytes" and is_text(child.type)):
            return ImageColumn(field.name, "bytes" if is_binary(child.type) else "base64", many, child.name, path)
    return ImageColumn(field.name, "path", many, None, path) if path else None


def _sample(footers: Sequence[Footer], column: ImageColumn, search: bool) -> Iterator[tuple[str, Any, str | None]]:
    """Values from the first row group and, when searching, from further in: a dataset may begin with bad rows."""
    filled = [footer for footer in footers if footer.metadata.num_rows]
    for footer in filled[:: max(1, len(filled) // 4)] if search else filled[:1]:
        groups = [g for g in range(footer.metadata.num_row_groups) if footer.metadata.row_group(g).num_rows]
        try:
            with open_parquet(footer.path) as file:
                for group in dict.fromkeys([groups[0], groups[-1]] if search else groups[:1]):
                    for cell in first_cells(
                        file, str(footer.path), group, column, _CELLS_SEARCHED if search else _CELLS_SAMPLED
                    ):
                        for item in (cell or []) if column.is_list else [cell]:
                            yield footer.entry.name, *unpack(item, column)
        except (OSError, pa.ArrowException) as error:
            raise damaged(footer.entry.name, error) from error


def _examine(column: ImageColumn, sample: Sampler, location: Location, is_wanted: bool) -> _ExaminedColumn:
    is_plain_text = column.storage == "base64" and column.data_field is None
    is_likely = is_wanted or _is_usual(column.name)
    candidate = _classify(column, sample(column, False), location, is_likely)
    if candidate.holds not in ("images", "paths") and (is_likely or not is_plain_text):
        candidate = _classify(column, sample(column, True), location, is_likely)
    return candidate


def _classify(
    column: ImageColumn, values: Iterator[tuple[str, Any, str | None]], location: Location, is_likely: bool
) -> _ExaminedColumn:
    best = _ExaminedColumn(column, "nothing")
    for file, value, path in values:
        if isinstance(value, bytes) and is_image(value):
            return _ExaminedColumn(column, "images")
        if value and len(value) > 32 and is_image(from_base64(value[:256]) or from_base64(value) or b""):
            return _ExaminedColumn(replace(column, storage="base64"), "images")
        if isinstance(value, bytes) and value:
            best = best if best.holds == "blobs" else _ExaminedColumn(column, "blobs", describe_blob(value))
        elif text := value or path:
            as_path = column if column.data_field else replace(column, storage="path")
            found = _classify_text(as_path, file, text, location, is_likely)
            if found.holds == "paths":
                return found
            best = found if best.holds in ("nothing", "text") else best
    return best


def _classify_text(column: ImageColumn, file: str, text: str, location: Location, is_likely: bool) -> _ExaminedColumn:
    if URL.match(text) and not text.startswith("file:"):
        return _ExaminedColumn(column, "urls", text[:80])
    is_named_as_image = extension(text) in IMAGE_EXTENSIONS
    if len(text) < 4096 and (is_named_as_image or is_likely):
        try:
            with open(resolve(location, file, text), "rb") as stream:
                start = stream.read(256)
            if is_named_as_image or is_image(start):
                return _ExaminedColumn(column, "paths")
            return _ExaminedColumn(column, "blobs", f"paths to {describe_blob(start)}")
        except (NotFollowed, OSError) as reason:
            if is_named_as_image:
                return _ExaminedColumn(column, "lost_paths", f"{text}: {reason}")
    return _ExaminedColumn(column, "text")


def _explain(
    file: str, schema: pa.Schema, fields: list[pa.Field], candidates: list[_ExaminedColumn], location: Location
) -> DataError:
    first = {candidate.holds: candidate for candidate in reversed(candidates)}
    blobs = (first["blobs"].column.name, first["blobs"].example) if "blobs" in first else None
    tensors = next(((field.name, "arrays of numbers") for field in fields if _is_tensor(field.type)), None)
    if (paths := first.get("lost_paths")) and not blobs:
        return NoImageColumn(
            f"Column {paths.column.name!r} of {file} holds paths that lead to no image in {location.root} "
            f"({paths.example}). Set image_root to the folder that holds the images."
        )
    if (urls := first.get("urls")) and not blobs:
        return NoImageColumn(
            f"Column {urls.column.name!r} of {file} holds URLs ({urls.example}), which are never fetched. "
            "Download the images first, for example with img2dataset --output_format parquet."
        )
    if other := blobs or tensors:
        return NoImageColumn(
            f"Column {other[0]!r} of {file} holds {other[1]}: these are not encoded images. "
            "Store each image as a JPEG, PNG or WebP file's bytes, or set image_column if another column does."
        )
    columns = listed((f"{field.name} ({field.type})" for field in schema), 30)
    return NoImageColumn(
        f"{file} has no column of images. Its columns are {columns}. "
        "Point data at files that hold images, or name their column with image_column."
    )


def _is_tensor(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if not is_list(kind):
        return False
    return bool(pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)) or _is_tensor(
        kind.value_type
    )
