"""Turns a batch of encoded images into columns of the scan table. This is all that a scan's worker does.

Each image is boiled down as soon as it is decoded, while it is in the cache. What is left is a few
small arrays of fixed size, which are finished for a whole batch at once: numpy's cost for a call
is more than its cost for a small image.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from xxhash import xxh3_128_digest

from trainready._pixels.decode import (
    ALONE,
    Header,
    Pixels,
    Rendering,
    UnreadableImage,
    decode,
    decode_bytes,
    read_header,
)
from trainready._pixels.stock import stock_behaviour
from trainready._pixels.tally import Kind, kind_of
from trainready._stages.audit.tables import SKETCH_SIDE, TINT_SIDE
from trainready._text.phrases import MIB, byte_size

WORKER_BYTES = 256 * MIB
"""What a worker may spend on decoding one image without asking."""

_FORMAT_OF_EXTENSION = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif", "mpo"), "JPEG"),
    **dict.fromkeys(("png", "apng"), "PNG"),
    **dict.fromkeys(("tif", "tiff"), "TIFF"),
    **dict.fromkeys(("ppm", "pgm", "pbm", "pnm"), "PPM"),
    **dict.fromkeys(("jp2", "j2k", "jpx"), "JPEG2000"),
    **dict.fromkeys(("heic", "heif", "hif"), "HEIF"),
    **{name: name.upper() for name in ("gif", "bmp", "webp", "avif", "ico", "tga")},
}
_TRAITS: dict[str, Callable[[Header], bool]] = {
    "cmyk": lambda header: header.mode == "CMYK",
    "alpha": lambda header: header.alpha,
    "palette": lambda header: header.mode in ("P", "PA"),
    "high_bit_depth": lambda header: header.high_bit_depth,
    "exif_rotated": lambda header: header.orientation != 1,
    "bad_exif": lambda header: header.bad_exif,
    "animated": lambda header: header.animated,
    "extra_bands": lambda header: header.dropped_bands > 0,
    "gps": lambda header: header.gps,
}
_SWITCHES = ("needs_repair", "stops_pillow", "stops_tensorflow", "wrong_extension", *_TRAITS)
_DESCRIPTION = ("status", "reason", "short_of_memory", "width", "height", "format", "mode", "taken")
_NO_HEADER = (None,) * 5
_NO_HASH = bytes(16)
_MOST_PIXELS_IN_A_BYTE = 10_000
"""A blank PNG of one bit a pixel, the densest that a real image gets, has 8,256."""

_PREVIEW_SIDE = 128
_FOCUS_SIDE = 256
_SURELY_SHARP = 0.7
_FLAT = 3
"""Grey levels by which compression moves a flat tone."""
_PLAIN_SHARE = 0.5
_FEWEST_MARKS, _MOST_MARKS = 3, 500
_SHORTEST_TEXT = 8
_SAMPLE_SIDE = 32
_WITHIN_A_PIXEL = np.tile(np.array([1, 1, 0], np.uint8), _SAMPLE_SIDE**2)[None, :-1]
"""Of the steps from one of a sample's values to the next, those from red to green and from green to blue."""
_COUNTED_PIXELS = 4096
_STRIP_PIXELS = 1 << 22
_SKETCH = (SKETCH_SIDE, SKETCH_SIDE)
_NEARLY_GREY = 24
_LEAST_RANGE = 64
_PERCEIVED = np.array([0.241, 0.691, 0.068])


class ScanStatus(NamedTuple):
    status: str
    reason: str | None
    short_of_memory: bool = False


Entry = tuple[bytes | ScanStatus, str | None]
"""An image, or why there is none, and its file name."""

_VALID = ScanStatus("ok", None)
OUT_OF_MEMORY = ScanStatus("too_large", "there was not enough memory to decode it", True)


