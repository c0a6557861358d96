"""Does to an image's annotations what was done to its pixels: a turn to upright, and a change of size."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import from_corners, point_units, read_boxes, to_corners, write_boxes
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.leaves import Leaf, leaves_of, number_counts, values_at, with_values
from trainready._annotations.masks import encode_mask, has_own_turn, mask_size, move_mask, open_mask, own_turn
from trainready._annotations.other_geometry import are_written_geometry
from trainready._errors import DataError
from trainready._pixels.decode import UnreadableImage, read_header
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.interface import Carried
from trainready._sources.signatures import image_format
from trainready._text.phrases import listed

STORED, UNDECIDED, UPRIGHT = -1, 0, 1


class Photos(NamedTuple):
    """The images of some rows, as the source has them."""

    sizes: np.ndarray
    """The upright width and height; ones where there is no header."""
    orientations: np.ndarray
    """EXIF's, from 1 to 8; 0 where there is no header."""

    @classmethod
    def of(cls, images: Sequence[bytes | None]) -> "Photos":
        found = np.zeros((len(images), 3), np.int64)
        for row, data in enumerate(images):
            try:
                header = read_header(data or b"")
                found[row] = header.width, header.height, header.orientation
            except UnreadableImage:
                found[row] = 1, 1, 0
        return cls(found[:, :2], found[:, 2])


