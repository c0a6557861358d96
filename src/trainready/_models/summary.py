"""A model's layers, and a training step's tuning and memory, as plain values."""

from dataclasses import astuple, dataclass

from trainready._text.phrases import MIB


@dataclass(frozen=True)
class Tuning:
    """The usual ways to speed up a training step that were in use."""

    tf32: bool = False
    cudnn_benchmark: bool = False
    channels_last: bool = False
    fused_optimizer: bool = False

    @property
    def names(self) -> list[str]:
        titles = ("TF32", "cudnn.benchmark", "channels-last", "a fused optimiser")
        return [title for title, is_on in zip(titles, astuple(self), strict=True) if is_on]


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    dimensions: str
    """As they read in a table: `3 → 64, 7×7, stride 2`, `width 768, 12 heads of 64`."""
    parameters: int
    """Its own, without those of the layers inside it. A shared tensor counts where it first appears."""
    trainable: int
    output_shape: tuple[int, ...] | None = None
    """For one image, where a forward pass could be traced."""
    width: int | None = None
    """Of an attention layer."""
    heads: int | None = None


@dataclass(frozen=True)
class ModelSummary:
    name: str
    total_parameters: int
    trainable_parameters: int
    frozen_parameters: int
    weights_mb: float
    """Parameters and buffers."""
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class StepMemory:
    """The tensors of a traced training step, in MiB.

    Gradients grow while activations are freed, so the peak is less than the sum of the parts.
    """

    batch_size: int
    weights_mb: float
    gradients_mb: float
    optimizer_mb: float
    activations_mb: float
    """What the forward pass keeps for the backward pass, the batch itself included."""
    peak_mb: float
    moments: tuple[tuple[float, float], ...]
    """Fixed bytes, and bytes for each image, at each moment that is the peak for some batch size."""
    gpu_update_mb: float
    """The peak of the optimiser's update on a GPU: weights, gradients and state."""
    real_batches: tuple[int, ...] = ()
    """The batch sizes that it is extrapolated from, where the step could not be traced and was run for real."""

    def peak_mb_at(self, batch_size: int) -> float:
        return max(fixed + each * batch_size for fixed, each in self.moments) / MIB
