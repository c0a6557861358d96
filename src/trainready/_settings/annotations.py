"""Settings that say how to read boxes, masks, captions and tags."""

from typing import Literal

from trainready._settings.fields import Group


class AnnotationSettings(Group):
    """Annotations."""

    column_roles: dict[str, Literal["mask", "caption", "tags", "plain", "omit"]] | None = None
    """What columns hold, in place of the guess: `{depth: omit}`. `plain` is carried unchanged, and `omit` left out."""
