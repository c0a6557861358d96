"""Predicts a box's class from the features in it, by classifiers that saw nothing of its fold."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trainready._stages.boxes.annotated import NO_CLASS, Boxes
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.heads import FOLDS, Heads, Pool, Samples, Training

_POOL = 100_000
_LEAST_BOXES = 5
"""Of a class in the other folds, for a box of it to be doubted."""
_DOUBTED_UNDER = 0.25
"""Of a fair guess's chance. A box whose own class gets so little has a score of 0.5."""


class Classifier:
    def __init__(self, features: Features, boxes: Boxes, classes: int, folds: np.ndarray, is_train: np.ndarray) -> None:
        """`folds` and `is_train` are by row."""
        self._features, self._folds = features, folds
        boxes = boxes[boxes.classes != NO_CLASS]
        self._counts = np.array(
            [np.bincount(boxes.classes[folds[boxes.rows] != n], minlength=classes) for n in range(FOLDS)]
        )
        pool = Pool(_POOL, len(boxes))
        for batch in features.batches(np.unique(boxes.rows)):
            for row, patches in zip(batch.rows.tolist(), batch.patches, strict=True):
                own = boxes.of(row)
                inputs = features.of_boxes(patches, features.tensor(own.corners))
                columns = np.column_stack([own.classes, is_train[own.rows]]), np.ones(len(own)), folds[own.rows]
                pool.add(Samples(inputs, *map(features.tensor, columns)))
        inputs, targets, weights, of_samples = pool.take()
        steps = int(np.clip(len(inputs) // 16, 100, 4000))
        linear, deep = Training((), steps, 128, 0.003, 5, 0.2), Training((128,), steps, 128, 0.002, 3, 0.3)
        self._heads = [
            Heads(Samples(inputs, targets[:, 0], own, of_samples), classes, cross_entropy, training)
            for own, training in ((weights, linear), (weights, deep), (weights * targets[:, 1], linear))
        ]

    def chances(self, row: int, patches: Tensor, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For boxes in one image: each class's chance, and the class that train alone would give."""
        inputs = self._features.of_boxes(patches, self._features.tensor(corners))
        folds = self._features.tensor(np.full(len(corners), self._folds[row]))
        linear, deep, of_train = (heads(inputs, folds) for heads in self._heads)
        guesses = torch.where(of_train.any(1), of_train.argmax(1), NO_CLASS)
        return ((linear + deep) / 2).softmax(1).cpu().numpy(), guesses.cpu().numpy()

    def doubt(self, row: int, chances: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest other class of each box, and how suspect its own is, from 0 to 1."""
        counts, is_own = self._counts[self._folds[row]].clip(1), np.arange(chances.shape[1]) == classes[:, None]
        others = np.where(is_own, 0, chances)
        # A classifier favours common classes, so a rare one is held to less.
        fair = np.sqrt(counts[classes] / counts.sum() / len(counts))
        scores = 1 / (1 + (chances * is_own).sum(axis=1) / fair / _DOUBTED_UNDER)
        return others.argmax(axis=1), scores * ((classes != NO_CLASS) & (counts[classes] >= _LEAST_BOXES))
