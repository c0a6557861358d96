"""Finds where each value of an uncompressed, PLAIN-encoded parquet column lies in its file.

Arrow reads nothing smaller than a page, which for images is often the whole row group, and gives no offsets.
"""

from collections.abc import Iterator

import pyarrow.parquet as pq

from trainready._sources.parquet.page_format import PLAIN, Cursor, Page, UnknownPage, read_levels, read_pages

_NULL = (0, -1)


def locate_values(descriptor: int, metadata: pq.FileMetaData, leaf: int) -> Iterator[tuple[int, int]]:
    """The offset and size of the value in each row; a null has size -1. UnknownPage if they are not plain bytes."""
    column = metadata.schema.column(leaf)
    groups = (metadata.row_group(index) for index in range(metadata.num_row_groups))
    chunks = [group.column(leaf) for group in groups if group.num_rows]
    if column.physical_type != "BYTE_ARRAY" or column.max_repetition_level:
        raise UnknownPage
    if any(chunk.compression != "UNCOMPRESSED" or chunk.has_dictionary_page for chunk in chunks):
        raise UnknownPage
    for chunk in chunks:
        for page in read_pages(descriptor, chunk, column.max_definition_level > 0):
            yield from _values(Cursor(descriptor, page.start), page, column.max_definition_level)


def _values(cursor: Cursor, page: Page, max_level: int) -> Iterator[tuple[int, int]]:
    if page.is_dictionary or page.encoding != PLAIN:
        raise UnknownPage
    if page.level_bytes:
        cursor.position += page.level_bytes[0]
        level_bytes = page.level_bytes[1]
    else:
        level_bytes = int.from_bytes(cursor.take(4), "little") if max_level else 0
    first_value = cursor.position + level_bytes
    levels = read_levels(cursor, page.count, max_level.bit_length()) if max_level else [0] * page.count
    cursor.position = first_value
    for level in levels:
        if level == max_level:
            size = int.from_bytes(cursor.take(4), "little")
            yield cursor.position, size
            cursor.position += size
        else:
            yield _NULL
    # The sizes must add up to the page exactly, which catches both damage and a misreading.
    if cursor.position != page.start + page.stored_bytes:
        raise UnknownPage
