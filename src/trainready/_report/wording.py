"""Figures and users' text as the report's formats show them."""

import math
import re
from itertools import takewhile
from typing import Any

from trainready._report.schema import Summary
from trainready._text.phrases import counted, listed

DEMO_NOTICE = (
    "This is the synthetic demo, with faults planted on purpose. "
    "For your own images, use `trainready run PATH`, or give Snakemake `--config data=PATH`."
)

TRANSFORM_TITLES = {"random_crop": "random crops with a flip", "center_crop": "centre crops"}

CODE_SPAN = re.compile(r"(?<!\w)`([^`\n]+)`(?!\w)")
"""A backtick inside a word, as in men`s, is an apostrophe."""


def clipped(text: str, limit: int = 200) -> str:
    """Cut in the middle, as names often differ only at their ends."""
    return text if len(text) <= limit else f"{text[: limit * 2 // 3]} … {text[-(limit // 3) :]}"


def dataset_name(summary: Summary) -> str:
    """What people call the data: `owner/name` on the Hub, and otherwise its folder or file."""
    inputs = summary.provenance.inputs
    if inputs is None or summary.synthetic:
        return "Synthetic demo"
    if inputs.source.startswith("hf://"):
        name = inputs.source.removeprefix("hf://").removeprefix("datasets/").partition("@")[0]
    else:
        steps = list(takewhile(lambda step: "*" not in step, inputs.source.split("/")))
        name = "/".join(steps[-2:]) if steps[-1] == "data" else steps[-1]
    return f"{name} ({inputs.subset})" if inputs.subset not in (None, "default") else name or inputs.source


def converted_folders(summary: Summary) -> str:
    return listed(f"`{name}/`" for name in summary.converted)


def request(size_mb: int) -> str:
    """Memory to ask for, which is never rounded down."""
    return f"{size_mb:,} MiB" if size_mb < 1024 else f"{math.ceil(10 * size_mb / 1024) / 10:,.1f} GiB"


def percent(part: float, whole: float = 1) -> str:
    """Never `0%` of something, nor `100%` of less than all."""
    value = 100 * part / whole if whole else 0
    if 0 < value < 0.1 or 99.9 < value < 100:
        return "<0.1%" if value < 1 else ">99.9%"
    return f"{value:.1f}%" if 0 < value < 10 or 99 < value < 100 else f"{value:.0f}%"


def number(value: float | None) -> str:
    """Whole from 100 up, and otherwise to three significant digits."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def channels(values: list[float]) -> str:
    return ", ".join(f"{value:.3f}" for value in values)


def recommended_line(recommended: dict[str, Any]) -> str:
    from trainready._stages.batching.result import Recommended

    plain = Recommended.model_validate(recommended)
    lead = plain.augmented or plain
    cores = f"{counted(lead.cpus_per_task, 'core')} for each GPU and " if lead.cpus_per_task else ""
    shared = f", with {request(lead.shm_mb)} of /dev/shm" if lead.shm_mb else ""
    line = f"{lead.title}{' (extrapolated)' * lead.extrapolated}; ask for {cores}{request(lead.host_memory_mb)} of RAM"
    return f"{line}{shared}."
