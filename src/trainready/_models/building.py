"""Builds the model that the `model` setting names, for a task."""

import inspect
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from trainready._errors import SettingsError, TrainreadyError
from trainready._models.names import check_task, config_folder, library_of, local_config, timm_name
from trainready._models.spec import Task
from trainready._models.tasks import IMAGENET, UNCHANGED, Classifier, Detector, QueryDetector, Segmenter, TaskModel
from trainready._system.user_code import load_function

Weights = Literal["pretrained", "random", "placeholder"]

# torchvision's own weights. From the Hub, the default model shares the encoder's cache and mirror.
_ON_THE_HUB = {"resnet18": "timm/resnet18.tv_in1k"}
# Their weights were trained with an epsilon of 0 in the norms, which no checkpoint records.
_WITHOUT_EPSILON = ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn")
_AUTO_CLASSES = {
    "classification": "AutoModelForImageClassification",
    "detection": "AutoModelForObjectDetection",
    "segmentation": "AutoModelForSemanticSegmentation",
}
# Random weights behind frozen norms of 1 double the activations' variance in each block, until the boxes overflow.
_PLACEHOLDER_GAIN = 0.7


class _Built(NamedTuple):
    network: nn.Module
    statistics: Sequence[Sequence[float]] = IMAGENET
    new_weights: Sequence[str] = ()


def build_model(name: str, task: Task, classes: int, image_size: int, weights: Weights = "pretrained") -> TaskModel:
    """The model in training mode, on PyTorch's default device.

    Args:
        name: As the `model` setting.
        task: `classification`, `detection` or `segmentation`.
        classes: Of the images, the objects or the pixels. A detector's background is not among them.
        image_size: The side of the square that it will be given.
        weights: `pretrained` downloads them, or raises. `random` is for training from nothing. `placeholder` is for
            measuring: random, with the layers frozen that are frozen in fine-tuning.
    """
    check_task(name, task)
    builders = {"own": _own, "timm": _timm, "torchvision": _torchvision, "transformers": _transformers}
    library = library_of(name)
    try:
        built = builders[library](name, task, classes, image_size, weights)
    except TrainreadyError:
        raise
    except Exception as error:
        if weights != "pretrained" or library == "own":
            raise
        cause = str(error).strip().partition("\n")[0][:300]
        raise TrainreadyError(
            f"The pretrained weights of {name} can't be downloaded ({type(error).__name__}: {cause}). "
            "If this machine has no network, run `train.py --download` on one that shares its home folder. "
            "`--from-scratch` does without them."
        ) from error
    kind: type[TaskModel] = {"classification": Classifier, "segmentation": Segmenter}.get(task, Detector)
    if task == "detection" and hasattr(built.network, "main_input_name"):
        kind = QueryDetector
    # torchvision's detectors normalise for themselves.
    model = kind(built.network, classes, UNCHANGED if kind is Detector else built.statistics)
    model.new_weights = list(built.new_weights)
    return model.train()


def _own(name: str, task: Task, classes: int, image_size: int, weights: Weights) -> _Built:
    function = load_function(name, "model")
    offered = {"num_classes": classes + (task == "detection"), "image_size": image_size}
    offered["pretrained"] = weights == "pretrained"
    network = function(**{key: offered[key] for key in offered.keys() & inspect.signature(function).parameters})
    if not isinstance(network, nn.Module):
        raise SettingsError(f"model is {name!r}, which returned a {type(network).__name__}, not a torch.nn.Module.")
    recipe = getattr(network, "pretrained_cfg", {})
    if task != "detection" and any(map(nn.parameter.is_lazy, network.parameters())):
        network(torch.zeros(2, 3, image_size, image_size))
    return _Built(network, (recipe.get("mean", IMAGENET[0]), recipe.get("std", IMAGENET[1])))


def _timm(name: str, task: Task, classes: int, image_size: int, weights: Weights) -> _Built:
    import timm

    options: dict[str, Any] = {"pretrained": weights == "pretrained", "num_classes": classes}
    try:
        network: Any = timm.create_model(timm_name(name), img_size=image_size, **options)
    except TypeError as error:
        if "img_size" not in str(error):
            raise
        network = timm.create_model(timm_name(name), **options)
    recipe = network.pretrained_cfg
    heads = recipe.get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    new = [key for key in network.state_dict() if key.startswith(prefixes) and options["pretrained"]]
    return _Built(network, (recipe["mean"], recipe["std"]), new)


