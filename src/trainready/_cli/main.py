"""Audit, repair, convert and benchmark an image dataset before you spend GPU hours on it.

Examples:
  trainready run                          the whole workflow, on a built-in demo
  trainready run ~/data/birds             the same on your data
  trainready inspect ~/data/birds         what the files hold, in a second or two
  trainready COMMAND --help               a command's options and examples
"""

import argparse
import os
import sys
from collections.abc import Sequence

from trainready import TrainreadyError, __version__
from trainready._cli import diff, estimate, inspect, memory, run, show, sizes, verify
from trainready._cli.printing import print_choices
from trainready._findings import Stop
from trainready._text.phrases import error_text

_COMMANDS = (run, inspect, sizes, memory, estimate, verify, show, diff)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    own = words.index("--") if "--" in words and words[0] == "run" else len(words)
    arguments = _parser().parse_args(words[:own], argparse.Namespace(passed_on=words[own + 1 :]))
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except Stop as stop:
        print_choices(stop.findings, arguments, sys.stderr)
        return 1
    except TrainreadyError as error:
        print(error_text(str(error)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="trainready", description=__doc__, formatter_class=formatter)
    parser.add_argument("--version", action="version", version=f"trainready {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        text = module.__doc__ or ""
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=text.splitlines()[0], description=text, formatter_class=formatter)
        module.configure(command)
        command.set_defaults(run=module.run, command=name)
    return parser