class Moves(NamedTuple):
    """What takes each row's annotations to its new pixels."""

    turns: np.ndarray
    """The orientation to undo: 1 for annotations that are upright already."""
    before: np.ndarray
    """The width and height that they refer to."""
    after: np.ndarray

    @property
    def scales(self) -> np.ndarray:
        return self.after / swapped(self.before, self.turns > 4)

    @property
    def is_moved(self) -> np.ndarray:
        return (self.turns > 1) | (self.before != self.after).any(axis=1)

    @property
    def is_mirrored(self) -> np.ndarray:
        return np.isin(self.turns, (2, 4, 5, 7))

    def points(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`points` are x and y in pixels, and `rows` say whose they are."""
        turns = self.turns[rows]
        is_mirrored = np.stack([np.isin(turns, (2, 3, 7, 8)), np.isin(turns, (3, 4, 6, 7))], axis=1)
        return swapped(np.where(is_mirrored, self.before[rows] - points, points), turns > 4) * self.scales[rows]

    def corners(self, corners: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A box that was inside out stays so, for the audit of the result to find."""
        first, second = self.points(corners[:, :2], rows), self.points(corners[:, 2:], rows)
        is_reversed = (first > second) != swapped(corners[:, :2] > corners[:, 2:], self.turns[rows] > 4)
        return np.hstack([np.where(is_reversed, second, first), np.where(is_reversed, first, second)])


def swapped(pairs: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where[:, None], pairs[:, ::-1], pairs)


def declared_sizes(table: pa.Table, columns: AnnotationColumns) -> np.ndarray:
    """Each row's width and height; zeros where it declares none."""
    if not columns.size:
        return np.zeros((len(table), 2))
    return np.nan_to_num(np.stack([values_at(table, leaf).numbers() for leaf in columns.size], axis=1))


def first_mask_sizes(table: pa.Table, columns: AnnotationColumns) -> np.ndarray:
    sizes = np.zeros((len(table), 2))
    for leaf in columns.masks[:1]:
        masks = values_at(table, leaf)
        for row, data in zip(masks.rows, masks.values, strict=True):
            sizes[row] = mask_size(data.as_py())
    return sizes


def frames_told(photos: Photos, *stated_sizes: np.ndarray) -> np.ndarray:
    """STORED or UPRIGHT for each photo by the first stated size that tells, which only a quarter turn lets it do."""
    told = np.full(len(photos.sizes), UNDECIDED)
    can_tell = (photos.orientations > 4) & (photos.sizes[:, 0] != photos.sizes[:, 1])
    for sizes in reversed(stated_sizes):
        told[can_tell & (sizes == photos.sizes).all(axis=1)] = UPRIGHT
        told[can_tell & (sizes == photos.sizes[:, ::-1]).all(axis=1)] = STORED
    return told


def plan_moves(photos: Photos, told: np.ndarray, columns: AnnotationColumns, sizes: np.ndarray) -> Moves:
    """To upright images of these sizes."""
    is_stored = np.where(told == UNDECIDED, columns.frame == "stored", told == STORED)
    turns = np.where(is_stored, np.maximum(photos.orientations, 1), 1)
    return Moves(turns, swapped(photos.sizes, turns > 4), sizes)


def converted_columns(carried: Carried, columns: AnnotationColumns) -> Carried:
    """The carried columns as `move_annotations` gives them. Each declares what a reader would otherwise guess."""
    declared: dict[str, dict[str, Any]] = defaultdict(dict)
    features = dict(carried.features)
    if (boxes := columns.boxes) and boxes.format:
        declared[boxes.coordinates[0][0]]["format"] = "xywh" if boxes.origin else boxes.format
    if boxes:
        facts = boxes.model_dump(include={"source_format", "category_ids", "keypoint_names", "skeleton", "flip_order"})
        facts["opaque"] = [leaf for leaf in columns.not_understood if len(leaf) > 1 or leaf[0] not in columns.roles]
        declared[boxes.coordinates[0][0]] |= {key: value for key, value in facts.items() if value}
    for leaf, classes in ((boxes and boxes.category, boxes and boxes.classes), (columns.tags, columns.tag_classes)):
        if leaf and classes:
            declared[leaf[0]]["classes"] = classes
            if leaf[0] not in features and (feature := _feature(carried.schema.field(leaf[0]).type, leaf[1:], classes)):
                features[leaf[0]] = feature
    for mask in columns.masks:
        if mask[1:] == ("bytes",):
            features.setdefault(mask[0], {"_type": "Image"})
    for name, role in columns.roles.items():
        declared[name]["role"] = role
    kept = [field for field in carried.schema if columns.roles.get(field.name) != "omit"]
    fields = [f.with_metadata({DECLARATION: json.dumps(declared[f.name])}) if declared[f.name] else f for f in kept]
    return Carried(pa.schema(fields), {field.name: features[field.name] for field in kept if field.name in features})


def move_annotations(
    table: pa.Table, columns: AnnotationColumns, photos: Photos, sizes: np.ndarray, ids: Sequence[str]
) -> pa.Table:
    """The rows' carried columns for upright images of these `sizes`. A row whose pixels stay keeps its very values.

    Raises DataError where something that is not understood would have to move.
    """
    is_changed = (photos.orientations > 1) | (photos.sizes != sizes).any(axis=1)
    boxes = columns.boxes
    if not is_changed.any() and not (boxes and boxes.origin) and not columns.masks:
        return table
    for leaf in (leaf for leaf in columns.not_understood if leaf[0] in table.column_names):
        found = values_at(table, leaf)
        _refuse(is_changed, found.rows[found.values.is_valid().to_numpy(zero_copy_only=False)], leaf, photos, ids)
    for leaf in (leaf for leaf in columns.watched_texts if leaf[0] in table.column_names):
        found = values_at(table, leaf)
        _refuse(is_changed, found.rows[are_written_geometry(found.values)], leaf, photos, ids)
    declared = declared_sizes(table, columns)
    told = frames_told(photos, declared, first_mask_sizes(table, columns))
    moves = plan_moves(photos, told, columns, sizes)
    if boxes:
        table = _move_boxes(table, boxes, moves, photos, ids)
        table = _move_outlines(table, boxes, moves, photos, ids)
    for leaf in columns.masks:
        table = _move_masks(table, leaf, moves, photos)
    if columns.size:
        stored = swapped(photos.sizes, photos.orientations > 4)
        is_true = (declared == photos.sizes).all(axis=1) | (declared == stored).all(axis=1)
        # A size that was wrong stays as wrong for the boxes that go by it. Without boxes, it is some other size.
        scaled = swapped(declared, moves.turns > 4) * moves.scales if boxes else declared
        new = np.where(is_true[:, None], sizes, scaled)
        for side, leaf in enumerate(columns.size):
            was = values_at(table, leaf).numbers()
            table = with_values(table, leaf, np.where(is_changed & np.isfinite(was), new[:, side], was))
    return table


def _refuse(is_changed: np.ndarray, rows: np.ndarray, leaf: Leaf, photos: Photos, ids: Sequence[str]) -> None:
    if not is_changed[rows].any():
        return
    row, column = rows[is_changed[rows]][0], leaf[0]
    change, way_out = "made smaller", "Convert without resize; or set"
    if photos.orientations[row] > 1:
        change, way_out = "turned upright", "Save the photos upright, with annotations that match; or set"
    raise DataError(
        f"{ids[row]} has to be {change}, but {'.'.join(leaf)} looks like geometry in a form that is not understood, "
        f'and would no longer fit it. {way_out} column_roles="{{{column}: omit}}" to leave the column out, or '
        f'column_roles="{{{column}: plain}}" to carry it unchanged.'
    )


def _move_boxes(table: pa.Table, columns: BoxColumns, moves: Moves, photos: Photos, ids: Sequence[str]) -> pa.Table:
    boxes = read_boxes(table, columns)
    _refuse(moves.is_moved, boxes.rows[boxes.places[:, 0] < 0], columns.coordinates[0], photos, ids)
    # Every convention scales alike, so only a turn needs to know which one it is.
    is_turned = moves.turns[boxes.rows] > 1
    is_unit_known = len({each.endswith("_relative") for each in columns.formats}) == 1
    if not columns.format and (is_turned.any() or (moves.is_moved[boxes.rows].any() and not is_unit_known)):
        raise DataError(
            f"The boxes in {columns.name} have to be moved with their images, and may be {listed(columns.formats, 6)}. "
            "Set box_format to the one that they are."
        )
    source = columns.formats[0]
    target = "xywh" if columns.origin else source
    is_needed = is_turned if source.endswith("_relative") else moves.is_moved[boxes.rows]
    chosen = np.flatnonzero((is_needed | (source != target)) & (boxes.places[:, 0] >= 0))
    rows = boxes.rows[chosen]
    corners = moves.corners(to_corners(boxes.numbers[chosen], source, moves.before[rows]), rows)
    if pa.types.is_integer(values_at(table, columns.coordinates[0]).values.type) and not target.startswith("c"):
        # Edges are rounded, and not a width, so that neither strays more than half a pixel. No box shrinks to nothing.
        has_room = corners[:, 2:] > corners[:, :2]
        corners = corners.round()
        is_lost = has_room & (corners[:, 2:] == corners[:, :2])
        is_at_edge = corners[:, 2:] >= moves.after[rows]
        corners += np.hstack([-1 * (is_lost & is_at_edge), is_lost & ~is_at_edge])
    return write_boxes(table, columns, boxes.places[chosen], from_corners(corners, target, moves.after[rows]))


def _move_outlines(table: pa.Table, columns: BoxColumns, moves: Moves, photos: Photos, ids: Sequence[str]) -> pa.Table:
    """Polygons, run-length masks and areas. Areas are in the boxes' unit, and polygons may be in either."""
    is_relative = columns.formats[0].endswith("_relative")
    if columns.polygons:
        table = _move_points(table, columns.polygons, columns, moves, photos, ids)
    if columns.obb:
        table = _move_points(table, columns.obb, columns, moves, photos, ids)
    if columns.keypoints:
        table = _move_keypoints(table, columns.keypoints, columns, moves)
    if columns.area:
        found = values_at(table, columns.area)
        areas = found.numbers()
        is_share = is_relative & (areas <= 1)
        table = with_values(
            table, columns.area, np.where(is_share, areas, areas * moves.scales.prod(axis=1)[found.rows])
        )
    if columns.rle:
        found = values_at(table, columns.rle)
        runs = zip(found.values.to_pylist(), found.rows, strict=True)
        moved = [_move_runs(counts, moves, row) if counts and moves.is_moved[row] else counts for counts, row in runs]
        table = with_values(table, columns.rle, pa.array(moved, found.values.type))
    return table


def _move_points(
    table: pa.Table, leaf: Leaf, columns: BoxColumns, moves: Moves, photos: Photos, ids: Sequence[str]
) -> pa.Table:
    found = values_at(table, leaf)
    is_paired = np.repeat(found.lengths % 2 == 0, found.lengths)
    values = found.numbers()
    points = _moved_points(values[is_paired].reshape(-1, 2), found.rows[is_paired][::2], columns, moves)
    values[is_paired] = points.ravel()
    return with_values(table, leaf, values)


def _move_keypoints(table: pa.Table, leaf: Leaf, columns: BoxColumns, moves: Moves) -> pa.Table:
    """Whoever marked a left eye on the stored pixels judged by those, and a mirror makes a right eye of it."""
    found, objects = values_at(table, leaf), values_at(table, leaf, columns.depth)
    values, lengths = found.numbers(), number_counts(objects.values)
    is_whole = np.repeat(lengths % 3 == 0, lengths)
    points, rows, counts = values[is_whole].reshape(-1, 3), found.rows[is_whole][::3], lengths[lengths % 3 == 0] // 3
    # A point that is not labelled lies at 0, 0.
    is_placed = points.any(axis=1)
    points[is_placed, :2] = _moved_points(points[is_placed, :2], rows[is_placed], columns, moves)
    if order := columns.flip_order:
        is_swapped = moves.is_mirrored[rows] & np.repeat(counts == len(order), counts)
        points[is_swapped] = points[is_swapped].reshape(-1, len(order), 3)[:, order].reshape(-1, 3)
    values[is_whole] = points.ravel()
    return with_values(table, leaf, values)


def _moved_points(points: np.ndarray, rows: np.ndarray, columns: BoxColumns, moves: Moves) -> np.ndarray:
    """Those from annotation files end in pixels, and the rest in the unit that they have."""
    units = point_units(points, rows, columns, moves.before)
    moved = moves.points(points * units, rows)
    if columns.origin:
        return moved
    return np.where(moves.is_moved[rows, None], moved / point_units(points, rows, columns, moves.after), points)


def _move_runs(counts: str, moves: Moves, row: int) -> str:
    from PIL import Image
    from pycocotools import mask as coco

    try:
        pixels = coco.decode({"counts": counts, "size": moves.before[row, ::-1].tolist()})
    except ValueError:
        return counts  # Of an image of another size, which the audit has named.
    moved = move_mask(Image.fromarray(pixels), moves.turns[row], moves.scales[row])
    return str(coco.encode(np.asfortranarray(moved))["counts"].decode())


def _move_masks(table: pa.Table, leaf: Leaf, moves: Moves, photos: Photos) -> pa.Table:
    found = values_at(table, leaf)
    masks, is_moved, rewritten = found.values.to_pylist(), moves.is_moved | (photos.orientations > 1), []
    for place, (data, row) in enumerate(zip(masks, found.rows, strict=True)):
        if not data or not (is_moved[row] or has_own_turn(data)):
            continue
        try:
            mask = open_mask(data)
        except UnreadableImage:
            continue
        one, turn = Photos(photos.sizes[[row]], photos.orientations[[row]]), own_turn(mask)
        # A mask's own EXIF turn and its own size outrank the row's: a tool may have turned one and not the other.
        if turn == 1 or mask.size[:: -1 if turn > 4 else 1] != tuple(one.sizes[0]):
            told = frames_told(one, np.array([mask.size]))[0]
            turn = {STORED: one.orientations[0], UPRIGHT: 1}.get(told, moves.turns[row])
        if turn > 1 or has_own_turn(data) or (moves.scales[row] != 1).any():
            masks[place] = encode_mask(move_mask(mask, turn, moves.scales[row]))
            rewritten.append(place)
    if not rewritten:
        return table
    beside = (*leaf[:-1], "path")
    if leaf[-1] == "bytes" and any(each.leaf == beside for each in leaves_of(table.schema)):
        paths = values_at(table, beside).values
        names = paths.to_pylist()
        for place in (place for place in rewritten if names[place]):
            names[place] = f"{posixpath.splitext(names[place])[0]}.{str(image_format(masks[place])).lower()}"
        table = with_values(table, beside, pa.array(names, paths.type))
    return with_values(table, leaf, pa.array(masks, found.values.type))


def _feature(kind: pa.DataType, fields: Leaf, classes: Sequence[str]) -> dict[str, Any] | None:
    """The `datasets` feature of a column whose leaf at `fields` holds ids of these classes, if there is one."""

    def of(kind: pa.DataType, fields: Leaf | None) -> dict[str, Any]:
        if pa.types.is_list(kind):
            return {"feature": of(kind.value_type, fields), "_type": "List"}
        if pa.types.is_struct(kind):
            return {f.name: of(f.type, fields[1:] if fields and f.name == fields[0] else None) for f in kind}
        if fields == () and kind == pa.int64():
            return {"names": list(classes), "_type": "ClassLabel"}
        return {"dtype": {"double": "float64", "int64": "int64", "string": "string"}[str(kind)], "_type": "Value"}

    try:
        return of(kind, fields)
    except KeyError:
        return None
