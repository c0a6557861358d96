"""Follows a training step at two batch sizes and adds up the tensors that are alive, which gives its peak at any other.

It runs on fake tensors, which have shapes and no data, or for real where the shapes depend on the data.
"""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from trainready._models.spec import TrainingSpec
from trainready._models.step import SMALLEST_BATCH, TrainingStep, random_batch
from trainready._models.summary import StepMemory
from trainready._models.tasks import TaskModel, tensors_in
from trainready._text.phrases import MIB

Line = tuple[float, float]
Module = TypeVar("Module", bound=nn.Module)

# Those of CUDA's autocast that the CPU's lacks, from ATen/autocast_mode.h, and the Python functions that call them.
_FLOAT32_ON_CUDA = frozenset(
    {"layer_norm", "group_norm", "rms_norm", "softmax", "log_softmax", "softplus", "interpolate", "normalize", "norm"}
    | {"exp", "expm1", "log", "log1p", "log2", "log10", "logsumexp", "pow", "__pow__", "square", "rsqrt", "reciprocal"}
    | {"sum", "cumsum", "prod", "cumprod", "linalg_vector_norm", "cosine_similarity"}
)
_PRODUCTS = ("convolution", "convolution_backward", "mm", "addmm", "bmm")


def trace_step(
    model: TaskModel, spec: TrainingSpec, optimizer: str, precision: str, as_cuda: bool = True
) -> StepMemory:
    """On fake tensors, so that any size costs seconds. `model` is left as it is.

    With `as_cuda`, autocast keeps in float32 what it would on CUDA.
    """
    # Batch norm refuses a batch of one, and kernels are chosen differently for it.
    small = max(spec.batch_size, SMALLEST_BATCH)
    with FakeTensorMode(allow_non_fake_inputs=True):
        step = TrainingStep(_fake_copy(model), optimizer, precision)
        return _step_memory(step, spec, (small, 2 * small), as_cuda and precision != "float32", is_real=False)


def run_step(model: TaskModel, spec: TrainingSpec, optimizer: str, precision: str, as_cuda: bool = True) -> StepMemory:
    """For real, at the two smallest batches, with the most objects in every image. It changes the model's weights."""
    step, sizes = TrainingStep(model, optimizer, precision), (SMALLEST_BATCH, SMALLEST_BATCH + 1)
    return _step_memory(step, spec, sizes, as_cuda and precision != "float32", is_real=True)


def trace_shapes(model: nn.Module, input_shape: Sequence[int], **options: Any) -> dict[str, tuple[int, ...]]:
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
        fake(torch.empty(2, *input_shape, dtype=dtype), **options)
    return shapes


