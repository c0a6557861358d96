"""TIFFs of any layout, which Pillow can't write."""

import struct

import numpy as np

_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}


def page(samples, colours=1, extra=0, planar=False, tags=None):
    """HW or HWC samples, of which the first `colours` are the picture. `extra` is 2 for alpha."""
    samples = np.atleast_3d(samples)
    height, width, bands = samples.shape
    strips = [band.tobytes() for band in np.moveaxis(samples, 2, 0)] if planar else [samples.tobytes()]
    own = {256: [width], 257: [height], 258: [8 * samples.itemsize] * bands, 259: [1], 262: [1 + (colours == 3)]}
    own |= {277: [bands], 278: [height], 284: [1 + planar], 339: [_SAMPLE_FORMATS[samples.dtype.kind]] * bands}
    own |= {338: [extra] + [0] * (bands - colours - 1)} if bands > colours else {}
    return own | {tag: [value] for tag, value in (tags or {}).items()}, strips


def tiff(*pages):
    data, link = bytearray(b"II*\0\0\0\0\0"), 4
    for tags, strips in pages:
        starts = []
        for strip in strips:
            starts.append(len(data))
            data += strip
        entries = []
        for tag, values in sorted({**tags, 273: starts, 279: [len(strip) for strip in strips]}.items()):
            entries.append(struct.pack("<HHII", tag, 4, len(values), values[0] if len(values) == 1 else len(data)))
            data += struct.pack(f"<{len(values)}I", *values)
        struct.pack_into("<I", data, link, len(data))
        data += struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
        link = len(data) - 4
    return bytes(data)
