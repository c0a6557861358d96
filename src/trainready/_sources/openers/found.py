"""What an opener makes of a listing."""

from dataclasses import dataclass, field

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import Unread
from trainready._sources.file_table import FileTable
from trainready._sources.model import Derivation
from trainready._sources.rules.reading import Reading


@dataclass
class Found:
    files: FileTable
    """In source order."""
    derivation: Derivation
    unread: Unread = field(default_factory=Unread)
    class_lists: tuple[tuple[str, ...], ...] = ()
    notes: list[Finding] = field(default_factory=list)
    subset: str | None = None
    reading: Reading | None = None
    """Set for loose images."""


def asks_for_loose_images(settings: SourceSettings) -> bool:
    """Whether a setting is given that only image files can meet, so that shards beside them are not the dataset."""
    return bool(settings.layout) or settings.label_table not in ((), ("none",))
