"""Batching: images a second with their spread, against the model's throughput."""

from dataclasses import replace

from trainready._models.spec import has_targets
from trainready._report.blocks import Block, Facts, Notice, Section, Table
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, gaps, status_of_stages
from trainready._report.wording import TRANSFORM_TITLES, number, percent, request
from trainready._stages.batching.result import (
    DeviceResult,
    LoadersResult,
    Measurement,
    ModelResult,
    Rate,
    RecommendResult,
    Strategy,
    TrainingResult,
)
from trainready._stages.batching.sizing import WORKER_EFFICIENCY
from trainready._text.phrases import counted, duration, listed

_TITLE = "Batching"
_PLOTTED_SETTINGS = 24
_UNIT = " images a second"
_DEVICES = {"cuda": "the GPU", "mps": "Apple's GPU", "cpu": "the CPU"}
_STRATEGIES: dict[Strategy, str] = {
    "dataloader": "DataLoader",
    "batching": "batching()",
    "tensor_loader": "TensorLoader",
    "tensor_loader_view": "TensorLoader, unshuffled view",
    "pageable_copy": "Copy from pageable memory",
    "pinned_copy": "Copy from pinned memory",
}


def batching_section(evidence: Evidence, summary: Summary) -> Section:
    stages, outcomes = evidence.stages_of("batching"), evidence.outcomes
    if not any(outcomes[stage].state == "done" for stage in stages):
        return absent_section(_TITLE, evidence, *stages)
    advice = outcomes["recommend"].result(RecommendResult)
    torch, tfdata = (outcomes[stage].result(LoadersResult) for stage in ("time_loaders", "time_tfdata"))
    timed = [result for result in (torch, tfdata) if result]
    lead = advice and advice.lead
    blocks: list[Block] = [*gaps(evidence, stages)]
    if lead:
        blocks.append(Notice(text="\n".join([lead.bottleneck, *lead.ways_out, *lead.notes])))
    if any(result.lead.timings for result in timed):
        blocks.append(_from_disk([result.lead for result in timed], lead))
    alternatives = [_alternatives(lead)] if lead and len(lead.alternatives) > 1 else []
    model, together = outcomes["time_model"].result(ModelResult), outcomes["time_training"].result(TrainingResult)
    if compared := _against_model(lead, model, together):
        blocks += [Facts(title="Loader against model", items=compared, wide=True), *alternatives]
    if any(result.augmented and result.timings for result in timed):
        sentences = []
        if advice and advice.augmented:
            sentences = [advice.reason, *(note for note in advice.notes if note not in advice.lead.notes)]
            sentences += [advice.bottleneck] * (advice.gpu_waits is not None)
        chart = _from_disk(timed, advice)
        blocks.append(
            replace(chart, title=f"Without augmentation. {chart.title}", note=" ".join(sentences), folded=True)
        )
    if device := outcomes["time_device"].result(DeviceResult):
        blocks += _on_device(device)
    if any(result.timings for result in timed):
        blocks.append(_every_setting([each for result in timed for each in (result.augmented, result) if each]))
    cores = f" on {counted(torch.cores, 'core')}" if torch else ""
    method = (
        f"Each setting ran{cores} with no other job of the workflow beside it. Its batches were checked, then timed "
        "after a warm-up, with every batch read in full. The best few were then timed again in turns, and show that "
        "rate. A bar is the median of the repeats, and its whisker spans the slowest and the fastest. Warm means that "
        "the files were in the page cache, and cold that they were not."
    )
    if lead and (lead.recommended.extrapolated or lead.gpu_waits):
        method += (
            f" Beyond the cores timed, each worker is taken to give {WORKER_EFFICIENCY:.0%} of a busy core's rate."
        )
    sentence = lead.reason if lead else "The timings are incomplete, so nothing is recommended."
    return Section(_TITLE, status_of_stages(evidence, summary, stages), sentence, blocks, method)


def _bar(label: str, outcome: Measurement, rate: Rate | None, series: int = 0, strong: bool = False) -> Bar:
    if rate is None:
        return Bar(label, [], "not timed" if outcome.status == "ok" else outcome.status.replace("_", " "))
    return Bar(label, [*[0] * series, rate.median], number(rate.median), (rate.low, rate.high), strong)


def _from_disk(results: list[LoadersResult], advice: RecommendResult | None) -> Bars:
    basis = advice.basis if advice else "warm"
    chosen = advice.recommended if advice else None
    batch_size = chosen.batch_size if chosen else results[0].spec.batch_size
    timings = [timing for result in results for timing in result.timings]
    in_turns = {name: rate for result in results for name, rate in result.rates_in_turns.items()}
    timed = [timing for timing in timings if timing.status != "out_of_time"] or timings
    shown = [timing for timing in timed if timing.setting.batch_size == batch_size] or timed
    bars = []
    for timing in shown:
        is_chosen = chosen is not None and timing.setting.name == chosen.name
        title = timing.setting.short_title if timing.setting.batch_size == batch_size else timing.setting.title
        label = title + (" (recommended)" if is_chosen else "")
        rate = timing.cold if basis == "cold" else in_turns.get(timing.setting.name, timing.warm)
        bars.append(_bar(label, timing, rate, series=0 if timing.equivalent else 1, strong=is_chosen))
    if advice and chosen and chosen.extrapolated:
        label, reckoned = f"{chosen.short_title} (recommended)", advice.rate.median
        bars.append(Bar(label, [reckoned], f"{number(reckoned)}, extrapolated", strong=True))
    bars.sort(key=lambda bar: -sum(bar.values))
    mark = None
    if advice and advice.model_images_per_second:
        model_rate = advice.model_images_per_second
        mark = (model_rate, f"The model's throughput, {advice.pace_source}: {number(model_rate)} images a second")
    all_equivalent = all(timing.equivalent for timing in shown)
    return Bars(
        title=f"Images a second from disk: {_work(results[0])}, at batch {batch_size}, {basis}",
        bars=[bar for place, bar in enumerate(bars) if place < _PLOTTED_SETTINGS or bar.strong],
        series=[] if all_equivalent else ["Does the transform's work", "Uses another transform, so is not recommended"],
        mark=mark,
        wide=True,
    )


