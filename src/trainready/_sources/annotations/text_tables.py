"""Gives the formats that are tables their cells, through the one parser of tables."""

import io
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from trainready._sources.annotations.collector import Collector
from trainready._sources.tables.parsing import NotATable, read_sheets

_BATCH_ROWS = 1 << 16


def read_columns(collector: Collector, name: str) -> list[pa.Array]:
    """As text, with any header in the first row. Raises ValueError for what is no table."""
    with collector.listing.open(name) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        return columns_in(file, name, size)


def columns_in(file: IO[bytes], name: str, size: int) -> list[pa.Array]:
    try:
        return next(read_sheets(file, name, size)).columns
    except NotATable as error:
        raise ValueError(str(error)) from error


def first_rows(collector: Collector, name: str) -> list[tuple[str, ...]]:
    """Enough to detect the table's kind; none if they can't be parsed."""
    head = collector.head(name)
    # The last line may be cut.
    content = (head.rpartition("\n")[0] if head.count("\n") > 2 else head).encode()
    try:
        return list(rows_of(columns_in(io.BytesIO(content), name, len(content))))
    except ValueError:
        return []


def rows_of(columns: list[pa.Array]) -> Iterator[tuple[str, ...]]:
    """Without those that are blank."""
    for start in range(0, len(columns[0]), _BATCH_ROWS):
        yield from filter(any, zip(*(each.slice(start, _BATCH_ROWS).to_pylist() for each in columns), strict=True))


def read_records(collector: Collector, name: str) -> list[dict[str, str]]:
    """The rows of a table that has a header."""
    header, *rows = rows_of(read_columns(collector, name))
    return [dict(zip(header, row, strict=True)) for row in rows]