class CudaAutocast(TorchFunctionMode):
    """Makes the CPU's autocast compute in float32 where CUDA's does, which keeps more for the backward pass."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _FLOAT32_ON_CUDA and torch.is_autocast_enabled("cpu"):
            args = tree_map_only(torch.Tensor, _widened, args)
        return func(*args, **(kwargs or {}))


class _Followed(NamedTuple):
    """The bytes that were alive in one step."""

    after_forward: int
    by_operator: list[int]
    by_layer: list[int]
    """The most between one use of a parameter and the next."""


class _LiveBytes(TorchDispatchMode):
    """The bytes of all live storages, noted after every operator."""

    def __init__(self, model: nn.Module, is_real: bool) -> None:
        super().__init__()
        self.now, self._is_real = 0, is_real
        self.by_operator: list[int] = []
        self.by_layer = [0]
        self._storages: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._parameters = {id(parameter.untyped_storage()) for parameter in model.parameters()}
        for tensor in chain(model.parameters(), model.buffers()):
            self._add(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = tensors_in(args)
        if self._is_real and func.__name__.partition(".")[0] in _PRODUCTS and inputs[0].dtype == torch.bfloat16:
            # Most CPUs only emulate bfloat16, which is dozens of times slower. Nothing in here is counted.
            result = func(*tree_map_only(torch.Tensor, _widened, args), **(kwargs or {}))
            result = tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)
        else:
            result = func(*args, **(kwargs or {}))
        if tensors := tensors_in(result):
            for tensor in tensors:
                self._add(tensor)
            self.by_operator.append(self.now)
            if any(id(tensor.untyped_storage()) in self._parameters for tensor in inputs):
                self.by_layer.append(0)
            self.by_layer[-1] = max(self.by_layer[-1], self.now)
        return result

    def _add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._storages:
            self._storages[id(storage)] = weakref.ref(storage, partial(self._remove, id(storage), storage.nbytes()))
            self.now += storage.nbytes()

    def _remove(self, key: int, size: int, _: object) -> None:
        del self._storages[key]
        self.now -= size


def _step_memory(
    step: TrainingStep, spec: TrainingSpec, sizes: tuple[int, int], as_cuda: bool, is_real: bool
) -> StepMemory:
    """Of a step after the first, when the optimiser has its state."""
    model, autocast = step.model, CudaAutocast if as_cuda else nullcontext
    with _LiveBytes(model, is_real) as live:
        # An update with no gradient makes that state, and saves taking a step for it.
        for parameter in step.trainable:
            parameter.grad = torch.zeros_like(parameter)
        step.optimizer.step()
        first, second = (_follow(step, live, autocast, size, spec) for size in sizes)
    used = [parameter for parameter in step.trainable if parameter.grad is not None]
    weights, gradients = _bytes(chain(model.parameters(), model.buffers())), _bytes(used)
    state = _bytes(tensors_in([step.optimizer.state[parameter] for parameter in used]))
    unused_state = _bytes(tensors_in(list(step.optimizer.state.values()))) - state

    def line(small: int, large: int) -> Line:
        each = max(large - small, 0) / (sizes[1] - sizes[0])
        return small - unused_state - each * sizes[0], each

    # A model that loops over its images has more operators in a larger batch, but uses its parameters as often.
    pairs = [(first.by_operator, second.by_operator)] * (not is_real) + [(first.by_layer, second.by_layer)]
    pairs.append(([max(first.by_layer), first.after_forward], [max(second.by_layer), second.after_forward]))
    moments = _upper_envelope(map(line, *next(pair for pair in pairs if len(pair[0]) == len(pair[1]))))
    kept_fixed, kept_each = line(first.after_forward, second.after_forward)
    return StepMemory(
        batch_size=spec.batch_size,
        weights_mb=weights / MIB,
        gradients_mb=gradients / MIB,
        optimizer_mb=state / MIB,
        activations_mb=(kept_fixed + kept_each * spec.batch_size - weights - state) / MIB,
        peak_mb=max(fixed + each * spec.batch_size for fixed, each in moments) / MIB,
        moments=moments,
        gpu_update_mb=(weights + gradients + state) / MIB,
        real_batches=sizes if is_real else (),
    )


def _follow(
    step: TrainingStep, live: _LiveBytes, autocast: Callable[[], Any], batch_size: int, spec: TrainingSpec
) -> _Followed:
    batch = random_batch(step.model, batch_size, spec.image_size, spec.most_objects)
    live.by_operator, live.by_layer = [], [0]
    with autocast():
        loss = step.forward(*batch)
    after_forward = live.now
    step.update(loss)
    return _Followed(after_forward, list(live.by_operator), list(live.by_layer))


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _fake_copy(model: Module) -> Module:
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


def _upper_envelope(lines: Iterable[Line]) -> tuple[Line, ...]:
    """Each moment's memory is a line in the batch size. Keep those that no other is above in both terms."""
    kept: list[Line] = []
    for fixed, each in sorted(set(lines), reverse=True):
        if not kept or each > kept[-1][1]:
            kept.append((fixed, each))
    sizes = [round(2 ** (power / 4)) for power in range(80)]
    return tuple(dict.fromkeys(max(kept, key=lambda line: line[0] + line[1] * size) for size in sizes))
