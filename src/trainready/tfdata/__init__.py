"""Sharded tf.data snapshots that give the same rows in the same order on any machine, or say what is damaged."""

from trainready._formats.manifests import DamagedDatasetError, FormatVersionError
from trainready.tfdata._common import DatasetExistsError, DatasetNotFoundError, ShardSelectionError, SpecNotFoundError
from trainready.tfdata._load import load
from trainready.tfdata._save import save

__all__ = [
    "DamagedDatasetError",
    "DatasetExistsError",
    "DatasetNotFoundError",
    "FormatVersionError",
    "ShardSelectionError",
    "SpecNotFoundError",
    "load",
    "save",
]
