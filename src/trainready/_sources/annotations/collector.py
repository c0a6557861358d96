"""What a format's module works with: the files that it may read, and the layers that it makes of them."""

import glob
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from trainready._findings import Finding, doubt
from trainready._settings.source import SourceSettings
from trainready._sources.annotations.choices import leaving_out, literal
from trainready._sources.annotations.matching import Match, Mention, PhotoIndex, split_of
from trainready._sources.annotations.sheet import Layer, Page
from trainready._sources.annotations.spool import Spool
from trainready._sources.listing import Entry, Listing, extension
from trainready._sources.vocabulary import stem
from trainready._text.phrases import MIB, byte_size, counted, listed

PARSE_ERRORS = (OSError, ValueError, SyntaxError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What parsing a damaged file raises, or taking apart one that is not built as its format says."""
MOST_BYTES = 16 * MIB
"""Of a file for one image."""
_HEAD_BYTES = 2**16
_SAMPLED_FILES = 25
_MOST_EXCLUDED = 100


class Collector:
    def __init__(
        self, listing: Listing, names: Sequence[str], entries: Sequence[Entry], settings: SourceSettings, spool: Spool
    ) -> None:
        self.listing, self.settings, self.spool = listing, settings, spool
        self.photos = PhotoIndex(names)
        self.layers: list[Layer] = []
        self.findings: list[Finding] = []
        self._entries = {entry.name: entry for entry in entries}
        self._taken: set[str] = set()
        self._layer_count = 0
        self.has_read_error = False
        """Whether the system failed to give a file, which it may not do next time."""

    def files(self, *extensions: str) -> list[str]:
        """Those that no earlier format has taken."""
        return [name for name in self._entries if name not in self._taken and extension(name) in extensions]

    def head(self, name: str) -> str:
        """The file's start, only to detect its kind, in whatever encoding; empty if it can't be read."""
        try:
            with self.listing.open(name) as file:
                return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")
        except OSError:
            self.has_read_error = True
            return ""

    def content(self, name: str, most_bytes: int = MOST_BYTES) -> bytes:
        with self.listing.open(name) as file:
            if (size := self._entries[name].size) > most_bytes:
                raise ValueError(f"it has {byte_size(size)}, and at most {byte_size(most_bytes)} is read")
            return file.read()

    def new_layer(self, origin: str, pattern: str, **options: Any) -> Layer:
        """It counts only once it is given to `keep`, so a file that fails halfway leaves nothing behind."""
        self._layer_count += 1
        return Layer(self._layer_count - 1, origin, pattern, **options)

    def keep(self, layer: Layer) -> None:
        self.layers.append(layer)
        self._taken |= layer.files

    def read_file(self, origin: str, name: str, parse: Callable[[], Iterable[Page]], **options: Any) -> Layer | None:
        """Read a file that speaks of many images, each by its page's `reference`. `options` are fields of `Layer`."""
        try:
            pages = list(parse())
        except PARSE_ERRORS as error:
            self.refuse_file(origin, name, error)
            return None
        layer = self.new_layer(origin, literal(name), files={name}, **options)
        photos = self.photos_in_file(layer, name, (page.reference or "" for page in pages))
        for page in pages:
            if (photo := photos.get(page.reference or "")) is not None:
                self._enter(layer, photo, page)
        self.keep(layer)
        return layer if photos else None

    def photos_in_file(self, layer: Layer, name: str, references: Iterable[str]) -> dict[str, int]:
        """The photo of each reference that has one. The layer gets the others as orphans, and the file's split."""
        distinct = dict.fromkeys(references)
        matches = self.photos.match(Mention(reference, name) for reference in distinct if reference)
        photos = {str(mention.reference): match.photo for mention, match in matches.items()}
        layer.orphans += [reference for reference in distinct if reference not in photos]
        if split := split_of(stem(name)):
            layer.splits |= {split: list(photos.values())} if photos else {}
        else:
            self._split_by_folder(layer, posixpath.dirname(name), photos.values())
        return photos

    def folders(self, names: Iterable[str], recognises: Callable[[str], object]) -> dict[str, list[str]]:
        """These files by folder, in the folders where `recognises` takes the head of most of a sample."""
        return {
            folder: files
            for folder, files in by_folder(names).items()
            if (heads := self.sample(files)) and 2 * sum(bool(recognises(head)) for head in heads) > len(heads)
        }

    def sample(self, files: Sequence[str], count: int = _SAMPLED_FILES) -> list[str]:
        """The heads of a few files that are not blank; of those that are named as photos, if any is."""
        filled = [name for name in self.named_as_photos(files) or files if self._entries[name].size]
        return [head for name in filled[:: len(filled) // count + 1] if (head := self.head(name).strip())]

    def named_as_photos(self, files: Iterable[str]) -> list[str]:
        return [name for name in files if self.photos.with_stem(name) or self.photos.with_stem(stem(name))]

    def read_folders(
        self,
        origin: str,
        folders: Mapping[str, Sequence[str]],
        recognises: Callable[[str], object],
        parse: Callable[[str, bytes], Page | None],
        **options: Any,
    ) -> dict[str, Layer]:
        """Read files that each speak of one image, a layer for each folder. `options` are fields of `Layer`.

        `parse` takes a file's name and content. It gives None for a file of another kind, and raises for a damaged one.
        """
        layers, damaged = {}, {}
        by_own_name = self._match_own_names(folders)
        claimed = {photo for photos in by_own_name.values() for photo in photos.values()}
        for folder, files in folders.items():
            pattern = f"{glob.escape(folder or '.')}/*{posixpath.splitext(files[0])[1]}"
            layer, photos, unmatched = self.new_layer(origin, pattern, **options), by_own_name[folder], {}
            for name in files:
                try:
                    is_of_format = name in photos or not self._entries[name].size or recognises(self.head(name))
                    if not is_of_format or (page := parse(name, self.content(name))) is None:
                        continue
                    if name in photos:
                        self._enter(layer, photos[name], page)
                    else:
                        unmatched[Mention(page.reference or "", name)] = page
                except PARSE_ERRORS as error:
                    if name in photos or self._entries[name].size:
                        damaged[name] = error, photos.get(name)
                layer.files.add(name)
            # The name inside is often left from before the files were renamed, so a file's own name comes first.
            for mention, (photo, _) in self.photos.match(each for each in unmatched if each.reference).items():
                if photo not in claimed:
                    self._enter(layer, photo, unmatched.pop(mention))
            layer.orphans += [stem(mention.file) for mention in unmatched]
            self._split_by_folder(layer, folder, layer.photos)
            layers[folder] = layer
        if damaged:
            self._refuse_pages(origin, damaged)
        if not any(layer.photos for layer in layers.values()):
            return {}
        for layer in layers.values():
            self.keep(layer)
        return layers

    def refuse_file(self, origin: str, name: str, error: Exception) -> None:
        """Make the doubt for a damaged file of many images."""
        self._taken.add(name)
        self.has_read_error |= isinstance(error, OSError)
        # Without a split's file, its images could pass for train.
        choices = (
            [] if split_of(stem(name)) else [leaving_out("the annotations in it are not wanted", [name], self.settings)]
        )
        message = f"{name} holds {origin} annotations, and can't be read: {cause(error)}."
        self.findings.append(doubt(message, "Fix the file, or export it again.", choices, [name]))

    def set_aside(self, names: Sequence[str], why: str) -> None:
        """Account for files that can't change the dataset."""
        if names:
            self._taken.update(names)
            message = f"{counted(len(names), 'file')} left out ({why}): {listed(names, 3)}."
            self.findings.append(Finding("files_ignored", "info", len(names), message, "Nothing.", tuple(names)))

    def _refuse_pages(self, origin: str, damaged: Mapping[str, tuple[Exception, int | None]]) -> None:
        self._taken.update(damaged)
        self.has_read_error |= any(isinstance(error, OSError) for error, _ in damaged.values())
        (first, (error, _)), *others = damaged.items()
        message = f"{first} holds {origin} annotations, and can't be read: {cause(error)}."
        if others:
            message += f" Nor can {counted(len(others), 'other file')}: {listed((name for name, _ in others), 3)}."
        # Without its file, an image could pass for background.
        left_out = [*damaged, *(self.photos.names[photo] for _, photo in damaged.values() if photo is not None)]
        choice = leaving_out("those images are not needed", left_out, self.settings)
        remedy = "Fix the files, or export them again."
        choices = (choice,) if len(damaged) <= _MOST_EXCLUDED else ()
        self.findings.append(
            Finding("layout_uncertain", "warn", len(damaged), message, remedy, tuple(damaged), choices, True)
        )

    def _enter(self, layer: Layer, photo: int, page: Page) -> None:
        layer.photos.add(photo)
        layer.set_size(photo, page.size)
        for entry in page.objects:
            self.spool.add(layer, photo, entry)

    def _match_own_names(self, folders: Mapping[str, Sequence[str]]) -> dict[str, dict[str, int]]:
        """Each file's photo. A file gives way to a nearer one, unless its whole folder is a second export."""
        matches = {folder: self.photos.match(Mention(None, name) for name in folders[folder]) for folder in folders}
        best: dict[int, Match] = {}
        for found in matches.values():
            for match in found.values():
                best[match.photo] = max(match, best.get(match.photo, match))
        photos = {}
        for folder, found in matches.items():
            nearest = {mention: match for mention, match in found.items() if match == best[match.photo]}
            is_second_export = 2 * (len(found) - len(nearest)) > len(folders[folder])
            photos[folder] = {each.file: found[each].photo for each in (found if is_second_export else nearest)}
        return photos

    def _split_by_folder(self, layer: Layer, folder: str, photos: Iterable[int]) -> None:
        """As in `labels/val/` beside one folder of all the images."""
        if split := split_of(folder):
            unplaced = [photo for photo in photos if not split_of(posixpath.dirname(self.photos.names[photo]))]
            layer.splits |= {split: unplaced} if unplaced else {}


def by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for name in names:
        files[posixpath.dirname(name)].append(name)
    return files


def cause(error: Exception) -> str:
    """The parser's own words, on one line."""
    if isinstance(error, UnicodeDecodeError):
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"line {line} is not {error.encoding.upper()} text"
    if isinstance(error, KeyError):
        return f"an entry has no {error}"
    return " ".join(str(error.strerror if isinstance(error, OSError) and error.strerror else error).split()).rstrip(".")
