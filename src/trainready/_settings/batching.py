"""Settings of the batching benchmarks."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from trainready._settings.fields import Group, SetOf

TRANSFORM_PRESETS = ("center_crop", "random_crop")


class BatchingSettings(Group):
    """The batching benchmarks."""

    transform: str | None = None
    """What training does to each image: `center_crop`, `random_crop` or `module:function`; if unset, both crops."""
    batch_sizes: SetOf[PositiveInt] = ()
    """Batch sizes to time besides `batch_size`; if unset, half and twice it, for each loader's fastest setting."""
    worker_counts: SetOf[NonNegativeInt] = ()
    """Numbers of loader workers to time; if unset, 0 and powers of two up to the job's cores."""
    prefetch_factors: SetOf[PositiveInt] = ()
    """Prefetch factors to time; if unset, 2, and 4 for each loader's fastest setting."""
    batching_seconds: PositiveFloat | None = None
    """Seconds of timing that the batching stages share; if unset, from 24 to 300 by the number of images."""
    target_images_per_second: PositiveFloat | None = None
    """Your model's pace on one training GPU, which takes the place of a measured one."""
    epochs: PositiveInt = 1
    """The epochs of the job to paste, for which its `--time` is reckoned."""
    n_distractors: NonNegativeInt = 9
    """Distractors for each sample when batching on the device is timed; 0 times plain batches only."""

    @property
    def transforms(self) -> tuple[str, ...]:
        """Those to time. The report leads with the first, and `recommended` is for the last."""
        return (self.transform,) if self.transform else ("random_crop", "center_crop")

    @field_validator("transform")
    @classmethod
    def _is_preset_or_function(cls, value: str | None) -> str | None:
        if value is None:
            return None
        module, _, function = value.rpartition(":")
        if value in TRANSFORM_PRESETS or (module and all(name.isidentifier() for name in function.split("."))):
            return value
        raise ValueError(f"should be {', '.join(TRANSFORM_PRESETS)}, or module:function for your own")
