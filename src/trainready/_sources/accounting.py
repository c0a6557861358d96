"""Every file is data, an annotation that was read, ignorable, or named in a finding. This names the rest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple

from trainready._findings import Choice, Finding, Severity, doubt
from trainready._settings.assignments import as_assignment
from trainready._settings.source import SourceSettings
from trainready._sources import vocabulary
from trainready._sources.listing import Entries, Entry, Listing
from trainready._sources.splits import match_globs, split_in_name
from trainready._sources.vocabulary import extension, has_word, is_from_training, is_ignorable, stem
from trainready._text.phrases import byte_size, counted, listed

MOST_FIGURES = 10
"""So few loose pictures beside the data may be a README's."""

_KINDS = (
    (".zip .tar .gz .tgz .bz2 .xz .zst .7z .rar", "archives", "Point data at them alone, or unpack them."),
    (
        ".arrow .tfrecord .tfrecords .tfrec .h5 .hdf5 .npy .npz .mdb .rec",
        "arrays or records, which may hold images",
        "Point data at them alone, or export their images as files.",
    ),
    (
        ".jxl .dcm .nii .svs .svg .psd .cr2 .cr3 .nef .arw .dng .exr .hdr .fits .mp4 .avi .mov .mkv .webm",
        "pictures or videos that training loaders can't read",
        "Convert them to JPEG or PNG.",
    ),
)
_MOST_REASONS = 10


class Failure(NamedTuple):
    """Why a file was not used."""

    cause: str
    is_damage: bool = False
    """Whether it can't be parsed. Otherwise it was, and fits no image."""
    is_needed: bool = False
    """Whether its contents show that it holds splits or labels, whatever its name."""


@dataclass(frozen=True)
class Unread:
    """What an opener knows of the listing's other files."""

    accounted: AbstractSet[str] = frozenset()
    """Those that were read, or that its notes name."""
    failures: Mapping[str, Failure] = field(default_factory=dict)
    lacks_labels: bool = False
    """Whether some split has no labels, which an unread file may then hold."""
    lacks_splits: bool = False


def ignored(names: Sequence[str], why: str, remedy: str, severity: Severity = "warn") -> list[Finding]:
    """The finding that keeps files from being left out in silence. It is `info` where they can't matter."""
    message = f"{counted(len(names), 'file')} left out ({why}): {listed(names, 3)}."
    kind = "files_ignored" if severity == "info" else "unread_files"
    remedy += "" if severity == "info" else " To leave files out on purpose, name them in exclude."
    return [Finding(kind, severity, len(names), message, remedy, tuple(names[:10]))] if names else []


def apply_exclude(listing: Listing, patterns: Sequence[str]) -> None:
    """Take the files that match out of the listing. A pattern without a slash matches a name at any depth."""
    globs = {"": [*patterns, *(f"**/{pattern}" for pattern in patterns if "/" not in pattern.rstrip("/"))]}
    if patterns and (names := match_globs([*listing.images.names, *listing.others.names, *listing.hidden], globs)):
        listing.images, listing.others = (
            Entries(entry for entry in entries if entry.name not in names)
            for entries in (listing.images, listing.others)
        )
        listing.hidden = [name for name in listing.hidden if name not in names]
        listing.excluded += names


