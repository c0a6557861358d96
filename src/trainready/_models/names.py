"""Says what the `model` setting names. It reads the libraries' source files, as importing one takes seconds."""

import ast
import difflib
import re
import shlex
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from trainready._errors import SettingsError
from trainready._models.spec import Task
from trainready._system.user_code import TIMM_SOURCES, source_of

_REGISTERED = re.compile(r"^@register_model(?:\(\))?\n(?:[@ )].*\n)*def (\w+)", re.MULTILINE)
_RENAMED = re.compile(r"^register_model_deprecations\(.*?^}\)", re.MULTILINE | re.DOTALL)
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
_FOLDERS: dict[Task, str] = {"classification": "", "detection": "detection", "segmentation": "segmentation"}


def check_model(model: str | None) -> None:
    """Raise SettingsError if `model` certainly names nothing. What can't be known without importing it passes."""
    if model and library_of(model) == "own":
        _check_function(model)
    elif model and model.lower().startswith(("maskrcnn_", "keypointrcnn_")):
        raise SettingsError(
            f"model is {model!r}, but the job trains boxes, and no outlines or keypoints. Name fasterrcnn_resnet50_fpn."
        )


def check_task(model: str, task: Task) -> None:
    """Raise SettingsError if one of torchvision's or timm's models is made for another task."""
    library, own = library_of(model), "classification"
    if library == "torchvision":
        own = next(each for each, folder in _FOLDERS.items() if model.lower() in registered_names(library, folder))
    if library in ("torchvision", "timm") and own != task:
        raise SettingsError(
            f"{model} is a model for {own}, and the task is {task}. Leave `model` unset or name one for {task}; or, if "
            f"the data allows {own} too, set `task` to that."
        )


def library_of(model: str) -> Literal["own", "torchvision", "timm", "transformers"]:
    """Which library builds `model`. A name that torchvision and timm share is torchvision's."""
    if model.startswith(TIMM_SOURCES):
        return "timm"
    if local_config(model) is not None:
        return "transformers"
    if ":" in model:
        return "own"
    of_torchvision = [name for folder in _FOLDERS.values() for name in registered_names("torchvision", folder)]
    if model.lower() in of_torchvision:
        return "torchvision"
    if timm_name(model).partition(".")[0] in registered_names("timm"):
        return "timm"
    if _HUB_NAME.fullmatch(model) and not Path(model).exists():
        return "transformers"
    # An install for the audit alone has neither library, and builds no model.
    if not (of_torchvision and registered_names("timm")):
        return "timm"
    nearest = difflib.get_close_matches(model.lower(), of_torchvision + registered_names("timm"), n=1)
    guess = f" Did you mean {nearest[0]}?" if nearest else ""
    raise SettingsError(
        f"model is {model!r}, which is no model of torchvision or timm, and no folder with a config.json.{guess} "
        "Give a name such as resnet50, convnext_nano or google/vit-base-patch16-224, or module:function for your own."
    )


def timm_name(model: str) -> str:
    """Without the owner that the Hub shows, since timm knows its own models with no network."""
    return re.sub(r"^(hf[-_]hub:)?timm/", "", model)


@cache
def registered_names(library: str, folder: str = "") -> list[str]:
    """The classifiers of the installed torchvision or timm, or the models in a folder below theirs."""
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        return []
    texts = [file.read_text(encoding="utf-8") for file in (Path(spec.origin).parent / "models" / folder).glob("*.py")]
    older = [name for text in texts for block in _RENAMED.findall(text) for name in re.findall(r"'(\w+)':", block)]
    return sorted({*older, *(name for text in texts for name in _REGISTERED.findall(text))})


def download_config(model: str | None) -> None:
    """Fetch what building the model needs, for jobs on nodes that have no network."""
    if model and library_of(model) == "transformers":
        config_folder(model)


def local_config(model: str | None) -> str | None:
    """For a key: the config.json of a model that is a folder."""
    if model is None:
        return None
    path = Path(model.removeprefix("local-dir:"), "config.json").expanduser()
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def config_folder(model: str) -> Path:
    """The folder of a transformers model's config.json. For a name on the Hub, that one file is downloaded, once."""
    if local_config(model) is not None:
        return Path(model).expanduser().absolute()
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, "config.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, "config.json")).parent
    except Exception as error:
        raise ConfigUnavailable(
            f"model is {model!r}, whose config.json can't be downloaded ({type(error).__name__}). Check the "
            f"name. If this machine has no network, run `hf download {shlex.quote(model)} config.json` on one that "
            "shares its home."
        ) from error


class ConfigUnavailable(SettingsError):
    """It may be there on the next try."""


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
