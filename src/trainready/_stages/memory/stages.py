"""The memory stages."""

from trainready._engine.stage import MEASURING, Stage
from trainready._models.names import check_model

_PACKAGE = "trainready._stages.memory"

STAGES = (
    Stage(
        "loader_memory",
        f"{_PACKAGE}.loader_memory",
        "memory",
        settings=("image_size", "batch_size", "seed"),
        cost=MEASURING,
        measures=True,
    ),
    Stage(
        "model_memory",
        f"{_PACKAGE}.model_memory",
        "memory",
        settings=("model", "num_classes", "device", "optimizer", "precision", "image_size", "batch_size"),
        cost=MEASURING,
        measures=True,
        uses_device=True,
        user_code=("model",),
        check=lambda settings: check_model(settings.model),
    ),
    Stage(
        "memory_fit",
        f"{_PACKAGE}.memory_fit",
        "memory",
        settings=("host_memory_gb", "device_memory_gb", "gpus_per_node"),
    ),
)
