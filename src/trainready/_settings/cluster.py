"""Settings for SLURM."""

from pydantic import PositiveInt

from trainready._settings.fields import Group


class ClusterSettings(Group):
    """SLURM."""

    slurm_account: str | None = None
    """The account to charge."""
    slurm_partition: str | None = None
    """The partition for jobs that need no GPU; the cluster's default if unset."""
    slurm_gpu_partition: str | None = None
    """The partition for jobs that ask for a GPU; `slurm_partition` if unset."""
    slurm_gpu_type: str | None = None
    """The GPU type to ask for, as the cluster names it (`a100`)."""
    slurm_cpus: PositiveInt = 8
    """CPUs for each measuring job, and the most that any other job asks for; fewer if no node has as many."""
    slurm_exclusive: bool = False
    """Give each timing job a whole node."""
