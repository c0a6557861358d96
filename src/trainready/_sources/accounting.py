"""Names the files that no reader took, so that none is left out in silence."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from trainready._findings import Finding, Severity
from trainready._sources.interface import Found
from trainready._sources.listing import Listing, extension
from trainready._text.phrases import counted, listed

_UNREAD_IMAGES = frozenset({".jxl", ".dcm", ".svg", ".cr2", ".nef", ".arw", ".dng", ".exr"})


def ignored(names: Sequence[str], why: str, remedy: str, severity: Severity = "warn") -> list[Finding]:
    """The note that keeps a file from being left out in silence."""
    message = f"{counted(len(names), 'file')} left out ({why}): {listed(names, 3)}."
    return [Finding("files_ignored", severity, len(names), message, remedy, tuple(names[:10]))] if names else []


def account_for_rest(listing: Listing, found: Found) -> list[Finding]:
    """Findings that name every file which the reader did not account for."""
    by_reason = defaultdict(list)
    for name, why in listing.unopenable.items():
        by_reason[why].append(name)
    notes = [n for why, names in by_reason.items() for n in ignored(names, why, "Remove or rename them.", "info")]
    if not found.files.are_images:
        return notes
    others = [name for name in listing.others.names if name not in found.accounted]
    unread = [name for name in others if extension(name) in _UNREAD_IMAGES]
    notes += ignored(unread, "image formats that training loaders can't read", "Convert them to JPEG or PNG.")
    if rest := Counter(extension(name) or "no extension" for name in others if extension(name) not in _UNREAD_IMAGES):
        kinds = listed(f"{count:,} {kind}" for kind, count in rest.most_common())
        message = f"{counted(rest.total(), 'other file')} beside the images, not read: {kinds}."
        remedy = "Labels come from folder names. To use a table of labels, save it as parquet with a column of paths."
        notes.append(Finding("other_files", "info", rest.total(), message, remedy))
    return notes
