"""Detects a file's format from its first bytes."""

import base64
import binascii
import re

_IMAGE = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8[79]a)|(?P<BMP>BM.{4}\0\0\0\0)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WEBP>RIFF.{4}WEBP)|(?P<PPM>P[1-6]\s+[#0-9])|(?P<QOI>qoif)"
    rb"|(?P<AVIF>.{4}ftypavi[fs])|(?P<HEIF>.{4}ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<JPEG2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)"
    rb"|(?P<ICO>\0\0\x01\0[\x01-\x20]\0.{3}\0[\0\x01]\0)",
    re.DOTALL,
)
_OTHERS = (
    (rb"\x93NUMPY", "NumPy arrays"),
    (rb"RIFF.{4}WAVE|fLaC|OggS|ID3|\xff[\xfb\xf3\xf2]", "audio"),
    (rb".{4}ftyp|\x1a\x45\xdf\xa3|RIFF.{4}AVI ", "video"),
    (rb"%PDF", "PDF documents"),
    (rb"\x80[\x02-\x05]", "pickles"),
    (rb"PK\x03\x04", "zip archives or saved tensors"),
    (rb".{128}DICM", "DICOM files"),
)
_DATA_URI = re.compile(rb"\s*data:[^,]{0,100};base64,")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


def image_format(data: bytes) -> str | None:
    match = _IMAGE.match(data)
    return match.lastgroup if match else None


def is_image(data: bytes) -> bool:
    return _IMAGE.match(data) is not None


def describe_blob(data: bytes) -> str:
    return next((name for start, name in _OTHERS if re.match(start, data, re.DOTALL)), "raw bytes or tensors")


def from_base64(text: str | bytes) -> bytes | None:
    """Decodes standard or URL-safe base64, padded or not, bare or in a data URI."""
    raw = text.encode() if isinstance(text, str) else text
    if prefix := _DATA_URI.match(raw):
        raw = raw[prefix.end() :]
    elif raw.startswith(b"b'"):  # str() of a bytes object
        raw = raw[2:]
    try:
        return base64.b64decode(raw.translate(_URL_SAFE) + b"==")
    except binascii.Error:
        return None
