"""Lays one sketch over another, and says how alike they then are, and whether some small thing in them differs.

A few hundred pairs at a time take Gauss-Newton steps on an affine map, coarse and then fine. OpenCV's findTransformECC
aligns one pair at a time, which is too slow for a few candidates for every image. Positions run from -1 to 1 across a
picture, and a map takes a position in the copy to the one in its source.

Matrices are multiplied in stacks, one for each pair. A single large product would start BLAS's own threads, which
spin while the caller's threads need the cores.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from trainready._stages.audit.descriptors import ROTATIONS, VIEWS, WHOLE, closest_views, describe
from trainready._stages.audit.tables import SKETCH_SIDE

CHUNK = 512
"""The pairs to compare at once: enough to spread numpy's cost for a call, also over the few that reach the end."""

_JUDGED_AT_ONCE = 64
"""Few enough to stay in the cache."""
_MIRROR = np.diag(np.array([-1, 1, 1], np.float32))
_SETTLED = 0.003
_LONGEST_STEP = 0.2
_LEAST_OVERLAP = 0.5
_MOST_SHEAR = 0.15
_SOFTNESS = 0.7
_PIXEL_VARIANCE = 0.3
_SCALES = np.linspace(0.6, 1.4, 33)
_QUIET_SHARE = 0.1
_NOISE = 0.25
_ENOUGH_DETAIL, _RICH_DETAIL = 0.5, 0.6
"""Shares of a picture that hold detail."""
_SAME_COLOURS = 0.6
_FAINT_TINT = 4
_RECOLOURED_LEEWAY = 0.6
_TIMES_THE_USUAL = 10
_VISIBLE = 8
"""The grey levels by which a spot must differ, beyond so many times what the rest of the pair leads one to expect."""
_MAY_BE_CLIPPED = 160


class Alignment(NamedTuple):
    """Arrays with an entry for each pair."""

    similarity: np.ndarray
    """Up to 1; 0 for pictures that can't be aligned."""
    mirrored: np.ndarray
    cropped: np.ndarray
    rotated: np.ndarray
    """By one, two or three quarter rotations."""
    differs: np.ndarray
    """Whether one spot differs far more than the rest, as when a fixed camera sees another thing."""
    shows_more: np.ndarray
    """Whether the second picture shows more of the scene than the first."""
    maps: np.ndarray
    """3×3 matrices that take a position in the second picture to the one in the first."""


def compare_pairs(first: np.ndarray, second: np.ndarray) -> Alignment:
    """Compare two arrays of SKETCH pair by pair, of which either may be a crop of the other. Safe in threads."""
    parts = [Alignment._make([np.empty(0, np.float32), *np.empty((5, 0), bool), np.empty((0, 3, 3), np.float32)])]
    for start in range(0, len(first), CHUNK):
        ours, theirs = first[start : start + CHUNK], second[start : start + CHUNK]
        swapped, views, _ = closest_views(describe(ours["grey"]), describe(theirs["grey"]))
        least, is_free = np.full(len(views), 0.75), np.ones(len(views), bool)
        viewed = compare(np.where(swapped, theirs, ours), np.where(swapped, ours, theirs), views, least, is_free)
        viewed = viewed._replace(shows_more=viewed.shows_more ^ (swapped & viewed.cropped))
        is_reversed = swapped & (viewed.similarity > 0)
        viewed.maps[is_reversed] = np.linalg.inv(viewed.maps[is_reversed])
        whole = compare(ours, theirs, np.full(len(views), WHOLE), least, is_free)
        is_better = viewed.similarity > whole.similarity
        for column, better in zip(whole, viewed, strict=True):
            column[is_better] = better[is_better]
        parts.append(whole)
    return Alignment(*map(np.concatenate, zip(*parts, strict=True)))


