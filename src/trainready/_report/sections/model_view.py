"""What the model sees: a real batch, after the transform."""

import math

from trainready._report.blocks import Facts, Picture, Section, Status
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section
from trainready._report.wording import channels
from trainready._stages.batching.result import LoadersResult

_TITLE = "What the model sees"


def model_view_section(evidence: Evidence, summary: Summary) -> Section:
    timed = evidence.outcomes["time_loaders"].result(LoadersResult)
    if timed is None:
        return absent_section(_TITLE, evidence, "time_loaders")
    loaders = timed.lead
    picture = loaders.picture
    if picture is None:
        return Section(_TITLE, Status("absent", "no batch"), "No loader gave a batch that can be drawn.")
    count = len(picture.labels)
    low, high = picture.value_range
    items = [
        ("Split", loaders.split),
        ("Transform", loaders.transform),
        ("Batch shape", " × ".join(map(str, picture.shape))),
        ("Type", picture.dtype),
        ("Values in this batch", f"{low:.3g} to {high:.3g}"),
    ]
    if summary.pixel_mean and summary.pixel_std:
        items.append(("Mean to normalise with (RGB)", channels(summary.pixel_mean)))
        items.append(("Standard deviation (RGB)", channels(summary.pixel_std)))
    alt = f"A grid of {count} images of a {loaders.split} batch, after {loaders.transform}."
    return Section(
        _TITLE,
        Status("pass", "ok"),
        f"{count} images of a real batch from {loaders.split}, after `{loaders.transform}`. "
        "Check that the crops keep their subjects, and that the labels fit.",
        [
            Picture(jpeg_base64=picture.jpeg_base64, alt=alt, columns=math.isqrt(count - 1) + 1, labels=picture.labels),
            Facts(title="The batch", items=items),
        ],
        "The batch comes from a loader that was timed. The mean and standard deviation are the audit's: over every "
        "pixel of the train split's source images, from 0 to 1.",
    )
