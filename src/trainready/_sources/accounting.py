"""Every file is data, an annotation that was read, known litter, or named in a finding. This names the rest."""

import re
from collections import defaultdict
from collections.abc import Sequence

from trainready._findings import Finding, Severity
from trainready._sources.interface import Found
from trainready._sources.listing import Entries, Entry, Listing, extension
from trainready._sources.splits import match_globs
from trainready._text.phrases import byte_size, counted, listed

EXCLUDED = "they match exclude"
MOST_FIGURES = 10
"""So few loose pictures beside the data may be a README's."""

_LITTER_EXTENSIONS = frozenset(
    {".md", ".rst", ".pdf", ".html", ".htm", ".bib", ".cff", ".doc", ".docx", ".rtf", ".tex", ".url", ".log", ".lock"}
    | {".py", ".pyc", ".ipynb", ".sh", ".bat", ".m", ".r", ".c", ".cpp", ".h", ".js", ".css", ".toml", ".cfg", ".ini"}
    | {".crc", ".md5", ".sha1", ".sha256", ".torrent", ".cache", ".dvc", ".ckpt", ".onnx", ".keras", ".pth"}
    | {".readme", ".license", ".duckdb"}
)
_LITTER_NAME = re.compile(
    r"(.*[-_ .])?(read_?me|licen[cs]e|copying|copyright|citation|changelog|credits|authors|notice|attributions?)\b.*"
    r"|(readme|licen[cs]e)_.*|requirements\.txt|makefile|(md5|sha\d*|check)sums?(\.txt)?|_(success|started|committed).*"
    r"|_(common_)?metadata|\d+_stats\.json|dataset[-_](infos?|metadata)\.json|manifest\.json|.*:zone\.identifier|~\$.*"
)
_ARCHIVES = frozenset({".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"})
_ARRAYS = frozenset({".arrow", ".tfrecord", ".tfrecords", ".tfrec", ".h5", ".hdf5", ".npy", ".npz", ".mdb", ".rec"})
_OTHER_PICTURES = frozenset(
    {".jxl", ".dcm", ".nii", ".svs", ".svg", ".psd", ".cr2", ".cr3", ".nef", ".arw", ".dng", ".exr", ".hdr", ".fits"}
    | {".mp4", ".avi", ".mov", ".mkv", ".webm"}
)
_KINDS = (
    (_ARCHIVES, "archives", "Point data at them alone, or unpack them."),
    (_ARRAYS, "arrays or records, which may hold images", "Point data at them alone, or export their images as files."),
    (_OTHER_PICTURES, "pictures or videos that training loaders can't read", "Convert them to JPEG or PNG."),
)
_AS_TABLE = (
    "If they label the images, save them as a CSV with a column of file names and set label_table to it. "
    "If not, set label_table to the table that does, or to none."
)


def ignored(names: Sequence[str], why: str, remedy: str, severity: Severity = "warn") -> list[Finding]:
    """The finding that keeps files from being left out in silence. It is `info` where they can't matter."""
    message = f"{counted(len(names), 'file')} left out ({why}): {listed(names, 3)}."
    kind = "files_ignored" if severity == "info" else "unread_files"
    remedy += "" if severity == "info" else " To leave files out on purpose, name them in exclude."
    return [Finding(kind, severity, len(names), message, remedy, tuple(names[:10]))] if names else []


def uncertain(message: str, remedy: str, examples: Sequence[str] = ()) -> Finding:
    """The finding for a guess that has a plausible rival. The remedy names the setting that settles it."""
    return Finding("layout_uncertain", "warn", max(len(examples), 1), message, remedy, tuple(examples[:10]))


def apply_exclude(listing: Listing, patterns: Sequence[str]) -> list[Finding]:
    """Take the files that match out of the listing. A pattern without a slash matches a name at any depth."""
    globs = {"": [pattern if "/" in pattern.rstrip("/") else f"**/{pattern}" for pattern in patterns]}
    names = match_globs([*listing.images.names, *listing.others.names], globs) if patterns else {}
    if names:
        listing.images, listing.others = (
            Entries(entry for entry in entries if entry.name not in names)
            for entries in (listing.images, listing.others)
        )
        listing.excluded += names
    return ignored(list(names), EXCLUDED, "Nothing: the setting asks for it.", "info")


def is_litter(name: str) -> bool:
    """Whether a file is a document, code or bookkeeping, which holds no images, labels or splits."""
    leaf = name.rpartition("/")[2].lower()
    kind = extension(leaf)
    if kind in _LITTER_EXTENSIONS:
        return True
    # `license_plates.csv` is data.
    return bool(_LITTER_NAME.fullmatch(leaf)) and (
        kind in ("", ".txt") or not re.search("read|licen|cit|cred|auth", leaf)
    )


def account_for_rest(listing: Listing, found: Found, are_tables_settled: bool) -> list[Finding]:
    """Findings that name every file which is not litter, and which the reader did not account for.

    `are_tables_settled`: the user has said where the labels are, so that what only may hold labels is no warning.
    """
    by_reason = defaultdict(list)
    for name, why in listing.unopenable.items():
        by_reason[why].append(name)
    notes = [n for why, names in by_reason.items() for n in ignored(names, why, "Remove or rename them.", "info")]
    rest = [entry for entry in listing.others if entry.name not in found.accounted and not is_litter(entry.name)]
    for extensions, what, remedy in _KINDS:
        if entries := [entry for entry in rest if extension(entry.name) in extensions]:
            size = sum(max(entry.size, 0) for entry in entries)
            # What was read may be no more than a README's picture.
            is_the_bulk = size > 2 * found.files.total_bytes
            why = f"{byte_size(size)} of {what}"
            notes += ignored(_names(entries), why, remedy, "fail" if is_the_bulk else "warn")
            rest = [entry for entry in rest if extension(entry.name) not in extensions]
    remedy = (
        _AS_TABLE
        if found.files.are_images
        else "Labels are read from the images' own files. If these hold none, set label_table=none."
    )
    return notes + ignored(
        _names(rest), "they may hold labels or splits", remedy, "info" if are_tables_settled else "warn"
    )


def _names(entries: list[Entry]) -> list[str]:
    """With one of each extension first, since a message names only a few."""
    first = {extension(entry.name): entry.name for entry in reversed(entries)}
    return list(dict.fromkeys([*sorted(first.values()), *(entry.name for entry in entries)]))
