"""The batching stages."""

from pathlib import Path

from trainready._engine.stage import MEASURING, Stage
from trainready._models.names import download_config, local_config
from trainready._settings import Settings
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._stages.batching.scripts import digest_of_templates
from trainready._system.user_code import source_of

_PACKAGE = "trainready._stages.batching"
_SAMPLES = ("task", "image_size", "batch_size", "seed", "batching_seconds")
_GRID = ("transform", "worker_counts")
_MODEL = ("model", "num_classes", "device", "optimizer", "precision")


def _check_transform(settings: Settings) -> None:
    if settings.transform and settings.transform not in TRANSFORM_PRESETS:
        source_of(settings.transform, "transform")


STAGES = (
    Stage(
        "time_loaders",
        f"{_PACKAGE}.time_loaders",
        "batching",
        settings=(*_SAMPLES, *_GRID),
        cost=MEASURING,
        measures=True,
        user_code=("transform",),
        check=_check_transform,
    ),
    Stage(
        "time_tfdata",
        f"{_PACKAGE}.time_tfdata",
        "batching",
        settings=(*_SAMPLES, *_GRID),
        cost=MEASURING,
        measures=True,
        is_on=lambda settings: "tfdata" in settings.formats,
    ),
    Stage(
        "time_device",
        f"{_PACKAGE}.time_device",
        "batching",
        settings=(*_SAMPLES, "device"),
        cost=MEASURING,
        measures=True,
        uses_device=True,
    ),
    Stage(
        "time_model",
        f"{_PACKAGE}.time_model",
        "batching",
        settings=(*_SAMPLES, *_MODEL),
        cost=MEASURING,
        measures=True,
        uses_device=True,
        user_code=("model",),
        state=lambda settings: local_config(settings.model),
        download=lambda settings: download_config(settings.model),
    ),
    Stage(
        "time_training",
        f"{_PACKAGE}.time_training",
        "batching",
        settings=(*_SAMPLES, *_MODEL, "transform"),
        cost=MEASURING,
        measures=True,
        uses_device=True,
        user_code=("model", "transform"),
    ),
    Stage(
        "recommend",
        f"{_PACKAGE}.recommend",
        "batching",
        settings=(
            *("task", "image_size", "batch_size", "seed", "num_classes", "optimizer", "precision", "epochs"),
            "target_images_per_second",
            *("slurm_account", "slurm_partition", "slurm_gpu_partition", "slurm_gpu_type", "gpus_per_node"),
        ),
        publishes=("job",),
        # The scripts name the results folder, which may have been moved.
        state=lambda settings: [str(Path(settings.results).resolve()), digest_of_templates()],
    ),
)
