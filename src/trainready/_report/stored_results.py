"""Reads a finished results folder, of this release or an earlier one, into DataFrames."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._engine.layout import Layout
from trainready._engine.run import Run
from trainready._errors import TrainreadyError
from trainready._report.schema import ReportedFinding, Summary
from trainready._stages.audit.tables import read_scan
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection

_SEMANTIC_COLUMNS = ["label_score", "suggested_label", "copy_of"]


class StoredResults:
    """What summary.json describes. A copy of the folder without its hidden state opens too."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().absolute()
        self.summary = _read_summary(self.folder / "summary.json")

    @cached_property
    def run(self) -> Run | None:
        """None for a copy that lacks the hidden state."""
        return Run(self.folder) if Layout(self.folder).plan.is_file() else None

    def has_run(self, stage: str) -> bool:
        return stage in self.summary.stages and self.summary.stages[stage].state == "done"

    @cached_property
    def findings(self) -> pd.DataFrame:
        rows = [finding.model_dump() for finding in self.summary.findings]
        return pd.DataFrame(rows, columns=list(ReportedFinding.model_fields))

    @cached_property
    def images(self) -> pd.DataFrame:
        """The audit's table, with the flags and columns of the semantic one where that has run."""
        images = self._table("audit")
        if "content_hash" not in images:
            images = images.assign(**self._columns_since_first_release(images))
        if self.has_run("semantic"):
            semantic = self._table("semantic")
            pairs = zip(images["flags"], semantic["flags"], strict=True)
            images["flags"] = [list(dict.fromkeys(ours + theirs)) if theirs else ours for ours, theirs in pairs]
            images[_SEMANTIC_COLUMNS] = semantic[_SEMANTIC_COLUMNS]
        return images

    def repaired_images(self) -> pd.DataFrame:
        """Those of `images` that the conversion keeps, with the splits and labels that it gives them."""
        images = self.images
        if not (self.run and self.summary.repaired_verdict):
            raise TrainreadyError(f"{self.folder} has no record of a repaired copy. Run the convert target in it.")
        selection, splits = Selection(self.run), list(self.run.result("select", SelectResult).splits)
        images = images.assign(split=np.array(splits, object)[selection["split"]], label=selection["label"])
        return images.assign(**{"class": self._class_names(images)})[selection["place"] >= 0]

    def _class_names(self, images: pd.DataFrame) -> "pd.Series[Any]":
        return images["label"].map(dict(enumerate(self.summary.classes)))

    def _table(self, stage: str) -> pd.DataFrame:
        path = self.folder / stage / "images.parquet"
        if not (self.has_run(stage) and path.is_file()):
            raise TrainreadyError(f"{self.folder} has no current {stage}/images.parquet. Run the {stage} target.")
        if self._is_outdated(stage):
            raise TrainreadyError(f"{self.folder} has had another run since its summary was read. Open it again.")
        with pq.ParquetFile(path) as file:
            table = file.read()
        # pandas would turn a column of whole numbers into floats for one null, and each list into an array.
        frame = table.drop_columns("flags").to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        frame.insert(table.column_names.index("flags"), "flags", pd.Series(table["flags"].to_pylist(), dtype=object))
        return frame

    def _is_outdated(self, stage: str) -> bool:
        return _read_summary(self.folder / "summary.json").stages[stage].key != self.summary.stages[stage].key

    def _columns_since_first_release(self, images: pd.DataFrame) -> dict[str, object]:
        hashes = None
        if self.run and all(self.run.side_file("scan", ".parquet", p.name).is_file() for p in self.run.plan.parts):
            scans = (read_scan(self.run, part.name, ["byte_hash"])["byte_hash"] for part in self.run.plan.parts)
            hashes = [value.hex() if any(value) else None for scan in scans for value in scan.to_pylist()]
        return {
            "class": self._class_names(images),
            "path": None,
            "content_hash": hashes,
        }


def _read_summary(path: Path) -> Summary:
    try:
        stored = json.loads(path.read_bytes())
        if stored["schema_version"] > 1:
            raise TrainreadyError(f"{path} was written by a newer trainready. Upgrade trainready to read it.")
        return Summary.model_validate(stored)
    except OSError as error:
        raise TrainreadyError(
            f"{path.parent} is not a results folder. Give the folder that holds report.html, or run the workflow first."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise TrainreadyError(f"{path} is damaged. Delete it and run the workflow again.") from error
