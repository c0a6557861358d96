"""Follows a training step on fake tensors, which have shapes and no data, and adds up what is alive."""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from trainready._models.step import TrainingStep, random_batch, tensors_in
from trainready._models.summary import StepMemory
from trainready._text.phrases import MIB

Line = tuple[float, float]


def trace_step(model: nn.Module, batch_size: int, image_size: int, optimizer: str, precision: str) -> StepMemory:
    """The memory of a step after the first, when the optimiser has its state. `model` is left as it is."""
    # Batch norm refuses a batch of one, and kernels are chosen differently for it.
    small = max(batch_size, 2)
    with FakeTensorMode(allow_non_fake_inputs=True):
        fake = _fake_copy(model)
        step = TrainingStep(fake, optimizer, precision)
        with _LiveBytes(chain(fake.parameters(), fake.buffers())) as live:
            step(*random_batch(small, image_size))
            gradients = _bytes(parameter.grad for parameter in fake.parameters() if parameter.grad is not None)
            state = _bytes(tensors_in(list(step.optimizer.state.values())))
            (kept, totals), (kept_twice, totals_twice) = (
                _follow(step, live, images, image_size) for images in (small, 2 * small)
            )
        weights = _bytes(chain(fake.parameters(), fake.buffers()))
    if len(totals) != len(totals_twice):
        totals, totals_twice = [max(totals)], [max(totals_twice)]
    moments = _upper_envelope(_line(small, *pair) for pair in zip(totals, totals_twice, strict=True))
    kept_fixed, kept_each = _line(small, kept, kept_twice)
    return StepMemory(
        batch_size=batch_size,
        weights_mb=weights / MIB,
        gradients_mb=gradients / MIB,
        optimizer_mb=state / MIB,
        activations_mb=(kept_fixed + kept_each * batch_size - weights - state) / MIB,
        peak_mb=max(fixed + each * batch_size for fixed, each in moments) / MIB,
        moments=moments,
        gpu_update_mb=(weights + gradients + state) / MIB,
    )


def trace_shapes(model: nn.Module, input_shape: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """Each module's output for one input, by name. `model` is left as it is."""
    shapes: dict[str, tuple[int, ...]] = {}

    def note(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        for tensor in tensors_in(output)[:1]:
            shapes.setdefault(name, tuple(tensor.shape[1:] if tensor.shape[:1] == (2,) else tensor.shape))

    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        fake = _fake_copy(model)
        for name, module in fake.named_modules():
            module.register_forward_hook(partial(note, name))
        dtype = next((each.dtype for each in fake.parameters() if each.is_floating_point()), torch.float32)
        fake(torch.empty(2, *input_shape, dtype=dtype))
    return shapes


class _LiveBytes(TorchDispatchMode):
    """The bytes of all live storages, noted after every operator."""

    def __init__(self, existing: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.now = 0
        self.totals: list[int] = []
        self._storages: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        for tensor in existing:
            self._add(tensor)

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if tensors := tensors_in(result):
            for tensor in tensors:
                self._add(tensor)
            self.totals.append(self.now)
        return result

    def _add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._storages:
            self._storages[id(storage)] = weakref.ref(storage, partial(self._remove, id(storage), storage.nbytes()))
            self.now += storage.nbytes()

    def _remove(self, key: int, size: int, _: object) -> None:
        del self._storages[key]
        self.now -= size


def _follow(step: TrainingStep, live: _LiveBytes, batch_size: int, image_size: int) -> tuple[int, list[int]]:
    """The bytes alive after one step's forward pass, and after each of its operators."""
    images, labels = random_batch(batch_size, image_size)
    live.totals = []
    loss = step.forward(images, labels)
    kept = live.now
    step.update(loss)
    return kept, list(live.totals)


def _fake_copy(model: nn.Module) -> nn.Module:
    """A copy on fake CPU tensors. Meta tensors would not do: autocast and fused attention pass them by."""
    replaced: dict[int, Any] = {}
    for module in model.modules():
        attributes = [value for value in vars(module).values() if isinstance(value, torch.Tensor)]
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False), attributes):
            fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
            is_parameter = isinstance(tensor, nn.Parameter)
            replaced[id(tensor)] = nn.Parameter(fake, tensor.requires_grad) if is_parameter else fake
    return copy.deepcopy(model, replaced)


def _bytes(tensors: Iterable[torch.Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _line(batch_size: int, at_batch: int, at_twice: int) -> Line:
    return 2 * at_batch - at_twice, (at_twice - at_batch) / batch_size


def _upper_envelope(lines: Iterable[Line]) -> tuple[Line, ...]:
    """Each moment's memory is a line in the batch size. Keep those that no other is above in both terms."""
    kept: list[Line] = []
    for fixed, each in sorted(set(lines), reverse=True):
        if not kept or each > kept[-1][1]:
            kept.append((fixed, each))
    sizes = [round(2 ** (power / 4)) for power in range(80)]
    return tuple(dict.fromkeys(max(kept, key=lambda line: line[0] + line[1] * size) for size in sizes))
