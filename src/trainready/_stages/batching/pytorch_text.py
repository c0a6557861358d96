"""A whole PyTorch job with the recommended loader, as text to paste. `torch_loaders` builds the same for timing."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainready._engine.job import Job
from trainready._flags import UNLISTED
from trainready._models.summary import ModelCode, Tuning
from trainready._settings.source import SourceSettings
from trainready._sources.labels import read_labels
from trainready._stages.batching.result import LoadersResult, ModelResult, OwnTransform
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._stages.memory.result import LoaderSetting

_MOST_POSITIONS_IN_TEXT = 20

_PLACEMENT = """\
# One process for each GPU, started by torchrun or srun. Plain python starts one.
rank = int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))
world_size = int(os.environ.get("WORLD_SIZE", os.environ.get("SLURM_STEP_NUM_TASKS", 1)))
device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
if device.type == "cuda":
    local_rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
    device = torch.device("cuda", local_rank % torch.cuda.device_count())"""

_VALIDATION = """\
# Every image counts once. Ranks may differ in their number of batches, so this uses the unwrapped model.
model.eval()
for name, buffer in model.named_buffers():
    if world_size > 1 and "running_" in name:
        dist.broadcast(buffer, 0)
counts = torch.zeros(2, dtype=torch.int64, device=device)
with torch.no_grad():
    for batch in validation:
        inputs, targets = prepare(*batch)
        counts += torch.stack([(forward(model, inputs).argmax(1) == targets).sum(), (targets >= 0).sum()])
if world_size > 1:
    dist.all_reduce(counts)
