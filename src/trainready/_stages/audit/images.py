"""Every part's scan table, joined and labelled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._sources.labels import read_labels
from trainready._sources.model import image_id
from trainready._stages.audit.flags import STATUSES
from trainready._stages.audit.result import ScanResult
from trainready._stages.audit.similarity import Pictures
from trainready._stages.audit.tables import REPETITIVE_COLUMNS, SCAN_SCHEMA, SKETCH_SIDE, TINT_SIDE, scan_path

_SKETCHES_IN_MEMORY = 250_000
_SMALL_SIDE = 48


@dataclass
class Images:
    """Index it by a column of the scan table for an array with an entry for each image, in source order."""

    table: pa.Table
    sketches: np.ndarray
    splits: dict[str, slice]
    """The first is the one that is trained on."""
    labels: np.ndarray
    classes: list[str]

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, name: str) -> np.ndarray:
        """A missing number is 0, and a hash is one value that can be sorted and compared."""
        column = self.table[name].combine_chunks()
        if pa.types.is_fixed_size_binary(column.type):
            return _fixed_bytes(column).view(f"V{column.type.byte_width}")[:, 0]
        if pa.types.is_fixed_size_list(column.type):
            return column.flatten().to_numpy().reshape(len(self), column.type.list_size)
        return (column.fill_null(0) if column.null_count else column).to_numpy(zero_copy_only=False)

    @cached_property
    def statuses(self) -> dict[str, np.ndarray]:
        names, codes = self.coded("status")
        return {status: codes == (names.index(status) if status in names else -2) for status in STATUSES}

    @property
    def sound(self) -> np.ndarray:
        return self.statuses["ok"]

    @property
    def train(self) -> str:
        return next(iter(self.splits))

    @cached_property
    def split_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.splits)), [rows.stop - rows.start for rows in self.splits.values()])

    @cached_property
    def has_class(self) -> np.ndarray:
        return (self.labels >= 0) & (self.labels < len(self.classes))

    @cached_property
    def shorter_side(self) -> np.ndarray:
        return np.minimum(self["width"], self["height"])

    @cached_property
    def side(self) -> np.ndarray:
        """The side of a square of the same area."""
        return np.sqrt(self["width"] * self["height"].astype(np.float64))

    def coded(self, name: str) -> tuple[list[str], np.ndarray]:
        """A text column's distinct values, and each image's position among them; -1 for none."""
        column = self.table[name].combine_chunks()
        return column.dictionary.to_pylist(), column.indices.fill_null(-1).to_numpy()

    def counts(self, name: str, rows: np.ndarray) -> dict[str, int]:
        """How many of these images have each value of a text column, commonest first."""
        found = pc.value_counts(self.table[name].take(rows).cast(pa.string())).to_pylist()
        return {entry["values"]: entry["counts"] for entry in sorted(found, key=lambda e: (-e["counts"], e["values"]))}

    def value(self, name: str, row: int) -> Any:
        return self.table[name][int(row)].as_py()

    def id(self, row: int) -> str:
        return image_id(*(self.table[name][int(row)].as_py() for name in ("file", "row", "item")))

    def pictures(self) -> Pictures:
        tints = _fixed_bytes(self.table["tint"].combine_chunks()).view(np.int8)
        return Pictures(self.sketches, tints.reshape(-1, 2, TINT_SIDE, TINT_SIDE), self.shorter_side < _SMALL_SIDE)


def load_images(job: Job) -> Images:
    sizes = [job.result("scan", ScanResult, part.name).images for part in job.plan.parts]
    shape = (sum(sizes), SKETCH_SIDE, SKETCH_SIDE)
    # On disk, the system keeps as many of them in memory as there is room for.
    in_memory = shape[0] <= _SKETCHES_IN_MEMORY
    sketches = np.empty(shape, np.uint8) if in_memory else np.empty(0)
    splits: dict[str, slice] = {split: slice(0, 0) for split in job.dataset.splits}
    tables, end = [], 0
    with open(job.scratch / "sketches", "wb") as spill:
        for part, size in zip(job.plan.parts, sizes, strict=True):
            before = splits[part.split]
            splits[part.split] = slice(before.start if before.stop > before.start else end, end + size)
            with pq.ParquetFile(scan_path(job, part.name), read_dictionary=REPETITIVE_COLUMNS) as file:
                tables.append(file.read([name for name in SCAN_SCHEMA.names if name != "sketch"], use_threads=False))
                for group in range(file.num_row_groups):
                    column = file.read_row_group(group, ["sketch"], use_threads=False)["sketch"]
                    for block in map(_fixed_bytes, column.chunks):
                        if in_memory:
                            sketches[end : end + len(block)] = block.reshape(-1, *shape[1:])
                        else:
                            spill.write(block.data)
                        end += len(block)
    if not in_memory:
        sketches = np.asarray(np.memmap(job.scratch / "sketches", np.uint8, "r", shape=shape))
    table = pa.concat_tables(tables).unify_dictionaries().combine_chunks()
    labels = read_labels(job.dataset)
    return Images(table, sketches, splits, labels.lookup(table["file"], table["row"].to_numpy()), labels.classes)


def _fixed_bytes(column: pa.Array) -> np.ndarray:
    width = column.type.byte_width
    data = column.buffers()[1] if len(column) else b""
    return np.frombuffer(data, np.uint8, len(column) * width, column.offset * width).reshape(-1, width)
