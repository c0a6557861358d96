"""PNG, through OpenCV's libpng: Pillow checks no checksum of the pixel data, and can't give 16-bit colour."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainready._pixels.header import XMP_LATITUDE, Exif, Header, UnreadableImage, read_exif
from trainready._pixels.tones import Pixels, Samples

SIGNATURE = b"\x89PNG\r\n\x1a\n"
TEXT_CHUNKS = (b"iTXt", b"zTXt", b"tEXt")
RAW_PROFILE_KEY = b"Raw profile type "
"""Starts the key under which ImageMagick and exiv2, and so GIMP, store XMP or EXIF data."""
_MOST_PROFILE_BYTES = 1 << 20
_CHUNK = struct.Struct(">I4s")
_SIZE_AND_TYPE = struct.Struct(">4sIIBB")
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_GREY_MODES = {1: "1", 16: "I;16"}
_BIT_DEPTH = 24
_CUT_OFF = "the PNG is cut off"
_DAMAGED = "the PNG's pixel data is damaged"
_INFLATE_STEP = 1 << 14
_HEAD_BYTES = 33
_STORED_ROWS = slice(20, 24)
_FORMAT = slice(24, 29)
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])
_BLOCK_BYTES = 0xFFFF
_END = b"\0\0\0\0IEND\xae\x42\x60\x82"
# Below it the copying costs more than is saved; above it, the copies take too much memory.
_SHORT_CUT_PIXELS = range(32 * 32, 16_000_000)


def read_header(data: bytes) -> Header:
    if len(data) < _HEAD_BYTES:
        raise UnreadableImage(_CUT_OFF)
    first, width, height, bits, colour_type = _SIZE_AND_TYPE.unpack_from(data, 12)
    if first != b"IHDR" or colour_type not in _MODES:
        raise UnreadableImage("the PNG's header is damaged")
    mode = _GREY_MODES.get(bits, "L") if colour_type == 0 else _MODES[colour_type]
    exif, alpha, animated, has_metadata, gps = Exif(), colour_type >= 4, False, False, False
    for name, start, end in chunks(data):
        if name == b"tRNS":
            alpha = True
        elif name not in _PIXEL_CHUNKS:
            has_metadata = True
            if name == b"eXIf":
                exif = read_exif(data[start + 8 : end - 4])
            elif name in TEXT_CHUNKS:
                gps = gps or _has_latitude(name, data[start + 8 : end - 4])
            elif name == b"acTL":
                animated = int.from_bytes(data[start + 8 : start + 12]) > 1
    traits = (exif.orientation, exif.is_bad, alpha, bits > 8, animated, has_metadata)
    return Header(width, height, "PNG", mode, *traits, gps=gps or exif.gps, taken=exif.taken)


def decode(data: bytes, header: Header) -> tuple[Samples, bool]:
    """The samples as stored, and whether the file is irregular in a way that a stock decoder may refuse."""
    bare = data
    if header.has_metadata:
        # Without them, no profile is too large and an animation is its first picture.
        bare = SIGNATURE + b"".join(data[start:end] for name, start, end in chunks(data) if name in _PIXEL_CHUNKS)
    if takes_short_cut(header) and (pixels := _decode_plain(bare, header)) is not None:
        return Samples(pixels), False
    samples = _libpng(bare)
    irregular = samples is None
    if samples is None:
        samples = _libpng(_rebuilt(data))
    if samples is None:
        raise UnreadableImage(_DAMAGED)
    if samples.ndim == 3:
        return _from_bgr(samples, is_grey=header.mode == "LA"), irregular
    alpha = (samples != _transparent_grey(data)) * np.uint8(255) if header.alpha else None
    return Samples(samples, alpha), irregular


def chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and end of each chunk. The last one of a cut file ends past the data."""
    start, name = 8, b""
    while start + 8 <= len(data) and name != b"IEND":
        length, name = _CHUNK.unpack_from(data, start)
        yield name, start, start + length + 12
        start += length + 12


