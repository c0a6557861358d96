"""Turns stored grids into what the networks take: a vector for each patch, and one for each box."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

_COMPONENTS = 128
_NEIGHBOURS_COMPONENTS = 16
_SAMPLED_IMAGES = 64
_AROUND = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
_COMPARED = [(y, x) for y in range(-2, 3) for x in range(-2, 3) if y or x]
_COMPARED += [(y * distance, x * distance) for distance in (3, 4, 6, 9) for y, x in _AROUND]


class Grids(Protocol):
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        """A record for each image, of its `patches` and its `pixels`."""


class Batch(NamedTuple):
    rows: np.ndarray
    patches: Tensor
    """Images by patches by channels."""
    pixels: Tensor
    """Images by colours by rows by columns."""


class Features:
    """Reads grids onto the device. The principal components are found from images alone, and so reveal no label."""

    def __init__(self, grids: Grids, rows: np.ndarray, device: torch.device) -> None:
        self._grids, self.device = grids, device
        self._batch = 8 if device.type == "cpu" else 64
        sample = self._read(rows[:: len(rows) // _SAMPLED_IMAGES + 1]).patches
        self.side = round(sample.shape[1] ** 0.5)
        self._mean = sample.mean((0, 1))
        centred = sample.flatten(0, 1) - self._mean
        # MPS has no eigh.
        values, vectors = torch.linalg.eigh((centred.T @ centred / len(centred)).cpu())
        values, vectors = values.flip(0)[:_COMPONENTS].clamp(min=1e-8), vectors.flip(1)[:, :_COMPONENTS]
        self._basis = (vectors * values**-0.25 / values.sqrt().mean().sqrt()).to(device)
        cells = torch.cartesian_prod(torch.arange(self.side), torch.arange(self.side)).to(device)
        self.centres = cells.flip(1) + 0.5
        """Of the patches, as x and y. The unit is a patch."""
        self._around, _ = self._neighbours(cells, _AROUND)
        self._compared, self._is_inside = self._neighbours(cells, _COMPARED)

    def batches(self, rows: np.ndarray) -> Iterator[Batch]:
        for start in range(0, len(rows), self._batch):
            batch = self._read(rows[start : start + self._batch])
            batch.patches.sub_(self._mean)
            yield batch

    def reduced(self, patches: Tensor) -> Tensor:
        return patches @ self._basis

    def of_patches(self, patches: Tensor) -> Tensor:
        """Each patch's components, its neighbours' first ones, and how like it those further off are.

        The likenesses show how far an object reaches, whatever its class.
        """
        reduced = self.reduced(patches)
        unit = normalize(reduced, dim=2)
        likeness = (unit @ unit.mT).gather(2, self._compared.expand(len(unit), -1, -1))
        around = reduced[:, :, :_NEIGHBOURS_COMPONENTS].contiguous()[:, self._around].flatten(2)
        return torch.cat([reduced, around / 2, torch.where(self._is_inside, 4 * likeness - 2, -3)], dim=2)

    def coverage(self, corners: Tensor) -> Tensor:
        """For each box, the share of each patch that it covers."""
        edges, starts = corners[..., None] * self.side, torch.arange(self.side, device=self.device)
        x, y = (edges[..., 2:, :].clamp(max=starts + 1) - edges[..., :2, :].clamp(min=starts)).clamp(min=0).unbind(-2)
        return (y[..., None] * x[..., None, :]).flatten(-2)

    def of_boxes(self, patches: Tensor, corners: Tensor) -> Tensor:
        """For boxes in one image: the mean of the patches in each, with its middle counted more, and its shape."""
        sides = (corners[:, 2:] - corners[:, :2]).clamp(min=1e-3)
        inset = torch.cat([sides, -sides], dim=1) / 4
        weights = normalize(self.coverage(corners), p=1) + normalize(self.coverage(corners + inset), p=1)
        pooled = normalize(weights @ patches) * patches.shape[1] ** 0.5
        return torch.cat([pooled, 2 * (sides.log() + 2)], dim=1)

    def fit(self, row: int, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A `Fit`. A box on an object differs more from its surroundings than it would half its size further on."""
        [(_, [patches], _)] = self.batches(np.array([row]))
        unit, boxes = normalize(self.reduced(patches)[:, : _COMPONENTS // 2]), self.tensor(corners)
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1 / self.side)
        steps = torch.tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], device=self.device)
        moved, rim = boxes + (steps[:, None] * sides / 2).repeat(1, 1, 2), (sides / 4).clamp(min=1 / self.side)
        inside = self.coverage(moved)
        outside = self.coverage(moved + torch.cat([-rim, rim], dim=1)) - inside
        contrast = ((normalize(inside, p=1, dim=2) - normalize(outside, p=1, dim=2)) @ unit).square().sum(2)
        gains = (contrast[0] - contrast[1:]).cpu().numpy()
        return (gains > 0).mean(axis=0), gains.mean(axis=0)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values.astype(np.float32) if values.dtype.kind == "f" else values, device=self.device)

    def _read(self, rows: np.ndarray) -> Batch:
        records = self._grids[rows]
        patches, pixels = (torch.from_numpy(records[name]).to(self.device) for name in ("patches", "pixels"))
        patches = patches.flatten(1, 2).float()
        return Batch(rows, normalize(patches, dim=2, out=patches), pixels)

    def _neighbours(self, cells: Tensor, offsets: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
        others = cells[:, None] + torch.tensor(offsets, device=self.device)
        nearest = others.clamp(0, self.side - 1)
        return nearest[..., 0] * self.side + nearest[..., 1], (nearest == others).all(2)
