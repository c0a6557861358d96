"""Lays one picture over another by their keypoints, and measures whether they are the same pixels where they overlap.

ORB's keypoints cost half of SIFT's, and find more on smooth things such as fruit. Their many false matches do no harm,
since the pixels decide.
"""

from typing import NamedTuple

import cv2
import numpy as np

from trainready._stages.audit.fine_detail import with_tones_of

SIDE = 160
"""Pictures are compared at this side's square in area."""

_POINTS = 200
_POINT = np.dtype([("place", np.float32, 2), ("angle", np.float32), ("bits", np.uint8, 32)])
_BEST_MATCHES, _FEWEST_MATCHES = 60, 6
_SAME_ANGLE = 25
_MOST_ZOOM, _MOST_STRETCH = 3, 2
_LEAST_OVERLAP = 0.06
_BLACK = 12
_NOISE = 12
"""The energy, in squared grey levels, of detail that compression and resampling can add or remove."""
_WORTH_ALIGNING = 0.03, 0.35
"""A lower mismatch would gain nothing, and a higher one is of other things."""
_UNMOVED = 0.03
_MAY_BE_RECOLOURED = 0.25
_SOME_SPOT = 0.2
_CLEAR_PEAK = 7
"""In standard deviations."""
_ALIGNING_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 4, 1e-3)
_WINDOW = (9, 9)


class Picture(NamedTuple):
    grey: np.ndarray
    """0 only where it is padding, such as a rotation's empty corners."""
    points: np.ndarray
    mirrored_points: np.ndarray
    brightest: bytes
    """Each pixel's highest channel, which a change of hue leaves alone, as a JPEG. Empty for a grey picture."""


class Fit(NamedTuple):
    mismatch: float
    """The energy of the difference in detail over that of the detail: 0 for the same thing, 1 for unrelated things."""
    worst_spot: float
    """The same, in the small window where it is highest."""
    overlap: float
    """As a share of a picture."""
    detail: float
    """The same, for the part of the overlap that has detail."""
    is_moved: bool


def prepare(closeup: np.ndarray, aspect: float) -> Picture:
    """`closeup` is grey or BGR, and may be squashed. `aspect` is the image's width over its height."""
    stretch = np.sqrt(np.clip(aspect, 1 / 4, 4))
    picture = cv2.resize(closeup, (round(SIDE * stretch), round(SIDE / stretch)), interpolation=cv2.INTER_LINEAR)
    grey, brightest = picture, b""
    if picture.ndim == 3:
        grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        brightest = cv2.imencode(".jpg", np.maximum.reduce(cv2.split(picture)))[1].tobytes()
    is_content = _content(grey)
    grey = np.maximum(grey, 1) * is_content
    finder = cv2.ORB.create(_POINTS, 1.3, 4, 12, patchSize=21, fastThreshold=6)
    # The padding's own corners would match any other picture's.
    mask = cv2.erode(is_content, np.ones((7, 7), np.uint8)) * np.uint8(255)
    mirrored = _points(finder, cv2.flip(grey, 1), cv2.flip(mask, 1))
    return Picture(grey, _points(finder, grey, mask), mirrored, brightest)


