"""The memory stages."""

from trainready._engine.stage import Stage
from trainready._models.names import check_model

_PACKAGE = "trainready._stages.memory"

STAGES = (
    Stage(
        "loader_memory",
        f"{_PACKAGE}.loader_memory",
        settings=("image_size", "batch_size", "seed"),
        needs=("assemble",),
        measures=True,
        also_runs=(f"{_PACKAGE}.loader_process",),
    ),
    Stage(
        "model_memory",
        f"{_PACKAGE}.model_memory",
        settings=("model", "num_classes", "device", "optimizer", "precision", "image_size", "batch_size"),
        measures=True,
        uses_device=True,
        user_code=("model",),
        check=lambda settings: check_model(settings.model),
    ),
    Stage(
        "memory_fit",
        f"{_PACKAGE}.memory_fit",
        settings=("host_memory_gb", "device_memory_gb", "gpus_per_node"),
        needs=("loader_memory", "model_memory"),
    ),
)
