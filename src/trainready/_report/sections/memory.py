"""Memory: what to ask for, a loader's timeline, predicted against measured, and the model's breakdown."""

from trainready._report.blocks import Block, Facts, Notice, Section, Table
from trainready._report.charts import Bar, Bars, Guide, Line, Plot, linear_axis
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, gaps, status_of_stages
from trainready._report.wording import number, percent, request
from trainready._stages.memory.prediction import capped_sentence
from trainready._stages.memory.result import (
    DecodedFit,
    LoaderMemoryResult,
    MemoryFitResult,
    ModelMemoryResult,
    Prediction,
)
from trainready._text.phrases import byte_size, counted, listed, mebibytes

_TITLE = "Memory"


def memory_section(evidence: Evidence, summary: Summary) -> Section:
    stages = evidence.stages_of("memory")
    loader = evidence.outcomes["loader_memory"].result(LoaderMemoryResult)
    model = evidence.outcomes["model_memory"].result(ModelMemoryResult)
    fit = evidence.outcomes["memory_fit"].result(MemoryFitResult)
    if not (loader or model):
        return absent_section(_TITLE, evidence, *stages)
    blocks: list[Block] = [*gaps(evidence, stages)]
    if model and not model.model:
        blocks.append(Notice(text=model.reason or ""))
    elif model and model.reason:
        blocks.append(Notice(text=f"The model's memory is unknown, and is left out. {model.reason}", tone="warn"))
    elif model and model.measured is None:
        text = "No GPU was measured, so every GPU figure here is an unchecked estimate from a trace of the model."
        blocks.append(Notice(text=text))
    if fit and (capped := capped_sentence(fit.headline, fit.basis.costs.images)):
        blocks.append(Notice(text=capped))
    if fit:
        blocks += [_requests(fit), _limits(fit, loader)]
    if loader:
        blocks += [*_timeline(loader), _checks(loader)]
    if model:
        blocks += _model(model, fit)
    if loader:
        blocks.append(_decoded(loader, fit))
    if model and model.summary:
        blocks.append(_layers(model))
    method = "Each loader ran in a fresh process with its queues full. " + loader.accounting if loader else ""
    return Section(
        _TITLE,
        status_of_stages(evidence, summary, stages),
        _sentence(fit) if fit else "The measurements are incomplete, so there is no figure to ask for.",
        blocks,
        f"{method} {_how_sized(model)}`trainready estimate RESULTS` predicts any other setting.",
    )


def _how_sized(model: ModelMemoryResult | None) -> str:
    if not (model and model.step):
        return ""
    if not model.step.real_batches:
        return "The job's training step is traced on tensors that hold no data. "
    sizes = listed(map(str, model.step.real_batches))
    objects = f", with {counted(model.most_objects, 'object')} in every image, as the fullest has" * bool(
        model.most_objects
    )
    return (
        f"The job's training step depends on the data, so it was run at batches of {sizes}{objects}, and extrapolated. "
    )


def _sentence(fit: MemoryFitResult) -> str:
    need = fit.headline
    training = {"cuda": "on a GPU", "mps": "on Apple's GPU", "cpu": "on the CPU"}[fit.basis.trains_on]
    purpose = "To train" if fit.basis.step else "For the loader alone, to train"
    if need.gpus_per_node > 1:
        training += f" in each of {need.gpus_per_node} processes"
    loading = f"batch {need.setting.batch_size}, {counted(need.setting.num_workers, 'worker')}"
    machine = "the training node" if fit.basis.host_limit_is_configured else "the machine that was measured"
    fits = f"That {'fits' if need.fits else 'does not fit'} {machine}."
    if fit.basis.host_limit_mb is None and need.fits:
        fits = "Set `host_memory_gb` to check that against the training node."
    return (
        f"{purpose} {training} with a standard DataLoader ({loading}), ask for {request(need.host_memory_mb)} of RAM "
        f"and {request(need.shm_request_mb)} of /dev/shm. {fits}"
    )