def compare(
    sources: np.ndarray, copies: np.ndarray, views: np.ndarray, least: np.ndarray, is_free: np.ndarray
) -> Alignment:
    """Compare up to CHUNK copies with their sources, both arrays of SKETCH, starting from a view of each source.

    A pair that will clearly fall short of its `least` similarity is given up early, and scores 0. One that is not
    `is_free` is only mirrored, and not aligned.
    """
    ours, theirs = (each["grey"].astype(np.float32) for each in (sources, copies))
    maps = _STARTS[views]
    source_detail, copy_detail = _COARSE.band(ours), _COARSE.band(theirs, maps)
    seen = _COARSE.warped(source_detail, np.arange(len(maps)), maps)[0]
    straight, reversed_ = _dot(seen, copy_detail), _dot(seen, copy_detail[:, :, ::-1])
    maps[reversed_ > straight + 1e-3 * np.abs(straight)] @= _MIRROR
    # Most chance candidates are alike only in grey. Such a pair must fit more closely, so it is given up sooner.
    leeway = np.where(_colours_agree(sources["tint"], copies["tint"], maps), 1, _RECOLOURED_LEEWAY)
    maps, reached = _COARSE.align(source_detail, copy_detail, maps, is_free, leeway)

    similarity, differs = np.zeros(len(maps), np.float32), np.zeros(len(maps), bool)

    def judge(rows: np.ndarray) -> None:
        for start in range(0, len(rows), _JUDGED_AT_ONCE):
            some = rows[start : start + _JUDGED_AT_ONCE]
            recoloured = ~_colours_agree(sources["tint"][some], copies["tint"][some], maps[some])
            similarity[some], differs[some] = _judge(ours[some], theirs[some], maps[some], recoloured)

    allowed = 1 - least
    judge(np.flatnonzero(1 - reached <= (2.5 * allowed + 0.02 * is_free) * leeway))
    # Most are clear by now. A fixed camera's frames must fit closely, or a small difference hides in the misfit.
    has_drifted = ~_is_cropped(maps) & (np.abs(maps - maps.round()).max(axis=(1, 2)) > _SETTLED)
    is_clear = (1 - similarity <= np.where(has_drifted, _SETTLED, allowed / 2)) & ~differs
    unclear = np.flatnonzero(is_free & ~is_clear & (similarity > 0.5) & (1 - similarity <= 6 * allowed))
    if len(unclear):
        source_detail, copy_detail = _FINE.band(ours[unclear]), _FINE.band(theirs[unclear], maps[unclear])
        maps[unclear] = _FINE.align(source_detail, copy_detail, maps[unclear], is_free[unclear])[0]
        judge(unclear)
    similarity[~_is_plausible(maps)] = 0
    cropped = _is_cropped(maps)
    area = np.linalg.det(maps)
    rotated = (np.abs(maps[:, 1, 0]) > maps[:, 1, 1]) & (similarity > 0)
    return Alignment(similarity, area < 0, cropped, rotated, differs, cropped & (np.abs(area) > 1), maps)


