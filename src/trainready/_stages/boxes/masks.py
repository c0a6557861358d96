"""Ranks masks by how badly they fit their pictures, as a network on the patch features sees those."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.masks import mask_values, open_mask
from trainready._annotations.moving import upright_row
from trainready._annotations.photos import Photos
from trainready._annotations.revising import Requests
from trainready._engine.run import Run
from trainready._pixels.decode import UnreadableImage
from trainready._sources.arrow_types import conform
from trainready._sources.reader import carried_columns, read_batches
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.heads import Heads, Pool, Samples, Training

_POOL = 300_000
_IGNORED = 255
_SLACK = 0.02
"""Of the image. It keeps a few patches at a small object's edge from counting as a fault."""


class MaskScores(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    """From 0 to 1. High is suspect."""
    strangers: np.ndarray
    """The score that each picture would have with another image's mask; NaN where the two masks are alike."""


def read_masks(run: Run, columns: AnnotationColumns, is_valid: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a readable mask, and for each the class in the middle of every patch."""
    places: dict[int, int] = {}
    masks: dict[int, np.ndarray] = {}
    for row, data in _upright_masks(run, columns.model_copy(update={"boxes": None}), is_valid):
        try:
            small = open_mask(data).resize((side, side), Image.Resampling.NEAREST)
        except UnreadableImage:
            continue
        values, inverse = np.unique(np.nan_to_num(mask_values(small, columns.mask_form())), return_inverse=True)
        masks[row] = np.array([places.setdefault(value, len(places)) for value in values.tolist()], "i4")[
            inverse.ravel()
        ]
    masks_with = Counter(place for mask in masks.values() for place in np.unique(mask).tolist())
    # Beside several classes, 255 marks pixels that are to be ignored.
    common = [place for place, _ in masks_with.most_common(_IGNORED) if place != places.get(255) or len(places) < 3]
    classes = np.full(len(places), _IGNORED, np.uint8)
    classes[common] = np.arange(len(common))
    return np.array(list(masks), int), np.array([classes[mask] for mask in masks.values()], np.uint8)


def _upright_masks(run: Run, columns: AnnotationColumns, is_valid: np.ndarray) -> Iterator[tuple[int, bytes]]:
    carried, row = carried_columns(run.dataset).schema, 0
    schema = pa.schema([carried.field(name) for name in columns.names])
    for part in run.parts:
        for samples, other in read_batches(part, other_columns=True):
            table = conform(other, schema, len(samples))
            for place in np.flatnonzero(is_valid[row : row + len(samples)]).tolist():
                photo = Photos.of([samples[place].data])
                if mask := upright_row(table.slice(place, 1), columns, photo, Requests())[1].mask:
                    yield row + place, mask
            row += len(samples)


def score_masks(features: Features, rows: np.ndarray, masks: np.ndarray, folds: np.ndarray) -> MaskScores:
    """`rows` and `masks` are from `read_masks`. A score is the share of the marked area that is surely disputed."""
    counts = sum((np.bincount(mask, minlength=_IGNORED + 1) for mask in masks), np.zeros(_IGNORED + 1))[:_IGNORED]
    if (classes := int(np.count_nonzero(counts))) < 2:
        return MaskScores(rows[:0], np.empty(0), np.empty(0))
    weights = np.append(counts.clip(1) ** -0.25, 0)
    pool = Pool(_POOL, counts @ weights[:-1])
    for batch, patches, _ in features.batches(rows):
        labels = masks[rows.searchsorted(batch)].ravel().astype(int)
        columns = labels, weights[labels], folds[batch].repeat(masks.shape[1])
        pool.add(Samples(features.of_patches(patches).flatten(0, 1), *map(features.tensor, columns)))
    steps = int(np.clip(2 * len(rows), 100, 4000))
    heads = Heads(pool.take(), classes, cross_entropy, Training((128,), steps, 256, 0.003, 1.0, 0.3))
    scores, background = [], int(counts.argmax())
    for batch, patches, _ in features.batches(rows):
        inputs, places = features.of_patches(patches).flatten(0, 1), rows.searchsorted(batch)
        answers = heads(inputs, features.tensor(folds[batch].repeat(masks.shape[1])))
        own, others = (features.tensor(masks[each].astype(int)) for each in (places, places - len(rows) // 2))
        chances = answers.softmax(1).unflatten(0, own.shape)
        differs = (own != others).sum(1) > ((own != background) | (others != background)).sum(1) / 4
        strangers = torch.where(differs, _disputed(chances, others, background), torch.nan)
        scores.append(torch.stack([_disputed(chances, own, background), strangers], dim=1).cpu().numpy())
    return MaskScores(rows, *np.concatenate(scores).T)


def count_flagged(scores: np.ndarray) -> int:
    """Those that are mostly disputed, and far worse than the dataset's usual mask."""
    low, middle = np.quantile(scores, [0.25, 0.5])
    return int((scores > max(0.5, middle + 3 * (middle - low))).sum())


def _disputed(chances: Tensor, labels: Tensor, background: int) -> Tensor:
    is_judged = labels != _IGNORED
    best, guesses = chances.max(2)
    given = (chances * one_hot(labels * is_judged, chances.shape[2])).sum(2)
    marked = ((labels != background) | (guesses != background)) & is_judged
    return ((best - given) * is_judged).sum(1) / (marked.sum(1) + _SLACK * labels.shape[1])
