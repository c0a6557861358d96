"""Summarises the values of small columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trainready._sources.arrow_types import is_countable, plain_type
from trainready._sources.model import ColumnSummary

_FEW_VALUES = 100
_LONGEST_TEXT = 80


class Tally:
    """Counts a column's values, chunk by chunk, until they turn out to be too many."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_counting = True
        self._counts: Counter[Any] = Counter()
        self._most = _FEW_VALUES

    def add(self, column: pa.Array | pa.ChunkedArray, class_names: Sequence[str] | None = None) -> None:
        if not is_countable(column.type):
            self.is_counting = False
        if not self.is_counting:
            return
        self._most = max(self._most, len(class_names or ()) + 2)
        found = pc.value_counts(
            column.cast(pa.float64() if pa.types.is_floating(column.type) else plain_type(column.type))
        )
        if len(found) > self._most:
            self.is_counting = False
            return
        for value, count in zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True):
            is_id = class_names and isinstance(value, int) and 0 <= value < len(class_names)
            self.add_value(class_names[value] if class_names and is_id else value, count)

    def add_value(self, value: Any, count: int) -> None:
        self._counts[None if value != value else value] += count
        self.is_counting &= len(self._counts) <= self._most

    def summary(self, rows: int) -> ColumnSummary:
        """Rows that were never added, as in a file without the column, count as null."""
        values = {value: count for value, count in self._counts.most_common() if value is not None}
        filled = sum(values.values())
        is_unique = len(values) == filled > 3
        if not self.is_counting or is_unique:
            return ColumnSummary(name=self.name, kind="other", rows=rows)
        if values and all(isinstance(value, bool) for value in values):
            ratio = values.get(True, 0) / filled
            return ColumnSummary(name=self.name, kind="boolean", rows=rows, nulls=rows - filled, true_ratio=ratio)
        counts: Counter[str] = Counter()
        for value, count in values.items():
            counts[as_text(value)] += count
        return ColumnSummary(name=self.name, kind="categories", rows=rows, nulls=rows - filled, counts=dict(counts))


def as_text(value: Any) -> str:
    """A cell, short enough to show."""
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, Mapping):
        text = "{" + ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) + "}"
    elif isinstance(value, list):
        text = "[" + ", ".join(as_text(item) for item in value[:20]) + "]"
    else:
        text = "null" if value is None else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
