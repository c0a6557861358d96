"""Valid images in every form that trips some decoder."""

import io
import struct
import zlib

import numpy as np
from builders import encode, picture
from PIL import Image, PngImagePlugin, TiffImagePlugin


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def inserted(data, marker, extra):
    position = data.index(marker)
    return data[:position] + extra + data[position:]


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def heic(image, **options):
    """pi-heif only reads, and pillow-heif is the same code with an encoder."""
    import pillow_heif

    stream = io.BytesIO()
    pillow_heif.from_pillow(image).save(stream, quality=95, chroma=444, enc_params={"preset": "ultrafast"}, **options)
    return stream.getvalue()


def banded_tiff(samples, colours):
    """HWC samples, of which the first `colours` (1 or 3) are the picture and the rest are unnamed bands."""
    height, width, bands = samples.shape
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (8 * samples.itemsize,) * bands, 259: 1, 262: 2 if colours == 3 else 1})
    tags.update({273: (0,), 277: bands, 278: height, 279: (samples.nbytes,), 338: (0,) * (bands - colours)})
    return b"II*\0\x08\0\0\0" + tags.tobytes(8) + samples.tobytes()


def flipped_bit(data, position):
    position %= len(data)
    return data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]


def odd_files():
    image = picture(1)
    jpeg, png, bmp = encode(image), encode(image, "PNG"), encode(image, "BMP")
    translucent = image.copy()
    translucent.putalpha(picture(2).convert("L"))
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    long_text = chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK)))
    frames = {"save_all": True, "append_images": [picture(3)]}
    return {
        "plain.jpg": jpeg,
        "grey.jpg": encode(image.convert("L")),
        "progressive.jpg": encode(image, progressive=True),
        "cmyk.jpg": encode(image.convert("CMYK")),
        "turned.jpg": encode(image, exif=exif(6)),
        "upright.jpg": encode(image, exif=exif(1)),
        "bad-exif.jpg": encode(image, exif=b"Exif\0\0not a TIFF header"),
        "bad-exif-with-dpi.jpg": encode(image, exif=b"Exif\0\0not a TIFF header", dpi=(72, 72)),
        "camera.jpg": encode(image, "MPO", **frames),
        "stray-bytes.jpg": inserted(jpeg, b"\xff\xdb", b"\0junk"),
        "padded.jpg": jpeg[:-2] + bytes(40) + jpeg[-2:],
        "junk-before-end.jpg": jpeg[:-2] + b"written by a careless camera" + jpeg[-2:],
        "jfif-9.jpg": jpeg[:11] + b"\x09" + jpeg[12:],
        "trailer.jpg": jpeg + b"a video follows",
        "no-end.jpg": jpeg[:-2],
        "plain.png": png,
        "grey.png": encode(image.convert("L"), "PNG"),
        "one-bit.png": encode(image.convert("1"), "PNG"),
        "palette.png": encode(image.quantize(16), "PNG"),
        "palette-transparent.png": encode(image.quantize(16), "PNG", transparency=3),
        "alpha.png": encode(translucent, "PNG"),
        "16-bit.png": encode(deep, "PNG"),
        "turned.png": encode(image, "PNG", exif=exif(8)),
        "bad-exif.png": inserted(png, png[33:41], chunk(b"eXIf", b"not a TIFF header")),
        "moving.png": encode(image, "PNG", **frames),
        "big-profile.png": encode(image, "PNG", icc_profile=bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK)),
        "long-text-last.png": png[:-12] + long_text + png[-12:],
        "bad-text-checksum.png": inserted(png, png[33:41], flipped_bit(chunk(b"tEXt", b"a\0b"), -1)),
        "bad-pixel-checksum.png": flipped_bit(png, -13),
        "unknown-chunk.png": inserted(png, png[33:41], chunk(b"ZZZZ", b"?")),
        "no-end.png": png[:-12],
        "plain.bmp": bmp,
        "trailer.bmp": bmp + bytes(16),
        "grey.bmp": encode(image.convert("L"), "BMP"),
        "palette.bmp": encode(image.quantize(64), "BMP"),
        "one-bit.bmp": encode(image.convert("1"), "BMP"),
        "still.gif": encode(image, "GIF"),
        "moving.gif": encode(image, "GIF", **frames),
        "plain.webp": encode(image, "WEBP"),
        "alpha.webp": encode(translucent, "WEBP", lossless=True),
        "plain.tiff": encode(image, "TIFF"),
        "16-bit.tiff": encode(deep, "TIFF"),
        "plain.ppm": encode(image, "PPM"),
    }
