import json
import subprocess
import sys

import pytest
from builders import encode, picture
from pixels.odd_files import exif, heic

# Decodes each file with more and more room, in a process of its own, since a limit would hold for pytest too.
UNDER_LIMITS = """
import ctypes, json, pathlib, resource, sys
import cv2, psutil
from trainready._pixels.decode import UnreadableImage, as_rgb, decode, decode_bytes, read_header

ctypes.CDLL(None).mallopt(-3, 2**17)  # M_MMAP_THRESHOLD: or freed memory would stay in the heap, outside the limit.
ctypes.CDLL(None).mallopt(-8, 1)  # M_ARENA_MAX: the same for a decoder's threads.
ends = {}
for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    data = file.read_bytes()
    header = read_header(data)
    as_rgb(decode(data, header).pixels)
    pixels = header.width * header.height
    for room in [*(int(each * pixels) for each in (0.5, 1.5, 3.5, 4.5, 6.5, 9.5)), decode_bytes(header)]:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room, -1))
        try:
            end = "irregular" if decode(data, read_header(data)).irregular else "ok"
        except (MemoryError, UnreadableImage) as error:
            end = "no memory" if isinstance(error, MemoryError) else str(error)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        ends.setdefault(file.name, []).append(end)
print(json.dumps(ends))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_valid_image_is_never_corrupt_for_lack_of_memory_and_fits_its_estimate(tmp_path):
    image = picture(1, (1200, 900))
    files = {
        "turned.jpg": encode(image, exif=exif(6)),
        "progressive.jpg": encode(image, progressive=True),
        "plain.png": encode(image, "PNG", compress_level=0),
        "alpha.png": encode(image.convert("RGBA"), "PNG", compress_level=0),
        "plain.gif": encode(image.convert("P"), "GIF"),
        "plain.webp": encode(image, "WEBP", method=0),
        "one-strip.tiff": encode(image, "TIFF", compression="packbits", strip_size=2**30),
        "plain.heic": heic(image),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    done = subprocess.run([sys.executable, "-c", UNDER_LIMITS, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, ends in json.loads(done.stdout).items():
        assert (ends[0], set(ends), ends[-1]) == ("no memory", {"no memory", "ok"}, "ok"), name
