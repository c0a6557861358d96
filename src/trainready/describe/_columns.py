"""Reads the small columns of the objects that people call a dataset, without importing their libraries."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainready._sources.arrow_types import is_countable

_UNCOUNTED = pa.array([], pa.binary())


class Columns(NamedTuple):
    rows: int
    columns: dict[str, pa.Array | pa.ChunkedArray]
    """A column whose values can't be counted may be left empty."""
    class_names: dict[str, Sequence[str]]


def read_columns(dataset: Any) -> Columns:
    if isinstance(dataset, pa.Table):
        return Columns(len(dataset), dict(zip(dataset.column_names, dataset.columns, strict=True)), {})
    if hasattr(dataset, "iloc") and hasattr(dataset, "columns"):
        return Columns(len(dataset), {str(name): _array(values) for name, values in dataset.items()}, {})
    if hasattr(dataset, "features") and hasattr(dataset, "data") and hasattr(dataset, "select_columns"):
        return _hugging_face(dataset)
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        whole, chosen = read_columns(dataset.dataset), pa.array(np.asarray(dataset.indices, np.int64))
        columns = {name: column.take(chosen) if len(column) else column for name, column in whole.columns.items()}
        return Columns(len(chosen), columns, whole.class_names)
    if hasattr(dataset, "dataset") and hasattr(dataset, "collate_fn"):
        return read_columns(dataset.dataset)
    names: dict[str, Sequence[str]] = {"label": list(map(str, dataset.classes))} if hasattr(dataset, "classes") else {}
    targets = dataset.tensors[-1] if hasattr(dataset, "tensors") else getattr(dataset, "targets", None)
    if targets is not None:
        return Columns(
            len(targets), {"label": _array(targets.tolist() if hasattr(targets, "tolist") else targets)}, names
        )
    if isinstance(dataset, str) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise TypeError(
            f"describe_dataset can't read a {type(dataset).__name__}. Give a dataset that has a length, or a table. "
            "For files, give ParquetImageDataset(path), or run `trainready inspect`."
        )
    items = [_scalars(dataset[position]) for position in range(len(dataset))]
    keys = dict.fromkeys(key for item in items for key in item)
    return Columns(len(items), {key: _array([item.get(key) for item in items]) for key in keys}, names)


def _hugging_face(dataset: Any) -> Columns:
    small = [field.name for field in dataset.data.schema if is_countable(field.type)]
    # Its Arrow table ignores `select`, `filter` and `shuffle`; slicing applies them.
    table = dataset.with_format("arrow").select_columns(small)[:] if small else None
    columns = {name: table[name] if table is not None and name in small else _UNCOUNTED for name in dataset.features}
    names = {name: feature.names for name, feature in dataset.features.items() if hasattr(feature, "names")}
    return Columns(len(dataset), columns, names)


def _scalars(item: Any) -> dict[str, Any]:
    """An item's small values. Images and other arrays become empty bytes, so that none is kept."""
    if not isinstance(item, Mapping):
        item = {"label": item[1]} if isinstance(item, tuple | list) and len(item) > 1 else {}
    values = {str(key): value.item() if getattr(value, "ndim", None) == 0 else value for key, value in item.items()}
    return {key: value if isinstance(value, int | float | str | None) else b"" for key, value in values.items()}


def _array(values: Any) -> pa.Array | pa.ChunkedArray:
    if hasattr(values, "iloc") and len(values) and isinstance(values.iloc[0], bytes | dict):
        return _UNCOUNTED
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _UNCOUNTED
