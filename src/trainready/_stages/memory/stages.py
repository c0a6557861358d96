"""The memory stages."""

from trainready._engine.stage import MEASURING, Stage
from trainready._models.names import check_model, download_config, local_config
from trainready._stages.memory.training_node import NODE_SETTINGS, training_node

_PACKAGE = "trainready._stages.memory"

STAGES = (
    Stage(
        "loader_memory",
        f"{_PACKAGE}.loader_memory",
        "memory",
        settings=("task", "image_size", "batch_size", "seed"),
        cost=MEASURING,
        measures=True,
    ),
    Stage(
        "model_memory",
        f"{_PACKAGE}.model_memory",
        "memory",
        settings=("task", "model", "num_classes", "device", "optimizer", "precision", "image_size", "batch_size"),
        cost=MEASURING,
        measures=True,
        uses_device=True,
        user_code=("model",),
        state=lambda settings: local_config(settings.model),
        download=lambda settings: download_config(settings.model),
        check=lambda settings: check_model(settings.model),
    ),
    Stage(
        "memory_fit",
        f"{_PACKAGE}.memory_fit",
        "memory",
        settings=(*NODE_SETTINGS, "device_memory_gb", "target_images_per_second"),
        state=lambda settings: training_node(settings).model_dump(),
    ),
)
