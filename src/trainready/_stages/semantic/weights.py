"""Finds the files of the encoder that the `encoder` setting names, and downloads them. It imports no PyTorch."""

import os
import re
import sys
from pathlib import Path

from trainready._errors import SettingsError, TrainreadyError

DEFAULT_ENCODER = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"

_HUB_NAME = re.compile(r"(?:(?P<owner>\w[\w.-]*)/)?(?P<name>\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?")
_WEIGHTS = ("model.safetensors", "model-*.safetensors")
_DESCRIPTIONS = ("config.json", "preprocessor_config.json", "processor_config.json", "model.safetensors.index.json")
_ANSWER_SECONDS = 4


def is_function(encoder: str) -> bool:
    return ":" in encoder


def is_folder(encoder: str) -> bool:
    return encoder != "auto" and os.path.isdir(encoder)


def encoder_title(encoder: str) -> str:
    """The encoder as a report names it."""
    return DEFAULT_ENCODER.partition("@")[0] if encoder == "auto" else encoder


def check_encoder(encoder: str) -> None:
    """Raises SettingsError for a name that can be no encoder, without asking the Hub."""
    if is_folder(encoder) and not _is_whole(Path(encoder)):
        raise SettingsError(
            f"encoder: {encoder} lacks config.json or model.safetensors. Weights in any other form can run code, "
            "and are not read. Save the model with save_pretrained, or with timm's save_for_hf."
        )
    if not (is_function(encoder) or is_folder(encoder) or _HUB_NAME.fullmatch(encoder)):
        raise SettingsError(
            f"encoder: {encoder} is not a folder, a name like OWNER/NAME on the Hub, or module:function."
        )


def model_files(folder: Path) -> list[Path]:
    """All that loading the model in this folder reads."""
    return sorted(path for pattern in (*_DESCRIPTIONS, *_WEIGHTS) for path in folder.glob(pattern))


def local_folder(encoder: str) -> Path | None:
    """The folder on this machine that holds the whole model; None if it has yet to be downloaded."""
    if is_folder(encoder):
        return Path(encoder)
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _on_hub(encoder)
    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) and _is_whole(Path(config).parent) else None


def download(encoder: str) -> None:
    """Bring the model into the Hub's cache, unless it is here. With no network, this raises within seconds."""
    if is_function(encoder) or local_folder(encoder):
        return
    from huggingface_hub import HfApi, errors, snapshot_download

    repository, revision = _on_hub(encoder)
    try:
        # The download itself would retry for minutes.
        HfApi().model_info(repository, revision=revision, timeout=_ANSWER_SECONDS)
        print(f"Downloading the encoder {repository}, once.", file=sys.stderr, flush=True)
        # The descriptions come first, so that a folder which has the weights is whole.
        for patterns in (_DESCRIPTIONS, _WEIGHTS):
            snapshot_download(repository, revision=revision, allow_patterns=list(patterns))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        if encoder == "auto":
            raise _unreachable(repository, error) from error
        raise SettingsError(
            f"encoder: {encoder} is no folder here, and the Hub has no {repository} that you may read. Check the "
            'name, or run "hf auth login". A timm name needs its tag, as in resnet18.a1_in1k.'
        ) from error
    except Exception as error:
        raise _unreachable(repository, error) from error
    if not local_folder(encoder):
        raise SettingsError(
            f"encoder: {repository} has no config.json with weights as safetensors, the only form that is read. "
            "Name another model."
        )


def _unreachable(repository: str, error: Exception) -> TrainreadyError:
    return TrainreadyError(
        f"The encoder {repository} is not on this machine, and can't be downloaded ({type(error).__name__}). "
        "Run once where the Hub can be reached, or set `encoder` to a folder that holds a copy."
    )


def _on_hub(encoder: str) -> tuple[str, str | None]:
    """The repository and the revision. A name with no owner is one of timm's."""
    match = _HUB_NAME.fullmatch(DEFAULT_ENCODER if encoder == "auto" else encoder)
    if not match:
        raise TrainreadyError(f"encoder: the folder {encoder} is not on this machine. Put it on a shared file system.")
    return f"{match['owner'] or 'timm'}/{match['name']}", match["revision"]


def _is_whole(folder: Path) -> bool:
    shards = [path.stem for path in folder.glob(_WEIGHTS[1])]
    has_all_shards = bool(shards) and shards[0].endswith(f"-of-{len(shards):05d}")
    return (folder / "config.json").is_file() and ((folder / _WEIGHTS[0]).is_file() or has_all_shards)
