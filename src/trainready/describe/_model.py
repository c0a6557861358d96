"""A live model's parameters and layers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainready._models.summary import ModelSummary
from trainready._text.phrases import MIB, byte_size
from trainready._text.tables import text_table

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, repr=False)
class ModelDescription(ModelSummary):
    """Parameter counts and `layers`. It prints as a table."""

    def __repr__(self) -> str:
        rows = [("Layer", "Kind", "Dimensions", "Output", "Parameters", "Trainable")]
        for layer in self.layers:
            output = "×".join(map(str, layer.output_shape or ()))
            counts = f"{layer.parameters:,}", f"{layer.trainable:,}"
            rows.append((layer.name, layer.kind, layer.dimensions, output, *counts))
        return (
            f"{self.name}: {self.total_parameters:,} parameters ({self.trainable_parameters:,} trainable, "
            f"{self.frozen_parameters:,} frozen), {byte_size(self.weights_mb * MIB)} of weights\n\n"
            + text_table(rows, right=(4, 5))
        )


def describe_model(model: "nn.Module", input_shape: Sequence[int] | None = (3, 224, 224)) -> ModelDescription:
    """Count a PyTorch model's parameters and list its layers, without changing it or using its device.

    Outputs are those for one input of `input_shape`. They are left blank for a model that can't take one.
    """
    from torch import nn

    from trainready._models.layers import summarize_model
    from trainready._models.tracing import trace_shapes

    if not isinstance(model, nn.Module):
        raise TypeError(f"describe_model takes a torch.nn.Module, not a {type(model).__name__}.")
    # A compiled or distributed wrapper would compile or communicate when called.
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return describe_model(model.module, input_shape)
    shapes = None
    if input_shape is not None:
        with suppress(Exception):
            shapes = trace_shapes(model, input_shape)
    return ModelDescription(**vars(summarize_model(model, type(model).__name__, shapes)))
