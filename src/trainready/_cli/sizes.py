"""Show image sizes and formats, from the headers of a sample of each split.

Examples:
  trainready sizes ~/data/birds
  trainready sizes ~/data/birds --samples 5000
"""

import statistics
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trainready._cli.options import add_data_arguments, positive, settings_from
from trainready._cli.printing import print_findings, print_table
from trainready._models.spec import DEFAULTS
from trainready._text.phrases import byte_size, counted

if TYPE_CHECKING:
    from trainready._settings import Settings
    from trainready._sources.model import Dataset

_SIZES_SHOWN = 8


def configure(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument(
        "--samples", type=positive, default=500, metavar="N", help="rows to read of each split (default: 500)"
    )


def run(arguments: Namespace) -> int:
    from trainready._sources.opening import open_dataset

    settings = settings_from(arguments)
    dataset = open_dataset(arguments.data, settings)
    print("These figures come from the headers of a sample. To decode every image: trainready run DATA --target audit")
    for split in dataset.splits:
        _describe_split(dataset, split, arguments.samples, settings)
    print_findings(dataset.notes)
    return 0


def _describe_split(dataset: "Dataset", split: str, count: int, settings: "Settings") -> None:
    from trainready._pixels.decode import UnreadableImage, read_header
    from trainready._sources.reader import stream_sample

    headers, sizes = [], []
    unreadable: Counter[str] = Counter()
    for sample in stream_sample(dataset, split, count, settings.seed):
        if sample.data is None:
            unreadable[str(sample.status)] += 1
            continue
        try:
            headers.append(read_header(sample.data))
            sizes.append(len(sample.data))
        except UnreadableImage as error:
            unreadable[error.status] += 1
    facts = [("unreadable", _shares(unreadable))] if unreadable else []
    if headers:
        side = settings.image_size or DEFAULTS["classification"].image_size
        smaller = sum(min(header.width, header.height) < side for header in headers)
        facts[:0] = [
            ("sizes", _shares(Counter(f"{header.width}×{header.height}" for header in headers))),
            ("width", _range([header.width for header in headers])),
            ("height", _range([header.height for header in headers])),
            (
                "bytes",
                f"{byte_size(min(sizes))} to {byte_size(max(sizes))}, median {byte_size(statistics.median(sizes))}",
            ),
            ("formats", _shares(Counter(f"{header.format} {header.mode}" for header in headers))),
            (f"under {side} px", f"{smaller:,} ({smaller / len(headers):.0%}) would be enlarged"),
        ]
    rows = dataset.files.of_split(split).rows
    print_table(f"{split}: a sample of {min(count, rows):,} of {counted(rows, 'row')}", ("", ""), facts)


def _range(values: Sequence[int]) -> str:
    return f"{min(values):,} to {max(values):,} px, median {statistics.median(values):,.0f}"


def _shares(counts: Counter[str]) -> str:
    shown = [f"{name} ({count:,})" for name, count in counts.most_common(_SIZES_SHOWN)]
    return ", ".join(shown + [f"and {len(counts) - len(shown):,} more"] * (len(counts) > len(shown)))
