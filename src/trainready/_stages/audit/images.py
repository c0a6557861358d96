"""Every part's scan table, joined and labelled. Numbers are held as arrays; text and sketches stay on disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._flags import FLAGS, STATUSES
from trainready._sources.labels import Labels
from trainready._stages.audit.sketches import Sketches, sketches_in
from trainready._stages.audit.tables import SCAN_SCHEMA, image_ids, to_numpy

_CODED = ("status", "format", "mode")
_LEFT_ON_DISK = ("file", "row", "item", "path", "reason", "byte_hash", "mean", "mean_square", "sketch", "tint")
_NAMING = ["file", "row", "item", "reason"]
_OUTLIER_QUARTILE_RANGES = 3


class _RowGroup(NamedTuple):
    path: Path
    number: int


class Images:
    """Index it by a column's name for an array with an entry for each image, in source order.

    The columns are the scan table's numbers and switches, with 0 for null, and those of `_DERIVED`. `label` is a class
    id, and `split` a position in `splits`. `status`, `format` and `mode` are positions in `names`. The audit adds
    `original`, `exact_group` and `duplicate_group` to `columns`.
    """

    def __init__(self, scans: Sequence[tuple[str, Path]], splits: Iterable[str], labels: Labels, scratch: Path) -> None:
        """`scans` has the split and the scan table of each part. The first split is the one that is trained on."""
        sizes = dict.fromkeys(splits, 0)
        for split, path in scans:
            sizes[split] += pq.read_metadata(path).num_rows
        ends = np.cumsum(list(sizes.values())).tolist()
        self.splits = {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}
        self.classes = labels.classes
        self.sketches = Sketches(ends[-1], scratch)
        self.names: dict[str, list[str | None]] = {"status": list(STATUSES), "format": [], "mode": []}
        self.columns = {
            "label": np.empty(ends[-1], np.int64),
            "split": np.repeat(np.arange(len(sizes), dtype=np.int32), list(sizes.values())),
            **{name: np.empty(ends[-1], np.uint8) for name in _CODED},
        }
        empty = SCAN_SCHEMA.empty_table()
        for name in set(SCAN_SCHEMA.names) - {*_CODED, *_LEFT_ON_DISK}:
            self.columns[name] = np.empty(ends[-1], to_numpy(empty[name]).dtype)
        self.pixel_sums = {name: np.zeros((2, 3)) for name in sizes}
        """For each split, the sums of each channel's values and of their squares, over all pixels."""
        self.has_shared_files = False
        """Whether some file holds more than one image."""
        self._row_groups: list[_RowGroup] = []
        self._starts = [0]
        self._naming = lru_cache(64)(lambda group: self._read(group, _NAMING))
        for split, path in scans:
            with pq.ParquetFile(path) as file:
                for index in range(file.num_row_groups):
                    self._add(split, file.read_row_group(index, use_threads=False), labels)
                    self._row_groups.append(_RowGroup(path, index))
        self.columns["valid"] = self["status"] == STATUSES.index("ok")
        marked = [name for name, flag in FLAGS.items() if not flag.rule and name not in self.columns]
        self.columns |= {name: np.zeros(len(self), bool) for name in marked}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column] if column in self.columns else _DERIVED[column](self)

    @property
    def train(self) -> str:
        return next(iter(self.splits))

    def mark(self, flag: str, rows: np.ndarray) -> None:
        """Set a flag that another stage found."""
        self.columns[flag][rows] = True

    def having(self, status: str) -> np.ndarray:
        return self["status"] == STATUSES.index(status)

    def distinct(self, column: str, within: str) -> np.ndarray:
        """For each image, how many values other than -1 its group has in `column`. It is 0 outside any group."""
        group, values = self[within], self[column]
        rows = np.flatnonzero((group >= 0) & (values != -1))
        rows = rows[np.lexsort((values[rows], group[rows]))]
        is_new = (np.diff(group[rows], prepend=-1) != 0) | (np.diff(values[rows], prepend=-1) != 0)
        # The spare last entry is what -1 looks up.
        return np.bincount(group[rows[is_new]], minlength=group.max(initial=0) + 2).astype(np.int32)[group]

    def counts(self, column: str, rows: np.ndarray) -> dict[str, int]:
        """How many of these images have each `format`, `mode` or `reason`, commonest first."""
        if column in self.names:
            found = zip(self.names[column], np.bincount(self[column][rows]).tolist(), strict=False)
        else:
            counted = pc.value_counts(self.take(rows, [column])[column]).to_pylist()
            found = zip(*([entry[key] for entry in counted] for key in ("values", "counts")), strict=True)
        return dict(sorted(((name or "", n) for name, n in found if n), key=lambda entry: (-entry[1], entry[0])))

    def record(self, row: int) -> dict[str, Any]:
        """One image's columns as plain values, with its `id`, `file`, `row` and `reason`."""
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        naming = self._naming(group).slice(row - self._starts[group], 1)
        values = {name: column[row].item() for name, column in self.columns.items()}
        values |= {name: names[values[name]] for name, names in self.names.items()}
        return values | naming.to_pylist()[0] | {"id": image_ids(naming)[0].as_py()}

    def take(self, rows: np.ndarray, columns: list[str]) -> pa.Table:
        """Some columns of the scan table, for rows in rising order."""
        pieces = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        tables = [self._read(n, columns).take(piece - self._starts[n]) for n, piece in enumerate(pieces) if len(piece)]
        return pa.concat_tables([SCAN_SCHEMA.empty_table().select(columns), *tables]).combine_chunks()

    def ids(self, rows: np.ndarray) -> list[str]:
        """The ids of these rows, which rise."""
        return list(image_ids(self.take(rows, ["file", "row", "item"])).to_pylist())

    def stream(self, columns: list[str]) -> Iterator[tuple[slice, pa.Table]]:
        """Some columns of the whole scan table, a few thousand rows at a time."""
        for group in range(len(self._row_groups)):
            yield slice(self._starts[group], self._starts[group + 1]), self._read(group, columns)

    def _read(self, group: int, columns: list[str]) -> pa.Table:
        with pq.ParquetFile(self._row_groups[group].path) as file:
            return file.read_row_group(self._row_groups[group].number, columns, use_threads=False)

    def _add(self, split: str, table: pa.Table, labels: Labels) -> None:
        rows = slice(self._starts[-1], self._starts[-1] + table.num_rows)
        self._starts.append(rows.stop)
        for name in self.columns.keys() & set(table.column_names):
            self.columns[name][rows] = self._coded(name, table[name]) if name in _CODED else to_numpy(table[name])
        self.columns["label"][rows] = labels.lookup(table["file"], to_numpy(table["row"]))
        self.has_shared_files |= bool(to_numpy(table["row"]).any())
        self.sketches.append(sketches_in(table))
        # The means of an image that is not valid are zero.
        pixels = self["width"][rows] * self["height"][rows].astype(np.float64)
        self.pixel_sums[split] += [(to_numpy(table[name]).T * pixels).sum(axis=1) for name in ("mean", "mean_square")]

    def _coded(self, name: str, column: pa.ChunkedArray) -> np.ndarray:
        encoded, known = column.combine_chunks().dictionary_encode(null_encoding="encode"), self.names[name]
        values = encoded.dictionary.to_pylist()
        known += [value for value in values if value not in known]
        return np.array([known.index(value) for value in values], np.uint8)[to_numpy(encoded.indices)]


