import pickle

import numpy as np
import pytest
import torch
from builders import encode, picture, write_shard
from PIL import Image
from pixels.odd_files import exif, odd_files

from trainready import DataError
from trainready._pixels import jpeg
from trainready.torchdata import ImageLoader


def photo(size, **options):
    grain = np.random.default_rng(0).normal(0, 6, (size[1], size[0], 1))
    pixels = (np.asarray(picture(5, size)) + grain).clip(0, 255).astype(np.uint8)
    return encode(Image.fromarray(pixels), quality=90, **options)


def first_epoch(loader):
    loader.set_epoch(0)
    return torch.cat([images for images, _ in loader])


def errors(path, **options):
    exact, fast = (first_epoch(ImageLoader(path, fast_decode=each, **options)) for each in (False, True))
    return (exact.float() - fast).abs().mean((1, 2, 3))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    images = [photo((403, 301), exif=exif(orientation)) for orientation in range(1, 9)]
    images += [photo(size) for size in [(150, 97), (97, 150), (900, 700), (1000, 90)]]
    images += [photo((403, 301), subsampling=each, progressive=True) for each in (0, 2)]
    images += [photo((403, 301), subsampling=1, restart_marker_blocks=5), encode(picture(1, (300, 200)).convert("L"))]
    return write_shard(tmp_path_factory.mktemp("photos") / "train.parquet", images * 2)


@pytest.mark.parametrize("size", [24, 64, 224])
@pytest.mark.parametrize("random_crop", [False, True])
def test_every_image_is_close_to_the_exact_pixels(photos, size, random_crop):
    found = errors(photos, image_size=size, random_crop=random_crop, flip=True)
    # The worst is 4:2:2 at an eighth, which leaves this very colourful picture one colour for two pixels.
    assert found.min() > 0 and found.mean() < 1.5 and found.max() < 4


@pytest.mark.parametrize("size", [24, 64, 224])
def test_later_reads_decode_fewer_rows_and_give_the_same_pixels(photos, size, monkeypatch):
    def counting(*arguments):
        pixels = decode_reduced(*arguments)
        decoded.append(pixels.size)
        return pixels

    decode_reduced, decoded = jpeg.decode_reduced, []
    monkeypatch.setattr(jpeg, "decode_reduced", counting)
    loader = ImageLoader(photos, image_size=size, random_crop=True, fast_decode=True)
    assert torch.equal(first_epoch(loader), first_epoch(pickle.loads(pickle.dumps(loader))))
    assert sum(decoded[32:]) < 0.95 * sum(decoded[:32])


def test_other_formats_and_irregular_jpegs_get_the_exact_pixels(tmp_path):
    names = ["cmyk.jpg", "no-end.jpg", "stray-bytes.jpg", "alpha.png", "plain.webp"]
    images = [*map(odd_files().get, names), photo((3, 200))]
    assert errors(write_shard(tmp_path / "train.parquet", images), image_size=16, random_crop=True).max() == 0


@pytest.mark.parametrize("filler", [bytes(400), b"", b"\x55" * 400])
def test_a_jpeg_damaged_below_its_crop_is_refused_even_after_it_was_read_whole(tmp_path, filler):
    (file := tmp_path / "cat" / "tall.jpg").parent.mkdir()
    file.write_bytes(valid := photo((200, 800)))
    loader = ImageLoader(tmp_path, image_size=32, fast_decode=True)
    list(loader)
    file.write_bytes(valid[:-3000] + filler + valid[-2600:])
    for each in (loader, ImageLoader(tmp_path, image_size=32, fast_decode=True)):
        with pytest.raises(DataError, match=r"tall\.jpg"):
            list(each)


def test_the_limit_on_pixels_still_holds(photos):
    with pytest.raises(DataError, match="max_image_pixels"):
        list(ImageLoader(photos, fast_decode=True, max_image_pixels=1000))


def test_real_photos_are_close_to_the_exact_pixels(shared):
    assert errors(shared / "data/grocery", split="validation", image_size=96, random_crop=True).mean() < 3
