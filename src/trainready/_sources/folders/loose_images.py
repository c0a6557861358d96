"""Opens loose images: works out their splits, labels and columns from their paths and from the files beside them."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import apply_exclude, is_litter
from trainready._sources.annotations.beside import read_annotations
from trainready._sources.folders.class_folders import label_by_folders, note_class_folders
from trainready._sources.folders.draft import Draft
from trainready._sources.folders.masks import carry_masks, set_aside_masks
from trainready._sources.folders.patterns import apply_layout
from trainready._sources.folders.split_folders import Place, find_places, find_subsets, note_classes_named_as_splits
from trainready._sources.folders.strays import set_aside_strays
from trainready._sources.interface import Found
from trainready._sources.listing import Entries, Entry, Listing, extension
from trainready._sources.model import Derivation, Location
from trainready._sources.parquet.selection import choose_subset, select_by_setting
from trainready._sources.signatures import is_image
from trainready._sources.splits import split_in_words
from trainready._sources.tables.attaching import attach_tables, lists_in_setting
from trainready._text.phrases import listed

_NEVER_IMAGES = frozenset(
    {".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".mat", ".npy", ".parquet"}
)
_TIFF_INSIDE = frozenset({".svs", ".ndpi", ".dng", ".cr2", ".nef", ".arw", ".dcm"})


def open_loose_images(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    # The members of archives are listed only now.
    excluded = apply_exclude(listing, settings.exclude)
    unnamed = [entry for entry in listing.others if _is_unnamed_image(listing, entry)]
    if not listing.images and not unnamed:
        return None
    draft = Draft(listing, Entries([*listing.images, *unnamed]).sorted() if unnamed else listing.images)
    draft.accounted.update(entry.name for entry in unnamed)
    draft.notes += excluded
    _check_settings(listing, settings)
    if settings.layout:
        apply_layout(draft, settings.layout)
        if settings.splits and not lists_in_setting(draft, settings):
            _apply_splits_setting(draft, settings.splits)
    else:
        _guess_layout(draft, settings)
    carry_masks(draft, is_settled=bool(settings.layout))
    _attach_annotations(draft, may_split=not settings.splits)
    attach_tables(draft, settings)
    if draft.label_origin == "its folder":
        note_class_folders(draft)
    derivation = Derivation(draft.split_origin, draft.label_origin, draft.label_origin == "its folder")
    class_lists = (draft.class_names,) if draft.class_names else ()
    return Found(
        draft.file_table(), derivation, draft.accounted, class_lists, draft.notes + draft.label_doubts, draft.subset
    )


def _attach_annotations(draft: Draft, may_split: bool) -> None:
    if (found := read_annotations(draft.listing, draft.images.names)) is None:
        return
    for field, column in zip(found.columns.schema, found.columns.columns, strict=True):
        draft.add_column(field, column)
    draft.accounted |= found.accounted
    draft.notes += found.notes
    if found.splits and may_split and not any(draft.splits):
        draft.splits, draft.split_origin = np.array(found.splits, object), "the name of its annotation file"


def _is_unnamed_image(listing: Listing, entry: Entry) -> bool:
    """Scraped images have no extension, or one such as `.jpg?w=640`."""
    if extension(entry.name) in _NEVER_IMAGES | _TIFF_INSIDE or entry.size <= 0 or is_litter(entry.name):
        return False
    if entry.name.endswith((".part", ".crdownload", ".incomplete", ".tmp", ".bak")):
        return False
    with suppress(OSError), listing.open(entry.name) as stream:
        return is_image(stream.read(32))
    return False


def _check_settings(listing: Listing, settings: SourceSettings) -> None:
    layout = settings.layout or ""
    clashes = {
        f"image_root: {listing.root} holds the images itself. Leave image_root unset.": settings.image_root,
        "subset: layout says which images are read. Put the subset's folder in layout.": layout and settings.subset,
        "layout has {split}, so splits and split_column can't apply. Set only one of them.": "{split}" in layout
        and (settings.splits or settings.split_column),
        "layout has {label}, so label_column and label_table can't apply. Set only one of them.": "{label}" in layout
        and (settings.label_column or settings.label_table not in ((), ("none",))),
    }
    for message, applies in clashes.items():
        if applies:
            raise DataError(message)


def _guess_layout(draft: Draft, settings: SourceSettings) -> None:
    has_globs = bool(settings.splits) and not lists_in_setting(draft, settings)
    if not has_globs:
        set_aside_strays(draft)
    set_aside_masks(draft)
    if settings.splits and has_globs:
        _apply_splits_setting(draft, settings.splits)
        places = _places_in_given_splits(draft)
    else:
        places = _choose_subset(draft, settings.subset)
        _name_splits(draft, places)
    label_by_folders(draft, places)
    if not settings.splits:
        note_classes_named_as_splits(draft)


def _choose_subset(draft: Draft, wanted: str | None) -> dict[str, Place]:
    places = find_places(draft)
    if not (subsets := find_subsets(draft, places)):
        if wanted:
            raise DataError(
                f"subset: {draft.listing.root} has no subsets. Leave it unset, or point data at a subfolder."
            )
        return places
    try:
        draft.subset = choose_subset(subsets, wanted)
    except DataError as error:
        raise DataError(f"{error} If these folders are classes, or belong together, set layout.") from None
    others = [name for name in subsets if name not in (draft.subset, ".") and not draft.subset.startswith(f"{name}/")]
    is_other = draft.under(*others) | ~draft.under(
        draft.subset.removeprefix(".") if draft.subset == "." else draft.subset
    )
    remedy = f"Set subset to read another: {listed(name for name in subsets if name != draft.subset)}."
    draft.leave_out(is_other, f"not in subset {draft.subset}", remedy)
    draft.account_for_folders(*others)
    return find_places(draft)


def _name_splits(draft: Draft, places: Mapping[str, Place]) -> None:
    if any(place.split for place in places.values()):
        draft.splits = draft.by_folder(places[folder].split for folder in draft.folders)
        draft.split_origin = "its folder"
    elif all(split_in_words(posixpath.basename(name)) for name in draft.images.names):
        splits = [split_in_words(posixpath.basename(name)) for name in draft.images.names]
        if len(draft.folders) == 1 or len(set(splits)) > 1:
            draft.splits, draft.split_origin = np.array(splits, object), "its name"


def _apply_splits_setting(draft: Draft, globs: Mapping[str, tuple[str, ...]]) -> None:
    selection = select_by_setting(draft.images.names, globs)
    draft.notes += selection.notes
    draft.splits = np.array([selection.splits.get(name) for name in draft.images.names], object)
    draft.remove(np.equal(draft.splits, np.array(None)))
    draft.split_origin = "the splits setting"


def _places_in_given_splits(draft: Draft) -> dict[str, Place]:
    """A folder that lies in one split is cut as that split's own, so that it is not taken for a class."""
    pairs = set(zip(draft.folder_of.tolist(), draft.splits, strict=True))
    tops = {(draft.folders[number].split("/")[0], split) for number, split in pairs}
    splits = {split for _, split in pairs}
    if len(pairs) > len(draft.folders) or len(splits) == 1 or len(tops) > len(splits):
        return find_places(draft)
    return {draft.folders[n]: Place(split, (), tuple(draft.folders[n].split("/")[1:])) for n, split in sorted(pairs)}
