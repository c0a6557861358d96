"""Settings of the batching benchmarks."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from trainready._settings.fields import Group, SetOf

TRANSFORM_PRESETS = ("center_crop", "random_crop")


class BatchingSettings(Group):
    """The batching benchmarks and the training job."""

    transform: str | None = None
    """What training does to each image: `center_crop`, `random_crop` or `module:function`; if unset, random crops."""
    worker_counts: SetOf[NonNegativeInt] = ()
    """Numbers of loader workers to time; if unset, 0 and powers of two up to the job's cores."""
    batching_seconds: PositiveFloat | None = None
    """Seconds of timing that the batching stages share; if unset, from 24 to 300 by the number of images."""
    target_images_per_second: PositiveFloat | None = None
    """Your model's throughput on one training GPU. It is used instead of a measured one."""
    epochs: PositiveInt = 10
    """The epochs of the training job, which set its schedule and the time that it asks SLURM for."""

    @field_validator("transform")
    @classmethod
    def _is_preset_or_function(cls, value: str | None) -> str | None:
        if value is None:
            return None
        module, _, function = value.rpartition(":")
        if value in TRANSFORM_PRESETS or (module and all(name.isidentifier() for name in function.split("."))):
            return value
        raise ValueError(f"should be {', '.join(TRANSFORM_PRESETS)}, or module:function for your own")