def account_for_rest(listing: Listing, unread: Unread, bytes_read: int, settings: SourceSettings) -> list[Finding]:
    """Findings that name every file which is not ignorable, and which the opener did not account for."""
    notes = ignored(listing.excluded, "they match exclude", "Nothing: the setting asks for it.", "info")
    for why in dict.fromkeys(listing.unopenable.values()):
        notes += ignored([n for n, w in listing.unopenable.items() if w == why], why, "Remove or rename them.", "info")
    hidden = {name.partition("/")[0] if name.startswith(".") else name.split("/.")[1] for name in listing.hidden}
    are_leftovers = all(
        has_word(name.split("/")[0], vocabulary.FIGURE_WORDS | vocabulary.ORIGINAL_WORDS) for name in hidden
    )
    remedy = "If they are data, take the dot out of the folder's name."
    notes += ignored(listing.hidden, "images in a hidden folder", remedy, "info" if are_leftovers else "warn")
    rest = [entry for entry in listing.others if entry.name not in unread.accounted and not is_ignorable(entry.name)]
    trained = {
        e.name for e in rest if is_from_training(e.name) and not has_word(stem(e.name), vocabulary.LABEL_FILE_WORDS)
    }
    notes += ignored(sorted(trained), "named as a model, its logs or its predictions", "Nothing.", "info")
    rest = [entry for entry in rest if entry.name not in trained]
    for extensions, what, remedy in _KINDS:
        if entries := [entry for entry in rest if extension(entry.name) in extensions.split()]:
            size = sum(max(entry.size, 0) for entry in entries)
            # What was read may be no more than a README's picture.
            severity: Severity = "fail" if size > 2 * bytes_read else "warn"
            notes += ignored(_names(entries), f"{byte_size(size)} of {what}", remedy, severity)
            rest = [entry for entry in rest if extension(entry.name) not in extensions.split()]
    return notes + _may_hold_answers(_names(rest), unread, settings)


def _may_hold_answers(names: list[str], unread: Unread, settings: SourceSettings) -> list[Finding]:
    """A file that plainly holds labels or splits is a doubt if it is damaged, or if nothing else gives those."""
    are_labels_settled = bool(settings.label_table or settings.annotation_files)
    are_splits_settled = bool(settings.splits) or settings.label_table == ("none",)
    groups: dict[tuple[Failure | None, str], list[str]] = defaultdict(list)
    for name in names:
        failure = unread.failures.get(name)
        is_damaged = bool(failure and failure.is_damage)
        of_splits = split_in_name(stem(name)) or has_word(stem(name), vocabulary.SPLIT_FILE_WORDS)
        of_labels = has_word(stem(name), vocabulary.ANNOTATION_FILE_WORDS)
        if (of_splits or (failure and failure.is_needed)) and not are_splits_settled:
            holds = "splits or labels" if is_damaged or unread.lacks_splits or unread.lacks_labels else ""
        else:
            is_due = unread.lacks_labels and (
                has_word(name, vocabulary.ANNOTATION_FILE_WORDS) or extension(name) in vocabulary.SPREADSHEETS
            )
            holds = "labels" if (is_due or (of_labels and is_damaged)) and not are_labels_settled else ""
        groups[failure, holds].append(name)
    notes = []
    ranked = sorted(groups.items(), key=lambda group: not group[0][1])
    for (failure, holds), files in ranked[:_MOST_REASONS]:
        kinds = listed(dict.fromkeys(extension(name) or "nameless" for name in files))
        cause = failure.cause if failure else f"these {kinds} files are not read"
        if not holds:
            remedy = "Nothing, unless they hold labels or splits: those are read from CSV, JSON, YAML and text."
            notes += ignored(files, cause, remedy, "info" if are_labels_settled else "warn")
        elif failure and failure.is_damage:
            notes.append(doubt(f"{listed(files, 3)} holds {holds}, but {cause}.", "Correct the file.", (), files))
        else:
            remedy = "Correct that." if failure else "Write them as a table with a column of file names."
            globs = files if len(files) <= _MOST_REASONS else sorted({_glob_of(name) for name in files})
            choice = Choice("the copy may be written without them", (as_assignment("exclude", globs),))
            notes.append(doubt(f"{listed(files, 3)} seems to hold {holds}, but {cause}.", remedy, [choice], files))
    rest = [name for _, files in ranked[_MOST_REASONS:] for name in files]
    return notes + ignored(rest, "they can't be used, for other reasons", "Correct the others first.")


def _glob_of(name: str) -> str:
    top, slash, _ = name.partition("/")
    return f"{top}/**/*{extension(name)}" if slash and extension(name) else name


def _names(entries: list[Entry]) -> list[str]:
    """With one of each extension first, since a message names only a few."""
    first = {extension(entry.name): entry.name for entry in reversed(entries)}
    return list(dict.fromkeys([*sorted(first.values()), *(entry.name for entry in entries)]))