def _against_model(
    advice: RecommendResult | None, model: ModelResult | None, training: TrainingResult | None
) -> list[tuple[str, str]]:
    items = []
    if advice:
        reckoned = ", extrapolated" * advice.recommended.extrapolated
        items.append(("The recommended loader", _with_spread(advice.rate, _UNIT) + reckoned))
        if advice.pace_source == "stated":
            items.append(("The model, as you stated", f"{number(advice.model_images_per_second)} images a second"))
    if model and model.model:
        label = f"{model.model} on {_DEVICES[model.device]}"
        if model.step and model.step.rate:
            caution = ", which says nothing of a GPU" if model.device == "cpu" else ""
            rate = f"{_with_spread(model.step.rate, _UNIT)} at batch {model.step.batch_size}{caution}"
            items.append((label, rate))
            if model.tuning.names:
                items.append(("The step was timed with", listed(model.tuning.names)))
            elif model.gpu_tuning.names:
                items.append(("On a CUDA GPU, the step will use", listed(model.gpu_tuning.names)))
        else:
            items.append((label, next((t.reason for t in reversed(model.timings) if t.reason), "not timed")))
    if training and model and model.model:
        waiting = "" if training.waiting_share is None else f", waiting {percent(training.waiting_share)} of the time"
        result = _with_spread(training.rate, _UNIT) + waiting if training.rate else training.reason
        items.append((f"Both together, on {_DEVICES[training.device]}", result or "not timed"))
    if advice:
        unknown = "unknown, as no GPU was measured"
        waits = unknown if advice.waiting_share is None else f"{percent(advice.waiting_share)} of its time"
        items.append(("A GPU would wait for data", waits))
        epoch = "An epoch on one GPU" if advice.model_images_per_second else "An epoch of loading alone"
        items.append((epoch, duration(advice.epoch_seconds) if advice.epoch_seconds >= 0.1 else "under 0.1 s"))
        if advice.images_per_core_second:
            items.append(("One busy core gives", f"{number(advice.images_per_core_second)} images a second"))
        if advice.cores_needed:
            items.append(("Cores to feed one GPU", f"{advice.cores_needed:,} with the training loop's, estimated"))
        if advice.node.cpus_per_gpu:
            items.append(("The training node has", f"{counted(advice.node.cpus_per_gpu, 'core')} for each GPU"))
    return items


def _alternatives(advice: RecommendResult) -> Table:
    rows = [
        [
            other.setting.title,
            number(other.images_per_second) + ", extrapolated" * other.extrapolated,
            request(other.host_memory_mb),
            "yes" if other.fits else "no",
        ]
        for other in advice.alternatives
    ]
    return Table(
        title="At other batch sizes", columns=["Setting", "Images a second", "RAM", "Fits"], rows=rows, folded=True
    )


def _on_device(device: DeviceResult) -> list[Block]:
    charts: list[Block] = []
    for distractors in sorted({timing.n_distractors for timing in device.timings}):
        timings = [timing for timing in device.timings if timing.n_distractors == distractors]
        each = f", with {counted(distractors, 'distractor')} each" if distractors else ""
        held = f"{counted(device.images, 'image')} at {device.image_size} px, in batches of {device.batch_size}."
        charts.append(
            Bars(
                title=f"Samples a second from tensors held on {_DEVICES[device.device]}{each}",
                bars=[_bar(_STRATEGIES[timing.strategy], timing, timing.rate) for timing in timings],
                note="" if charts else f"{held} {device.device_note or ''}",
                folded=True,
            )
        )
    return charts


def _every_setting(results: list[LoadersResult]) -> Table:
    rows = [
        [
            timing.setting.title,
            _work(result),
            timing.reason or ("" if timing.equivalent else "Does other work than the transform."),
            _with_spread(timing.warm),
            _with_spread(result.rates_in_turns.get(timing.setting.name)),
            _with_spread(timing.cold),
            "–" if timing.first_batch_seconds is None else f"{timing.first_batch_seconds:.2f}",
            number(timing.cpu_seconds_per_image and 1000 * timing.cpu_seconds_per_image),
        ]
        for result in results
        for timing in result.timings
    ]
    return Table(
        title=f"All {counted(len(rows), 'setting')} in the grid",
        columns=["Setting", "Work", "Remark", "Warm", "In turns", "Cold", "First batch (s)", "CPU (ms/image)"],
        rows=rows,
        text_columns=3,
        note="Rates are images a second, and ± is half the range of the repeats.",
        folded=True,
    )


def _work(result: LoadersResult) -> str:
    if has_targets(result.spec.task) and result.transform == "center_crop":
        return "whole images"
    return TRANSFORM_TITLES.get(result.transform, "your transform")


def _with_spread(rate: Rate | None, unit: str = "") -> str:
    if rate is None:
        return "–"
    return number(rate.median) + unit + (f" (±{rate.spread:.0%})" if rate.repeats > 1 else "")
