"""Reads what the semantic check judges: a few columns of the audit's table, the sketches and the embeddings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._flags import UNLISTED
from trainready._stages.audit.sketches import SKETCH_COLUMNS, Sketches, sketches_in
from trainready._stages.audit.tables import to_numpy
from trainready._stages.grouping import NO_GROUP
from trainready._stages.semantic.space import NONE, leaders_of

_BLOCK = 4096
_LUMA = np.array([0.299, 0.587, 0.114])
_AUDIT_FLAGS = ("leak", "group_leak", "in_reference")


class Embedded:
    """Arrays with an entry for each row of the audit's table. In `sketches` and `blocks`, the references' follow."""

    def __init__(
        self,
        table: Path,
        splits: Sequence[str],
        classes: Sequence[str],
        parts: Sequence[tuple[Path, Path]],
        scratch: Path,
    ) -> None:
        """`parts` has the scan table and the embeddings of each part: first the dataset's, and then the references'."""
        self.table, self.split_names, self.classes = table, list(splits), list(classes)
        self.count = pq.read_metadata(table).num_rows
        self.count_with_references = sum(pq.read_metadata(scan).num_rows for scan, _ in parts)
        self.sketches = Sketches(self.count_with_references, scratch)
        self.is_valid = np.empty(self.count_with_references, bool)
        self.is_small = np.empty(self.count_with_references, bool)
        brightness = np.empty(self.count_with_references, np.float32)
        self._stored: list[tuple[np.ndarray, Path]] = []
        for scan, vectors in parts:
            start = len(self.sketches)
            with pq.ParquetFile(scan) as file:
                for group in range(file.num_row_groups):
                    scanned = file.read_row_group(group, [*SKETCH_COLUMNS, "status", "mean"], use_threads=False)
                    rows = slice(len(self.sketches), len(self.sketches) + len(scanned))
                    self.is_valid[rows] = to_numpy(pc.equal(scanned["status"], "ok"))
                    brightness[rows] = to_numpy(scanned["mean"]) @ _LUMA
                    self.sketches.append(sketches := sketches_in(scanned))
                    self.is_small[rows] = sketches["is_small"]
            self._stored.append((start + np.flatnonzero(self.is_valid[start : len(self.sketches)]), vectors))

        self.splits, self.labels, self.groups, copies, formats = np.empty((5, self.count), np.int32)
        """`splits` are positions in `split_names`. A label is NONE unless it names a class and the image is valid."""
        self.flags = {name: np.zeros(self.count, bool) for name in _AUDIT_FLAGS}
        self.aspects = np.empty(self.count, np.float32)
        sizes, known = np.empty(self.count, np.int64), dict[str, int]()
        columns = ["split", "label", "group", "duplicate_group", "width", "height", "format", "mode", "flags"]
        for rows, batch in self.stream(columns):
            self.splits[rows] = to_numpy(pc.index_in(batch["split"], pa.array(self.split_names)))
            labels = to_numpy(batch["label"])
            self.labels[rows] = np.where(self.is_valid[rows] & (labels >= 0) & (labels < len(classes)), labels, NONE)
            self.groups[rows] = to_numpy(batch["group"].fill_null(NO_GROUP))
            copies[rows] = to_numpy(batch["duplicate_group"].fill_null(NO_GROUP))
            width, height = (to_numpy(batch[name]).clip(0, 1 << 20) for name in ("width", "height"))
            sizes[rows], self.aspects[rows] = width * height << 21 | width, width / height.clip(1)
            kinds = pc.binary_join_element_wise(batch["format"], batch["mode"], " ").fill_null("").dictionary_encode()
            codes = [known.setdefault(kind, len(known)) for kind in kinds.dictionary.to_pylist()]
            formats[rows] = np.array(codes)[to_numpy(kinds.indices)]
            owners, names = to_numpy(pc.list_parent_indices(batch["flags"])), batch["flags"].flatten()
            for name, has in self.flags.items():
                has[rows.start + owners[to_numpy(pc.equal(names, name))]] = True
        self.leaders = leaders_of(copies)
        """The first row of each image's group of copies."""
        self.is_listed = np.array([name != UNLISTED for name in self.split_names])[self.splits]
        self.is_evaluation = self.is_listed & (self.splits != 0)
        self.features = {"size": sizes, "format": formats, "brightness": brightness[: self.count]}
        """What should say nothing of a label."""
        self._formats = list(known)

    def describe(self, feature: str, row: int) -> str:
        value = self.features[feature][row]
        if feature == "size":
            area, width = divmod(int(value), 1 << 21)
            return f"{width} × {area // width}"
        return self._formats[value] if feature == "format" else f"brightness {value:.2f}"

    def blocks(self, with_references: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The embeddings a few thousand at a time, each block after its row numbers."""
        for rows, path in self._stored:
            for start in range(0, len(rows) if with_references else np.searchsorted(rows, self.count), _BLOCK):
                # Mapped anew for each block, since mapped pages count toward a job's memory.
                yield rows[start : start + _BLOCK], np.array(np.load(path, "r")[start : start + _BLOCK])

    def stream(self, columns: list[str]) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Some columns of the audit's table, a piece at a time."""
        start = 0
        with pq.ParquetFile(self.table) as file:
            for batch in file.iter_batches(columns=columns, use_threads=False):
                yield slice(start, start + len(batch)), batch
                start += len(batch)

    def ids(self, rows: np.ndarray) -> pa.Array:
        """The ids of these rows, which rise."""
        found = [
            batch["id"].take(rows[slice(*np.searchsorted(rows, [some.start, some.stop]))] - some.start)
            for some, batch in self.stream(["id"])
        ]
        return pa.chunked_array(found, pa.string()).combine_chunks()
