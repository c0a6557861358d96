"""Pictures with a photo's mix of large shapes and fine detail, and the ways in which copies are altered."""

import numpy as np
from builders import encode
from PIL import Image, ImageDraw, ImageEnhance, ImageOps


def photo(seed, size=(160, 120)):
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8)) for cells in (3, 6, 12, 24, 64))
    total = sum(np.asarray(layer.resize(size, Image.Resampling.BICUBIC), np.float32) - 128 for layer in layers)
    return Image.fromarray((total * 0.35 + 120).clip(0, 255).astype(np.uint8))


def photos(count, start=0, size=(160, 120)):
    return [encode(photo(seed, size), quality=90) for seed in range(start, start + count)]


def card(text, size=(160, 120), background="white", ink="black"):
    image = Image.new("RGB", size, background)
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), text, ink, anchor="mm", font_size=size[0] // 10)
    return image


def cropped(image, left, top, right, bottom):
    return image.crop((left * image.width, top * image.height, right * image.width, bottom * image.height))


def recoloured(image):
    """In the opposite hues, and with lighter shadows."""
    luma, *chroma = image.convert("YCbCr").split()
    return Image.merge("YCbCr", [luma.point(lambda v: 255 * (v / 255) ** 0.8), *map(ImageOps.invert, chroma)])


ALTERATIONS = {
    "recompressed": lambda image: encode(image, quality=40),
    "half size": lambda image: encode(image.reduce(2)),
    "squashed": lambda image: encode(image.resize((100, 100))),
    "brighter": lambda image: encode(ImageEnhance.Brightness(image).enhance(1.2)),
    "grey": lambda image: encode(image.convert("L")),
    "mirrored": lambda image: encode(ImageOps.mirror(image)),
    "centre crop": lambda image: encode(cropped(image, 0.05, 0.05, 0.95, 0.95)),
    "deep centre crop": lambda image: encode(cropped(image, 0.1, 0.1, 0.9, 0.9)),
    "slight crop": lambda image: encode(cropped(image, 0.025, 0.025, 0.975, 0.975)),
    "corner crop": lambda image: encode(cropped(image, 0.1, 0, 1, 0.9)),
    "rotated left": lambda image: encode(image.rotate(90, expand=True)),
    "rotated right and mirrored": lambda image: encode(ImageOps.mirror(image.rotate(-90, expand=True))),
    "rotated upside down": lambda image: encode(image.rotate(180)),
    "tilted crop": lambda image: encode(cropped(image.rotate(4, Image.Resampling.BICUBIC), 0.06, 0.06, 0.94, 0.94)),
    "recoloured, uneven crop": lambda image: encode(recoloured(cropped(image, 0.02, 0.1, 0.9, 0.95))),
    "mirrored corner crop": lambda image: encode(ImageOps.mirror(cropped(image, 0, 0.1, 0.9, 1))),
}
