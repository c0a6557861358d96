"""Counts and distributions for each split."""

import numpy as np

from trainready._flags import STATUSES
from trainready._stages.audit.images import Images
from trainready._stages.audit.result import Distribution, SizeCount, SplitAudit

_BINS = 30
_COMMON_SIZES = 10
_SAMPLED_SIZES = 600


def audit_splits(images: Images, flags: dict[str, np.ndarray], image_size: int) -> list[SplitAudit]:
    """The figures of each split, train first. `flags` says which images have each flag."""
    width, height, has_class = images["width"], images["height"], images["has_class"]
    quantities = {"width": width, "height": height, "aspect": width / np.maximum(height, 1), "bytes": images["bytes"]}
    edges = {name: _edges(values[images["valid"]]) for name, values in quantities.items()}
    audits = []
    for name, rows in images.splits.items():
        valid = rows.start + np.flatnonzero(images["valid"][rows])
        spread = {quantity: _distribution(values[valid], edges[quantity]) for quantity, values in quantities.items()}
        sizes, counts = np.unique(width[valid] << 32 | height[valid], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")
        pixels = int((width[valid] * height[valid]).sum())
        mean, deviation = _pixel_statistics(pixels, images.pixel_sums[name])
        labels = images["label"][valid[has_class[valid]]]
        audits.append(
            SplitAudit(
                name=name,
                images=rows.stop - rows.start,
                status={status: int((images["status"][rows] == code).sum()) for code, status in enumerate(STATUSES)},
                flags={flag: count for flag in flags if (count := int(flags[flag][rows].sum()))},
                class_counts=np.bincount(labels, minlength=len(images.classes)).tolist(),
                formats=images.counts("format", valid),
                modes=images.counts("mode", valid),
                width=spread["width"],
                height=spread["height"],
                aspect=spread["aspect"],
                bytes=spread["bytes"],
                distinct_sizes=len(sizes),
                common_sizes=_size_counts(sizes, counts, commonest[:_COMMON_SIZES]),
                size_sample=_size_counts(sizes, counts, _sampled(sizes, commonest)),
                pixels=pixels,
                enlarged=int((np.minimum(width[valid], height[valid]) < image_size).sum()),
                pixel_mean=mean,
                pixel_std=deviation,
            )
        )
    return audits


def _pixel_statistics(pixels: int, sums: np.ndarray) -> tuple[list[float], list[float]] | tuple[None, None]:
    if not pixels:
        return None, None
    mean, mean_square = sums / pixels
    return mean.round(6).tolist(), np.sqrt(np.maximum(mean_square - mean**2, 0)).round(6).tolist()


def _edges(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.empty(0)
    low, high = float(values.min()), float(values.max())
    return np.geomspace(low, high, _BINS + 1) if high > 1.001 * low else np.array([low / 1.05, high * 1.05])


def _distribution(values: np.ndarray, edges: np.ndarray) -> Distribution | None:
    if not len(values):
        return None
    minimum, p5, median, p95, maximum = np.percentile(values, [0, 5, 50, 95, 100]).tolist()
    return Distribution(
        minimum=minimum,
        p5=p5,
        median=median,
        p95=p95,
        maximum=maximum,
        mean=float(values.mean()),
        edges=edges.tolist(),
        counts=np.histogram(values, edges)[0].tolist(),
    )


def _sampled(sizes: np.ndarray, commonest: np.ndarray) -> np.ndarray:
    if len(sizes) <= _SAMPLED_SIZES:
        return commonest
    width, height = sizes >> 32, sizes & 0xFFFFFFFF
    extremes = [pick(values) for values in (width, height, width / height) for pick in (np.argmin, np.argmax)]
    drawn = np.random.default_rng(0).permutation(len(sizes))[:_SAMPLED_SIZES]
    return np.array(list(dict.fromkeys([*extremes, *commonest[:100], *drawn]))[:_SAMPLED_SIZES])


def _size_counts(sizes: np.ndarray, counts: np.ndarray, chosen: np.ndarray) -> list[SizeCount]:
    return [
        SizeCount(width=size >> 32, height=size & 0xFFFFFFFF, count=count)
        for size, count in zip(sizes[chosen].tolist(), counts[chosen].tolist(), strict=True)
    ]
