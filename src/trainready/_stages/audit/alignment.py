"""How alike two pictures are, judged on the fine detail of their sketches."""

from typing import NamedTuple

import numpy as np

from trainready._stages.audit.descriptors import VIEWS, WHOLE, samplers

_POINTS = 24
_NEIGHBOURHOOD = 1.5
_QUIET_SHARE = 0.1
_NOISE = 0.25
WORTH_ALIGNING = (0.25, 0.55, 0.75, 0.85)
"""The similarity that a pair needs for each further step of alignment."""
ALIGNED = 0.97
_SMALLEST_CROP = 0.7
_FAINT_TINT = 4
_SAME_COLOURS = 0.6

_steps = np.arange(_POINTS, dtype=np.float32)
_BLUR = np.exp(-np.minimum((_steps[:, None] - _steps) ** 2 / (2 * _NEIGHBOURHOOD**2), 40))
_BLUR /= _BLUR.sum(axis=1, keepdims=True)
_BLUR_ACROSS = np.ascontiguousarray(_BLUR.T)
_SLOPE = np.array(np.gradient(np.eye(_POINTS), 1 / _POINTS, axis=0), np.float32)
_SLOPE_ACROSS = np.ascontiguousarray(_SLOPE.T)
_ALONG = (_steps + 0.5) / _POINTS
_VIEW_ROWS = samplers(VIEWS[:, 2], VIEWS[:, 3], _POINTS)
_VIEW_COLUMNS = np.ascontiguousarray(samplers(VIEWS[:, 0], VIEWS[:, 1], _POINTS).transpose(0, 2, 1))


class Comparison(NamedTuple):
    similarity: np.ndarray
    """Up to 1; near 0 for unrelated pictures."""
    mirrored: np.ndarray
    cropped: np.ndarray


def compare(sources: np.ndarray, copies: np.ndarray, views: np.ndarray) -> Comparison:
    """Compare a view of each source with the whole of its supposed copy. Both are arrays of SKETCH."""
    sketches = sources["grey"].astype(np.float32)
    seen = _detail(_VIEW_ROWS[views] @ sketches @ _VIEW_COLUMNS[views])
    wanted = _detail(_VIEW_ROWS[WHOLE] @ copies["grey"].astype(np.float32) @ _VIEW_COLUMNS[WHOLE])
    reflected = np.ascontiguousarray(wanted[:, :, ::-1])
    straight, reversed_ = _dot(seen, wanted), _dot(seen, reflected)
    mirrored = reversed_ > straight + 1e-3 * np.abs(straight)
    wanted[mirrored] = reflected[mirrored]
    similarity = _dot(seen, wanted)
    similarity[~_colours_agree(sources["tint"], copies["tint"], mirrored)] = 0

    # A real crop lies between the views. In a small image, such freedom would only make look-alikes match.
    boxes = VIEWS[views]
    live = np.flatnonzero(~sources["is_small"])
    seen = seen[live]
    for needed in WORTH_ALIGNING:
        promising = (similarity[live] >= needed) & (similarity[live] < ALIGNED)
        live, seen = live[promising], seen[promising]
        if not len(live):
            break
        moved = _moved(boxes[live], seen, wanted[live])
        rows, columns = samplers(moved[:, 2], moved[:, 3], _POINTS), samplers(moved[:, 0], moved[:, 1], _POINTS)
        seen = _detail(rows @ sketches[live] @ columns.transpose(0, 2, 1))
        reached = _dot(seen, wanted[live])
        better = reached > similarity[live]
        live, seen = live[better], seen[better]
        similarity[live], boxes[live] = reached[better], moved[better]
    cropped = (boxes[:, 1::2] - boxes[:, ::2]).min(axis=1) < 0.98
    return Comparison(similarity.clip(0, 1), mirrored, cropped)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nij->n", first, second)


def _detail(samples: np.ndarray) -> np.ndarray:
    """Unit vectors of local contrast, evened out so that one strong outline does not decide: all shirts share that."""
    samples -= _BLUR @ samples @ _BLUR_ACROSS
    energy = _BLUR @ (samples * samples) @ _BLUR_ACROSS
    energy += (_dot(samples, samples) * (_QUIET_SHARE / _POINTS**2) + _NOISE)[:, None, None]
    samples /= np.sqrt(energy, out=energy)
    samples /= np.sqrt(_dot(samples, samples) + 1)[:, None, None]
    return samples


def _moved(boxes: np.ndarray, seen: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """One Gauss-Newton step for the four edges of each box. They stay inside the picture, as a crop's do."""
    across, down = seen @ _SLOPE_ACROSS, _SLOPE @ seen
    right, bottom = across * _ALONG, down * _ALONG[:, None]
    effects = np.stack([across - right, right, down - bottom, bottom], axis=1).reshape(len(boxes), 4, -1)
    normal = np.einsum("nap,nbp->nab", effects, effects) + np.eye(4, dtype=np.float32)
    steps = np.linalg.solve(normal, effects @ (wanted - seen).reshape(len(boxes), -1, 1))[..., 0]
    spans = np.repeat(boxes[:, 1::2] - boxes[:, ::2], 2, axis=1)
    moved = (boxes + steps * spans).clip(0, 1).astype(np.float32)
    return np.where((moved[:, 1::2] - moved[:, ::2]).min(axis=1, keepdims=True) >= _SMALLEST_CROP, moved, boxes)


def _colours_agree(first: np.ndarray, second: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """The same shape in another colour is another picture. A grey copy agrees with anything."""
    second = np.where(mirrored[:, None, None, None], second[..., ::-1], second)
    ours, theirs = (tints.reshape(len(tints), -1).astype(np.float32) for tints in (first, second))
    is_grey = np.minimum(np.abs(ours).max(axis=1), np.abs(theirs).max(axis=1)) < _FAINT_TINT
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return is_grey | ((ours * theirs).sum(axis=1) >= _SAME_COLOURS * lengths)