def _content(grey: np.ndarray) -> np.ndarray:
    """1 but for the black that reaches the picture's edge, and for black blocks, as cutout leaves them."""
    is_black = np.pad(cv2.medianBlur(grey, 3) <= _BLACK, 1, constant_values=True).astype(np.uint8)
    is_block = cv2.morphologyEx(is_black, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    cv2.floodFill(is_black, None, (0, 0), (2,))
    return ((is_black != 2) & (is_block == 0))[1:-1, 1:-1].astype(np.uint8)


def _points(finder: cv2.ORB, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    found, bits = finder.detectAndCompute(grey, mask)
    points = np.empty(len(found), _POINT)
    if found:
        points["place"], points["angle"], points["bits"] = cv2.KeyPoint.convert(found), [p.angle for p in found], bits
    return points


def fit(first: Picture, second: Picture) -> Fit | None:
    """None where no affine map lays a fair part of one on the other."""
    found = [
        (*mapping, is_mirrored)
        for is_mirrored, points in enumerate((second.points, second.mirrored_points))
        if (mapping := _mapping(first.points, points))
    ]
    # A symmetric thing matches both ways, but then about as well.
    most = max((count for count, _, _ in found), default=0)
    fits = (_fitted(first, second, mapping, is_mirrored) for count, mapping, is_mirrored in found if count > most / 2)
    best = min(filter(None, fits), default=None)
    if (not best or best.mismatch > _WORTH_ALIGNING[1]) and (shift := _shift(first.grey, second.grey)) is not None:
        return _fitted(first, second, shift, False)
    return best


def _fitted(first: Picture, second: Picture, mapping: np.ndarray, is_mirrored: int) -> Fit | None:
    def compared(ours: np.ndarray, theirs: np.ndarray) -> Fit | None:
        return _compared(ours, cv2.flip(theirs, 1) if is_mirrored else theirs, mapping)

    found = compared(first.grey, second.grey)
    is_close = found and found.mismatch < _MAY_BE_RECOLOURED and found.worst_spot > _SOME_SPOT
    if found and is_close and first.brightest and second.brightest:
        other = compared(_brightest(first), _brightest(second))
        # Another thing in view shows in both, if less in one. A change of hue is all but gone in this.
        if other and other.worst_spot < min(found.worst_spot / 3, _SOME_SPOT):
            return other
    return found


def _brightest(picture: Picture) -> np.ndarray:
    pixels = np.asarray(cv2.imdecode(np.frombuffer(picture.brightest, np.uint8), cv2.IMREAD_GRAYSCALE))
    return np.maximum(pixels, 1) * np.minimum(picture.grey, 1)


def _shift(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """The map between two tiles, by phase correlation. They may share too narrow a strip for keypoints."""
    if first.shape != second.shape:
        return None
    ours, theirs = (cv2.Laplacian(cv2.pyrDown(grey), cv2.CV_32F) for grey in (first, second))
    our_spectrum, their_spectrum = (cv2.dft(each, flags=cv2.DFT_COMPLEX_OUTPUT) for each in (ours, theirs))
    cross = cv2.mulSpectrums(their_spectrum, our_spectrum, 0, conjB=True)
    cross = cross / (cv2.magnitude(*cv2.split(cross))[..., None] + np.float32(1e-6))
    peaks = cv2.idft(cross, flags=cv2.DFT_REAL_OUTPUT)
    if peaks.max() <= _CLEAR_PEAK * peaks.std():
        return None
    (height, width), (down, right) = peaks.shape, divmod(int(peaks.argmax()), peaks.shape[1])
    # The peak gives the shift only up to whole sides.
    products = np.roll(ours, (down, right), (0, 1)) * theirs
    sums = {
        (x, y): products[rows, columns].sum()
        for y, rows in ((down, slice(down, None)), (down - height, slice(down)))
        for x, columns in ((right, slice(right, None)), (right - width, slice(right)))
    }
    x, y = max(sums, key=lambda shift: sums[shift])
    return np.array([[1, 0, 2 * x], [0, 1, 2 * y]], float)


def _mapping(ours: np.ndarray, theirs: np.ndarray) -> tuple[int, np.ndarray] | None:
    """How many keypoints agree on a map from our places to theirs, and that map."""
    if min(len(ours), len(theirs)) < _FEWEST_MATCHES:
        return None
    our_bits, their_bits = (np.ascontiguousarray(points["bits"]) for points in (ours, theirs))
    nearest = cv2.batchDistance(our_bits, their_bits, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1)
    distances, partners = map(np.ravel, nearest)
    order = np.argsort(distances, kind="stable")
    best = order[np.sort(np.unique(partners[order], return_index=True)[1])[:_BEST_MATCHES]]
    ours, theirs = ours[best], theirs[partners[best].astype(int)]
    rotations = ours["angle"] - theirs["angle"]
    agree = np.abs((rotations[:, None] - rotations + 180) % 360 - 180) < _SAME_ANGLE
    chosen = agree[agree.sum(axis=1).argmax()]
    if chosen.sum() < _FEWEST_MATCHES:
        return None
    mapping, inliers = cv2.estimateAffine2D(
        ours["place"][chosen], theirs["place"][chosen], ransacReprojThreshold=2.5, maxIters=100, refineIters=3
    )
    if mapping is None or inliers.sum() < _FEWEST_MATCHES or not _is_plausible(mapping):
        return None
    return int(inliers.sum()), mapping


def _is_plausible(mapping: np.ndarray) -> bool:
    if not np.isfinite(mapping).all() or np.linalg.det(mapping[:, :2]) <= 0:
        return False
    most, least = np.linalg.svd(mapping[:, :2], compute_uv=False)
    return bool(least > 1 / _MOST_ZOOM and most < min(_MOST_ZOOM, _MOST_STRETCH * least))


def _compared(first: np.ndarray, second: np.ndarray, mapping: np.ndarray) -> Fit | None:
    # They meet at the coarser one's scale, since the finer one has detail that it lacks.
    if np.linalg.det(mapping[:, :2]) < 1:
        first, second, mapping = second, first, cv2.invertAffineTransform(mapping)
    zoom = float(np.sqrt(np.linalg.det(mapping[:, :2])))
    ours, theirs = _smoothed(first, 1), _smoothed(second, zoom)
    found = _mismatch(ours, theirs, mapping)
    if not found or not _WORTH_ALIGNING[0] < found.mismatch < _WORTH_ALIGNING[1]:
        return found
    moved, inside = _moved(theirs, mapping, ours)
    try:
        step = cv2.findTransformECC(
            _detail(ours, inside),
            _detail(moved, inside),
            np.eye(2, 3, dtype=np.float32),
            cv2.MOTION_AFFINE,
            _ALIGNING_STEPS,
            inside,
            1,
        )[1]
    except cv2.error:  # It does not converge.
        return found
    better = _mismatch(ours, theirs, mapping @ np.vstack([step, [0, 0, 1]]))
    return min(found, better or found)


def _smoothed(grey: np.ndarray, sigma: float) -> np.ndarray:
    """Still 0 at the padding, and wherever that would bleed in."""
    reach = 2 * round(2 * sigma) + 1
    is_content = cv2.erode(np.minimum(grey, 1), np.ones((reach, reach), np.uint8))
    return cv2.GaussianBlur(grey, (reach, reach), sigma) * is_content


def _moved(theirs: np.ndarray, mapping: np.ndarray, ours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their picture in our frame, and 1 where both have content."""
    moved = cv2.warpAffine(theirs, mapping, ours.shape[::-1], flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    return moved, cv2.erode(np.minimum(np.minimum(moved, ours), 1), np.ones((5, 5), np.uint8), borderValue=(0,))


def _detail(picture: np.ndarray, inside: np.ndarray) -> np.ndarray:
    weights = inside.astype(np.float32)
    return (picture - cv2.blur(picture * weights, _WINDOW) / (cv2.blur(weights, _WINDOW) + 1e-6)) * weights


def _mismatch(ours: np.ndarray, theirs: np.ndarray, mapping: np.ndarray) -> Fit | None:
    moved, inside = _moved(theirs, mapping, ours)
    if cv2.countNonZero(inside) < _LEAST_OVERLAP * inside.size:
        return None
    # Brightening flattens the highlights, so the darker one takes on the other's tones.
    darker, lighter = sorted((ours, moved), key=lambda each: cv2.mean(each, inside)[0])
    one, other = _detail(with_tones_of(lighter, darker, inside), inside), _detail(lighter, inside)
    difference, energy = (cv2.blur(each, _WINDOW).clip(0) for each in ((one - other) ** 2, one**2 + other**2))
    # Each place counts alike once it has any detail, so that one strong outline does not decide.
    has_detail = energy / (energy + _NOISE) * inside
    mismatch = (difference / (energy + _NOISE) * has_detail).sum() / ((has_detail**2).sum() + 1)
    # A sliver of padding can be too thin to be seen as such.
    core = cv2.erode(inside, np.ones((13, 13), np.uint8), borderValue=(0,))
    worst_spot = (difference / (energy + 4 * _NOISE) * core).max()
    corners = np.array([[0, 0, 1], [ours.shape[1], 0, 1], [0, len(ours), 1], [*ours.shape[::-1], 1]])
    is_moved = np.abs(corners @ mapping.T - corners[:, :2]).max() > _UNMOVED * SIDE
    return Fit(float(mismatch), float(worst_spot), float(inside.mean()), float(has_detail.mean()), bool(is_moved))