def examine(
    entries: Sequence[Entry],
    max_pixels: int,
    rendering: Rendering = ALONE,
    announce: Callable[[int], None] = lambda row: None,
    reserve: Callable[[int], bool] = lambda size: True,
) -> dict[str, Any]:
    """The scan table's columns by name, but for those that say where an image is and what its bytes are.

    Beside them, `kinds` has the `Kind` of each image that is not plain, by its position.

    `announce` is given the position of each image before a decoder touches it. `reserve` is asked for the bytes of
    memory that a large image needs, and says whether they can be had.
    """
    measures = _Measures(len(entries))
    descriptions: list[tuple[Any, ...]] = []
    unreadable: list[int] = []
    kinds: dict[int, Kind] = {}
    switches, pixel_hashes = ([empty] * len(entries) for empty in (bytes(len(_SWITCHES)), _NO_HASH))
    for row, (data, name) in enumerate(entries):
        header, outcome = None, _VALID
        if isinstance(data, ScanStatus):
            descriptions.append((*data, *_NO_HEADER))
            continue
        announce(row)
        try:
            header = read_header(data)
            outcome = _refusal(header, len(data), max_pixels, reserve) or _VALID
            if outcome is _VALID:
                pixels, irregular, contents = decode(data, header, max_pixels, rendering, examines=True)
                pixel_hash = _pixel_hash(pixels, is_grey=measures.add(row, pixels))
                del pixels
                promised = _FORMAT_OF_EXTENSION.get(name.rpartition(".")[2].lower()) if name and "." in name else None
                is_misnamed = promised is not None and promised != header.format
                traits = [trait(header) for trait in _TRAITS.values()]
                switches[row] = bytes([*stock_behaviour(data, header, irregular), is_misnamed, *traits])
                pixel_hashes[row] = pixel_hash
                if contents:
                    kinds[row] = kind_of(header, contents)
        except UnreadableImage as error:
            outcome = ScanStatus(error.status, str(error))
        except (MemoryError, cv2.error) as error:
            if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
                raise
            outcome = OUT_OF_MEMORY
        if outcome is not _VALID:
            unreadable.append(row)
        shape = (header.width, header.height, header.format, header.mode, header.taken) if header else _NO_HEADER
        descriptions.append((*outcome, *shape))
    return {
        **dict(zip(_DESCRIPTION, zip(*descriptions, strict=True), strict=True)),
        **dict(zip(_SWITCHES, _joined(switches, np.bool_).T, strict=True)),
        "pixel_hash": _joined(pixel_hashes, np.uint8),
        **measures.columns(unreadable),
        "kinds": kinds,
    }


def _refusal(header: Header, size: int, max_pixels: int, reserve: Callable[[int], bool]) -> ScanStatus | None:
    """Why an image within `max_pixels` must not be decoded, if it must not."""
    pixels = header.width * header.height
    # Measuring adds a grey copy.
    if pixels > max_pixels or (need := decode_bytes(header) + pixels) <= WORKER_BYTES:
        return None
    if pixels > _MOST_PIXELS_IN_A_BYTE * size:
        claim = f"{header.width:,}×{header.height:,} pixels in {byte_size(size)}"
        return ScanStatus("too_large", f"{claim} is a decompression bomb, which would take {byte_size(need)} to decode")
    if not reserve(need):
        return ScanStatus("too_large", f"there was not enough memory to decode it, which takes {byte_size(need)}", True)
    return None


def _pixel_hash(pixels: Pixels, is_grey: bool) -> bytes:
    """The same for the same pixels, whether a grey image is stored in one channel or in three."""
    samples = pixels[..., 0] if is_grey and pixels.ndim == 3 else pixels
    return xxh3_128_digest(np.ascontiguousarray(samples).data, seed=pixels.shape[0] << 32 | pixels.shape[1])


def _joined(rows: list[bytes], dtype: type) -> np.ndarray:
    return np.frombuffer(b"".join(rows), dtype).reshape(len(rows), -1)


