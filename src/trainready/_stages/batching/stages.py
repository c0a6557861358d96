"""The batching stages."""

from trainready._engine.stage import Stage
from trainready._settings import Settings
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._system.user_code import source_of

_PACKAGE = "trainready._stages.batching"
_SAMPLES = ("image_size", "batch_size", "seed", "batching_seconds")
_GRID = ("transform", "batch_sizes", "worker_counts", "prefetch_factors")
_MODEL = ("model", "num_classes", "device", "optimizer", "precision")


def _check_transform(settings: Settings) -> None:
    if settings.transform not in TRANSFORM_PRESETS:
        source_of(settings.transform, "transform")


STAGES = (
    Stage(
        "time_loaders",
        f"{_PACKAGE}.time_loaders",
        settings=(*_SAMPLES, *_GRID),
        needs=("assemble",),
        measures=True,
        user_code=("transform",),
        check=_check_transform,
    ),
    Stage(
        "time_tfdata",
        f"{_PACKAGE}.time_tfdata",
        settings=(*_SAMPLES, *_GRID),
        needs=("assemble", "pack"),
        measures=True,
        is_on=lambda settings: "tfdata" in settings.formats,
    ),
    Stage(
        "time_device",
        f"{_PACKAGE}.time_device",
        settings=(*_SAMPLES, "device", "n_distractors"),
        needs=("assemble",),
        measures=True,
        uses_device=True,
    ),
    Stage(
        "time_model",
        f"{_PACKAGE}.time_model",
        settings=(*_SAMPLES, *_MODEL),
        needs=("assemble",),
        measures=True,
        uses_device=True,
        user_code=("model",),
    ),
    Stage(
        "time_training",
        f"{_PACKAGE}.time_training",
        settings=(*_SAMPLES, *_MODEL, "transform"),
        needs=("assemble", "time_loaders", "time_model"),
        measures=True,
        uses_device=True,
        user_code=("model", "transform"),
    ),
    Stage(
        "recommend",
        f"{_PACKAGE}.recommend",
        settings=(
            "image_size",
            "batch_size",
            "seed",
            "transform",
            "target_images_per_second",
            "host_memory_gb",
            "gpus_per_node",
        ),
        needs=lambda settings: (
            *("assemble", "time_loaders", "time_device", "time_model", "time_training", "memory_fit"),
            *(["pack", "time_tfdata"] if "tfdata" in settings.formats else []),
        ),
    ),
)
