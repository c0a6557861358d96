"""Small networks on frozen features: one for each fold, fitted to the samples of all the other folds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

FOLDS = 5


def assign_folds(groups: np.ndarray) -> np.ndarray:
    """A fold for each image. A group stays in one, and the largest groups are dealt first."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng(0).random(len(sizes)), -sizes))
    folds, held = np.empty(len(sizes), int), [0] * FOLDS
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        folds[group] = fold = held.index(min(held))
        held[fold] += size
    return folds[places]


class Samples(NamedTuple):
    inputs: Tensor
    targets: Tensor
    weights: Tensor
    """How often each is to be drawn."""
    folds: Tensor


class Pool:
    """Takes samples in batches, and keeps each with a chance in proportion to its weight, so that `size` are held."""

    def __init__(self, size: int, total_weight: float) -> None:
        self._rate = size / max(total_weight, 1)
        self._held: list[Samples] = []
        self._random = torch.Generator().manual_seed(0)

    def add(self, batch: Samples) -> None:
        chances = (batch.weights * self._rate).clamp(max=1)
        kept = torch.rand(len(chances), generator=self._random).to(chances.device) < chances
        inputs, targets, weights, folds = (values[kept] for values in batch)
        self._held.append(Samples(inputs.half(), targets, weights / chances[kept], folds))

    def take(self) -> Samples:
        held, self._held = self._held, []
        return Samples(*map(torch.cat, zip(*held, strict=True)))


class Training(NamedTuple):
    hidden: tuple[int, ...]
    steps: int
    batch: int
    rate: float
    decay: float
    dropout: float


class Heads:
    """Call it on inputs and their folds: each is answered by the network that saw nothing of its fold."""

    def __init__(
        self, samples: Samples, outputs: int, loss: Callable[[Tensor, Tensor], Tensor], training: Training
    ) -> None:
        self._outputs = outputs
        self._networks = [_fit(samples, fold, outputs, loss, training) for fold in range(FOLDS)]

    @torch.no_grad()
    def __call__(self, inputs: Tensor, folds: Tensor) -> Tensor:
        answers = inputs.new_zeros(len(inputs), self._outputs)
        for fold in folds.unique().tolist():
            if network := self._networks[fold]:
                answers[folds == fold] = network(inputs[folds == fold])
        return answers


def _fit(
    samples: Samples, fold: int, outputs: int, loss: Callable[[Tensor, Tensor], Tensor], training: Training
) -> nn.Module | None:
    """None where the other folds hold nothing."""
    weights = (samples.weights * (samples.folds != fold)).cpu()
    if not weights.any():
        return None
    torch.manual_seed(fold)
    layers: list[nn.Module] = []
    width = samples.inputs.shape[1]
    for hidden in training.hidden:
        layers += [nn.Linear(width, hidden), nn.ReLU()]
        width = hidden
    network = nn.Sequential(*layers, nn.Linear(width, outputs)).to(samples.inputs.device)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=training.decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, training.rate, total_steps=training.steps, pct_start=0.1, cycle_momentum=False
    )
    drawn = torch.multinomial(weights, training.steps * training.batch, replacement=True).to(samples.inputs.device)
    # Drawing a mask for each step would take as long as the step.
    masks = nn.functional.dropout(torch.ones(8 * training.batch, samples.inputs.shape[1]), training.dropout)
    masks, starts = masks.to(drawn.device), torch.randint(7 * training.batch, (training.steps,)).tolist()
    for batch, start in zip(drawn.split(training.batch), starts, strict=True):
        optimizer.zero_grad()
        inputs = samples.inputs[batch] * masks[start : start + training.batch]
        loss(network(inputs), samples.targets[batch]).backward()
        optimizer.step()
        schedule.step()
    return network
