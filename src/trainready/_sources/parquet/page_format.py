"""Parquet's page headers and level encoding, for the two things that Arrow can't do with a page: seek and stream."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pyarrow.parquet as pq

PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8

_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 12
_WINDOW = 256
_BLOCK = 1 << 20


class UnknownPage(Exception):
    """The bytes are damaged, or laid out in a way that only Arrow reads."""


class Readable(Protocol):
    def take(self, count: int) -> bytes:
        """Exactly `count` bytes, or UnknownPage."""


class Cursor:
    """Reads small things from a file, and skips large ones without reading them."""

    def __init__(self, descriptor: int, position: int) -> None:
        self.position = position
        self._descriptor = descriptor
        self._start, self._window = 0, b""

    def take(self, count: int) -> bytes:
        at = self.position - self._start
        if at < 0 or at + count > len(self._window):
            self._start, at = self.position, 0
            self._window = os.pread(self._descriptor, max(count, _WINDOW), self.position)
            if len(self._window) < count:
                raise UnknownPage
        self.position += count
        return self._window[at : at + count]


@dataclass(frozen=True)
class Page:
    start: int
    """Where its body begins in the file."""
    stored_bytes: int
    plain_bytes: int
    count: int
    """Values, nulls included."""
    encoding: int
    is_dictionary: bool = False
    level_bytes: tuple[int, int] | None = None
    """In a version 2 page: the sizes of the repetition and definition levels, which come first, uncompressed."""
    is_compressed: bool = True
    checksum: int | None = None
    """The CRC-32 of its stored bytes, where the writer kept one."""


def read_pages(descriptor: int, chunk: pq.ColumnChunkMetaData, has_levels: bool) -> Iterator[Page]:
    """The pages of one column of one row group, from their headers alone."""
    starts = [chunk.data_page_offset, *([chunk.dictionary_page_offset] if chunk.has_dictionary_page else [])]
    cursor, left = Cursor(descriptor, min(start for start in starts if start)), chunk.num_values
    while left > 0:
        try:
            header = _read_struct(cursor)
            page = replace(_page(header, cursor.position, has_levels), checksum=header.get(4))
        except (KeyError, TypeError):
            raise UnknownPage from None
        if min(page.count, page.stored_bytes) < 0 or page.count > left:
            raise UnknownPage
        left -= 0 if page.is_dictionary else page.count
        cursor.position += page.stored_bytes
        yield page


def check_page(descriptor: int, page: Page) -> None:
    """Raise UnknownPage if the page has a checksum, and other bytes than it was written with."""
    if page.checksum is not None:
        found, end = 0, page.start + page.stored_bytes
        for start in range(page.start, end, _BLOCK):
            found = zlib.crc32(os.pread(descriptor, min(_BLOCK, end - start), start), found)
        if found != page.checksum % 2**32:
            raise UnknownPage("its checksum differs")


def read_varint(source: Readable) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = source.take(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise UnknownPage


def read_levels(source: Readable, count: int, width: int) -> list[int]:
    """Levels or dictionary indices of `width` bits, in parquet's mixture of runs and bit-packed groups of eight."""
    levels: list[int] = []
    while len(levels) < count:
        length, is_packed = divmod(read_varint(source), 2)
        if is_packed:
            for _ in range(min(length, (count - len(levels) + 7) // 8)):
                bits = int.from_bytes(source.take(width), "little")
                levels += [bits >> (width * place) & (2**width - 1) for place in range(8)]
        else:
            levels += [int.from_bytes(source.take((width + 7) // 8), "little")] * min(length, count)
    return levels[:count]


def _page(header: dict[int, Any], start: int, has_levels: bool) -> Page:
    # The numbers are the field ids of PageHeader and its three kinds of inner header in parquet.thrift.
    sizes = start, header[3], header[2]
    if header[1] == _DICTIONARY_PAGE:
        return Page(*sizes, header[7][1], header[7][2], is_dictionary=True)
    if header[1] == _DATA_PAGE and (not has_levels or header[5][3] == RLE):
        return Page(*sizes, header[5][1], header[5][2])
    if header[1] == _DATA_PAGE_V2:
        inner = header[8]
        return Page(*sizes, inner[1], inner[4], level_bytes=(inner[6], inner[5]), is_compressed=inner.get(7, True))
    raise UnknownPage


def _read_struct(cursor: Cursor, depth: int = 0) -> dict[int, Any]:
    """The integers, booleans and structs of a struct in Thrift's compact protocol, by field id."""
    fields: dict[int, Any] = {}
    field = 0
    while byte := cursor.take(1)[0]:
        step, kind = divmod(byte, 16)
        field = field + step if step else read_varint(cursor) >> 1
        if kind in (_I16, _I32, _I64):
            number = read_varint(cursor)
            fields[field] = (number >> 1) ^ -(number & 1)
        elif kind == _STRUCT and depth < 4:
            fields[field] = _read_struct(cursor, depth + 1)
        elif kind in (_BINARY, _BYTE):
            skipped = read_varint(cursor) if kind == _BINARY else 1
            cursor.position += skipped
        elif kind in (_TRUE, _FALSE):
            fields[field] = kind == _TRUE
        else:
            raise UnknownPage
    return fields
