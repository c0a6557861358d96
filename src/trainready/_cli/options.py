"""Arguments that several commands share."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainready._settings import Settings
    from trainready._sources.model import Dataset


class _OneOrSeveral(Action):
    """Stores one word as text, several as a list, and none as None."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, values[0] if len(values) == 1 else values or None)


def add_set_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="settings, such as subset=full"
    )


def add_data_arguments(parser: ArgumentParser, nargs: str = "+") -> None:
    text = "a folder, a file, a quoted glob or hf://datasets/OWNER/NAME; several are joined by class name"
    parser.add_argument("data", nargs=nargs, action=_OneOrSeveral, metavar="DATA", help=text)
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
