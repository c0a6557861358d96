"""Lists the public interface, a name to a line: interface.py [tensorflow]

documented.txt holds those that a release's manual gave. One may go only with an upgrade step in CHANGELOG.md.
"""

import argparse
import importlib
import inspect
import re
import sys
from pathlib import Path

DOCUMENTED = set(Path(__file__).with_name("documented.txt").read_text().splitlines())
CHANGELOG = Path(__file__).resolve().parents[2] / "CHANGELOG.md"
MODULES = ["", ".torchdata", ".batching", ".memory", ".samples", ".progress", ".describe"]


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}: {each.name}{position}"


def python_interface(modules):
    for module in (importlib.import_module(f"trainready{suffix}") for suffix in modules):
        for name in module.__all__:
            value, title = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield from parameters(title, value)
                continue
            yield title
            if inspect.isclass(value):
                yield from class_interface(title, value)


def class_interface(title, kind):
    if issubclass(kind, Exception):
        yield from (f"{title} is a {base.__name__}" for base in kind.__mro__[1:-3])
    for owner in (base for base in kind.__mro__ if base.__module__.startswith("trainready")):
        for name in vars(owner):
            if name == "__init__" or not name.startswith(("_", "on_")):
                member = getattr(kind, name)
                yield from parameters(f"{title}.{name}", member) if inspect.isroutine(member) else [f"{title}.{name}"]


def workflow_interface():
    from trainready._cli.main import _parser
    from trainready._engine.stage import TARGETS
    from trainready._flags import FLAGS
    from trainready._report.schema import Summary
    from trainready._settings import Settings
    from trainready._settings.audit import Thresholds
    from trainready._stages.audit.tables import IMAGES_SCHEMA, PAIRS_SCHEMA

    [commands] = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        yield from (f"command {name} {word}" for each in parser._actions for word in each.option_strings or [each.dest])
    yield from (f"target {name}" for name in TARGETS)
    yield from (f"setting {name}" for name in Settings.model_fields)
    yield from (f"setting thresholds.{name}" for name in Thresholds.model_fields)
    yield from (f"flag {name}" for name in FLAGS)
    yield from (f"summary.json {name}" for name in Summary.model_fields)
    for table, schema in (("images", IMAGES_SCHEMA), ("pairs", PAIRS_SCHEMA)):
        yield from (f"audit/{table}.parquet {field.name}" for field in schema)


def interface(tensorflow):
    return [*python_interface([".tfdata"])] if tensorflow else [*python_interface(MODULES), *workflow_interface()]


def broken_promises(tensorflow):
    promised = {line for line in DOCUMENTED if line.startswith("trainready.tfdata") == tensorflow}
    assert promised
    removals = "".join(re.findall(r"^### Removed\n(.*?)(?=^#|\Z)", CHANGELOG.read_text(), re.MULTILINE | re.DOTALL))
    gone = promised - set(interface(tensorflow))
    return sorted(line for line in gone if f"`{re.split('[ .]', line.partition(' at ')[0])[-1]}`" not in removals)


if __name__ == "__main__":
    print(*interface("tensorflow" in sys.argv), sep="\n")
