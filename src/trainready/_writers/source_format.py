"""Resolves `source` in the `formats` setting: the format that gives a dataset back in its own kind."""

from dataclasses import replace

from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._sources.model import Dataset

SOURCE = "source"


def with_source_format(settings: Settings, dataset: Dataset | None) -> Settings:
    """The settings with `source` replaced by the formats that it stands for. `dataset` is None for the demo."""
    if SOURCE not in settings.formats:
        return settings
    formats = {*settings.formats, *(_own_formats(dataset, settings) if dataset else ())} - {SOURCE}
    if not formats:
        raise SettingsError(
            f"formats: {SOURCE} stands for class folders, YOLO or COCO, and this dataset has neither class folders nor "
            "annotation files. Name a format, such as parquet."
        )
    return settings.model_copy(update={"formats": tuple(sorted(formats))})


def _own_formats(dataset: Dataset, settings: Settings) -> list[str]:
    # These need pyarrow, which the Snakefile on a node can do without.
    from trainready._annotations.columns import find_columns
    from trainready._sources.reader import carried_columns

    carried = carried_columns(replace(dataset, files=dataset.files.first_of_each_split()))
    boxes = find_columns(carried, settings.box_format, settings.column_roles).boxes
    formats = ["yolo" if boxes.origin == "YOLO" else "coco"] if boxes and boxes.origin else []
    return formats + ["folders"] * bool(dataset.derivation and dataset.derivation.has_class_folders)
