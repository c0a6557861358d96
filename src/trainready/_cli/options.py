"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainready._settings import Settings
    from trainready._sources.model import Dataset


def add_set_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="settings, such as subset=full"
    )


def add_data_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder, a file, a quoted glob or hf://datasets/OWNER/NAME")
    add_set_argument(parser)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def settings_from(arguments: Namespace) -> "Settings":
    from trainready._settings.loading import load_settings, parse_assignments

    return load_settings(parse_assignments(arguments.set))


def open_from(arguments: Namespace) -> "Dataset":
    from trainready._sources.opening import open_dataset

    return open_dataset(arguments.data, settings_from(arguments))