def _transformers(name: str, task: Task, classes: int, image_size: int, weights: Weights) -> _Built:
    import transformers

    auto = getattr(transformers, _AUTO_CLASSES[task])
    # Given a name, transformers asks the Hub even for what it has, and a compute node waits long for no answer.
    config = transformers.AutoConfig.from_pretrained(config_folder(name), trust_remote_code=False)
    # It would otherwise keep the type that the weights were published in, and AdamW gives NaN in float16.
    config.num_labels, config.dtype = classes, torch.float32
    if weights != "pretrained":
        return _Built(auto.from_config(config))
    is_local = local_config(name) is not None
    place = config_folder(name) if is_local else name
    network, report = auto.from_pretrained(
        place, config=config, ignore_mismatched_sizes=True, use_safetensors=True, output_loading_info=True
    )
    new = sorted({*report["missing_keys"], *(each[0] for each in report["mismatched_keys"])})
    if is_local and not any(config_folder(name).glob("*processor_config.json")):
        return _Built(network, IMAGENET, new)
    processor = transformers.AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
    normalizes = getattr(processor, "do_normalize", False)
    return _Built(network, (processor.image_mean, processor.image_std) if normalizes else UNCHANGED, new)


def _torchvision(name: str, task: Task, classes: int, image_size: int, weights: Weights) -> _Built:
    from torchvision.models import get_model, get_model_weights

    name = name.lower()
    options: dict[str, Any] = {"num_classes": classes + (task == "detection")}
    if task != "classification":
        options["weights_backbone"] = None
    elif name.startswith("vit_"):
        options["image_size"] = image_size
    elif name.startswith("maxvit_"):
        options["input_size"] = (image_size, image_size)
    elif name in ("googlenet", "inception_v3"):
        options |= {"init_weights": False, "transform_input": True}
    network: Any = get_model(name, **options)
    if task == "detection":
        # It would enlarge every image to 800 px.
        network.transform.min_size, network.transform.max_size = (image_size,), image_size
        if weights != "random" and hasattr(network.backbone, "body"):
            _freeze_for_small_batches(network.backbone.body, name in _WITHOUT_EPSILON)
    if weights != "pretrained":
        return _Built(network)
    preset = get_model_weights(name)["DEFAULT"].transforms()
    statistics = (preset.mean, preset.std) if hasattr(preset, "mean") else IMAGENET
    return _Built(network, statistics, _load_torchvision_weights(network, name))


def _freeze_for_small_batches(backbone: Any, without_epsilon: bool) -> None:
    """As torchvision fine-tunes a detector. It does so only where it also downloads the weights."""
    from torchvision.ops import FrozenBatchNorm2d

    for path, module in list(backbone.named_modules()):
        if isinstance(module, nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(module.num_features, 0.0 if without_epsilon else module.eps)
            frozen.weight.fill_(_PLACEHOLDER_GAIN)
            backbone.set_submodule(path, frozen)
    for path, parameter in backbone.named_parameters():
        parameter.requires_grad_(not path.startswith(("conv1.", "layer1.")))


def _load_torchvision_weights(network: Any, name: str) -> list[str]:
    """Returns the names of the tensors that the weights lack, or have in another shape."""
    from torchvision.models import get_model
    from torchvision.models.vision_transformer import interpolate_embeddings

    if name in _ON_THE_HUB:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from safetensors.torch import load_file

        place = _ON_THE_HUB[name], "model.safetensors"
        state = load_file(path if isinstance(path := try_to_load_from_cache(*place), str) else hf_hub_download(*place))
    else:
        # Its builders rename the tensors of old checkpoints.
        state = get_model(name, weights="DEFAULT").state_dict()
    if name.startswith("vit_"):
        state = interpolate_embeddings(network.image_size, network.patch_size, state)
    own = network.state_dict()
    fitting = {key: tensor for key, tensor in state.items() if key in own and own[key].shape == tensor.shape}
    own.update(fitting)
    network.load_state_dict(own)
    return [key for key in own if key not in fitting and not key.endswith("num_batches_tracked")]
