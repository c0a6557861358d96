"""Shows zips and tars as the folders that they would unpack to, so that their layout is guessed as a folder's is."""

import io
import json
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from posixpath import basename, dirname, join
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import MOST_FIGURES, apply_exclude, ignored
from trainready._sources.containers.archive_members import (
    Archive,
    MemberPlace,
    list_members,
    open_member,
    peek_member,
    prepare,
)
from trainready._sources.containers.archive_reader import ARCHIVE, PLACE_COLUMNS
from trainready._sources.containers.file_names import TAR, ZIP, archive_stem, is_numbered
from trainready._sources.containers.index_cache import Index, index_each
from trainready._sources.containers.streams import Damage, Unusable, check_expansion
from trainready._sources.file_table import CARRIED, MASK_FILE, FileTable
from trainready._sources.listing import IMAGE_EXTENSIONS, Entries, Entry, Listing, extension
from trainready._sources.model import Location
from trainready._sources.openers.found import Found
from trainready._sources.openers.loose_images import open_loose_images
from trainready._sources.openers.recognition import parquet_holds_images
from trainready._sources.openers.shard_sets import unread
from trainready._sources.parquet.footers import refuse
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.resolver import Question, resolve
from trainready._sources.splits import split_in_words
from trainready._sources.vocabulary import SYSTEM_NAMES, is_ignorable, is_system_name
from trainready._text.phrases import counted, listed

_PROBES = 4


@dataclass
class _Mounted:
    archive: Archive
    table: pa.Table
    """The members that are not system files."""
    index: Index
    folder: str
    """Where the archive lies."""
    prefix: str = ""
    """Where its members would."""
    marks_files: bool = False
    """Whether its name goes before each file's, because other volumes use the same names in the same folders."""

    @property
    def stem(self) -> str:
        return archive_stem(self.archive.name)

    def names(self) -> list[str]:
        return list(self.table["name"].to_pylist())

    def unpacked_names(self) -> list[str]:
        if self.marks_files:
            return [join(self.prefix + dirname(name), f"{self.stem}-{basename(name)}") for name in self.names()]
        return [self.prefix + name for name in self.names()]

    def place(self, row: int) -> MemberPlace:
        return MemberPlace(*(self.table[name][row].as_py() for name in MemberPlace._fields))


@dataclass
class _UnpackedListing(Listing):
    location: Location | None = None
    mounted: list[_Mounted] = field(default_factory=list)
    loose: frozenset[str] = frozenset()
    members: FileTable | None = None
    """Each member's `name` here, its `archive` among `mounted`, and its place."""

    def open(self, name: str) -> IO[bytes]:
        assert self.location is not None and self.members is not None
        if name in self.loose:
            return super().open(name)
        row = self.members.slice(position := int(self.members.positions([name])[0]), position + 1)
        number, *place = next(row.values(ARCHIVE, *PLACE_COLUMNS))
        archive = self.mounted[number].archive
        try:
            return open_member(prepare(self.location, archive), f"{name} in {archive.name}", MemberPlace(*place))
        except Unusable:
            if extension(name) in IMAGE_EXTENSIONS:
                return io.BytesIO()  # The audit will call it corrupt.
            raise


