"""Sizes: width against height, and aspect, for each split."""

import math

from trainready._report.blocks import Block, Section, Status, Table
from trainready._report.charts import Axis, Column, Dot, Guide, Plot, doubling_axis, linear_axis, ratio_axis
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, status_of_findings
from trainready._report.wording import number, percent
from trainready._stages.audit.result import AuditResult, Distribution, SplitAudit
from trainready._text.phrases import byte_size, counted, listed

_TITLE = "Sizes"
_PLOTTED_SPLITS = 4
_NAMED_SIZES = 3
_SIZE_FINDINGS = ("tiny", "odd_size", "odd_aspect", "enlarged", "split_sizes_differ")


def sizes_section(evidence: Evidence, summary: Summary) -> Section:
    audit = evidence.audit
    if audit is None:
        return absent_section(_TITLE, evidence, "audit")
    splits = [split for split in audit.splits if split.size_sample]
    if not splits:
        return Section(_TITLE, Status("absent", "no data"), "No image can be read, so there are no sizes.")
    return Section(
        _TITLE,
        status_of_findings(finding for finding in summary.findings if finding.id in _SIZE_FINDINGS),
        _sentence(audit, splits),
        [*_plots(splits[:_PLOTTED_SPLITS], audit.image_size), _table(splits, audit.image_size)],
        "Every readable image counts, at its size once rotated upright. A plot of over 600 distinct sizes shows the "
        "extremes and a seeded sample. An image is enlarged when its shorter side is under `image_size`.",
    )


def _sentence(audit: AuditResult, splits: list[SplitAudit]) -> str:
    enlarged, total = sum(split.enlarged for split in splits), sum(split.status["ok"] for split in splits)
    first = splits[0]
    common, valid = first.common_sizes[0], first.status["ok"]
    size = f"{common.width:,} × {common.height:,} px"
    if len({(size.width, size.height) for split in splits for size in split.size_sample}) == 1:
        sizes = f"Every {'readable ' * (total < audit.images)}image is {size}."
    elif common.count >= valid / 2 or not (first.width and first.height):
        sizes = f"In {first.name}, {percent(common.count, valid)} of the images are {size}."
    else:
        median = f"{first.width.median:,.0f} px wide and {first.height.median:,.0f} px high"
        sizes = f"In {first.name}, the images have {counted(first.distinct_sizes, 'size')}; the median is {median}."
    share = "none" if not enlarged else "all" if enlarged == total else f"{enlarged:,} ({percent(enlarged, total)})"
    return f"{sizes} Training at {audit.image_size} px would enlarge {share} of the dataset's images."


def _plots(splits: list[SplitAudit], image_size: int) -> list[Block]:
    # Every split has the same axes, so that a difference between them shows.
    sizes = [size for split in splits for size in split.size_sample]
    widths, heights = [image_size, *(size.width for size in sizes)], [image_size, *(size.height for size in sizes)]
    across = doubling_axis("Width (px, log scale)", min(widths), max(widths))
    up = doubling_axis("Height (px, log scale)", min(heights), max(heights))
    plots: list[Block] = [_scatter(split, across, up, image_size) for split in splits]
    aspects = {split.name: split.aspect for split in splits if split.aspect}
    narrowest, widest = min(a.minimum for a in aspects.values()), max(a.maximum for a in aspects.values())
    if narrowest == widest:
        return plots
    ratios = ratio_axis("Width : height (log scale)", narrowest, widest)
    histograms = [_histogram(name, aspect, ratios) for name, aspect in aspects.items()]
    return [plot for pair in zip(plots, histograms, strict=True) for plot in pair]


def _scatter(split: SplitAudit, across: Axis, up: Axis, image_size: int) -> Plot:
    valid = split.status["ok"]
    dots = [
        Dot(
            size.width,
            size.height,
            2 + 10 * math.sqrt(size.count / valid),
            f"{size.width} × {size.height}: {counted(size.count, 'image')}",
        )
        for size in sorted(split.size_sample, key=lambda size: -size.count)
    ]
    return Plot(
        title=f"Width against height: {split.name}",
        alt=f"The sizes of {counted(valid, 'image')} in {split.name}: widths {_span(split.width)} px, "
        f"heights {_span(split.height)} px. Training is at {image_size} px.",
        x=across,
        y=up,
        dots=dots,
        guides=[Guide("x", image_size), Guide("y", image_size, f"training size, {image_size} px")],
        note=_commonest(split),
    )


def _commonest(split: SplitAudit) -> str:
    sizes = [f"{size.count:,} of {size.width} × {size.height}" for size in split.common_sizes[:_NAMED_SIZES]]
    if split.distinct_sizes > len(sizes):
        sizes.append(counted(split.distinct_sizes - len(sizes), "other size"))
    return f"{listed(sizes)}. A larger dot stands for more images." if len(sizes) > 1 else f"{sizes[0]}."


def _histogram(name: str, aspect: Distribution, ratios: Axis) -> Plot:
    columns = [
        Column(start, end, count, f"{start:.2f} to {end:.2f}: {counted(count, 'image')}")
        for start, end, count in zip(aspect.edges, aspect.edges[1:], aspect.counts, strict=False)
        if count
    ]
    return Plot(
        title=f"Aspect: {name}",
        alt=f"Width over height in {name}: {_span(aspect)}, with a median of {aspect.median:.2f}.",
        x=ratios,
        y=linear_axis("Images", max(aspect.counts), whole=True),
        columns=columns,
    )


def _table(splits: list[SplitAudit], image_size: int) -> Table:
    rows: list[list[str | int]] = []
    for split in splits:
        common = split.common_sizes[0]
        rows.append(
            [
                split.name,
                f"{common.width:,} × {common.height:,} ({percent(common.count, split.status['ok'])})",
                split.distinct_sizes,
                *(_span(quantity) for quantity in (split.width, split.height, split.aspect)),
                byte_size(split.bytes.median) if split.bytes else "–",
                split.enlarged,
            ]
        )
    sizes = ("Commonest size (px)", "Distinct sizes", "Width (px)", "Height (px)", "Aspect")
    return Table(
        title="Sizes by split",
        columns=["Split", *sizes, "Median file", f"Enlarged at {image_size} px"],
        rows=rows,
        note=f"The plots show the first {_PLOTTED_SPLITS} splits." if len(splits) > _PLOTTED_SPLITS else "",
        wide=True,
    )


def _span(quantity: Distribution | None) -> str:
    return " to ".join(dict.fromkeys(map(number, (quantity.minimum, quantity.maximum)))) if quantity else "–"
