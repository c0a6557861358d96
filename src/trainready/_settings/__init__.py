"""Every setting, as one typed model."""

from trainready._settings.annotations import AnnotationSettings
from trainready._settings.audit import AuditSettings
from trainready._settings.batching import BatchingSettings
from trainready._settings.cluster import ClusterSettings
from trainready._settings.convert import ConvertSettings
from trainready._settings.memory import MemorySettings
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

    @property
    def gpus_asked(self) -> int:
        """The GPUs that a job which uses the device asks SLURM for."""
        wants_one = self.device == "cuda" or self.slurm_gpu_type or self.slurm_gpu_partition
        return 0 if self.device == "cpu" else self.slurm_gpus or int(bool(wants_one))

    def partition_for(self, gpus: int) -> str | None:
        return (self.slurm_gpu_partition if gpus else None) or self.slurm_partition
