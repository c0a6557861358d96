"""Streams a column whose pages are too large to hold.

Arrow writes 1,024 values to a page whatever their size, and reads a page whole, in about three copies: 900 MB
for photos of 300 kB.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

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
    read_levels,
    read_pages,
)

LARGE_PAGE_BYTES = 32 << 20

Entry = tuple[int, bytes | None]
"""A definition level, which says how much of a nested value is there, and the value if all of it is."""


def has_large_pages(path: str, metadata: pq.FileMetaData, group: int, leaf: int) -> bool:
    """Whether the column chunk needs `stream_rows`, and can be read by it."""
    chunk, column = metadata.row_group(group).column(leaf), metadata.schema.column(leaf)
    if chunk.total_uncompressed_size <= LARGE_PAGE_BYTES or chunk.compression not in CODECS:
        return False
    try:
        with pa.OSFile(path) as file:
            pages = list(read_pages(file.fileno(), chunk, column.max_definition_level > 0))
    except UnknownPage:
        return False
    is_known = all(page.encoding in (PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY) for page in pages)
    return is_known and column.physical_type == "BYTE_ARRAY" and any(p.plain_bytes > LARGE_PAGE_BYTES for p in pages)


def stream_rows(path: str, metadata: pq.FileMetaData, group: int, leaf: int) -> Iterator[list[Entry]]:
    """Each row's entries: one, unless the column is a list. Damage raises OSError."""
    row: list[Entry] = []
    try:
        for repetition, entry in _entries(path, metadata.row_group(group).column(leaf), metadata.schema.column(leaf)):
            if row and not repetition:
                yield row
                row = []
            row.append(entry)
    except (UnknownPage, IndexError) as error:
        raise OSError("a page does not hold what its header says") from error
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


def _entries(path: str, chunk: pq.ColumnChunkMetaData, column: pq.ColumnSchema) -> Iterator[tuple[int, Entry]]:
    defined = column.max_definition_level
    dictionary: _Dictionary | list[bytes] = []
    with ExitStack() as stack:
        file = stack.enter_context(pa.OSFile(path))
        for page in read_pages(file.fileno(), chunk, defined > 0):
            skipped = sum(page.level_bytes or ())
            codec = chunk.compression if page.is_compressed else "UNCOMPRESSED"
            body = inflate(file, page.start + skipped, page.stored_bytes - skipped, codec)
            if page.is_dictionary:
                dictionary = _Dictionary(body, stack.enter_context(tempfile.TemporaryFile()))
                continue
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
