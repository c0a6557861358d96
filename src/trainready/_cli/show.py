"""Save one image of the source, by the id that the report and the CSV files give it.

It saves the bytes as they are stored, damaged ones too, and replaces no file.

Examples:
  trainready show results 'train-00000-of-00002.parquet#12'
  trainready show results 'data/val.parquet#7' --decoded --output cat.png
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="the folder that holds report.html")
    parser.add_argument("id", metavar="ID", help="FILE#ROW, or FILE#ROW.INDEX in a list of images")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(), help="a file or a folder (default: here, named after the id)"
    )
    parser.add_argument(
        "--decoded", action="store_true", help="save a PNG of the pixels that training sees: upright 8-bit RGB"
    )


def run(arguments: argparse.Namespace) -> int:
    from trainready._engine.run import Run
    from trainready._report.single_image import save_image

    print(save_image(Run(arguments.results), arguments.id, arguments.output.expanduser(), arguments.decoded))
    return 0
