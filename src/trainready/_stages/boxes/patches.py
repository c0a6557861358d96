"""The `patches` stage: a grid of features for each valid image of one part. It reads no annotation."""

import json
import math
import shutil
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._stages.boxes.grids import GridCache
from trainready._stages.boxes.result import PatchesResult
from trainready._stages.semantic import weights
from trainready._stages.semantic.embed import Images, Model, PartImages
from trainready._text.phrases import byte_size, counted

if TYPE_CHECKING:
    from trainready._stages.semantic.encoder import Encoder

_DINOV2_SIDE = 392
_PICTURE_SIDE = 196
_LEAST_GRID = 7
_MOST_GRID = 32


def run(job: Job) -> PatchesResult:
    images, model = PartImages(job), grid_model(job)
    cache, measured = measure(job, images, model)
    cache.write_pointers(job.output(".npy"), images.inverse, images.is_valid)
    job.relied_on += cache.files()
    return PatchesResult(measured=measured, identity=model.identity, has_patches=not len(cache.absent))


def grid_model(job: Job) -> Model:
    return Model(job, input_side(job.settings.encoder, job.settings.encoder_size))


def measure(job: Job, images: Images, model: Model) -> tuple[GridCache, int]:
    """The images' grids, and how many were not in the cache. They stay absent if the encoder gives none."""
    cache = GridCache(model.cache_folder("patches"), images.distinct)
    if not job.is_forced:
        cache.read()
    due = cache.absent
    for number, (places, squares) in enumerate(images.batches(due, model.encoder) if len(due) else ()):
        if (grids := patch_grids(model.encoder, squares)) is None:
            break
        if number == 0:
            _require_space(job, len(due), grids[0].nbytes)
        cache.add(places, grids)
    return cache, len(due)


def input_side(encoder: str, encoder_size: int | None) -> int | None:
    """DINOv2 takes any size, and is given one that shows small objects. Any other keeps that of its embeddings."""
    folder = None if weights.is_function(encoder) else weights.local_folder(encoder)
    config = json.loads((folder / "config.json").read_bytes()) if folder else {}
    is_dinov2 = config.get("model_type") == "dinov2" or "dinov2" in config.get("architecture", "")
    return max(_DINOV2_SIDE, encoder_size or 0) if is_dinov2 else encoder_size


def patch_grids(encoder: "Encoder", squares: np.ndarray) -> np.ndarray | None:
    """A record for each image; None if the encoder gives no grid."""
    import torch

    with torch.inference_mode():
        features = _last_layer(encoder, squares)
        if not isinstance(features, torch.Tensor) or features.ndim not in (3, 4):
            return None
        if features.ndim == 3:
            # Class and register tokens come first.
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        elif features.shape[2] != features.shape[3]:
            features = features.permute(0, 3, 1, 2)
        if features.shape[2] < _LEAST_GRID:
            return None
        features = features.float()
        if features.shape[2] > _MOST_GRID:
            features = torch.nn.functional.interpolate(features, (_MOST_GRID, _MOST_GRID), mode="bilinear")
        if not features.isfinite().all():
            raise TrainreadyError(f"encoder: {encoder.name} gave NaN or infinity. Check its weights, or name another.")
        # Only a vector's direction is kept.
        scaled = features * 127 / features.abs().amax(1, keepdim=True).clamp(min=1e-12)
        return as_records(scaled.round().to(torch.int8).permute(0, 2, 3, 1).cpu().numpy(), squares)


def as_records(patches: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """A small object's edges lie between the patches, so a small picture is kept beside those."""
    size = _PICTURE_SIDE, _PICTURE_SIDE
    records = np.empty(len(patches), [("patches", "i1", patches.shape[1:]), ("pixels", "u1", (3, *size))])
    records["patches"] = patches
    records["pixels"] = [np.moveaxis(np.asarray(Image.fromarray(each).resize(size)), 2, 0) for each in squares]
    return records


def _last_layer(encoder: "Encoder", squares: np.ndarray) -> Any:
    import torch

    device, model = encoder.device, encoder.model
    mean, std = (255 * torch.tensor(values, device=device).view(-1, 1, 1) for values in (encoder.mean, encoder.std))
    batch = ((torch.from_numpy(squares).to(device).permute(0, 3, 1, 2) - mean) / std).to(encoder.dtype)
    if callable(forward_features := getattr(model, "forward_features", None)):
        return forward_features(batch)
    # The encoder's `forward` pools what the model gives.
    outputs: list[Any] = []
    with model.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        encoder.forward(batch.contiguous() if encoder.is_users else batch)
    return getattr(outputs[-1], "last_hidden_state", outputs[-1])


def _require_space(job: Job, images: int, bytes_each: int) -> None:
    if (need := images * bytes_each) > (free := shutil.disk_usage(job.scratch).free):
        raise TrainreadyError(
            f"The patch features of {counted(images, 'more image')} need {byte_size(need)} of disk, and "
            f"{byte_size(free)} is free. Put results on a larger disk, or judge the boxes by `predictions`."
        )
