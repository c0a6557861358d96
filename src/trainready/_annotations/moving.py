"""Gives an image's annotations as the copy holds them: upright, fixed, and at the converted image's size."""

import posixpath
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainready._annotations.class_map import REMOVED, map_classes
from trainready._annotations.columns import AnnotationColumns, MaskForm
from trainready._annotations.leaves import Leaf, leaves_of, values_at, with_values
from trainready._annotations.masks import (
    encode_mask,
    has_own_rotation,
    in_form,
    mask_size,
    move_mask,
    open_mask,
    own_rotation,
)
from trainready._annotations.other_geometry import are_written_geometry
from trainready._annotations.photos import (
    STORED,
    UPRIGHT,
    Photos,
    annotation_frames,
    declared_sizes,
    first_mask_sizes,
    has_other_size,
    have_same_aspect,
    rotations_to_undo,
    swapped,
)
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.rewriting import with_mapped_tags
from trainready._annotations.targets import Targets, read_targets
from trainready._annotations.upright import Moves, move_objects, place_objects
from trainready._findings import Choice, Finding, Stop
from trainready._pixels.decode import UnreadableImage
from trainready._settings.assignments import as_assignment
from trainready._sources.signatures import image_format


def move_annotations(
    table: pa.Table,
    columns: AnnotationColumns,
    photos: Photos,
    sizes: np.ndarray,
    ids: Sequence[str],
    requests: Requests | None = None,
) -> pa.Table:
    """The rows' carried columns for upright images of these `sizes`. What needs no change keeps its very values.

    Raises Stop where something that is not understood would have to move.
    """
    is_changed = (photos.orientations > 1) | (photos.sizes != sizes).any(axis=1)
    if is_changed.any():
        _refuse_other_geometry(table, columns, is_changed, photos, ids)
    declared = declared_sizes(table, columns)
    frames = annotation_frames(photos, declared, first_mask_sizes(table, columns))
    is_wrong, rotations = has_other_size(photos, declared), rotations_to_undo(photos, frames, columns)
    # Without boxes that go by it, another size is that of something else, such as the original photo.
    new_sizes = np.where((is_changed & ~is_wrong & (declared > 0).all(axis=1))[:, None], sizes, declared)
    if columns.boxes:
        placed = place_objects(table, columns, photos, frames)
        table = Revised(placed, requests or Requests(), ids).table()
        table = move_objects(table, placed.columns, Moves(np.ones(len(table), int), photos.sizes, sizes))
        # A size that nothing settles stays as wrong, for the audit of the copy to find.
        scaled = swapped(declared, rotations > 4) * sizes / photos.sizes
        new_sizes = np.where(placed.has_other_size[:, None], scaled, new_sizes)
        new_sizes = np.where((placed.is_rescaled | placed.is_size_wrong)[:, None], sizes, new_sizes)
    table = _move_masks(table, columns, photos, rotations, sizes)
    table = with_mapped_tags(table, columns, requests.class_map if requests else {})
    for side, leaf in enumerate(columns.size or ()):
        was = values_at(table, leaf).numbers()
        if (is_new := np.isfinite(was) & (new_sizes[:, side] != was)).any():
            table = with_values(table, leaf, np.where(is_new, new_sizes[:, side], was))
    return table


def upright_row(
    row: pa.Table, columns: AnnotationColumns, photo: Photos, requests: Requests
) -> tuple[Revised | None, Targets]:
    """One image's objects and other annotations, at the source's size."""
    frames = annotation_frames(photo, declared_sizes(row, columns), first_mask_sizes(row, columns))
    revised = Revised(place_objects(row, columns, photo, frames), requests, [""]) if columns.boxes else None
    masked = _move_masks(row, columns, photo, rotations_to_undo(photo, frames, columns), photo.sizes)
    [targets] = read_targets(masked, columns)
    if requests.class_map and columns.tag_classes:
        tags = map_classes(columns.tag_classes, requests.class_map).apply(targets.tags)
        targets = targets._replace(tags=np.array(list(dict.fromkeys(tags[tags != REMOVED].tolist())), np.int64))
    return revised, targets


