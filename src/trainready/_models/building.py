"""Builds the model that the `model` setting names, with random weights, by running the code that the report gives."""

import inspect
from typing import Any

import torch
from torch import nn

from trainready._errors import SettingsError
from trainready._models.names import config_folder, library_of, local_config, timm_name
from trainready._models.summary import ModelCode
from trainready._system.user_code import import_lines, load_function

CLASSES_WITHOUT_LABELS = 1000


def class_count(setting: int | None, classes: int) -> int:
    """The width of the model's head: `num_classes` if it is set, else the dataset's."""
    return setting or classes or CLASSES_WITHOUT_LABELS


def build_model(name: str, num_classes: int, image_size: int) -> nn.Module:
    """The model in training mode, on PyTorch's default device."""
    # Given a name, transformers asks the Hub even for what it has, and a compute node waits long for no answer.
    place = str(config_folder(name)) if library_of(name) == "transformers" else name
    code = model_code(place, num_classes, image_size)
    names: dict[str, Any] = {}
    exec("\n".join(code.imports), names)
    model = eval(code.expression, names)
    if not isinstance(model, nn.Module):
        raise SettingsError(f"model is {name!r}, which returned a {type(model).__name__}, not a torch.nn.Module.")
    return model.train()


def model_code(name: str, num_classes: int, image_size: int) -> ModelCode:
    """Python that builds the model. A user's function is given the arguments that it names."""
    library = library_of(name)
    if library == "own":
        accepted = inspect.signature(load_function(name, "model")).parameters
        offered = {"num_classes": num_classes, "image_size": image_size}
        imports, function = import_lines(name, "model")
        return ModelCode(imports, _call(function, **{key: offered[key] for key in offered if key in accepted}))
    if library == "transformers":
        name = str(config_folder(name)) if local_config(name) is not None else name
        config = _call("AutoConfig.from_pretrained", name, num_labels=num_classes, image_size=image_size)
        imports = ("from transformers import AutoConfig, AutoModelForImageClassification",)
        return ModelCode(imports, f"AutoModelForImageClassification.from_config(\n    {config}\n)")
    options: dict[str, Any] = {"num_classes": num_classes}
    if library == "timm":
        options |= {"img_size": image_size} if _timm_takes_size(timm_name(name), image_size) else {}
        return ModelCode(("import timm",), _call("timm.create_model", timm_name(name), **options))
    name = name.lower()
    if name.startswith("vit_"):
        options["image_size"] = image_size
    elif name.startswith("maxvit_"):
        options["input_size"] = (image_size, image_size)
    elif name in ("googlenet", "inception_v3"):
        options["init_weights"] = False
    return ModelCode(("from torchvision.models import get_model",), _call("get_model", name, **options))


def _timm_takes_size(name: str, image_size: int) -> bool:
    import timm

    try:
        with torch.device("meta"):
            timm.create_model(name, img_size=image_size)
    except Exception as error:
        return not (isinstance(error, TypeError) and "img_size" in str(error))
    return True


def _call(function: str, *arguments: object, **options: object) -> str:
    return f"{function}({', '.join([*map(repr, arguments), *(f'{key}={value!r}' for key, value in options.items())])})"
