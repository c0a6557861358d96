"""What the measuring stages load."""

from dataclasses import dataclass

import numpy as np

from trainready._engine.run import Run
from trainready._errors import DataError
from trainready._sources.model import Dataset
from trainready._sources.opening import open_dataset
from trainready._stages.convert.result import AssembleResult
from trainready._stages.convert.tables import read_selection


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    split: str
    indices: np.ndarray | None
    """The positions of the samples to use, among all of the split's in source order; None for every one."""


def training_data(job: Run) -> TrainingData:
    """The train split of results/clean or, when `formats` omits parquet, the kept samples of the source's."""
    assembled = job.result("assemble", AssembleResult)
    split = assembled.train_split
    if not assembled.splits[split].kept:
        raise DataError(f"Every image of {split} was dropped, so there is nothing to measure. dropped.csv says why.")
    if "parquet" in assembled.formats:
        return TrainingData(open_dataset(job.layout.clean), split, None)
    reasons = read_selection(job, split)["reason"]
    return TrainingData(job.dataset, split, np.flatnonzero(reasons.is_null().to_numpy()))