class _Measures:
    """The measures of a batch of images. A row that is never added stays zero."""

    def __init__(self, count: int) -> None:
        self._means = np.zeros((count, 3, 1))
        self._deviations = np.zeros((count, 3, 1))
        self._histograms = np.zeros((count, 256), np.float32)
        self._edges = np.zeros(count, np.float32)
        self._colour = np.zeros(count, np.float32)
        self._focus = np.zeros(count, np.float32)
        self._is_plain = np.zeros(count, bool)
        self._is_card = np.zeros(count, bool)
        self._sketches = np.zeros((count, *_SKETCH), np.uint8)
        self._samples = np.zeros((count, _SAMPLE_SIDE, _SAMPLE_SIDE, 3), np.uint8)
        self._tiny: defaultdict[tuple[int, ...], dict[int, Pixels]] = defaultdict(dict)
        """By shape and row, the images that are no larger than their sketches."""

    def add(self, row: int, pixels: Pixels) -> bool:
        """Measure grey (HW) or RGB (HWC) pixels, and return whether all their channels are equal."""
        colour = 0.0
        if pixels.ndim == 3:
            sample = cv2.resize(pixels, (_SAMPLE_SIDE, _SAMPLE_SIDE), dst=self._samples[row]).reshape(1, -1)
            colour = cv2.norm(sample[:, :-1], sample[:, 1:], cv2.NORM_INF, _WITHIN_A_PIXEL)
            # A sample settles it for a colourful image, but could miss a small coloured mark on a grey one.
            self._colour[row] = colour = colour if colour > _NEARLY_GREY else _channel_spread(pixels)
        if max(pixels.shape) <= SKETCH_SIDE:
            self._tiny[pixels.shape][row] = pixels
        else:
            self._measure(row, pixels, colour > 0)
        return colour == 0

    def _measure(self, row: int, pixels: Pixels, has_colour: bool) -> None:
        self._means[row], self._deviations[row] = cv2.meanStdDev(pixels)
        grey = _reduced(pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _FOCUS_SIDE)
        preview = _resized(_reduced(grey, _PREVIEW_SIDE), _PREVIEW_SIDE)
        some_rows = preview[:: preview.size // _COUNTED_PIXELS or 1]
        self._histograms[row] = cv2.calcHist([some_rows], [0], None, [256], [0, 256]).ravel()
        self._edges[row] = cv2.norm(cv2.Laplacian(preview, cv2.CV_16S)[1:-1, 1:-1], cv2.NORM_INF)
        self._sketches[row] = _sketch(preview)
        self._focus[row] = 1
        if min(preview.shape) > SKETCH_SIDE:
            self._look_closer(row, grey, preview, some_rows.size)
            if self._is_card[row] and has_colour:
                self._is_card[row] = _has_one_background(pixels, int(self._histograms[row].argmax()))

    def _measure_together(self, rows: list[int], images: np.ndarray) -> None:
        """As `_measure`, for a stack of tiny images, each of which costs OpenCV less than the call does."""
        count, height, width = images.shape[:3]
        tall = images.reshape(count * height, width, -1)
        # The sums are whole numbers, which float32 holds exactly up to 2**24.
        lines = np.moveaxis(tall, 2, 0).astype(np.float32, order="C")
        sums = np.stack([np.einsum("cyx->cy", lines), np.einsum("cyx,cyx->cy", lines, lines)])
        mean, mean_square = sums.reshape(2, -1, count, height).sum(axis=3, dtype=np.float64) / (height * width)
        self._means[rows, :, 0] = mean.T
        self._deviations[rows, :, 0] = np.sqrt((mean_square - mean**2).clip(0)).T
        grey = cv2.cvtColor(tall, cv2.COLOR_RGB2GRAY) if images.ndim == 4 else tall[..., 0]
        edges = np.abs(cv2.Laplacian(grey, cv2.CV_16S)).reshape(count, height, width)
        self._edges[rows], self._focus[rows] = edges[:, 1:-1, 1:-1].max(axis=(1, 2), initial=0), 1
        for row, preview in zip(rows, grey.reshape(count, height, width), strict=True):
            self._histograms[row] = np.bincount(preview.ravel(), minlength=256)
            cv2.resize(preview, _SKETCH, dst=self._sketches[row])

    def _look_closer(self, row: int, grey: np.ndarray, preview: np.ndarray, counted: int) -> None:
        """The costlier measures, for the few images that the cheap ones leave in doubt."""
        darkest, lightest, _, _ = cv2.minMaxLoc(preview)
        if self._edges[row] < _SURELY_SHARP * max(lightest - darkest, _LEAST_RANGE):
            self._focus[row] = _focus(_resized(grey, _FOCUS_SIDE))
        histogram = self._histograms[row]
        background, needed = int(histogram.argmax()), _PLAIN_SHARE * counted
        if histogram[background] * (2 * _FLAT + 1) >= needed:
            self._is_plain[row] = histogram[max(background - _FLAT, 0) : background + _FLAT + 1].sum() >= needed
            self._is_card[row] = self._is_plain[row] and _is_lettered(preview, background)

    def columns(self, unreadable: list[int]) -> dict[str, np.ndarray]:
        """By their names in the scan table. An image may prove `unreadable` after it was added, and is then zero."""
        while self._tiny:
            images = self._tiny.popitem()[1]
            self._measure_together(list(images), np.array(list(images.values())))
        for measure in vars(self).values():
            if isinstance(measure, np.ndarray):
                measure[unreadable] = 0
        mean, deviation = self._means[..., 0] / 255, self._deviations[..., 0] / 255
        running = self._histograms.cumsum(axis=1)
        total = running[:, -1:]
        shares = self._histograms / np.maximum(total, 1)
        tone_range = (running < total).sum(axis=1) - (running == 0).sum(axis=1)
        samples = self._samples.reshape(-1, _SAMPLE_SIDE, 3)
        coarse = cv2.resize(samples, (TINT_SIDE, len(mean) * TINT_SIDE), interpolation=cv2.INTER_AREA)
        red, green, blue = np.moveaxis(coarse.astype(np.int16).reshape(-1, TINT_SIDE, TINT_SIDE, 3), 3, 0)
        # Grey levels understate how bright a strong colour looks.
        perceived = np.sqrt((mean**2 * _PERCEIVED).sum(axis=1))
        return {
            "mean": mean,
            "mean_square": mean**2 + deviation**2,
            "colour": self._colour / 255,
            "shadows": ((running < 0.05 * total).sum(axis=1) / 255).astype(np.float32),
            "highlights": np.maximum((running < 0.99 * total).sum(axis=1) / 255, perceived).astype(np.float32),
            "entropy": np.abs((shares * np.log2(np.maximum(shares, 1e-9))).sum(axis=1)),
            "sharpness": (self._edges / np.maximum(tone_range, _LEAST_RANGE)).astype(np.float32),
            "focus": self._focus,
            "is_plain": self._is_plain,
            "is_card": self._is_card,
            "sketch": self._sketches,
            "tint": (np.stack([red - green, blue - green], axis=1) // 2).astype(np.int8),
        }


def _channel_spread(pixels: np.ndarray) -> float:
    spread, rows = 0.0, max(1, _STRIP_PIXELS // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        red, green, blue = cv2.split(pixels[top : top + rows])
        spread = max(spread, cv2.norm(red, green, cv2.NORM_INF), cv2.norm(blue, green, cv2.NORM_INF))
    return spread


def _reduced(grey: np.ndarray, side: int) -> np.ndarray:
    """Halved while it keeps `side`. That is over twenty times as fast as OpenCV's averaging at any other ratio."""
    while min(grey.shape) >= 2 * side:
        grey = _halved(grey)
    return grey


def _resized(grey: np.ndarray, side: int) -> np.ndarray:
    """At most `side` in each direction."""
    height, width = grey.shape
    if max(height, width) <= side:
        return grey
    method = cv2.INTER_AREA if max(height, width) > 3 * side else cv2.INTER_LINEAR
    return cv2.resize(grey, (min(width, side), min(height, side)), interpolation=method)


def _focus(grey: np.ndarray) -> float:
    """How abruptly the strongest edges begin, for their height, in the softer direction: a shake blurs only one."""

    def strength(lines: np.ndarray, kernel: list[int]) -> float:
        response = cv2.filter2D(lines, cv2.CV_32F, np.array([kernel], np.float32))[:, 2:-2]
        response = response * response
        return float(np.sqrt(cv2.norm(response) / np.sqrt(response.size))) + 0.5

    directions = grey[::3], cv2.transpose(grey)[::3]
    return min(1, *(strength(lines, [-1, 2, -1]) / strength(lines, [-1, 0, 0, 0, 1]) for lines in directions))


def _is_lettered(preview: np.ndarray, background: int) -> bool:
    """Whether all that stands on a flat background is several thin marks or flat shapes, and nothing like a photo."""
    distance = np.abs(preview.astype(np.int16) - background).astype(np.uint8)
    square = np.ones((5, 5), np.uint8)
    is_solid = cv2.erode(distance, square) > 2 * _FLAT
    is_shaded = cv2.morphologyEx(preview, cv2.MORPH_GRADIENT, square) > _FLAT
    ink = distance > max(int(distance.max()) // 4, 4 * _FLAT)
    # The inside of a flat shape has one tone, however large it is. A photographed thing's has many.
    near_flat = cv2.dilate((is_solid & ~is_shaded).view(np.uint8), square) > 0
    if (is_solid & ~near_flat).sum() > 0.25 * ink.sum():
        return False
    _, _, marks, _ = cv2.connectedComponentsWithStats(ink.view(np.uint8))
    _, top, width, height, _ = marks[1:][marks[1:, cv2.CC_STAT_HEIGHT] < len(preview) / 3][:_MOST_MARKS].T
    # Letters stand in a row, and small ones run together into a line that is shorter than the card.
    is_line = (height > 1) & (height < 12) & (width >= 2 * height) & (width < 0.95 * preview.shape[1])
    in_a_row = (height > 2) & ((np.abs((top + height)[:, None] - top - height) <= 1).sum(axis=1) >= _FEWEST_MARKS)
    return bool(width[is_line | in_a_row].sum() >= max(width.sum() / 4, _SHORTEST_TEXT))


def _has_one_background(pixels: Pixels, tone: int) -> bool:
    """Whether most of what has this grey level has one colour too. A blue sky can be as bright as the grass below."""
    sample = cv2.resize(pixels, (_SAMPLE_SIDE, _SAMPLE_SIDE), interpolation=cv2.INTER_NEAREST)
    flat = sample[np.abs(cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY).astype(np.int16) - tone) <= _FLAT]
    return bool(len(flat) and (np.abs(flat - np.median(flat, axis=0)).max(axis=1) <= _NEARLY_GREY).mean() >= 0.8)


def _sketch(preview: np.ndarray) -> np.ndarray:
    if min(preview.shape) >= 2 * SKETCH_SIDE:
        double = cv2.resize(preview, (2 * SKETCH_SIDE, 2 * SKETCH_SIDE), interpolation=cv2.INTER_AREA)
        # Plain averaging lets fine texture through as a pattern that changes with every crop.
        return _halved(cv2.GaussianBlur(double, (3, 3), 0))
    if min(preview.shape) < SKETCH_SIDE:
        # OpenCV averages only when it shrinks both sides.
        preview = cv2.resize(preview, (max(preview.shape[1], SKETCH_SIDE), max(preview.shape[0], SKETCH_SIDE)))
    return cv2.resize(preview, _SKETCH, interpolation=cv2.INTER_AREA)


def _halved(grey: np.ndarray) -> np.ndarray:
    height, width = grey.shape[0] // 2, grey.shape[1] // 2
    return cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