def _move_masks(
    table: pa.Table, columns: AnnotationColumns, photos: Photos, rotations: np.ndarray, sizes: np.ndarray
) -> pa.Table:
    """`rotations` are from `rotations_to_undo`."""
    for number, leaf in enumerate(columns.masks):
        found = values_at(table, leaf)
        masks, rewritten = found.values.to_pylist(), []
        for place, (data, row) in enumerate(zip(masks, found.rows, strict=True)):
            one = Photos(photos.sizes[[row]], photos.orientations[[row]])
            if data and (moved := _moved_mask(data, one, rotations[row], sizes[row], columns.mask_form(number))):
                masks[place] = moved
                rewritten.append(place)
        if rewritten:
            table = _with_masks(table, leaf, masks, rewritten)
    return table


def _moved_mask(data: bytes, photo: Photos, row_rotation: int, size: np.ndarray, form: MaskForm) -> bytes | None:
    """None if it stays as it is. One with its photo's aspect gets the photo's size."""
    is_in_place = mask_size(data) == tuple(size) and photo.orientations[0] <= 1 and not has_own_rotation(data)
    if is_in_place and form == "stored":
        return None
    try:
        mask = open_mask(data)
    except UnreadableImage:
        return None
    rotation, stored = own_rotation(mask), np.array([mask.size])
    # A mask's own EXIF rotation and its own size outrank the row's: a tool may have rotated one and not the other.
    if rotation == 1 or not have_same_aspect(swapped(stored, np.array([rotation > 4])), photo.sizes)[0]:
        rotation = {STORED: photo.orientations[0], UPRIGHT: 1}.get(annotation_frames(photo, stored)[0], row_rotation)
    rotated = swapped(stored, np.array([rotation > 4]))
    scale = size / (rotated if have_same_aspect(rotated, photo.sizes)[0] else photo.sizes)[0]
    uniform = in_form(mask, form)
    if rotation == 1 and uniform is mask and not has_own_rotation(data) and (scale == 1).all():
        return None
    return encode_mask(move_mask(uniform, rotation, scale))


def _with_masks(table: pa.Table, leaf: Leaf, masks: list[bytes], rewritten: list[int]) -> pa.Table:
    beside = (*leaf[:-1], "path")
    if leaf[-1] == "bytes" and any(each.leaf == beside for each in leaves_of(table.schema)):
        paths = values_at(table, beside).values
        names = paths.to_pylist()
        for place in (place for place in rewritten if names[place]):
            names[place] = f"{posixpath.splitext(names[place])[0]}.{str(image_format(masks[place])).lower()}"
        table = with_values(table, beside, pa.array(names, paths.type))
    return with_values(table, leaf, pa.array(masks, values_at(table, leaf).values.type))


def _refuse_other_geometry(
    table: pa.Table, columns: AnnotationColumns, is_changed: np.ndarray, photos: Photos, ids: Sequence[str]
) -> None:
    for leaf in (leaf for leaf in columns.not_understood if leaf[0] in table.column_names):
        found = values_at(table, leaf)
        _refuse(is_changed, found.rows[found.values.is_valid().to_numpy(zero_copy_only=False)], leaf, photos, ids)
    for leaf in (leaf for leaf in columns.watched_texts if leaf[0] in table.column_names):
        found = values_at(table, leaf)
        _refuse(is_changed, found.rows[are_written_geometry(found.values)], leaf, photos, ids)


def _refuse(is_changed: np.ndarray, rows: np.ndarray, leaf: Leaf, photos: Photos, ids: Sequence[str]) -> None:
    if not is_changed[rows].any():
        return
    row, column = rows[is_changed[rows]][0], leaf[0]
    is_rotated = photos.orientations[row] > 1
    choices = [
        Choice(f"the copy can do without {column}", (as_assignment("column_roles", {column: "omit"}),)),
        Choice(f"{column} does not depend on the pixels", (as_assignment("column_roles", {column: "plain"}),)),
        *[Choice("the images can keep their size", (as_assignment("resize", None),))] * (not is_rotated),
    ]
    message = f"{ids[row]} has to be {'rotated upright' if is_rotated else 'made smaller'}, but {'.'.join(leaf)} looks "
    message += "like geometry in a form that is not understood, and would no longer fit it."
    remedy = "To keep the column, save the photos upright, with annotations that match." if is_rotated else ""
    raise Stop(
        [Finding("geometry_not_understood", "warn", 1, message, remedy, (ids[row],), tuple(choices), stops=True)]
    )
