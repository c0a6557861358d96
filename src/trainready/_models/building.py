"""Builds the model that the `model` setting names, with random weights."""

import inspect
from typing import Any

from torch import nn

from trainready._errors import SettingsError
from trainready._models.names import unknown_model
from trainready._system.user_code import load_function

CLASSES_WITHOUT_LABELS = 1000


def class_count(setting: int | None, classes: int) -> int:
    """The width of the model's head: `num_classes` if it is set, else the dataset's."""
    return setting or classes or CLASSES_WITHOUT_LABELS


def build_model(name: str, num_classes: int, image_size: int) -> nn.Module:
    """The model in training mode, on PyTorch's default device. A user's function is given the arguments it names."""
    if ":" in name:
        function = load_function(name, "model")
        accepted = inspect.signature(function).parameters
        offered = {"num_classes": num_classes, "image_size": image_size}
        model = function(**{key: value for key, value in offered.items() if key in accepted})
        if not isinstance(model, nn.Module):
            raise SettingsError(f"model is {name!r}, which returned a {type(model).__name__}, not a torch.nn.Module.")
        return model.train()

    from torchvision import models

    # Classifiers only: torchvision's detectors and segmenters download a backbone.
    known, name = models.list_models(models), name.lower()
    if name not in known:
        raise unknown_model(name, known)
    options: dict[str, Any] = {"num_classes": num_classes}
    if name.startswith("vit_"):
        options["image_size"] = image_size
    elif name.startswith("maxvit_"):
        options["input_size"] = (image_size, image_size)
    elif name in ("googlenet", "inception_v3"):
        options["init_weights"] = False
    return models.get_model(name, weights=None, **options).train()
