"""Settings of the semantic check, and of the search in other datasets."""

from typing import Annotated

from pydantic import Field

from trainready._settings.fields import Group, Many, PathText


class SemanticSettings(Group):
    """Labels, outliers and overlap."""

    encoder: PathText = "auto"
    """What `semantic` embeds with: `auto`, `none`, a transformers or timm name, a folder, or `module:function`."""
    encoder_size: Annotated[int, Field(ge=28, le=2048)] | None = None
    """The encoder's input size in pixels; if unset, 112 for DINOv2, and otherwise the model's own."""
    predictions: PathText | None = None
    """A detector's predictions, as a COCO results file. `semantic` then checks the boxes against those, and not with
    the encoder."""
    reference: Many[PathText] = ()
    """Other datasets, such as a benchmark's test set, that train must not overlap. Give each as you would `data`."""