def _requests(fit: MemoryFitResult) -> Bars:
    def bar(need: Prediction) -> Bar:
        text = request(need.host_memory_mb) + ("" if need.fits else ", does not fit")
        values = [need.loader_memory_mb + need.pinned_mb, need.model_host_mb or 0, need.headroom_mb]
        return Bar(need.setting.short_title, values, text, strong=need == fit.headline)

    return Bars(
        title=f"RAM to ask for at batch {fit.headline.setting.batch_size}, predicted",
        bars=[bar(need) for need in fit.predictions],
        series=["Loader, with shared and pinned memory", "Model", f"Headroom ({percent(fit.headroom)})"],
    )


def _limits(fit: MemoryFitResult, loader: LoaderMemoryResult | None) -> Facts:
    basis, need = fit.basis, fit.headline
    items = []
    if loader:
        shape = f"{loader.batch_size} float32 images at {loader.image_size} px"
        items.append((f"A batch of {shape}", byte_size(loader.batch_bytes)))
        items.append(("The same batch as uint8", byte_size(loader.batch_bytes / 4)))
        items.append(("One float32 image", byte_size(loader.sample_bytes)))
    items.append(("Shared memory, with the queues full", mebibytes(need.shm_mb)))
    if need.pinned_mb:
        items.append(("Pinned batches, estimated", mebibytes(need.pinned_mb)))
    if need.device_memory_mb is not None:
        standing = "checked on a GPU" if need.device_memory_is_checked else "an unchecked estimate"
        items.append(("Memory on each GPU", f"{mebibytes(need.device_memory_mb)}, {standing}"))
    if fit.largest_batch is not None:
        room = "RAM" if basis.device_limit_mb is None else "the GPU"
        items.append((f"Largest batch that fits {room}", f"{fit.largest_batch:,}, estimated"))
    for label, limit, configured in (
        ("RAM", basis.host_limit_mb, basis.host_limit_is_configured),
        ("/dev/shm", basis.shm_limit_mb, False),
        ("GPU memory", basis.device_limit_mb, basis.device_limit_is_configured),
    ):
        if limit is not None:
            items.append((f"{label} {'configured' if configured else 'available'}", mebibytes(limit)))
    return Facts(title="Figures and limits", items=items)


def _timeline(loader: LoaderMemoryResult) -> list[Block]:
    runs = [run for run in loader.measurements if len(run.timeline) > 1 and not run.on_gpu]
    if not runs:
        return []
    run = max(runs, key=lambda run: (run.setting.loader == "dataloader", not run.calibrates, run.peak_mb or 0))
    total = [(moment.seconds, moment.private_mb + moment.shm_mb) for moment in run.timeline]
    shared = [(moment.seconds, moment.shm_mb) for moment in run.timeline]
    plot = Plot(
        title=f"Over time: {run.setting.title}",
        alt=f"Memory over {total[-1][0]:.1f} s. It peaks at {mebibytes(run.peak_mb)}, of which "
        f"{mebibytes(run.shm_mb)} is shared memory; {mebibytes(run.predicted_mb)} was predicted.",
        x=linear_axis("Seconds", total[-1][0]),
        y=linear_axis("MiB", 1.1 * max(run.predicted_mb, *(size for _, size in total))),
        lines=[Line("All RAM", total, filled=True), Line("Of which shared memory", shared, filled=True)],
        guides=[Guide("y", run.predicted_mb, "predicted peak")],
    )
    return [plot]


def _checks(loader: LoaderMemoryResult) -> Table:
    sizes = {run.setting.batch_size for run in loader.measurements}
    rows = [
        [
            (run.setting.title if len(sizes) > 1 else run.setting.short_title)
            + (f", with {mebibytes(run.gpu_mb)} on the GPU" if run.on_gpu else "")
            + ("*" if run.calibrates and run.status == "measured" else ""),
            number(run.predicted_mb),
            number(run.peak_mb) if run.status == "measured" else run.status,
            number(run.predicted_shm_mb),
            number(run.shm_mb and round(run.shm_mb, 1)),
        ]
        for run in loader.measurements
    ]
    reasons = [f"{run.setting.title}: {run.reason}" for run in loader.measurements if run.reason]
    return Table(
        title="Predicted against measured, in MiB",
        columns=[
            "Loader alone" if len(sizes) != 1 else f"Loader alone, batch {min(sizes)}",
            "RAM predicted",
            "RAM measured",
            "Shared predicted",
            "Shared measured",
        ],
        rows=rows,
        note=" ".join(["* The prediction was fitted to this run, so only the others test it.", *reasons]),
    )


