"""Settings of the audit."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, PositiveFloat, create_model

from trainready._flags import FLAGS
from trainready._settings.fields import Group


class _DatasetThresholds(Group):
    """The thresholds that belong to no one flag."""

    imbalance: Annotated[float, Field(ge=1)] = 10.0
    """Warn when train's largest class has more than this many times the images of its smallest."""
    normal_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """If more than this share of the images have a flag such as `dark` or `tiny`, it is normal, and no warning."""


def _fields_of_flags() -> dict[str, Any]:
    return {
        name: (
            type(own.default),
            Field(own.default, ge=own.least, le=own.most, description=f"`{name}`: {own.meaning}."),
        )
        for name, flag in FLAGS.items()
        if (own := flag.threshold)
    }


if TYPE_CHECKING:
    Thresholds = _DatasetThresholds
else:
    Thresholds = create_model("Thresholds", __base__=_DatasetThresholds, __module__=__name__, **_fields_of_flags())


def _as_group(text: str) -> str:
    if ("{" in text or "*" in text) and (text.count("{group}") != 1 or text.count("{") + text.count("}") != 2):
        raise ValueError('A pattern has {group} once, and * for the rest, as in "{group}_frame*"')
    return text


class AuditSettings(Group):
    """The audit."""

    thresholds: Thresholds = Thresholds()
    """The limits at which images are flagged."""
    group: Annotated[str, AfterValidator(_as_group)] | None = None
    """Keeps related images, such as one patient's, in one split: a column, or a path pattern such as
    `"{group}_frame*"`. With `none`, only duplicates are kept together. Detected if unset."""
    decode_timeout: PositiveFloat = 120
    """Seconds allowed for decoding one image. An image that times out twice is `corrupt`."""
