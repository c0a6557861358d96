"""Pictures with fine detail, and augmented versions of them."""

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def scene(seed, side=240):
    """Colours with detail at several scales, like no other seed's."""
    chance = np.random.default_rng(seed)
    layers = [chance.integers(20, 236, (side // cell, side // cell, 3), dtype=np.uint8) for cell in (40, 12, 5)]
    layers[2][:] = layers[2][..., :1]
    layers = [np.asarray(Image.fromarray(each).resize((side, side), Image.Resampling.BICUBIC)) for each in layers]
    return Image.fromarray((1.6 * (np.mean(layers, axis=0) - 128) + 128).clip(0, 255).astype(np.uint8))


def version(image, chance):
    image = ImageOps.mirror(image) if chance.random() < 0.5 else image
    left, top, right, bottom = (chance.randrange(25) for _ in range(4))
    image = image.crop((left, top, image.width - right, image.height - bottom)).resize(image.size)
    image = image.rotate(chance.uniform(-180, 180), Image.Resampling.BILINEAR)
    return ImageEnhance.Brightness(image).enhance(chance.uniform(0.7, 1.3))
