"""The training step. The job takes it, and it is what is traced, measured and timed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from trainready._models.summary import Tuning
from trainready._models.tasks import TaskModel

SMALLEST_BATCH = 2
"""Batch normalisation can't train on one image."""

_NEW_WEIGHTS_RATE = 10
_LARGEST_GRADIENT = 5.0


class TrainingStep:
    """`step(images, targets)` moves a batch to the model's device, takes one step on it, and returns the loss.

    Args:
        model: From `build_model`, and on its device.
        optimizer: `adamw`, or `sgd` with momentum.
        precision: `float32`, or `bfloat16` for autocast.
        learning_rate: Of the pretrained weights. Those that are new get ten times as much.
        tuning: What to switch on for speed.
        find_unused_parameters: For DistributedDataParallel, which wraps the model where a process group is set up.
    """

    def __init__(
        self,
        model: TaskModel,
        optimizer: str = "adamw",
        precision: str = "float32",
        learning_rate: float = 1e-4,
        tuning: Tuning | None = None,
        find_unused_parameters: bool = False,
    ) -> None:
        self.model, self.device, self.tuning = model, model.mean.device, tuning or Tuning()
        self._autocast = precision == "bfloat16"
        switch_on(self.tuning)
        if self.tuning.channels_last:
            model.to(memory_format=torch.channels_last)
        self.trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.trainable:
            raise ValueError("it has no trainable parameters")
        self._wrapped: nn.Module = model
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._wrapped = DistributedDataParallel(model, find_unused_parameters=find_unused_parameters)
        fused = self.tuning.fused_optimizer or None
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.AdamW(_groups(model, learning_rate, 0.05), fused=fused)
            if optimizer == "adamw"
            else torch.optim.SGD(_groups(model, learning_rate, 1e-4), momentum=0.9, fused=fused)
        )
        self.optimizer.register_load_state_dict_post_hook(_match_layouts)

    def __call__(self, images: torch.Tensor, targets: Any) -> torch.Tensor:
        return self.update(self.forward(images, targets))

    def forward(self, images: torch.Tensor, targets: Any) -> torch.Tensor:
        # Before the forward pass, or the last step's gradients would be held beside this one's activations.
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocast):
            return self._wrapped(self._placed(images), _moved(targets, self.device))

    def update(self, loss: torch.Tensor) -> torch.Tensor:
        loss.backward()
        nn.utils.clip_grad_norm_(self.trainable, _LARGEST_GRADIENT)
        self.optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def predict(self, images: torch.Tensor) -> Any:
        """On this process alone. Call `model.eval()` first.

        It is always in float32, as a checkpoint is used: bfloat16 would round a box's corners by up to 2 px of 640.
        """
        return self.model.predict(self._placed(images))

    def _placed(self, images: torch.Tensor) -> torch.Tensor:
        images = _moved(images, self.device)
        return images.contiguous(memory_format=torch.channels_last) if self.tuning.channels_last else images


def _groups(model: TaskModel, rate: float, decay: float) -> list[dict[str, Any]]:
    """Biases and the gains of norms are not decayed."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.network.named_parameters():
        if parameter.requires_grad:
            own = rate * (_NEW_WEIGHTS_RATE if name in model.new_weights else 1), decay * (parameter.dim() > 1)
            groups.setdefault(own, []).append(parameter)
    return [{"params": members, "lr": own[0], "weight_decay": own[1]} for own, members in groups.items()]


def _match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """A state saved with channels-last may be loaded without it, and the CPU's fused kernels ignore strides."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if parameter.dim() == 4 and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter).copy_(value)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        # On MPS, a copy that does not block could read a batch whose memory is already in use again.
        return value.to(device, non_blocking=device.type == "cuda")
    if isinstance(value, Mapping):
        return {key: _moved(item, device) for key, item in value.items()}
    return [_moved(item, device) for item in value]


def usual_tuning(model: nn.Module, device_type: str) -> Tuning:
    """What people switch on to train this model on this kind of device."""
    if device_type != "cuda":
        return Tuning()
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


def tuned_step(model: TaskModel, optimizer: str, precision: str, image_size: int, tuning: Tuning) -> TrainingStep:
    """A step to measure, after a first one on noise. Channels-last is left out if the model refuses it."""
    step = TrainingStep(model, optimizer, precision, tuning=tuning)
    try:
        step(*random_batch(model, SMALLEST_BATCH, image_size))
    except RuntimeError as error:
        # A model that calls view() on a feature map needs the plain layout.
        if not tuning.channels_last or "view size is not compatible" not in str(error):
            raise
        model.to(memory_format=torch.contiguous_format)
        return tuned_step(model, optimizer, precision, image_size, replace(tuning, channels_last=False))
    return step


def random_batch(model: TaskModel, batch_size: int, image_size: int, objects: int = 1) -> tuple[torch.Tensor, Any]:
    """Noise as uint8 on the model's device, with targets for its task. A detector's have so many objects each."""
    images = torch.randint(256, (batch_size, 3, image_size, image_size), dtype=torch.uint8, device=model.mean.device)
    return images, model.random_targets(images, objects)
