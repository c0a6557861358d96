"""What we predict of the stock decoders, against the decoders themselves."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from pixels.odd_files import odd_files

from trainready._pixels.decode import decode, decode_rgb, read_header
from trainready._pixels.stock import stock_behaviour

FILES = odd_files()
PNGSUITE = Path(__file__).resolve().parents[3] / "shared/data/pngsuite"
TENSORFLOW = """
import pathlib, sys
import numpy, tensorflow as tf
for file in list(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        numpy.save(f"{file}.npy", tf.io.decode_image(file.read_bytes(), channels=3).numpy())
    except tf.errors.OpError:
        pass
"""

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def decoded_by_tensorflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    for name, data in (FILES | {file.name: file.read_bytes() for file in PNGSUITE.rglob("*.png")}).items():
        (folder / name).write_bytes(data)
    subprocess.run([sys.executable, "-c", TENSORFLOW, folder], check=True, capture_output=True)
    return {file.stem: np.load(file) for file in folder.glob("*.npy")}


def predicted(data):
    header = read_header(data)
    return stock_behaviour(data, header, decode(data, header).irregular)


def decoded_by_pillow(data):
    try:
        image = Image.open(io.BytesIO(data))
        pixels = np.asarray(image.convert("RGB"))
        ImageOps.exif_transpose(image)
    except Exception:
        return None
    return pixels


def check(name, data, by_tensorflow):
    behaviour, ours, by_pillow = predicted(data), decode_rgb(data).astype(int), decoded_by_pillow(data)
    assert behaviour.stops_pillow == (by_pillow is None), name
    assert behaviour.stops_tensorflow == (by_tensorflow is None or by_tensorflow.ndim != 3), name
    if not behaviour.needs_repair:
        assert np.array_equal(by_pillow, ours), name
        assert np.abs(by_tensorflow - ours).mean() <= (2 if name.endswith(".jpg") else 0), name


@pytest.mark.parametrize("name", FILES)
def test_bytes_are_kept_only_where_both_decoders_give_our_pixels(name, decoded_by_tensorflow):
    check(name, FILES[name], decoded_by_tensorflow.get(name))


def test_the_same_holds_for_pngsuite(shared, decoded_by_tensorflow):
    for file in PNGSUITE.rglob("*.png"):
        check(file.name, file.read_bytes(), decoded_by_tensorflow.get(file.name))


@pytest.mark.parametrize(
    "name",
    [
        *("plain.jpg", "grey.jpg", "progressive.jpg", "upright.jpg", "camera.jpg", "stray-bytes.jpg", "padded.jpg"),
        *("jfif-9.jpg", "trailer.jpg", "plain.png", "grey.png", "one-bit.png", "palette.png", "plain.bmp"),
    ],
)
def test_an_image_that_both_decoders_read_right_keeps_its_bytes(name):
    assert not predicted(FILES[name]).needs_repair
