"""The table of a model's layers."""

from collections.abc import Mapping
from itertools import chain

from torch import nn

from trainready._models.summary import Layer, ModelSummary
from trainready._text.phrases import MIB

# torch and torchvision, timm, and transformers each have their own names for these.
_HEADS = ("num_heads", "num_attention_heads", "n_heads", "n_head", "nhead")
_WIDTHS = ("embed_dim", "all_head_size", "hidden_size", "d_model", "dim")


def summarize_model(model: nn.Module, name: str, shapes: Mapping[str, tuple[int, ...]] | None = None) -> ModelSummary:
    """A row for each module that has parameters of its own, attends or pools. `shapes` are outputs, by name."""
    seen: set[int] = set()
    layers = []
    for path, module in model.named_modules():
        own = [each for each in module.parameters(recurse=False) if not nn.parameter.is_lazy(each)]
        width, heads = _attention(module)
        kind = type(module).__name__
        if not (own or heads or "Pool" in kind or kind.startswith("Lazy")):
            continue
        fresh = [parameter for parameter in own if id(parameter) not in seen]
        seen.update(map(id, own))
        layers.append(
            Layer(
                name=path or kind,
                kind="Linear" if kind == "NonDynamicallyQuantizableLinear" else kind,
                dimensions=_attention_text(width, heads) if heads else _dimensions(module, own),
                parameters=sum(parameter.numel() for parameter in fresh),
                trainable=sum(parameter.numel() for parameter in fresh if parameter.requires_grad),
                output_shape=(shapes or {}).get(path),
                width=width,
                heads=heads,
            )
        )
    total, trainable = sum(layer.parameters for layer in layers), sum(layer.trainable for layer in layers)
    tensors = [each for each in chain(model.parameters(), model.buffers()) if not nn.parameter.is_lazy(each)]
    weights = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
    return ModelSummary(name, total, trainable, total - trainable, weights / MIB, tuple(layers))


def _attention(module: nn.Module) -> tuple[int | None, int | None]:
    heads = _first_number(module, _HEADS)
    # An encoder block may note its heads too; the layer that attends is the innermost.
    if heads is None or any(_first_number(inner, _HEADS) for inner in module.modules() if inner is not module):
        return None, None
    projections = (inner.in_features for inner in module.children() if isinstance(inner, nn.Linear))
    return _first_number(module, _WIDTHS) or next(projections, None), heads


def _first_number(module: nn.Module, names: tuple[str, ...]) -> int | None:
    return next((value for name in names if type(value := getattr(module, name, None)) is int), None)


def _attention_text(width: int | None, heads: int) -> str:
    text = f"{heads} head{'' if heads == 1 else 's'}"
    return f"width {width}, {text} of {width // heads}" if width else text


def _dimensions(module: nn.Module, own: list[nn.Parameter]) -> str:
    if isinstance(module, nn.Linear):
        return f"{module.in_features} → {module.out_features}"
    words = []
    if isinstance(module, nn.modules.conv._ConvNd):
        words.append(f"{module.in_channels} → {module.out_channels}")
    if kernel := getattr(module, "kernel_size", None):
        words.append(_sides((kernel, kernel) if type(kernel) is int and "2d" in type(module).__name__ else kernel))
        stride = getattr(module, "stride", 1)
        strides = set(stride) if isinstance(stride, tuple | list) else {stride}
        if strides != {1}:
            words.append(f"stride {strides.pop() if len(strides) == 1 else _sides(stride)}")
        if getattr(module, "groups", 1) != 1:
            words.append(f"{module.groups} groups")
    elif size := getattr(module, "output_size", None):
        words.append(f"to {_sides(size)}")
    return ", ".join(words or dict.fromkeys(_sides(tuple(parameter.shape)) for parameter in own))


def _sides(size: object) -> str:
    return "×".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
