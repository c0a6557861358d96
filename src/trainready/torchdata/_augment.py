"""What is done to a batch on its device: the user's `augment`, and then normalising."""

import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from trainready._errors import SettingsError
from trainready.torchdata._batches import Batch


class DeviceTransform:
    """Takes a uint8 batch on `device`, and gives it augmented and normalised, as far as either was asked for."""

    def __init__(
        self,
        augment: Callable[..., Any] | None,
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
        device: torch.device,
    ) -> None:
        if augment is not None and (not callable(augment) or isinstance(augment, type)):
            raise SettingsError(
                f"augment is {augment!r:.60}. Give a transform, such as v2.Compose([...]), or a function."
            )
        self._augment, self._device = augment, device
        self._takes_labels = augment is not None and _takes_labels(augment)
        self._statistics = _statistics(mean, std)
        self._on_device: tuple[torch.Tensor, torch.Tensor] | None = None

    def __call__(self, images: torch.Tensor, labels: torch.Tensor, seed: Callable[[], int]) -> Batch:
        if self._augment is not None:
            # Floats from 0 to 1 are what both colour transforms and MixUp take.
            images = images.float().div_(255) if self._statistics else images
            with _seeded(seed(), self._device):
                result = self._augment(images, labels) if self._takes_labels else self._augment(images)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            images, labels = result if is_pair else (result, labels)
            if not isinstance(images, torch.Tensor):
                raise TypeError(f"augment returned a {type(result).__name__}. Return images, or (images, labels).")
        if not self._statistics:
            return images, labels
        if self._on_device is None:
            self._on_device = self._shift_and_scale(*self._statistics)
        shift, scale = self._on_device
        if images.dtype == torch.uint8:
            return images.float().sub_(shift).mul_(scale), labels
        return images.float().mul(255).sub_(shift).mul_(scale), labels

    def _shift_and_scale(self, mean: list[float], std: list[float]) -> tuple[torch.Tensor, torch.Tensor]:
        shift = 255 * torch.tensor(mean, dtype=torch.float32, device=self._device)
        scale = torch.tensor([1 / (255 * each) for each in std], dtype=torch.float32, device=self._device)
        return shift.view(-1, 1, 1), scale.view(-1, 1, 1)


def _statistics(mean: Sequence[float] | None, std: Sequence[float] | None) -> tuple[list[float], list[float]] | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None or not {len(mean), len(std)} <= {1, 3} or min(std) <= 0:
        raise SettingsError("Give both mean and std, each as three numbers on the scale of 0 to 1, with std above 0.")
    return [float(each) for each in mean], [float(each) for each in std]


def _takes_labels(augment: Callable[..., Any]) -> bool:
    """Whether it needs a second argument, or takes any number as torchvision's v2 transforms do."""
    try:
        parameters = inspect.signature(augment.forward if isinstance(augment, torch.nn.Module) else augment).parameters
    except ValueError:  # A function written in C.
        return False
    required = [each for each in parameters.values() if each.default is each.empty and each.kind < each.KEYWORD_ONLY]
    return len(required) > 1 or any(each.kind == each.VAR_POSITIONAL for each in required)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python, and afterwards put them back as they were."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        try:
            random.seed(seed)
            np.random.seed(seed)
            # `torch.manual_seed` would also seed the GPUs that are not this loader's.
            torch.default_generator.manual_seed(seed)
            if device.type != "cpu":
                state = torch.Generator(device).manual_seed(seed).get_state()
                torch.get_device_module(device).set_rng_state(state, device)
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
