"""Every setting, as one typed model."""

from typing import Any

from pydantic import model_validator

from trainready._settings.annotations import AnnotationSettings
from trainready._settings.audit import AuditSettings
from trainready._settings.batching import BatchingSettings
from trainready._settings.cluster import ClusterSettings
from trainready._settings.convert import ConvertSettings
from trainready._settings.memory import MemorySettings
from trainready._settings.removed import without_removed
from trainready._settings.run import RunSettings
from trainready._settings.semantic import SemanticSettings
from trainready._settings.source import SourceSettings

GROUPS = (
    RunSettings,
    SourceSettings,
    AnnotationSettings,
    AuditSettings,
    SemanticSettings,
    ConvertSettings,
    MemorySettings,
    BatchingSettings,
    ClusterSettings,
)

MAIN = (
    *("data", "results", "holdout", "group", "formats", "drop", "edits", "class_map", "fail_on"),
    *("model", "image_size", "batch_size"),
)
"""The settings that most users need, which config.yaml, `--help` and the docs give first."""


class Settings(
    ClusterSettings,
    BatchingSettings,
    MemorySettings,
    ConvertSettings,
    SemanticSettings,
    AuditSettings,
    AnnotationSettings,
    SourceSettings,
    RunSettings,
):
    """All groups side by side, so that `--config KEY=VALUE` reaches each setting."""

    @model_validator(mode="before")
    @classmethod
    def _takes_stored_names(cls, values: Any) -> Any:
        return without_removed(values) if isinstance(values, dict) else values

    @property
    def gpus_asked(self) -> int:
        """The GPUs that a job which uses the device asks SLURM for: one at most, since it is one process."""
        wants_one = self.device == "cuda" or self.slurm_gpu_type or self.slurm_gpu_partition
        return int(self.device != "cpu" and bool(wants_one))

    def partition_for(self, gpus: int) -> str | None:
        return (self.slurm_gpu_partition if gpus else None) or self.slurm_partition