def open_archives(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    """None without archives, or where parquet files beside them hold the images."""
    entries = [entry for entry in listing.others if _is_archive(entry.name)]
    if not entries or parquet_holds_images(listing, location, settings, {entry.name for entry in entries}):
        return None
    archives = [Archive(entry.name, entry.size, entry.mtime_ns) for entry in entries]
    nested, problems = index_each(archives, lambda archive: _mount(location, archive))
    mounted = [each for group in nested for each in group]
    mounted, notes = _without_unpacked(mounted, listing, location)
    damaged = [
        f"{m.archive.name} is damaged: {m.index.facts['damage'][0]}." for m in mounted if m.index.facts["damage"]
    ]
    if not location.skip_damaged:
        way_out = "Download it again, or set skip_damaged=true to read the rest."
        refuse(
            listing.root,
            [
                *(f"{p} To go on without it, set skip_damaged=true." for p in problems),
                *(f"{each} {way_out}" for each in damaged),
            ],
        )
    notes += unread(problems + damaged, "Download the damaged archives again: what they lost is not known.")
    _choose_prefixes(mounted, listing)
    if len(listing.images) > MOST_FIGURES and not settings.layout and not settings.splits:
        mounted, doubts = _beside_loose_images(mounted, settings)
        notes += doubts
    view = _view(listing, location, mounted, {entry.name for entry in entries})
    apply_exclude(view, settings.exclude)
    if (found := open_loose_images(view, location, settings)) is None:
        refuse(listing.root, problems + damaged)
        kinds = Counter(extension(name) or "no extension" for name in view.others.names)
        holds = listed(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "nothing"
        raise DataError(
            f"There are no images in {listed((entry.name for entry in entries), 3)} or beside them, but {holds}. "
            "Parquet, Arrow and TFRecord files are not read inside an archive: unpack it first."
        )
    found.notes += notes + view.notes
    # What is left to account for is now the members, and not their archives.
    listing.others, listing.hidden, listing.excluded = view.others, view.hidden, view.excluded
    found.files = _with_places(found.files, view)
    return found


def _beside_loose_images(mounted: list[_Mounted], settings: SourceSettings) -> tuple[list[_Mounted], list[Finding]]:
    """An archive of images that names no split may as well be a backup, or another dataset."""
    names = [
        each.archive.name
        for each in mounted
        if any(
            extension(name) in IMAGE_EXTENSIONS and not split_in_words(dirname(name)) for name in each.unpacked_names()
        )
    ]
    why, where = "No name gives their images a split.", listed(names, 3)
    rest = [each for each in mounted if each.archive.name not in names]
    notes = tuple(ignored(names, "read_as leaves them out", "Nothing.", "info"))
    proposals = [
        Proposal(
            mounted, Strength.GUESS, "read", "", f"the images in {where} belong with the loose ones", evidence=why
        ),
        Proposal(rest, Strength.GUESS, "none", "", "they are left out", notes=notes),
    ]
    answer = resolve(Question("archives", "", lambda first, second: "" if names else None), proposals, settings.read_as)
    return answer.value, answer.notes


def _is_archive(name: str) -> bool:
    return bool(ZIP.search(name) or TAR.search(name))


def _mount(location: Location, archive: Archive, folder: str | None = None) -> list[_Mounted]:
    """The archive and, unless it is inside one, the archives inside it."""
    index = list_members(location, archive)
    names = index.table["name"]
    is_system = pc.match_substring_regex(names, f"(?i)(^|/)({SYSTEM_NAMES.pattern})(/|$)")
    table = index.table.filter(pc.invert(is_system))
    own = _Mounted(archive, table, index, dirname(archive.file) if folder is None else folder)
    check_expansion(
        archive.name, total := int(pc.sum(table["size"].cast(pa.float64(), safe=False)).as_py() or 0), archive.size
    )
    if archive.inner:
        return [own]
    mounted, inner = [own], {row: name for row, name in enumerate(own.names()) if _is_archive(name)}
    for row, name in inner.items():
        # An archive of archives, such as ImageNet's train.tar, lends them its name where that is a split's.
        above = own.stem if split_in_words(own.stem) and not split_in_words(name) else ""
        mounted += _mount(
            location,
            replace(archive, inner=name, place=own.place(row)),
            join(own.folder, above, dirname(name)).rstrip("/"),
        )
        check_expansion(archive.name, total := total + (pc.sum(mounted[-1].table["size"]).as_py() or 0), archive.size)
    own.table = table.take(np.delete(np.arange(len(table)), list(inner)))
    return mounted


def _without_unpacked(
    mounted: list[_Mounted], listing: Listing, location: Location
) -> tuple[list[_Mounted], list[Finding]]:
    """Leaves out each archive that lies beside its own unpacked copy, which would make every image a duplicate."""
    sizes = dict(zip(listing.images.names, listing.images.sizes, strict=True))
    sizes |= zip(listing.others.names, listing.others.sizes, strict=True)
    images = {id(m): [row for row, n in enumerate(m.names()) if extension(n) in IMAGE_EXTENSIONS] for m in mounted}
    probes = {id(m): (images[id(m)] or range(len(m.table)))[:_PROBES] for m in mounted}
    leaves = {basename(m.table["name"][row].as_py()) for m in mounted for row in probes[id(m)]}
    by_leaf = defaultdict(list)
    for name in (name for name in sizes if basename(name) in leaves):
        by_leaf[basename(name)].append(name)
    kept, whole, partial = [], [], []
    for each in mounted:
        names = each.names()
        for cut, prefix in _copy_places(each, probes[id(each)], by_leaf, sizes, listing, location):
            rows = images[id(each)] or range(len(names))
            absent = [names[row] for row in rows if prefix + names[row].removeprefix(cut) not in sizes]
            is_usual = not cut and prefix in (join(each.folder, ""), join(each.folder, each.stem, ""))
            splits = {split_in_words(text.removeprefix(each.folder)) for text in (f"{each.stem}/{cut}", prefix)} - {
                None
            }
            # Elsewhere, a few equal files are duplicates, and another split's are a leak.
            if is_usual or (2 * len(absent) < len(rows) and len(splits) < 2):
                if absent or each.index.facts["damage"]:
                    lacks = (
                        f"{counted(len(absent), 'file')} of it ({listed(absent, 3)})" if absent else "its damaged part"
                    )
                    partial.append(f"{each.archive.name} is not read, and its unpacked copy lacks {lacks}.")
                else:
                    whole.append(each.archive.name)
                break
        else:
            kept.append(each)
    notes = ignored(whole, "unpacked already", "Nothing: the unpacked files are read.", "info")
    return kept, notes + unread(partial, "Unpack it again, or move it away if those were removed on purpose.")


def _copy_places(
    mounted: _Mounted,
    rows: range | list[int],
    by_leaf: dict[str, list[str]],
    sizes: dict[str, int],
    listing: Listing,
    location: Location,
) -> list[tuple[str, str]]:
    """For each loose copy of these members: the top folder that its path has lost, and the path that it has gained."""
    places = {}
    for row in rows:
        name, place = mounted.table["name"][row].as_py(), mounted.place(row)
        top, slash, _ = name.partition("/")
        same_size = (
            loose for loose in by_leaf[basename(name)] if sizes[loose] == place.size <= location.max_image_bytes
        )
        for loose in same_size:
            cut = "" if f"/{loose}".endswith(f"/{name}") else top + slash
            if f"/{loose}".endswith(f"/{name.removeprefix(cut)}"):
                with suppress(Damage, OSError), listing.open(loose) as file:
                    if file.read() == peek_member(location, mounted.archive, place):
                        places[cut, loose.removesuffix(name.removeprefix(cut))] = True
    return list(places)


def _choose_prefixes(mounted: list[_Mounted], listing: Listing) -> None:
    """An archive unpacks where it lies, or into a folder of its own name where that name says something."""
    filled = [each for each in mounted if len(each.table)]
    for each in filled:
        folders = {dirname(name) for name in each.names() if extension(name) in IMAGE_EXTENSIONS}
        names_split = split_in_words(each.stem) and folders and not all(map(split_in_words, folders))
        is_flat = (
            folders == {""} and not is_numbered(each.archive.name) and not (listing.is_one_file and len(filled) == 1)
        )
        own = each.stem.rstrip("0123456789").rstrip("-_. ") if is_numbered(each.archive.name) else each.stem
        each.prefix = join(each.folder, own if names_split or is_flat else "", "")
    taken = Counter(listing.images.names)
    for each in filled:
        taken.update(each.prefix + name for name in each.names() if extension(name) in IMAGE_EXTENSIONS)
    for each in filled:
        if any(taken[each.prefix + name] > 1 for name in each.names()):
            each.marks_files = is_numbered(each.archive.name)
            each.prefix = each.prefix if each.marks_files else join(each.folder, each.stem, "")


def _view(listing: Listing, location: Location, mounted: list[_Mounted], archives: set[str]) -> _UnpackedListing:
    view = _UnpackedListing(
        listing.root, listing.is_whole_folder or listing.is_one_file, location=location, mounted=mounted
    )
    view.images = Entries(listing.images)
    view.others = Entries(entry for entry in listing.others if entry.name not in archives)
    view.empty_folders, view.hidden = list(listing.empty_folders), list(listing.hidden)
    view.excluded = list(listing.excluded)
    view.loose = frozenset([*view.images.names, *view.others.names])
    taken, tables, left_out = set(view.loose), [], []
    for number, each in enumerate(mounted):
        names, is_new = each.unpacked_names(), []
        for name, size in zip(names, each.table["size"].to_pylist(), strict=True):
            is_new.append(name not in taken)
            if is_new[-1]:
                view.add(Entry(name, size, each.archive.mtime_ns))
            elif not (is_ignorable(name) or basename(name).startswith(".")):
                left_out.append(f"{name} of {each.archive.name} is not read: another file has that path.")
            taken.add(name)
        table = each.table.rename_columns(["name", *PLACE_COLUMNS]).set_column(0, "name", pa.array(names, pa.string()))
        tables.append(table.append_column(ARCHIVE, pa.repeat(number, len(table))).filter(pa.array(is_new, pa.bool_())))
        left_out += [f"{name} of {each.archive.name} is {why}." for name, why in each.index.facts["unread"].items()]
        view.empty_folders += [
            each.prefix + name
            for name in each.index.facts["folders"]
            if not any(map(is_system_name, name.split("/"))) and "/." not in f"/{name}"
        ]
    # A row that no name matches keeps the table from being empty.
    none = pa.table({"name": [""], **{name: [0] for name in (*PLACE_COLUMNS, ARCHIVE)}})
    view.members = FileTable(pa.concat_tables([*tables, none]))
    view.notes = unread(left_out, "Unpack the archives, and arrange their files as one folder.")
    view.finish()
    return view


def _with_places(files: FileTable, view: _UnpackedListing) -> FileTable:
    assert view.members is not None
    members, table = view.members.table, files.table
    archives = pa.array([json.dumps(asdict(each.archive)) for each in view.mounted], pa.string())
    named = {"": table["name"]}
    for column in table[CARRIED].type if CARRIED in table.column_names else ():
        if column.type == MASK_FILE:
            named[f"{column.name}:"] = pc.struct_field(table[CARRIED], [column.name, "name"])
    for prefix, names in named.items():
        found = members.take(pc.index_in(names, members["name"].combine_chunks()))
        numbers = found[ARCHIVE].cast(pa.int32()).combine_chunks()
        table = table.append_column(prefix + ARCHIVE, pa.DictionaryArray.from_arrays(numbers, archives))
        for name in PLACE_COLUMNS:
            table = table.append_column(prefix + name, found[name].fill_null(0))
    return FileTable(table)
