"""Loads an encoder, from a folder of transformers' or timm's or from a user's function, and runs it on images."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from trainready._errors import TrainreadyError
from trainready._system.device import choose_device
from trainready._system.user_code import load_function

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL_SIDE = 224
_DINOV2_SIDE = 112
_CPU_BATCH_PIXELS = 16 * 112**2
_GPU_BATCH_PIXELS = 64 * 224**2


@dataclass
class Encoder:
    """Call it on uint8 images of shape (n, side, side, 3) for float16 vectors of length 1."""

    name: str
    model: torch.nn.Module
    forward: Callable[[torch.Tensor], Any]
    side: int
    mean: Sequence[float] = _IMAGENET[0]
    std: Sequence[float] = _IMAGENET[1]
    is_users: bool = False
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    dtype: torch.dtype = torch.float32

    @property
    def batch_size(self) -> int:
        return max(1, (_CPU_BATCH_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS) // self.side**2)

    def place(self, device: str) -> None:
        """Move it to the device that this setting means, in the fastest precision there."""
        self.device = choose_device(device)
        # A user's code may build float32 tensors of its own.
        self.dtype = torch.float32 if self.is_users else fastest_dtype(self.device)
        self.model.eval().to(self.device, self.dtype)

    def digest_of_weights(self) -> str:
        digest = xxhash.xxh3_64()
        for tensor in self.model.state_dict().values():
            if isinstance(tensor, torch.Tensor):
                digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        mean, std = (255 * torch.tensor(values, device=self.device).view(-1, 1, 1) for values in (self.mean, self.std))
        batch = (torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) - mean) / std
        output = self.forward((batch.contiguous() if self.is_users else batch).to(self.dtype))
        if not isinstance(output, torch.Tensor) or output.ndim not in (2, 4) or len(output) != len(images):
            gave = f"shape {tuple(output.shape)}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
            raise TrainreadyError(
                f"encoder: {self.name} gave {gave} for {len(images)} images. It must give a tensor with a row for each."
            )
        vectors = output.float() if output.ndim == 2 else output.float().mean((2, 3))
        if not vectors.isfinite().all():
            raise TrainreadyError(f"encoder: {self.name} gave NaN or infinity. Check its weights, or name another.")
        return torch.nn.functional.normalize(vectors).half().cpu().numpy()


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def from_function(reference: str, side: int | None) -> Encoder:
    model = load_function(reference, "encoder")()
    if not isinstance(model, torch.nn.Module):
        raise TrainreadyError(
            f"encoder: {reference} returned a {type(model).__name__}. It must return a torch.nn.Module that turns a "
            "batch of images into a batch of vectors."
        )
    return Encoder(reference, model, model, side or _USUAL_SIDE, is_users=True)


def from_folder(name: str, folder: Path, side: int | None) -> Encoder:
    """`side` is None for the model's own. Only safetensors are read, and no code from the folder is run."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return (_from_timm if "pretrained_cfg" in config else _from_transformers)(name, folder, side)
    except (TrainreadyError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise TrainreadyError(
            f"encoder: {name} can't be loaded from {folder} ({type(error).__name__}: {cause}). Name a whole image "
            "model that transformers or timm knows, and that needs no code of its own."
        ) from error


def _from_timm(name: str, folder: Path, side: int | None) -> Encoder:
    import timm

    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    recipe = model.pretrained_cfg
    if side and recipe.get("fixed_input_size"):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, img_size=side)
    return Encoder(name, model, model, side or recipe["input_size"][-1], recipe["mean"], recipe["std"])


def _from_transformers(name: str, folder: Path, side: int | None) -> Encoder:
    from transformers import AutoModel

    loaded, report = AutoModel.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, local_files_only=True, output_loading_info=True
    )
    model = getattr(loaded, "vision_model", loaded)
    if model.main_input_name != "pixel_values":
        raise TrainreadyError(f"encoder: {name} is a {model.config.model_type} model, which takes no images.")
    # Missing weights are filled in at random. A classifier's checkpoint often has no pooler, which can be done without.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if "pooler" not in key and "mask_token" not in key]:
        raise TrainreadyError(f"encoder: the weights of {name} lack {needed[0]}. Download or save the model again.")
    recipe = _processor_settings(folder)
    if model.config.model_type == "dinov2":
        side = side or _DINOV2_SIDE
        _resize_positions(model, side)
    side = side or getattr(model.config, "image_size", None) or _USUAL_SIDE
    if masks_at_random := model.config.model_type == "vit_mae":
        model.config.mask_ratio = 0.0

    def forward(batch: torch.Tensor) -> torch.Tensor:
        options = {}
        if masks_at_random:
            # It shuffles the patches by this noise even when it masks none, and their order changes the rounding.
            patches = (side // model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=batch.device).expand(len(batch), -1)
        output = model(pixel_values=batch, **options)
        pooled = None if any("pooler" in key for key in missing) else output.get("pooler_output")
        hidden = output.last_hidden_state
        return pooled if pooled is not None else hidden[:, 0] if hidden.ndim == 3 else hidden

    mean, std = recipe.get("image_mean", _IMAGENET[0]), recipe.get("image_std", _IMAGENET[1])
    return Encoder(name, model, forward, side, mean, std)


def _processor_settings(folder: Path) -> dict[str, Any]:
    """transformers 5 saves them inside processor_config.json, and reads that first."""
    paths = folder / "processor_config.json", folder / "preprocessor_config.json"
    whole, of_images = (json.loads(path.read_bytes()) if path.is_file() else {} for path in paths)  # type: ignore[var-annotated]
    return whole.get("image_processor") or of_images


def _resize_positions(model: Any, side: int) -> None:
    """Fit DINOv2's grid of position embeddings to a small input.

    transformers would sample the grid without antialiasing, which at 112 px gets half as many images again wrong.
    """
    stored = model.embeddings.position_embeddings.data.float()
    before, after = round((stored.shape[1] - 1) ** 0.5), side // model.config.patch_size
    grid = stored[:, 1:].unflatten(1, (before, before)).permute(0, 3, 1, 2)
    grid = torch.nn.functional.interpolate(grid, (after, after), mode="bicubic", antialias=True)
    model.embeddings.position_embeddings.data = torch.cat([stored[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