def _model(model: ModelMemoryResult, fit: MemoryFitResult | None) -> list[Block]:
    blocks: list[Block] = []
    is_distributed = bool(fit and fit.basis.gpus_per_node > 1)
    if step := model.step:
        how = "extrapolated" if step.real_batches else "traced"
        parts = {
            "Weights": step.weights_mb,
            "Gradients": step.gradients_mb,
            "Optimiser state": step.optimizer_mb,
            "Activations": step.activations_mb,
            "Peak": step.peak_mb,
        }
        blocks.append(
            Bars(
                title=f"A training step of {model.model} at batch {step.batch_size}, {how}",
                bars=[Bar(name, [size], mebibytes(size), strong=name == "Peak") for name, size in parts.items()],
                note="Gradients grow while activations are freed, so the peak is not the sum of the parts."
                + " With several GPUs, each also holds a second copy of the gradients." * is_distributed,
            )
        )
    if model.summary is None:
        return blocks
    items = [
        ("Task", model.task),
        ("Parameters", f"{model.summary.total_parameters:,}"),
        ("Trainable", f"{model.summary.trainable_parameters:,}"),
        ("Frozen", f"{model.summary.frozen_parameters:,}"),
        ("Input and output", f"{model.image_size} px, {counted(model.num_classes, 'class', 'classes')}"),
        ("Optimiser and precision", f"{model.optimizer}, {model.precision}"),
    ]
    if measured := model.measured:
        size = "out of memory" if measured.out_of_memory else mebibytes(measured.total_mb)
        items.append((f"Measured on {model.device_name or model.device} at batch {measured.batch_size}", size))
        if measured.tuning.names:
            items.append(("Measured with", listed(measured.tuning.names)))
        if not measured.out_of_memory:
            items.append(("Of which live tensors", mebibytes(measured.allocated_mb)))
            items.append(("Of which CUDA's context", mebibytes(measured.context_mb)))
        if fit and fit.estimate_error is not None:
            items.append(("The estimate's error", f"{fit.estimate_error:+.0%}"))
    return [*blocks, Facts(title="The model", items=items)]


def _decoded(loader: LoaderMemoryResult, fit: MemoryFitResult | None) -> Table:
    fits: dict[tuple[str, str], DecodedFit] = (
        {(entry.split, entry.dtype): entry for entry in fit.decoded} if fit else {}
    )
    words = {True: "yes", False: "no", None: "–"}
    rows = []
    for split in loader.decoded:
        for dtype, size in (("uint8", split.uint8_mb), ("float32", split.float32_mb)):
            entry = fits.get((split.split, dtype))
            room = (entry.fits_host, entry.fits_device) if entry else (None, None)
            rows.append([split.split, dtype, mebibytes(size), *(words[answer] for answer in room)])
    return Table(
        title=f"Only if you cache whole splits, decoded at {loader.image_size} px",
        columns=["Split", "Type", "Size of the cache", "Would fit in RAM", "Would fit on the GPU"],
        rows=rows,
        text_columns=2,
        note="Training does not need this memory: a loader holds only a few batches at a time.",
        folded=True,
    )


def _layers(model: ModelMemoryResult) -> Table:
    layers = model.summary.layers if model.summary else ()
    return Table(
        title=f"The {counted(len(layers), 'layer')} of {model.model}",
        columns=["Layer", "Kind", "Dimensions", "Output", "Parameters", "Trainable"],
        rows=[
            [x.name, x.kind, x.dimensions, " × ".join(map(str, x.output_shape or ())), x.parameters, x.trainable]
            for x in layers
        ],
        text_columns=4,
        folded=True,
    )
