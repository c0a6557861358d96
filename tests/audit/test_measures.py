"""Tiny images are measured in stacks, and must get the numbers that each would get alone."""

import numpy as np
import pytest
from audit.photos import photo
from builders import encode

from trainready._stages.audit import measures


def measured_alone(self, rows, images):
    for row, pixels in zip(rows, images, strict=True):
        self._measure(row, pixels, has_colour=pixels.ndim == 3)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_stack_of_tiny_images_is_measured_as_each_would_be_alone(mode, monkeypatch):
    sizes = [(32, 32), (28, 28), (32, 32), (5, 30), (28, 28), (2, 2), (1, 9), (64, 64)]
    images = [encode(photo(seed, (96, 96)).resize(size).convert(mode), "PNG") for seed, size in enumerate(sizes)]
    entries = [(data, None) for data in [*images, images[0][:-60]]]
    together = measures.examine(entries, 10**8)
    monkeypatch.setattr(measures._Measures, "_measure_together", measured_alone)
    alone = measures.examine(entries, 10**8)
    assert together["status"] == ("ok",) * len(sizes) + ("corrupt",)
    assert together["sharpness"][:5].min() > 0 and not together["sketch"][-1].any()
    for name in ("mean", "mean_square", "shadows", "highlights", "entropy", "sharpness", "focus", "sketch", "tint"):
        np.testing.assert_allclose(together[name], alone[name], atol=1e-12, err_msg=name)
