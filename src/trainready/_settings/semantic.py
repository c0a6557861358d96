"""Settings of the semantic check, and of the search in other datasets."""

from typing import Annotated

from pydantic import Field

from trainready._settings.fields import Group, Many, PathText


class SemanticSettings(Group):
    """Labels, outliers and overlap."""

    encoder: PathText = "auto"
    """What `semantic` embeds with: `auto`, `none`, a transformers or timm name, a folder, or `module:function`."""
    encoder_size: Annotated[int, Field(ge=28, le=2048)] | None = None
    """The side of the square that the encoder sees, in pixels; if unset, 112 for DINOv2 and any other's own."""
    predictions: PathText | None = None
    """A detector's output as COCO results in JSON, by which `semantic` judges the boxes in place of the encoder."""
    reference: Many[PathText] = ()
    """Other datasets, such as a benchmark's test set, that train must not overlap. Each is named as `data` is."""