def _size_outlier(images: Images) -> np.ndarray:
    """For an outlier in size, how many times larger or smaller than the median it is on a side; otherwise 0."""
    side = np.maximum(np.sqrt(images["width"] * images["height"].astype(np.float64)), 1)
    low, median, high = np.percentile(side[images["valid"]], [25, 50, 75]) if images["valid"].any() else (1, 1, 1)
    margin = _OUTLIER_QUARTILE_RANGES * (high - low)
    return np.where((side < low - margin) | (side > high + margin), np.maximum(side / median, median / side), 0)


def _usual_sharpness(images: Images) -> np.ndarray:
    """The median of the valid images, for each image."""
    values = images["sharpness"][images["valid"]]
    return np.broadcast_to(np.median(values) if len(values) else 0, len(images))


_DERIVED: dict[str, Callable[[Images], np.ndarray]] = {
    "has_class": lambda images: (images["label"] >= 0) & (images["label"] < len(images.classes)),
    "shorter_side": lambda images: np.minimum(images["width"], images["height"]),
    "elongation": lambda images: np.maximum(images["width"], images["height"]) / np.maximum(images["shorter_side"], 1),
    "size_outlier": _size_outlier,
    "usual_sharpness": _usual_sharpness,
    "group_size": lambda images: np.append(np.bincount(images["duplicate_group"] + 1)[1:], 0)[
        images["duplicate_group"]
    ],
}
