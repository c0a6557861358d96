"""Distinguishes layers that add up from layers that are rival readings of the same photos."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from trainready._sources.annotations.readings import TOLERANCE, Material, Reading, corners_of, pair_off
from trainready._sources.annotations.sheet import Layer
from trainready._sources.vocabulary import SPLIT_WORDS

_SAME_OBJECT_OVERLAP = 0.5
_MOST_READINGS = 20
_WORD = re.compile(r"[^\W\d_]+")

Objects = NDArray[np.float64]
"""One photo's: the corners, and a number for the class."""


def readings_of(layers: Sequence[Layer], material: Material) -> list[Reading]:
    """Each holds as many layers as go together, and every layer is in one. The fullest comes first."""
    rivals = defaultdict(set)
    families = defaultdict(set)
    for layer in layers:
        families[_family(layer)].add(layer)
    for first, second in _on_the_same_photos(layers):
        firsts, seconds = families[_family(first)], families[_family(second)]
        # Folds: each is a train file and a validation file, and divides the same photos in its own way.
        if firsts is not seconds and min(len(firsts), len(seconds)) > 1 and _are_two_splits(first, second):
            pairs = list(product(firsts, seconds))
        elif not (first.adds_up and first.origin == second.origin) or _contradict(first, second, material):
            pairs = [(first, second)]
        else:
            pairs = []
        for one, other in pairs:
            rivals[one].add(other)
            rivals[other].add(one)
    readings: list[Reading] = []
    used: set[Layer] = set()
    for seed in layers:
        if seed.object_count and seed not in used and len(readings) < _MOST_READINGS:
            group = {seed}
            for layer in sorted(layers, key=lambda each: (each.origin != seed.origin, each in used)):
                # Numbers of an unknown convention can't share a column with others.
                if rivals[layer].isdisjoint(group) and (
                    layer.box_formats == seed.box_formats or not layer.object_count
                ):
                    group.add(layer)
            used |= group
            readings.append(Reading([layer for layer in layers if layer in group], material))
    return sorted(readings, key=_fullness, reverse=True)


def agree(first: Reading, second: Reading) -> bool:
    """Whether they have the same objects and splits on the photos that both cover, and `second` has none besides."""
    if len(first.splits) > 1 and len(second.splits) > 1:
        both = first.covered & second.covered
        one, other = ({name: each[both[each]].tolist() for name, each in r.splits.items()} for r in (first, second))
        if one != other:
            return False
    only_second = np.flatnonzero(second.covered & ~first.covered)
    if any(np.isin(objects["photo"].to_numpy(), only_second).any() for objects in second.objects()):
        return False
    return all(len(a) == len(b) and not len(_unpaired(a, b, slack)[1]) for a, b, slack in _side_by_side(first, second))


def _family(layer: Layer) -> str:
    """The same for the files of one export's splits."""
    return _WORD.sub(lambda word: "" if word[0].lower() in SPLIT_WORDS else word[0], layer.glob)


def _are_two_splits(first: Layer, second: Layer) -> bool:
    return bool(first.splits and second.splits) and first.splits.keys() != second.splits.keys()


def _fullness(reading: Reading) -> tuple[int, ...]:
    shapes = sum(name in reading.fields for name in ("segmentation", "rle", "obb", "keypoints"))
    annotated = len({photo for layer in reading.layers for photo in layer.photos})
    lists_its_classes = any(layer.categories for layer in reading.layers)
    essentials = annotated, len(reading.splits) > 1, reading.classes.are_named, shapes
    return *essentials, int(reading.covered.sum()), lists_its_classes, len(reading.fields)


def _on_the_same_photos(layers: Sequence[Layer]) -> Iterator[tuple[Layer, Layer]]:
    """The pairs that share most of the photos of either. Two people's work may overlap by a few, and is no rival."""
    first_claim: dict[int, Layer] = {}
    claims: dict[int, list[Layer]] = {}
    for layer in layers:
        for photo in layer.photos:
            if (first := first_claim.setdefault(photo, layer)) is not layer:
                claims.setdefault(photo, [first]).append(layer)
    shared: Counter[tuple[Layer, Layer]] = Counter()
    for claiming, count in Counter(map(tuple, claims.values())).items():
        shared.update(dict.fromkeys(combinations(claiming, 2), count))
    return (pair for pair, count in shared.items() if 2 * count > min(len(each.photos) for each in pair))


def _contradict(first: Layer, second: Layer, material: Material) -> bool:
    """Whether two files are versions of one annotation, or speak of different images that are named alike."""
    if any(size != second.sizes.get(photo, size) for photo, size in first.sizes.items()):
        return True
    for a, b, slack in _side_by_side(Reading([first], material), Reading([second], material)):
        a, b = _unpaired(a, b, slack)
        if len(a) and len(b) and (_are_two_splits(first, second) or _hold_the_same_object(a, b, slack)):
            return True
    return False


def _hold_the_same_object(first: Objects, second: Objects, slack: float) -> bool:
    """Moved a little, or under another class."""
    areas = (second[:, 2:4] - second[:, :2]).prod(axis=1)
    for each in first:
        common = (np.minimum(each[2:4], second[:, 2:4]) - np.maximum(each[:2], second[:, :2])).clip(0).prod(axis=1)
        overlaps = common > _SAME_OBJECT_OVERLAP * ((each[2:4] - each[:2]).prod() + areas - common)
        if (overlaps & (second[:, 4] == each[4])).any() or (np.abs(second - each)[:, :4].max(axis=1) <= slack).any():
            return True
    return False


def _unpaired(first: Objects, second: Objects, slack: float) -> tuple[Objects, Objects]:
    pairs = pair_off(first, second, slack)
    return np.delete(first, pairs[pairs >= 0], axis=0), second[pairs < 0]


def _side_by_side(first: Reading, second: Reading) -> Iterator[tuple[Objects, Objects, float]]:
    """The objects that each has on every photo that both cover, and the tolerance in their unit."""
    in_pixels = (first.unit, first.frame) != (second.unit, second.frame)
    slack = TOLERANCE["pixels" if in_pixels else first.unit]
    # An export that has lost its class names is still the same boxes.
    step = 10.0 * (first.classes.are_named == second.classes.are_named)
    numbers = {name: number for number, name in enumerate({*first.classes.names, *second.classes.names})}
    lookups = [np.array([*(numbers[name] for name in each.classes.names), -1]) * step for each in (first, second)]
    for tables in zip(first.objects(in_pixels), second.objects(in_pixels), strict=True):
        photos = [table["photo"].to_numpy() for table in tables]
        keys = [
            np.column_stack([corners_of(t), ids[t["category"].to_numpy()]])
            for t, ids in zip(tables, lookups, strict=True)
        ]
        for photo in np.union1d(*photos).tolist():
            if first.covered[photo] and second.covered[photo]:
                a, b = (
                    rows[slice(*each.searchsorted([photo, photo + 1]))] for rows, each in zip(keys, photos, strict=True)
                )
                # A photo that can't be opened has no size, and is in no copy.
                if len(a) != len(b) or not (
                    in_pixels and any(len(rows) and np.isnan(rows[:, :4]).all() for rows in (a, b))
                ):
                    yield a, b, slack