def _has_latitude(name: bytes, body: bytes) -> bool:
    """Programs store XMP under keys of their own too, so the text of every key is searched."""
    key, _, text = body.partition(b"\0")
    try:
        if name == b"zTXt":
            text = zlib.decompressobj().decompress(text[1:], _MOST_PROFILE_BYTES)
        elif name == b"iTXt":
            is_compressed, text = text.startswith(b"\1"), text[2:].split(b"\0", 2)[2]
            text = zlib.decompressobj().decompress(text, _MOST_PROFILE_BYTES) if is_compressed else text
        if key.startswith(RAW_PROFILE_KEY):
            # Its kind and its length, and then hexadecimal digits.
            digits = b"".join(text.split()[2:])
            text = bytes.fromhex(digits[: len(digits) // 2 * 2].decode())
    except (zlib.error, IndexError, ValueError):
        return False
    return read_exif(text).gps or bool(XMP_LATITUDE.search(text))


def takes_short_cut(header: Header) -> bool:
    return header.mode == "RGB" and not header.alpha and header.width * header.height in _SHORT_CUT_PIXELS


def _decode_plain(data: bytes, header: Header) -> Pixels | None:
    """libpng's pixels for an 8-bit RGB file with no metadata, in about half its time. None at any irregularity."""
    # libpng spends that time in zlib and in undoing the row filters without SIMD. So libdeflate inflates the pixels,
    # and libspng gets them back as a PNG with no compression. Both release the GIL, which the Rust decoders do not.
    if data[_FORMAT] != _PLAIN_RGB or not data.endswith(_END):
        return None
    import imagecodecs

    view: Any = memoryview(data)
    pieces = []
    for name, start, end in chunks(data):
        if imagecodecs.deflate_crc32(view[start + 4 : end - 4]).to_bytes(4) != view[end - 4 : end]:
            return None
        if name == b"IDAT":
            pieces.append(view[start + 8 : end - 4])
    stream, size = b"".join(pieces), 3 * header.width * header.height + int.from_bytes(data[_STORED_ROWS])
    try:
        filtered = memoryview(imagecodecs.deflate_decode(stream, out=size))
        if len(filtered) != size:
            return None
        parts: list[bytes | memoryview] = [b"IDAT\x78\x01"]
        for start in range(0, size, _BLOCK_BYTES):
            length = min(_BLOCK_BYTES, size - start)
            parts += [struct.pack("<BHH", start + length == size, length, length ^ 0xFFFF), filtered[start:][:length]]
        chunk = b"".join([*parts, stream[-4:]])
        checksum = imagecodecs.deflate_crc32(chunk).to_bytes(4)
        stored = b"".join([data[:_HEAD_BYTES], (len(chunk) - 4).to_bytes(4), chunk, checksum, _END])
        return np.asarray(imagecodecs.spng_decode(stored))
    except (RuntimeError, ValueError):
        return None


def _libpng(data: bytes) -> np.ndarray | None:
    import cv2  # Reading a header should not cost this import.

    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(error.err) from error
        return None


def _from_bgr(samples: np.ndarray, is_grey: bool) -> Samples:
    import cv2

    if samples.shape[2] == 3:
        return Samples(np.asarray(cv2.cvtColor(samples, cv2.COLOR_BGR2RGB, dst=samples)))
    colour = samples[..., 0] if is_grey else np.asarray(cv2.cvtColor(samples, cv2.COLOR_BGRA2RGB))
    return Samples(colour, samples[..., 3])


def _transparent_grey(data: bytes) -> int:
    """The transparent level on the scale that libpng returns, which widens depths under 8 bits."""
    level = next(int.from_bytes(data[start + 8 : start + 10]) for name, start, _ in chunks(data) if name == b"tRNS")
    bits = data[_BIT_DEPTH]
    return level * (255 // (2**bits - 1)) if bits < 8 else level


def _rebuilt(data: bytes) -> bytes:
    """A well-formed file, if the compressed pixels are whole by their own checksum: only the wrapping was at fault."""
    head, pieces, is_cut = [], [], True
    for name, start, end in chunks(data):
        body = data[start + 8 : end - 4]
        is_cut = name != b"IEND"
        if name == b"IDAT":
            pieces.append(body)
        elif name in _PIXEL_CHUNKS[:3]:
            if _chunk(name, body) != data[start:end]:
                raise UnreadableImage(_CUT_OFF if end > len(data) else "the PNG's header is damaged")
            head.append(data[start:end])
    stream, inflater = b"".join(pieces), zlib.decompressobj()
    try:
        for start in range(0, len(stream), _INFLATE_STEP):
            inflater.decompress(stream[start : start + _INFLATE_STEP])
    except zlib.error as error:
        raise UnreadableImage(_DAMAGED) from error
    if not inflater.eof:
        raise UnreadableImage(_CUT_OFF if is_cut else _DAMAGED)
    return b"".join([SIGNATURE, *head, _chunk(b"IDAT", stream), _END])


def _chunk(name: bytes, body: bytes) -> bytes:
    return _CHUNK.pack(len(body), name) + body + zlib.crc32(name + body).to_bytes(4)
