"""What the measuring stages load."""

from dataclasses import dataclass

import numpy as np

from trainready._engine.run import Run
from trainready._errors import DataError
from trainready._sources.model import Dataset
from trainready._sources.opening import open_dataset
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    split: str
    indices: np.ndarray | None
    """The positions of the samples to use, among all of the split's in source order; None for every one."""


def training_data(job: Run) -> TrainingData:
    """The train split of results/clean or, when `formats` omits parquet, those of the source's that stay in it."""
    selected = job.result("select", SelectResult)
    split = selected.train_split
    if not selected.splits[split].kept:
        raise DataError(f"Every image of {split} was dropped, so there is nothing to measure. dropped.csv says why.")
    if job.is_on("assemble"):
        return TrainingData(open_dataset(job.layout.clean), split, None)
    # Train is the first split, in the source and in the selection.
    rows = np.sort(Selection(job).stored_order(0))
    return TrainingData(job.dataset, split, rows[rows < selected.splits[split].images])