class _Filter:
    """A Gaussian blur of a stack of sketches, and then `shrink` along both sides."""

    def __init__(self, shrink: np.ndarray, sigma: float) -> None:
        # A crop's sketch has finer pixels than its source's, so it is blurred more, and the two then match.
        variances = np.maximum((sigma**2 + _PIXEL_VARIANCE) / _SCALES**2 - _PIXEL_VARIANCE, 0.01)[:, None, None]
        steps = np.arange(SKETCH_SIDE)
        weights = np.exp(-np.minimum((steps[:, None] - steps) ** 2 / (2 * variances), 20))
        self._down = (shrink @ (weights / weights.sum(axis=2, keepdims=True))).astype(np.float32)
        self._across = np.ascontiguousarray(self._down.transpose(0, 2, 1))

    def __call__(self, squares: np.ndarray, maps: np.ndarray | None = None) -> np.ndarray:
        """With `maps`, the squares are copies, and are blurred at their sources' scale."""
        if maps is None:
            return self._down[len(_SCALES) // 2] @ (squares @ self._across[len(_SCALES) // 2])
        across, down = np.searchsorted((_SCALES[1:] + _SCALES[:-1]) / 2, np.linalg.norm(maps[:, :2, :2], axis=1).T)
        return self._down[down] @ (squares @ self._across[across])


class _Level:
    """A grid on which pictures are aligned."""

    def __init__(
        self, side: int, blurs: tuple[float, float] = (1, 1), steps: tuple[float, ...] = (), settled: float = _SETTLED
    ) -> None:
        """The detail between the two `blurs` counts. `steps` has the correlation that earns a pair each next step.

        A pair stops once a step has gained less than `settled`, or no more than that is left to gain.
        """
        self._side, self._steps, self._settled = side, steps, settled
        shrink = np.eye(side).repeat(SKETCH_SIDE // side, axis=1) * side / SKETCH_SIDE
        self._blurs = [_Filter(shrink, sigma) for sigma in blurs]
        along = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
        x, y = (grid.ravel() for grid in np.meshgrid(along, along))
        self._points = np.stack([x, y, np.ones_like(x)])
        # Near a crop's edge, the source's detail takes in what lies beyond it, and would pull the map aside.
        self._weights = ((1 - np.maximum(np.abs(x), np.abs(y))) * 4).clip(max=1)
        self._products = np.ascontiguousarray((self._points[:, None] * self._points).reshape(9, -1).T)
        self._slope = np.array(np.gradient(np.eye(side), 2 / side, axis=0), np.float32)
        self._slope_across = np.ascontiguousarray(self._slope.T)

    def band(self, grey: np.ndarray, maps: np.ndarray | None = None) -> np.ndarray:
        fine, broad = (blur(grey, maps) for blur in self._blurs)
        return np.subtract(fine, broad, out=fine)

    def warped(
        self, squares: np.ndarray, rows: np.ndarray, maps: np.ndarray, method: int = cv2.INTER_LINEAR
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some of the squares, each read through its map into a flat row, and 1 for the points that lie inside it."""
        side = self._side
        in_pixels = maps[:, :2] * np.float32(side / 2)
        in_pixels[:, :, 2] += (side - 1) / 2
        x, y = both = np.empty((2, len(maps), side**2), np.float32)
        np.matmul(in_pixels, self._points, out=both.transpose(1, 0, 2))
        within = (both >= -0.25) & (both <= side - 0.75)
        # The squares stand one above the other, as one tall image.
        y.clip(0, side - 1, out=y)
        if method == cv2.INTER_CUBIC:
            # It reads a row past the edge, which would be another picture's.
            squares = np.concatenate([squares[:, :1], squares, squares[:, -1:]], axis=1)
            y += 1
        y += (rows * squares.shape[1]).astype(np.float32)[:, None]
        seen = cv2.remap(squares.reshape(-1, side), x, y, method, borderMode=cv2.BORDER_REPLICATE)
        return seen, (within[0] & within[1]).astype(np.float32)

    def align(
        self, sources: np.ndarray, copies: np.ndarray, maps: np.ndarray, is_free: np.ndarray, leeway: ArrayLike = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Better maps, and the correlations that they reach. `leeway` scales the shortfall that earns a step."""
        leeway = np.broadcast_to(leeway, len(maps))
        best, reached, live = maps.copy(), np.full(len(maps), -1, np.float32), np.arange(len(maps))
        wanted = copies.reshape(len(maps), -1)
        for number, needed in enumerate((*self._steps, np.inf)):
            seen, inside = self.warped(sources, live, maps)
            inside *= self._weights
            seen *= inside
            target = np.multiply(wanted, inside, out=inside)
            shared, theirs = _dot(seen, target), _dot(target, target) + 1
            correlation = shared / np.sqrt((_dot(seen, seen) + 1) * theirs)
            gain = correlation - reached[live]
            best[live[gain > 0]], reached[live[gain > 0]] = maps[gain > 0], correlation[gain > 0]
            going = np.flatnonzero(
                (np.minimum(gain, 1 - correlation) > (self._settled if number else _SETTLED))
                & (1 - correlation <= (1 - needed) * leeway[live])
                & is_free[live]
            )
            if not len(going):
                break
            seen *= (theirs / np.maximum(shared, 1))[:, None]
            seen -= target
            live, wanted, maps = live[going], wanted[going], maps[going]
            # The slopes are the copy's, which stays still, so they serve every step.
            if number == 0:
                slopes, inverse = self._linearised(copies[live])
            else:
                slopes, inverse = slopes[going], inverse[going]
            pull = (slopes * seen[going, None]) @ self._points.T
            step = np.tile(np.eye(3, dtype=np.float32), (len(live), 1, 1))
            step[:, :2] -= (inverse @ pull.reshape(-1, 6, 1)).reshape(-1, 2, 3).clip(-_LONGEST_STEP, _LONGEST_STEP)
            maps = maps @ step
        return best, reached

    def _linearised(self, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's slopes across and down, and the inverse of the normal equations for a map's six numbers."""
        across = (copies @ self._slope_across).reshape(len(copies), -1) * self._weights
        down = (self._slope @ copies).reshape(len(copies), -1) * self._weights
        sums = np.stack([across**2, across * down, down**2], axis=1) @ self._products
        xx, xy, yy = sums.reshape(-1, 3, 3, 3).transpose(1, 0, 2, 3)
        normal = np.block([[xx, xy], [xy, yy]])
        damping = 1e-3 * np.einsum("nii->n", normal)[:, None, None] + 1
        return np.stack([across, down], axis=1), np.linalg.inv(normal + damping * np.eye(6, dtype=np.float32))


def _start(view: np.ndarray, rotations: int) -> np.ndarray:
    left, right, top, bottom = view
    crop = np.array([[right - left, 0, right + left - 1], [0, bottom - top, bottom + top - 1], [0, 0, 1]])
    return crop @ np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), rotations)


_STARTS = np.array([_start(view, rotations) for view, rotations in zip(VIEWS, ROTATIONS, strict=True)], np.float32)
_COARSE = _Level(16, (1.1, 3), (0.3, 0.5, 0.65, 0.72, 0.75, 0.75), settled=0.015)
_FINE = _Level(SKETCH_SIDE, (0.8, 2.5), (0.6, 0.8))
_TINTS = _Level(4)
_SOFT, _AROUND = (_Filter(np.eye(SKETCH_SIDE), sigma) for sigma in (_SOFTNESS, 2))
_from_edge = np.minimum(np.arange(SKETCH_SIDE), np.arange(SKETCH_SIDE)[::-1])
_TAPER = np.minimum(np.minimum.outer(_from_edge, _from_edge) / 4 + 0.25, 1).astype(np.float32)
"""Edges count for less: borders and captions lie there."""
_CLEAR_OF_CAPTIONS = np.minimum.outer(_from_edge, _from_edge) >= 4


def _judge(
    sources: np.ndarray, copies: np.ndarray, maps: np.ndarray, recoloured: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The similarity of aligned pairs, and whether a spot differs."""
    seen, inside = (
        each.reshape(copies.shape) for each in _FINE.warped(_SOFT(sources), np.arange(len(maps)), maps, cv2.INTER_CUBIC)
    )
    wanted = _SOFT(copies, maps)
    is_bright = np.minimum(seen, wanted) > _MAY_BE_CLIPPED
    weights, points = inside / (_AROUND(inside) + 1e-6), _dot(inside, inside) + 1
    contrasts = []
    for detail in (seen, wanted):
        detail *= inside
        detail -= _AROUND(detail) * weights
        quiet = _dot(detail, detail) * _QUIET_SHARE / points + _NOISE
        contrasts.append(np.sqrt(_AROUND(detail * detail) * weights + quiet[:, None, None]))

    # Contrast is evened out, so that one strong outline does not decide: all shirts share that.
    ours, theirs = seen / contrasts[0] * _TAPER, wanted / contrasts[1] * _TAPER
    lengths = np.sqrt((_dot(ours, ours) + 1) * (_dot(theirs, theirs) + 1))
    detailed = lengths / (np.einsum("nij,ij->n", inside, _TAPER**2) + 1)
    # Any two small shapes in an empty sky can be made to fit, so there the shortfall counts for more.
    shortfall = (1 - _dot(ours, theirs) / lengths) * (_ENOUGH_DETAIL / detailed).clip(1, 3)
    # A plain shape in another colour is another picture, but detail all over does not recur by chance.
    shortfall = np.where(recoloured, np.where(detailed >= _RICH_DETAIL, 2 * shortfall, 1), shortfall)
    overlap = points / SKETCH_SIDE**2 * np.minimum(np.abs(np.linalg.det(maps)), 1)
    similarity = np.where(overlap >= _LEAST_OVERLAP, 1 - shortfall, 0).clip(0, 1)

    seen *= np.sqrt(_dot(wanted, wanted) / (_dot(seen, seen) + 1))[:, None, None]
    difference, contrast = np.abs(seen - wanted), np.minimum(*contrasts) * inside
    # The mean of roots is hardly moved by the one spot that differs.
    usual = (np.sqrt(difference * contrast).sum(axis=(1, 2)) / (contrast.sum(axis=(1, 2)) + 1)) ** 2
    difference -= (_TIMES_THE_USUAL * usual)[:, None, None] * contrast
    # Brightening flattens the highlights, and nothing else.
    difference -= is_bright * np.float32(_VISIBLE)
    # What was framed anew is no fixed camera's view, and often has a border or a caption along its edge.
    cropped = _is_cropped(maps)
    difference[cropped] *= (_AROUND(inside[cropped]) > 0.97) * _CLEAR_OF_CAPTIONS
    return similarity, difference[:, 1:-1, 1:-1].max(axis=(1, 2)) > _VISIBLE


def _is_cropped(maps: np.ndarray) -> np.ndarray:
    """Whether the middle of some edge lies half a sketch's pixel or more from the source's edge."""
    return (np.abs(np.abs(maps[:, :2, :2]).max(axis=2) - 1) + np.abs(maps[:, :2, 2])).max(axis=1) > 1 / SKETCH_SIDE


def _is_plausible(maps: np.ndarray) -> np.ndarray:
    """Copies are cropped, squashed and rotated, but not sheared."""
    across, down = maps[:, :2, 0], maps[:, :2, 1]
    return _dot(across, down) ** 2 <= _MOST_SHEAR**2 * _dot(across, across) * _dot(down, down)


def _colours_agree(sources: np.ndarray, copies: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Whether the coarse colours of aligned pictures correlate. A grey copy agrees with anything."""
    planes = sources.reshape(-1, *sources.shape[2:]).astype(np.float32)
    ours = _TINTS.warped(planes, np.arange(len(planes)), maps.repeat(2, axis=0))[0].reshape(len(maps), -1)
    theirs = copies.reshape(len(maps), -1).astype(np.float32)
    is_grey = np.minimum(np.abs(ours).max(axis=1), np.abs(theirs).max(axis=1)) < _FAINT_TINT
    return is_grey | (_dot(ours, theirs) >= _SAME_COLOURS * np.sqrt(_dot(ours, ours) * _dot(theirs, theirs)))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(second), -1))
