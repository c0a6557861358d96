"""Settings of a run as a whole."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt, field_validator

from trainready._findings import HALF_READ
from trainready._settings.fields import Group, PathText, SetOf


class RunSettings(Group):
    """The run and the training job that it prepares."""

    data: PathText | tuple[PathText, ...] | None = None
    """A folder, a file, a glob, a YOLO `data.yaml` or `hf://datasets/OWNER/NAME[@REVISION]`; or a list of those, which
    are joined by class name. With none, the demo runs."""
    results: PathText = "results"
    """The folder that everything is written to."""
    replace: bool = False
    """Let another `data` take over a results folder, deleting what the workflow wrote there."""
    fail_on: Literal["never", "warn", "fail"] = "never"
    """Exit non-zero, after writing the report, when the verdict is this or worse."""
    gate: Literal["source", "repaired"] = "source"
    """Which verdict `fail_on` applies to. A run that writes no repaired copy uses the source's."""
    ignore: SetOf[str] = ()
    """Ids of findings that are still shown, but count toward no verdict, such as `[class_imbalance]`."""
    image_size: PositiveInt | None = None
    """The side of the square that the model sees; if unset, 224 pixels, or up to 640 for boxes and 512 for masks."""
    batch_size: PositiveInt | None = None
    """The batch size that you mean to train with on each GPU; if unset, 32, or 8 for boxes and masks."""
    seed: NonNegativeInt = 0
    """Seeds `holdout`, `folds`, sampling, and the order in which the benchmarks and the training job read."""

    @property
    def datasets(self) -> tuple[str, ...]:
        """What `data` names; nothing for the demo."""
        return (self.data,) if isinstance(self.data, str) else self.data or ()

    @field_validator("data")
    @classmethod
    def _is_one_or_several(cls, data: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        if not isinstance(data, tuple):
            return data
        if not data or not all(data) or len(set(data)) < len(data):
            raise ValueError("A list names one dataset or more, each of them once")
        return data if len(data) > 1 else data[0]

    @field_validator("ignore")
    @classmethod
    def _claims_only_what_was_checked(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        if refused := [name for name in ids if name in (*HALF_READ, "stage_failed", "not_audited")]:
            raise ValueError(
                f"{refused[0]} means that some data went unchecked, so it can't be ignored: see its remedy"
            )
        return ids