if rank == 0:
    print(f"Epoch {epoch + 1}: {counts[0].item()} of {counts[1].item()} validation images right", flush=True)"""


@dataclass(frozen=True)
class SplitToLoad:
    name: str
    images: int
    options: Sequence[str] = ()
    """Further keyword arguments, as Python."""


@dataclass(frozen=True)
class Training:
    """What the text loads and trains, and how. Every value from the user goes through `repr`."""

    data: str | list[str]
    train: SplitToLoad
    validation: SplitToLoad | None
    image_size: int
    transform: str
    cache: Path
    model: ModelCode | None
    """None if it could not be built."""
    seed: int = 0
    own_transform: OwnTransform | None = None
    has_labels: bool = True
    has_unused_parameters: bool = False
    gpu_tuning: Tuning = field(default_factory=Tuning)
    optimizer: str = "adamw"
    precision: str = "float32"
    epochs: int = 1
    gpus: int = 1


def training_for(job: Job, timed: LoadersResult, model: ModelResult, gpus: int) -> Training:
    """It loads results/clean or, with no parquet, the rows of the source that stay in their split."""
    selected, settings, is_converted = job.result("select", SelectResult), job.settings, job.is_on("assemble")
    splits, train = selected.splits, selected.train_split

    def to_load(name: str) -> SplitToLoad:
        split = SplitToLoad(name, splits[name].kept) if is_converted else _from_source(job, selected, name)
        if not 0 < (unlabelled := splits[name].unlabelled) < split.images:
            return split
        return SplitToLoad(name, split.images - unlabelled, [*split.options, "with_unlabelled=False"])

    scored = [name for name, split in splits.items() if name not in (train, UNLISTED) and split.kept > split.unlabelled]
    scored = [name for name in scored if is_converted or splits[name].kept > splits[name].moved_in]
    source = json.loads(job.dataset.source) if job.dataset.is_joined else job.dataset.source
    return Training(
        data=str(job.layout.clean) if is_converted else source,
        train=to_load(train),
        validation=to_load("validation" if "validation" in scored else scored[0]) if scored else None,
        image_size=settings.image_size,
        transform=timed.transform,
        cache=job.layout.root / "cache",
        model=model.code,
        seed=settings.seed,
        own_transform=timed.own_transform,
        has_labels=splits[train].kept > splits[train].unlabelled,
        has_unused_parameters=model.has_unused_parameters,
        gpu_tuning=model.gpu_tuning,
        optimizer=settings.optimizer,
        precision=settings.precision,
        epochs=settings.epochs,
        gpus=gpus,
    )


def pytorch_text(training: Training, setting: LoaderSetting) -> str:
    """Python that defines `loader` and, run as a script, trains and validates on one process or many."""
    is_standard = setting.loader == "dataloader"
    loaders = _dataloaders(training, setting) if is_standard else _image_loaders(training, setting)
    if training.validation and training.validation.name != "validation":
        loaders.insert(-1, "# There is no validation split, so this scores another. `holdout` cuts one from train.")
    head = ["\n".join(_imports(training, is_standard)), f"EPOCHS = {training.epochs}", _PLACEMENT, "\n".join(loaders)]
    main = 'if __name__ == "__main__":\n' + textwrap.indent("\n".join(_main(training, is_standard)), "    ")
    return "\n\n\n".join(["\n\n".join(head), *_functions(training, is_standard), main]) + "\n"


def _from_source(job: Job, selected: SelectResult, name: str) -> SplitToLoad:
    source = {key: job.plan.settings[key] for key in SourceSettings.model_fields if key != "part_mb"}
    given = SourceSettings.model_validate(source).model_dump(exclude_defaults=True)
    if class_map := job.plan.settings["class_map"]:
        names = {name.strip() for name in read_labels(job.dataset).classes}
        given["class_map"] = {old: new for old, new in class_map.items() if old in names}
    options, split = [f"{key}={value!r}" for key, value in given.items()], selected.splits[name]
    if not (split.dropped or split.moved_out):
        return SplitToLoad(name, split.images, options)
    # The selection has a row for each of the source's, split after split.
    number = list(selected.splits).index(name)
    start = sum(each.images for each in list(selected.splits.values())[:number])
    left_out = np.setdiff1d(np.arange(split.images), Selection(job).stored_order(number) - start)
    skip = repr(left_out.tolist())
    if len(left_out) > _MOST_POSITIONS_IN_TEXT:
        np.save(path := job.output(f".{number}.npy"), left_out)
        skip = f"np.load({str(path)!r})"
    return SplitToLoad(name, split.images - len(left_out), [*options, f"skip={skip}"])


def _imports(training: Training, is_standard: bool) -> list[str]:
    own, splits = training.own_transform, filter(None, (training.train, training.validation))
    lines = {"import os", "import sys", "import torch", "import torch.distributed as dist"}
    lines |= {
        "from torch.nn.parallel import DistributedDataParallel",
        *(training.model.imports if training.model else ()),
    }
    lines.add(f"from trainready.torchdata import {'ParquetImageDataset' if is_standard else 'ImageLoader'}")
    if any("=np." in option for split in splits for option in split.options):
        lines.add("import numpy as np")
    if is_standard:
        lines.add("from torch.utils.data import DataLoader, DistributedSampler")
        lines |= {"import importlib", f"sys.path.insert(0, {own.folder!r})"} if own else set()
        lines |= set() if own else {"from torchvision import transforms"}
    standard = sorted(lines & {"import importlib", "import os", "import sys"})
    paths = sorted(line for line in lines if line.startswith("sys.path"))
    libraries = sorted(lines - {*standard, *paths}, key=lambda line: (line.startswith("from"), line))
    return [*standard, "", *libraries, *[""] * bool(paths), *paths]


def _image_loaders(training: Training, setting: LoaderSetting) -> list[str]:
    def loader(name: str, split: SplitToLoad, *own: str) -> str:
        arguments = [
            *_data_arguments(training, split),
            f"batch_size={setting.batch_size}",
            f"image_size={training.image_size}",
            *own,
            f"num_workers={setting.num_workers}",
            *[f"prefetch_factor={setting.prefetch_factor}"] * bool(setting.prefetch_factor),
            "rank=rank",
            "world_size=world_size",
            "device=device",
        ]
        return _call(f"{name} = ImageLoader", arguments)

    train = [
        "shuffle=True",
        f"seed={training.seed}",
        *[f"cache={str(training.cache)!r}"] * (setting.loader == "image_loader_cached"),
        *["random_crop=True", "flip=True", "fast_decode=True"] * (training.transform == "random_crop"),
        *_drop_last(training, setting),
    ]
    held_out = [loader("validation", training.validation, "shuffle=False", "exact=True")] if training.validation else []
    return [loader("loader", training.train, *train), *held_out]


def _dataloaders(training: Training, setting: LoaderSetting) -> list[str]:
    def loader(name: str, dataset: str, *own: str) -> str:
        arguments = [dataset, f"batch_size={setting.batch_size}", *own, f"num_workers={setting.num_workers}"]
        arguments += [f"prefetch_factor={setting.prefetch_factor}"] * bool(setting.num_workers)
        return _call(f"{name} = DataLoader", [*arguments, 'pin_memory=device.type == "cuda"'])

    def dataset(name: str, split: SplitToLoad, transform: str) -> str:
        return _call(f"{name} = ParquetImageDataset", [*_data_arguments(training, split), f"transform={transform}"])

    def composed(name: str, *steps: str) -> str:
        listed = ", ".join(f"transforms.{step}" for step in (*steps, "ToTensor()"))
        return _call(f"{name} = transforms.Compose", [f"[{listed}]"])

    size, own = training.image_size, training.own_transform
    centre = (f"Resize({size})", f"CenterCrop({size})")
    if own:
        # The module's name need not be one that an import statement can spell.
        transform = f"transform = importlib.import_module({own.module!r}).{own.function}{'()' * own.is_factory}"
        plain = "plain = transform  # If yours augments, put your transform for evaluation here."
    else:
        random = (f"RandomResizedCrop({size})", "RandomHorizontalFlip()")
        transform = composed("transform", *(random if training.transform == "random_crop" else centre))
        plain = composed("plain", *centre)
    order = [f"sampler=DistributedSampler(dataset, world_size, rank, seed={training.seed})"]
    order += [*_drop_last(training, setting), *["persistent_workers=True"] * bool(setting.num_workers)]
    lines = [transform, dataset("dataset", training.train, "transform"), loader("loader", "dataset", *order)]
    if training.validation:
        # DistributedSampler would repeat some images, to give every rank as many.
        exact = loader("validation", "held_out", "sampler=range(rank, len(held_out), world_size)")
        lines += [plain, dataset("held_out", training.validation, "plain"), exact]
    return lines


def _drop_last(training: Training, setting: LoaderSetting) -> list[str]:
    """Batch normalisation can't train on a last batch of one image."""
    images = -(-training.train.images // training.gpus)
    return ["drop_last=True"] * (images > setting.batch_size > 1 and images % setting.batch_size == 1)


def _functions(training: Training, is_standard: bool) -> list[str]:
    prepare = ["images = images / 255  # They arrive on the device as uint8."]
    if is_standard:
        prepare = [
            '# Only CUDA copies safely without blocking.\noverlap = device.type == "cuda"',
            "images, labels = images.to(device, non_blocking=overlap), labels.to(device, non_blocking=overlap)",
        ]
    if training.gpu_tuning.channels_last:
        prepare.append('if device.type == "cuda":\n    images = images.contiguous(memory_format=torch.channels_last)')
    forward = "output = model(images)"
    if training.precision == "bfloat16":
        forward = f"with torch.autocast(device.type, torch.bfloat16):\n    {forward}"
    bodies = {
        "prepare(images, labels)": [*prepare, "return images, labels"],
        "forward(model, images)": [forward, 'return getattr(output, "logits", output).float()'],
    }
    return [f"def {head}:\n" + textwrap.indent("\n".join(body), "    ") for head, body in bodies.items()]


def _main(training: Training, is_standard: bool) -> list[str]:
    tuning = training.gpu_tuning
    fused = ', fused=device.type == "cuda"' * tuning.fused_optimizer
    kind, options = ("AdamW", "lr=1e-3") if training.optimizer == "adamw" else ("SGD", "lr=0.01, momentum=0.9")
    wrapped = f"DistributedDataParallel(model{', find_unused_parameters=True' * training.has_unused_parameters})"
    loss = "torch.nn.functional.cross_entropy(forward(trained, images), labels)"
    if not training.has_labels:
        loss = "forward(trained, images).square().mean()  # A stand-in, as the data has no labels: put yours here."
    return [
        'if device.type == "cuda":',
        "    torch.cuda.set_device(device)",
        *['    torch.set_float32_matmul_precision("high")  # TF32'] * tuning.tf32,
        *["    torch.backends.cudnn.benchmark = True"] * tuning.cudnn_benchmark,
        "if world_size > 1:",
        '    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", rank=rank, world_size=world_size)',
        'print(f"Process {rank + 1} of {world_size} trains on {device}.", file=sys.stderr)',
        f"torch.manual_seed({training.seed} + rank)",
        f"model = {training.model.expression if training.model else '...  # It could not be built: put yours here.'}",
        "model.to(device)",
        *['if device.type == "cuda":\n    model.to(memory_format=torch.channels_last)'] * tuning.channels_last,
        f"trained = {wrapped} if world_size > 1 else model",
        f"optimizer = torch.optim.{kind}(model.parameters(), {options}{fused})",
        "",
        "for epoch in range(EPOCHS):",
        "    model.train()",
        f"    loader{'.sampler' * is_standard}.set_epoch(epoch)",
        "    for batch in loader:",
        "        images, labels = prepare(*batch)",
        f"        loss = {loss}",
        "        optimizer.zero_grad()",
        "        loss.backward()",
        "        optimizer.step()",
        *["", textwrap.indent(_VALIDATION, "    ")] * bool(training.validation),
        "if world_size > 1:",
        "    dist.destroy_process_group()",
    ]


def _data_arguments(training: Training, split: SplitToLoad) -> list[str]:
    return [repr(training.data), f"split={split.name!r}", *split.options]


def _call(head: str, arguments: Sequence[str]) -> str:
    return "\n".join([f"{head}(", *(f"    {argument}," for argument in arguments), ")"])
