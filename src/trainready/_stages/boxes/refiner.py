"""Judges whether a box fits its object, and moves it to where it would. It learns from the boxes, moved at random."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, grid_sample, normalize

from trainready._stages.boxes.annotated import Boxes, overlaps
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.heads import Heads, Pool, Samples, Training

_POOL = 120_000
_MOST_MOVES = 20
_COMPONENTS = 48
_FEATURE_CELLS, _PIXEL_CELLS = 8, 12
_LEAST_SIDE = 0.002


class Refiner:
    def __init__(self, features: Features, boxes: Boxes, folds: np.ndarray) -> None:
        self._features, self._folds = features, folds
        self._mirrors = features.tensor(np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]))
        random = np.random.default_rng(0)
        moves = int(np.clip(_POOL // len(boxes), 1, _MOST_MOVES))
        pool = Pool(_POOL, moves * len(boxes))
        for batch in features.batches(np.unique(boxes.rows)):
            for row, patches, pixels in zip(*batch, strict=True):
                moved, targets = map(features.tensor, _moved(boxes.of(row).corners, moves, random))
                mirrors = self._mirrors[random.integers(4, size=len(moved))]
                targets[:, 1:3] *= mirrors
                inputs = _describe(self._maps(patches), pixels, moved, mirrors)
                pool.add(Samples(inputs, targets, torch.ones_like(targets[:, 0]), self._of(row, len(moved))))
        steps = int(np.clip(len(boxes) // 2, 300, 6000))
        self._heads = Heads(pool.take(), 5, _loss, Training((128, 64), steps, 192, 0.003, 0.5, 0.1))

    def refine(self, row: int, patches: Tensor, pixels: Tensor, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For boxes in one image: the chance that each fits its object, and better corners."""
        if not len(corners):
            return np.empty(0, np.float32), corners
        mirrors = self._mirrors.repeat_interleave(len(corners), dim=0)
        inputs = _describe(self._maps(patches), pixels, self._features.tensor(corners).repeat(4, 1), mirrors)
        outputs = self._heads(inputs, self._of(row, len(inputs)))
        outputs[:, 1:3] *= mirrors
        mean = outputs.unflatten(0, (4, -1)).mean(0)
        chances, ways = mean[:, 0].sigmoid().cpu().numpy(), mean[:, 1:].clamp(-1, 1).cpu().numpy()
        centres, sides = _centres_and_sides(corners)
        return chances, _corners(centres + ways[:, :2] * sides, sides * np.exp(ways[:, 2:]))

    def _maps(self, patches: Tensor) -> Tensor:
        side = self._features.side
        return self._features.reduced(patches)[:, :_COMPONENTS].T.reshape(-1, side, side)

    def _of(self, row: int, count: int) -> Tensor:
        return self._features.tensor(np.full(count, self._folds[row]))


def _moved(corners: np.ndarray, moves: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each box shifted and scaled so often, a little or a lot; and whether it still fits, with the way back."""
    centres, sides = _centres_and_sides(np.tile(corners, (moves, 1)))
    spread = np.where(random.random((len(sides), 1)) < 0.6, 0.28, 0.03)
    shifts, scales = random.normal(size=(2, *sides.shape)) * spread
    moved = _corners(centres + shifts * sides, sides * np.exp(0.6 * scales))
    new_centres, new_sides = _centres_and_sides(moved)
    fits = (overlaps(moved, corners).max(axis=1) - 0.55) / 0.25
    ways = np.hstack([(centres - new_centres) / new_sides, np.log(sides / new_sides)])
    return moved, np.column_stack([fits.clip(0, 1), ways.clip(-1, 1)])


def _centres_and_sides(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]).clip(_LEAST_SIDE)


def _corners(centres: np.ndarray, sides: np.ndarray) -> np.ndarray:
    start = (centres - sides / 2).clip(0, 1 - _LEAST_SIDE)
    return np.hstack([start, (centres + sides / 2).clip(start + _LEAST_SIDE, 1)]).astype(np.float32)


def _describe(maps: Tensor, pixels: Tensor, corners: Tensor, mirrors: Tensor) -> Tensor:
    """Around each box, how like its middle and its surroundings each place is, in features and in colour."""
    found, is_inside, zones = _sampled(maps, corners, mirrors, _FEATURE_CELLS)
    unit = normalize(found, dim=2)
    means = zones @ unit
    likeness = torch.cat([6 * unit @ normalize(means, dim=2).mT, found[..., :3] / 2], dim=2)
    colours, _, zones = _sampled(pixels.float(), corners, mirrors, _PIXEL_CELLS)
    distances = torch.cdist(colours, zones[[0, 2]] @ colours)
    distances = distances - distances.mean(1, keepdim=True)
    parts = [
        likeness - likeness.mean(1, keepdim=True),
        distances / (distances.square().mean((1, 2), keepdim=True).sqrt() + 3),
        2 * is_inside - 2,
        7 * means[:, 1],
        2 * (corners[:, 2:] - corners[:, :2]).clamp(min=_LEAST_SIDE).log() + 5,
    ]
    return torch.cat([part.flatten(1) for part in parts], dim=1)


def _sampled(maps: Tensor, corners: Tensor, mirrors: Tensor, cells: int) -> tuple[Tensor, Tensor, Tensor]:
    """The values on a grid of twice each box's size, and which lie in the image.

    The third is the weights that average its core, the box and the surroundings.
    """
    steps = (torch.arange(cells, device=maps.device) + 0.5) * 2 / cells - 1
    grid = torch.cartesian_prod(steps, steps).flip(1)
    sides = (corners[:, 2:] - corners[:, :2]) * mirrors
    places = (corners[:, :2] + corners[:, 2:] - 1)[:, None] + 2 * grid * sides[:, None]
    # Clamping does what padding_mode="border" would, which MPS lacks.
    edge = 1 - 1 / maps.shape[1]
    values = grid_sample(maps[None], places.clamp(-edge, edge)[None], align_corners=False)[0].permute(1, 2, 0)
    reach = grid.abs().amax(1)
    zones = normalize(torch.stack([reach < 0.3, reach < 0.5, reach > 0.5]).float(), p=1)
    return values.contiguous(), (places.abs() < 1).all(2).float(), zones


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    fits = binary_cross_entropy_with_logits(outputs[:, 0], targets[:, 0])
    return fits + 2 * (outputs[:, 1:] - targets[:, 1:]).abs().mean()
