"""Proposes objects: each patch says whether it is near the middle of one, where its box lies, and how surely."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from trainready._stages.boxes.annotated import Boxes, overlaps, suppress
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.heads import Heads, Pool, Samples, Training

_POOL = 300_000
_WEIGHT_OF_A_BOX = 60
"""In patches of background. Small objects would otherwise hardly be drawn."""
_LEAST_HEAT = 0.12
_MOST_PROPOSALS = 100


class Detector:
    def __init__(self, features: Features, rows: np.ndarray, boxes: Boxes, crowds: Boxes, folds: np.ndarray) -> None:
        self._features, self._folds = features, folds
        pool = Pool(_POOL, len(rows) * features.side**2 + _WEIGHT_OF_A_BOX * len(boxes))
        for batch in features.batches(rows):
            each = [self._targets(boxes.of(row), crowds.of(row)) for row in batch.rows.tolist()]
            targets, weights = map(torch.cat, zip(*each, strict=True))
            pool.add(Samples(features.of_patches(batch.patches).flatten(0, 1), targets, weights, self._of(batch.rows)))
        steps = int(np.clip(len(boxes) // 5, 300, 8000))
        self._heads = Heads(pool.take(), 6, _loss, Training((192, 128), steps, 256, 0.004, 0.5, 0.1))

    def propose(self, rows: np.ndarray, patches: Tensor) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each image, the corners of its objects, how sure it is of each, and the error that it expects."""
        outputs = self._heads(self._features.of_patches(patches).flatten(0, 1), self._of(rows))
        outputs = outputs.unflatten(0, patches.shape[:2])
        sides = outputs[..., 3:5].clamp(-3, 4).exp()
        centres = self._features.centres + outputs[..., 1:3] * sides.clamp(min=1)
        corners = (torch.cat([centres - sides / 2, centres + sides / 2], dim=2) / self._features.side).clamp(0, 1)
        votes = corners, outputs[..., 0].sigmoid(), outputs[..., 5].clamp(-4, 2).exp()
        return list(map(_merged, *(each.cpu().numpy() for each in votes)))

    def _of(self, rows: np.ndarray) -> Tensor:
        return self._features.tensor(self._folds[rows].repeat(self._features.side**2))

    def _targets(self, boxes: Boxes, crowds: Boxes) -> tuple[Tensor, Tensor]:
        """For each patch: its heat, the way to its box's centre, that box's sides and its loss's weight; its weight."""
        features = self._features
        targets = torch.zeros(features.side**2, 6, device=features.device)
        weights = torch.ones_like(targets[:, 0])
        if len(crowds):
            weights[features.coverage(features.tensor(crowds.corners)).amax(0) > 0.5] = 0
        if len(boxes):
            corners = features.tensor(boxes.corners) * features.side
            centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
            ways = centres - features.centres[:, None]
            heat = torch.exp(-(ways / (sides / 4).clamp(min=0.4)).square().sum(2) / 2)
            heat = heat / heat.amax(0)
            targets[:, 0], owners = heat.max(1)
            targets[:, 1:3], targets[:, 3:5] = centres[owners] - features.centres, sides[owners].clamp(min=0.1).log()
            weights += _WEIGHT_OF_A_BOX * (heat.sqrt() / heat.sqrt().sum(0)).sum(1)
        # The heat is to be a chance, so its loss mostly undoes the uneven drawing.
        targets[:, 5] = weights.clamp(min=1) ** -0.7
        return targets, weights


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    heat = binary_cross_entropy_with_logits(outputs[:, 0], targets[:, 0], targets[:, 5])
    ways = outputs[:, 1:3] * outputs[:, 3:5].detach().clamp(0, 4).exp()
    error = ((ways - targets[:, 1:3]) / targets[:, 3:5].exp().clamp(min=0.7)).abs().sum(1)
    error = error + (outputs[:, 3:5] - targets[:, 3:5]).abs().sum(1) / 2
    expected = outputs[:, 5].clamp(-4, 2)
    surprise = error.detach() * (-expected).exp() + expected
    return 3 * heat + ((error + 0.3 * surprise) * targets[:, 0] * (targets[:, 0] > 0.2)).mean()


def _merged(corners: np.ndarray, heat: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One box for each object, as the mean of the patches' votes for it."""
    is_vote = (heat > _LEAST_HEAT) & (corners[:, 2:] > corners[:, :2]).all(axis=1)
    corners, heat, errors = corners[is_vote], heat[is_vote], errors[is_vote]
    kept = suppress(corners, heat)[:_MOST_PROPOSALS]
    weights = (overlaps(corners[kept], corners) > 0.5) * (heat / errors) ** 2
    weights /= weights.sum(axis=1, keepdims=True).clip(1e-12)
    return weights @ corners, heat[kept], weights @ errors
