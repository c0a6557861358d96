"""Streams a column page by page, where its pages are too large to hold, or some are damaged.

Arrow writes 1,024 values to a page whatever their size, and reads a page whole, in about three copies: 900 MB
for photos of 300 kB. Nor can it go on after a page that it fails to read.
"""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import repeat
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from trainready._sources.parquet.inflate import CODECS, Pieces, inflate
from trainready._sources.parquet.page_format import (
    PLAIN,
    PLAIN_DICTIONARY,
    RLE_DICTIONARY,
    Cursor,
    Page,
    Readable,
    UnknownPage,
    check_page,
    read_levels,
    read_pages,
)
from trainready._sources.paths import is_transient

LARGE_PAGE_BYTES = 32 << 20

_ENCODINGS = frozenset({"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"})


class Damaged(NamedTuple):
    """Stands for the value of each row that damage takes with it."""

    cause: str


LevelAndValue = tuple[int, bytes | Damaged | None]
"""A definition level, which says how much of a nested value is there, and the value if all of it is."""


def has_large_pages(path: str, metadata: pq.FileMetaData, group: int, leaf: int) -> bool:
    """Whether the column chunk needs `stream_rows`, and can be read by it."""
    if metadata.row_group(group).column(leaf).total_uncompressed_size <= LARGE_PAGE_BYTES:
        return False
    if not can_stream(metadata, group, leaf):
        return False
    try:
        with pa.OSFile(path) as file:
            chunk, has_levels = (
                metadata.row_group(group).column(leaf),
                metadata.schema.column(leaf).max_definition_level > 0,
            )
            return any(
                page.plain_bytes > LARGE_PAGE_BYTES for page in list(read_pages(file.fileno(), chunk, has_levels))
            )
    except UnknownPage:
        return False


def can_stream(metadata: pq.FileMetaData, group: int, leaf: int) -> bool:
    chunk = metadata.row_group(group).column(leaf)
    return (
        chunk.compression in CODECS and chunk.physical_type == "BYTE_ARRAY" and _ENCODINGS.issuperset(chunk.encodings)
    )


def stream_rows(
    path: str, metadata: pq.FileMetaData, group: int, leaf: int, skip_damaged: bool = False
) -> Iterator[list[LevelAndValue]]:
    """Each row's entries: one, unless the column is a list.

    Damage raises OSError. With `skip_damaged`, which is not for lists, each row of a damaged page is `Damaged`.
    """
    row: list[LevelAndValue] = []
    chunk, column = metadata.row_group(group).column(leaf), metadata.schema.column(leaf)
    try:
        for repetition, entry in _entries(path, chunk, column, skip_damaged):
            if row and not repetition:
                yield row
                row = []
            row.append(entry)
    except (UnknownPage, IndexError) as error:
        raise OSError(_cause(error)) from error
    yield row


class _Dictionary:
    """A dictionary page's values, read as they are first asked for, and kept on disk for rows that repeat them."""

    def __init__(self, source: Readable, spill: IO[bytes]) -> None:
        self._source, self._spill = source, spill
        self._edges = [0]

    def __getitem__(self, index: int) -> bytes:
        while len(self._edges) <= index + 1:
            self._spill.seek(self._edges[-1])
            self._edges.append(self._edges[-1] + self._spill.write(_value(self._source)))
        self._spill.seek(self._edges[index])
        return self._spill.read(self._edges[index + 1] - self._edges[index])


def _entries(
    path: str, chunk: pq.ColumnChunkMetaData, column: pq.ColumnSchema, skip_damaged: bool
) -> Iterator[tuple[int, LevelAndValue]]:
    dictionary: _Dictionary | list[bytes] = []
    left = chunk.num_values
    with ExitStack() as stack:
        file = stack.enter_context(pa.OSFile(path))
        try:
            for page in read_pages(file.fileno(), chunk, column.max_definition_level > 0):
                damage = _damage_in(file, page, chunk, column, dictionary) if skip_damaged else None
                if not skip_damaged:
                    check_page(file.fileno(), page)
                if page.is_dictionary:
                    spill = stack.enter_context(tempfile.TemporaryFile())
                    dictionary = [] if damage else _Dictionary(_body(file, page, chunk), spill)
                    continue
                yield from (
                    repeat((0, (0, damage)), page.count) if damage else _values(file, page, chunk, column, dictionary)
                )
                left -= page.count
        except UnknownPage:
            if not skip_damaged:
                raise
            # Without a page's header, the pages after it can't be found.
            yield from repeat((0, (0, Damaged("a page's header is damaged"))), left)


def _damage_in(
    file: pa.NativeFile,
    page: Page,
    chunk: pq.ColumnChunkMetaData,
    column: pq.ColumnSchema,
    dictionary: _Dictionary | list[bytes],
) -> Damaged | None:
    """Read the page through: values that come before the sign of damage may be wrong too."""
    try:
        check_page(file.fileno(), page)
        if page.is_dictionary:
            deque(map(_value, repeat(_body(file, page, chunk), page.count)), 0)
        else:
            deque(_values(file, page, chunk, column, dictionary), 0)
    except (UnknownPage, IndexError, OSError, pa.ArrowException) as error:
        if is_transient(error):
            raise
        return Damaged(_cause(error))
    return None


def _cause(error: Exception) -> str:
    text = "" if isinstance(error, IndexError) else str(error).strip()
    return text.splitlines()[0] if text else "a page does not hold what its header says"


def _body(file: pa.NativeFile, page: Page, chunk: pq.ColumnChunkMetaData) -> Pieces:
    skipped = sum(page.level_bytes or ())
    codec = chunk.compression if page.is_compressed else "UNCOMPRESSED"
    return inflate(file, page.start + skipped, page.stored_bytes - skipped, codec)


def _values(
    file: pa.NativeFile,
    page: Page,
    chunk: pq.ColumnChunkMetaData,
    column: pq.ColumnSchema,
    dictionary: _Dictionary | list[bytes],
) -> Iterator[tuple[int, LevelAndValue]]:
    """A data page's entries, each with its repetition level."""
    if page.encoding not in (PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY):
        raise UnknownPage
    body, defined = _body(file, page, chunk), column.max_definition_level
    repetitions, definitions = _levels(page, Cursor(file.fileno(), page.start), body, column)
    count = definitions.count(defined)
    if page.encoding == PLAIN or not count:
        values = (_value(source) for source in [body] * count)
    else:
        values = (dictionary[index] for index in read_levels(body, count, body.take(1)[0]))
    for repetition, definition in zip(repetitions, definitions, strict=True):
        yield repetition, (definition, next(values) if definition == defined else None)


def _levels(page: Page, start: Cursor, body: Readable, column: pq.ColumnSchema) -> list[list[int]]:
    """The repetition levels, then the definition levels."""
    levels = []
    for which, most in enumerate((column.max_repetition_level, column.max_definition_level)):
        stored = start.take(page.level_bytes[which]) if page.level_bytes else _value(body) if most else b""
        levels.append(read_levels(Pieces(iter([stored])), page.count, most.bit_length()) if most else [0] * page.count)
    return levels


def _value(source: Readable) -> bytes:
    return source.take(int.from_bytes(source.take(4), "little"))
