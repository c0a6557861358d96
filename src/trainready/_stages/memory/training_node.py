"""The node that will train, as the settings or the GPU partition describe it."""

import math

from trainready._engine.cluster import nodes_for
from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._stages.memory.result import TrainingNode

NODE_SETTINGS = (
    *("cpus_per_node", "gpus_per_node", "host_memory_gb"),
    *("slurm_partition", "slurm_gpu_partition", "slurm_gpu_type", "device"),
)
"""All that `training_node` reads."""


def training_node(settings: Settings) -> TrainingNode:
    """A setting outweighs the partition. Of several kinds of node, it is the one with the most cores for each GPU."""
    node, kind = TrainingNode(gpus=settings.gpus_per_node), settings.slurm_gpu_type
    names_gpus = settings.slurm_gpu_partition or kind or settings.device == "cuda"
    if offered := nodes_for(settings, 1) if names_gpus else []:
        best = max(offered, key=lambda n: (min(n.gpu_count(kind), node.gpus), n.cpus / n.gpu_count(), n.memory_mb))
        node = TrainingNode(
            source="partition",
            gpus=min(node.gpus, best.gpu_count(kind)),
            # The cores of the GPUs that training leaves are for whoever takes those.
            cpus_per_gpu=max(int(best.cpus // best.gpu_count(kind)), 1) if math.isfinite(best.cpus) else None,
            memory_mb=best.memory_mb if math.isfinite(best.memory_mb) else None,
            minutes=int(best.minutes) if math.isfinite(best.minutes) else None,
        )
    if settings.cpus_per_node:
        if settings.cpus_per_node < node.gpus:
            raise SettingsError(
                f"cpus_per_node is {settings.cpus_per_node} and gpus_per_node is {node.gpus}, but each GPU's process "
                "needs a core. Give the cores of the whole node."
            )
        node.source, node.cpus_per_gpu = "settings", settings.cpus_per_node // node.gpus
    if settings.host_memory_gb:
        node.memory_mb = settings.host_memory_gb * 1024
    return node
