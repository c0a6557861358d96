"""Checks the `model` setting by reading source files, as importing torchvision takes seconds."""

import ast
import difflib
import re
from importlib.util import find_spec
from pathlib import Path

from trainready._errors import SettingsError
from trainready._system.user_code import source_of

_REGISTERED = re.compile(r"^@register_model\(\)\n(?:[@ )].*\n)*def (\w+)", re.MULTILINE)


def check_model(model: str) -> None:
    """Raise SettingsError if `model` certainly names nothing. What can't be known without importing it passes."""
    if ":" in model:
        _check_function(model)
        return
    names = torchvision_names()
    if names and model.lower() not in names:
        raise unknown_model(model, names)


def unknown_model(model: str, names: list[str]) -> SettingsError:
    nearest = difflib.get_close_matches(model.lower(), names, n=1)
    guess = f" Did you mean {nearest[0]}?" if nearest else ""
    return SettingsError(
        f"model is {model!r}, which is not one of torchvision's classifiers.{guess} "
        "Give a name such as resnet50 or vit_b_16, or module:function for your own."
    )


def torchvision_names() -> list[str]:
    """The classifiers of the installed torchvision; none where its source can't be read."""
    spec = find_spec("torchvision")
    if spec is None or spec.origin is None:
        return []
    files = (Path(spec.origin).parent / "models").glob("*.py")
    return sorted(name for file in files for name in _REGISTERED.findall(file.read_text(encoding="utf-8")))


def _check_function(model: str) -> None:
    source = source_of(model, "model")
    if source is None:
        return
    try:
        tree = ast.parse(source.read_bytes(), source)
    except SyntaxError as error:
        raise SettingsError(f"model is {model!r}, but line {error.lineno} of {source} is not valid Python.") from None
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    bound = {getattr(node, field, None) for node in ast.walk(tree) for field in ("name", "asname", "id")}
    function = model.rpartition(":")[2].partition(".")[0]
    if not bound & {function, "*", "__getattr__", "globals"} and source.name != "__init__.py":
        nearest = difflib.get_close_matches(function, defined, n=1)
        way_out = f"Did you mean {nearest[0]}?" if nearest else "Name a function that returns a torch.nn.Module."
        raise SettingsError(f"model is {model!r}, but {source} has no {function}. {way_out}")
