"""The training step that is traced, measured and timed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from trainready._models.summary import Tuning

SMALLEST_BATCH = 2
"""Batch normalisation can't train on one image."""


def usual_tuning(model: nn.Module, device_type: str) -> Tuning:
    """What people switch on to train this model on this kind of device."""
    if device_type != "cuda":
        return Tuning()
    if any(map(nn.parameter.is_lazy, model.parameters())):
        return Tuning(tf32=True, cudnn_benchmark=True)
    has_convolutions = any(isinstance(module, nn.Conv2d) for module in model.modules())
    # Channels-last is for tensors of four dimensions, and Module.to refuses it for one of five.
    is_planar = has_convolutions and all(each.dim() != 5 for each in (*model.parameters(), *model.buffers()))
    # The fused kernels take only real floating-point weights.
    can_fuse = all(parameter.is_floating_point() for parameter in model.parameters())
    return Tuning(tf32=True, cudnn_benchmark=has_convolutions, channels_last=is_planar, fused_optimizer=can_fuse)


def switch_on(tuning: Tuning) -> None:
    """Set the switches that hold for the whole process."""
    if tuning.tf32:
        torch.set_float32_matmul_precision("high")
    if tuning.cudnn_benchmark:
        torch.backends.cudnn.benchmark = True


def tuned_step(
    model: nn.Module, optimizer: str, precision: str, device: torch.device, image_size: int, tuning: Tuning
) -> "TrainingStep":
    """The step of a model that is on `device`, after a first one. Channels-last is left out if the model refuses it."""
    switch_on(tuning)
    step = TrainingStep(model, optimizer, precision, device, tuning)
    try:
        step(*random_batch(SMALLEST_BATCH, image_size, device))
    except RuntimeError as error:
        # A model that calls view() on a feature map needs the plain layout.
        if not tuning.channels_last or "view size is not compatible" not in str(error):
            raise
        model.to(memory_format=torch.contiguous_format)
        return tuned_step(model, optimizer, precision, device, image_size, replace(tuning, channels_last=False))
    return step


class TrainingStep:
    """`step(images, labels)` runs forward, backward and the update. The model must already be on `device`."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: str = "adamw",
        precision: str = "float32",
        device: torch.device | str = "cpu",
        tuning: Tuning | None = None,
    ) -> None:
        self.model = model
        self.tuning = tuning or Tuning()
        self.outputs = 0
        """The tensors of the latest forward pass that had a loss."""
        self._device_type = torch.device(device).type
        self._autocast = precision == "bfloat16"
        if self.tuning.channels_last:
            model.to(memory_format=torch.channels_last)
        self.trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.trainable:
            raise ValueError("it has no trainable parameters")
        fused = self.tuning.fused_optimizer or None
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.AdamW(self.trainable, fused=fused)
            if optimizer == "adamw"
            else torch.optim.SGD(self.trainable, lr=1e-3, momentum=0.9, fused=fused)
        )

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.update(self.forward(images, labels))

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        if self.tuning.channels_last:
            images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(self._device_type, torch.bfloat16, enabled=self._autocast):
            losses = [_loss(output, labels) for output in tensors_in(self.model(images)) if output.requires_grad]
        if not losses:
            raise ValueError("it returns no tensor that depends on its trainable parameters")
        self.outputs = len(losses)
        return sum(losses[1:], losses[0])

    def update(self, loss: torch.Tensor) -> torch.Tensor:
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def random_batch(batch_size: int, image_size: int, device: torch.device | str = "cpu") -> tuple[torch.Tensor, ...]:
    """Float32 images, and labels that any classifier can take."""
    images = torch.rand(batch_size, 3, image_size, image_size, device=device)
    return images, torch.zeros(batch_size, dtype=torch.int64, device=device)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in a module's output, be it one, a tuple with auxiliary heads or a dictionary."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def _loss(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if output.dim() != 2 or output.shape[0] != labels.shape[0]:
        return output.float().mean()
    # Only the cost of the step matters, so a missing label or a narrower head than the dataset's must not stop it.
    return nn.functional.cross_entropy(output, labels.remainder(output.shape[1]))
