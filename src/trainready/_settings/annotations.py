"""Settings that say how to read boxes, masks, captions and tags, and what to call the classes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from trainready._settings.fields import Group


def _null_as_none(name: Any) -> Any:
    """A mapping on the command line arrives as text throughout."""
    return None if isinstance(name, str) and name.strip() in ("", "null", "None", "~") else name


class AnnotationSettings(Group):
    """Annotations and classes."""

    column_roles: dict[str, Literal["mask", "caption", "tags", "plain", "omit"]] | None = None
    """What other columns hold, such as `{depth: omit}`. `plain` is copied unchanged, and `omit` is left out. Detected
    if unset."""
    class_map: dict[str, Annotated[str | None, BeforeValidator(_null_as_none)]] | None = None
    """Renames, merges or removes classes of images or of objects: `{WBC: cell, RBC: cell, junk: null}`. The classes
    that are left are numbered from 0."""
