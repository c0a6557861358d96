"""An epoch's order and random numbers, as pure functions of the seed and the epoch.

An order lists visits. The first visit to an image is its position, and each repeat that weights make adds the number
of images to that, so that it draws other random numbers.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from trainready._errors import SettingsError

Weights = Literal["balanced"] | Sequence[float] | np.ndarray | torch.Tensor

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ORDER, _CROPS, _SAMPLING, _OFFSET, _AUGMENT, _SHARE = range(6)


def checked_weights(weights: Weights, labels: np.ndarray, served: np.ndarray | None = None) -> np.ndarray:
    """A weight for each of the images at `served`, the largest of which is 1. Numbers may also be for all `labels`."""
    served = np.arange(len(labels)) if served is None else served
    if isinstance(weights, str) and weights == "balanced":
        return _balanced(labels[served])
    try:
        values = np.array(weights.detach().cpu().double().numpy() if torch.is_tensor(weights) else weights, np.float64)
    except (TypeError, ValueError):
        raise SettingsError(f'weights is {weights!r:.60}. Give "balanced", or a number for each image.') from None
    values = values[served] if values.shape == labels.shape else values
    if values.shape != served.shape:
        raise SettingsError(
            f"weights has the shape {values.shape}, and the loader has {len(served):,} images. Give a number for each "
            "image that is not skipped; weights of classes become that with class_weights[loader.targets]."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise SettingsError("weights must be finite and 0 or more, with at least one above 0.")
    return values / values.max()


def _balanced(labels: np.ndarray) -> np.ndarray:
    is_labelled = labels >= 0
    if not is_labelled.any():
        raise SettingsError('weights is "balanced", but no image has a label. Set label_column, or leave weights out.')
    _, class_of, counts = np.unique(labels[is_labelled], return_inverse=True, return_counts=True)
    # Images with no label are no class, and keep their share of the epoch.
    values = np.ones(len(labels))
    values[is_labelled] = (counts.mean() / counts)[class_of]
    return values / values.max()


def epoch_order(images: int, seed: int, epoch: int, shuffle: bool, weights: np.ndarray | None = None) -> np.ndarray:
    """The visits of all ranks together, of which there are as many as images."""
    visits = np.arange(images) if weights is None else _weighted_visits(weights, seed, epoch)
    return visits[np.argsort(_hashes(seed, epoch, _ORDER, visits))] if shuffle else visits


def reshuffled_shares(order: np.ndarray, seed: int, epoch: int, world_size: int) -> np.ndarray:
    """Each rank keeps the visits that it has in `order`, whatever `seed` is, and takes them in an order by `seed`."""
    result = order.copy()
    for rank in range(world_size):
        share = order[rank::world_size]
        result[rank::world_size] = share[np.argsort(_hashes(seed, epoch, _SHARE, share))]
    return result


def _weighted_visits(weights: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """Systematic sampling: each image comes as often as its weight says, rounded up or down at random."""
    positions = np.arange(len(weights))
    # In source order, the rounding of neighbours would be tied.
    mixed = np.argsort(_hashes(seed, epoch, _SAMPLING, positions))
    ends = np.cumsum(weights[mixed])
    points = (positions + _uniform(seed, epoch, _OFFSET, positions[:1])) * (ends[-1] / len(weights))
    chosen = np.sort(mixed[np.searchsorted(ends, np.minimum(points, np.nextafter(ends[-1], 0)), "right")])
    repeats = positions - np.searchsorted(chosen, chosen)
    return chosen + len(weights) * repeats


def batch_count(images: int, batch_size: int, rank: int, world_size: int, drop_last: bool, exact: bool) -> int:
    """The same on every rank, as one that stopped early would leave the others waiting for its gradients.

    Only under `exact` can a rank have fewer, where it has fewer images than the others have batches.
    """
    step = batch_size * world_size
    batches = images // step if drop_last else -(-images // step)
    return min(batches, len(range(rank, images, world_size))) if exact else batches


def rank_batches(
    order: np.ndarray, batch_size: int, rank: int, world_size: int, drop_last: bool, exact: bool
) -> list[np.ndarray]:
    """The visits in each of a rank's batches."""
    count = batch_count(len(order), batch_size, rank, world_size, drop_last, exact)
    share = order[rank::world_size][: count * batch_size].copy()
    batches = [share[start : start + batch_size] for start in range(0, len(share), batch_size)]
    # Shares differ by an image at most, which matters only where it would cost a rank its last batch.
    if len(batches) < count:
        if exact:
            batches[-1:] = np.array_split(batches[-1], 2)
        else:
            batches.append(order[[rank % len(order)]])
    return batches


def crop_numbers(seed: int, epoch: int, visits: np.ndarray, count: int) -> np.ndarray:
    """`count` uniform numbers in [0, 1) for each visit, whichever batch, rank or thread it falls to."""
    return _uniform(seed, epoch, _CROPS, visits[:, None] * count + np.arange(count))


def augment_seed(seed: int, epoch: int, batch: int, rank: int, world_size: int) -> int:
    """32 bits for the generators that `augment` draws on in one batch."""
    return int(_hashes(seed, epoch, _AUGMENT, np.array([batch * world_size + rank]))[0]) >> 32


def _uniform(seed: int, epoch: int, purpose: int, counters: np.ndarray) -> np.ndarray:
    return (_hashes(seed, epoch, purpose, counters) >> np.uint64(11)) / 2**53


def _hashes(seed: int, epoch: int, purpose: int, counters: np.ndarray) -> np.ndarray:
    """SplitMix64. Unlike NumPy's generators, it can be entered anywhere and is the same in every version."""
    key = np.zeros(1, np.uint64)
    for word in (seed, epoch, purpose):
        key = _mix(key + np.uint64(word % 2**64) + _GOLDEN)
    return _mix(key + counters.astype(np.uint64) * _GOLDEN)


def _mix(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
