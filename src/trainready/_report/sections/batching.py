"""Batching: images a second with their spread, against the model's pace."""

from trainready._report.blocks import Block, Facts, Notice, Section, Table
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, gaps, status_of_stages
from trainready._report.wording import number, percent, request
from trainready._stages.batching.result import DeviceResult, LoaderTiming, Outcome, Rate, RecommendResult, Strategy
from trainready._text.phrases import counted, duration

_TITLE = "Batching"
_STAGES = ("time_loaders", "time_tfdata", "time_device", "time_model", "time_training", "recommend")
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
    if not any(evidence.outcomes[stage].state == "done" for stage in _STAGES):
        return absent_section(_TITLE, evidence, _STAGES, "batching")
    advice = evidence.recommend
    timings = [t for result in (evidence.time_loaders, evidence.time_tfdata) if result for t in result.timings]
    blocks: list[Block] = [*gaps(evidence, _STAGES, "batching")]
    if advice:
        blocks.append(Notice(text="\n".join([advice.bottleneck, *advice.notes])))
    if timings:
        blocks.append(_from_disk(timings, advice, evidence.run.settings.batch_size))
    alternatives = [_alternatives(advice)] if advice and len(advice.alternatives) > 1 else []
    if pace := _pace(evidence):
        blocks += [Facts(title="Loader against model", items=pace, wide=not alternatives), *alternatives]
    if evidence.time_device:
        blocks += _on_device(evidence.time_device)
    if timings:
        blocks.append(_every_setting(timings))
    cores = f" on {counted(evidence.time_loaders.cores, 'core')}" if evidence.time_loaders else ""
    return Section(
        _TITLE,
        status_of_stages(evidence, summary, _STAGES),
        advice.reason if advice else "The timings are incomplete, so nothing is recommended.",
        blocks,
        f"Each setting ran{cores} with no other job of the workflow beside it. Its batches were checked, then timed "
        "after a warm-up, with every batch read in full. A bar is the median of the repeats, and its whisker spans "
        "the slowest and the fastest. Warm means that the files were in the page cache, and cold that they were not.",
    )


def _bar(label: str, outcome: Outcome, rate: Rate | None, series: int = 0, strong: bool = False) -> Bar:
    if rate is None:
        return Bar(label, [], "not timed" if outcome.status == "ok" else outcome.status.replace("_", " "))
    return Bar(label, [*[0] * series, rate.median], number(rate.median), (rate.low, rate.high), strong)


def _from_disk(timings: list[LoaderTiming], advice: RecommendResult | None, batch_size: int) -> Bars:
    basis = advice.basis if advice else "warm"
    chosen = advice.recommended if advice else None
    batch_size = chosen.batch_size if chosen else batch_size
    timed = [timing for timing in timings if timing.status != "out_of_time"] or timings
    shown = [timing for timing in timed if timing.setting.batch_size == batch_size] or timed
    bars = []
    for timing in shown:
        is_chosen = chosen is not None and timing.setting.name == chosen.name
        title = timing.setting.short_title if timing.setting.batch_size == batch_size else timing.setting.title
        label = title + (" (recommended)" if is_chosen else "")
        rate = timing.cold if basis == "cold" else timing.warm
        bars.append(_bar(label, timing, rate, series=0 if timing.equivalent else 1, strong=is_chosen))
    bars.sort(key=lambda bar: -sum(bar.values))
    mark = None
    if advice and advice.model_images_per_second:
        pace = advice.model_images_per_second
        mark = (pace, f"The model's pace, {advice.pace_source}: {number(pace)} images a second")
    all_equivalent = all(timing.equivalent for timing in shown)
    return Bars(
        title=f"Images a second from disk, at batch {batch_size}, {basis}",
        bars=[bar for place, bar in enumerate(bars) if place < _PLOTTED_SETTINGS or bar.strong],
        series=[] if all_equivalent else ["Does the transform's work", "Does other work, so is not recommended"],
        mark=mark,
        wide=True,
    )


def _pace(evidence: Evidence) -> list[tuple[str, str]]:
    items = []
    if advice := evidence.recommend:
        items.append(("The recommended loader", _with_spread(advice.rate, _UNIT)))
        if advice.pace_source == "stated":
            items.append(("The model, as you stated", f"{number(advice.model_images_per_second)} images a second"))
    if model := evidence.time_model:
        label = f"{model.model} on {_DEVICES[model.device]}"
        if model.step and model.step.rate:
            caution = ", which says nothing of a GPU" if model.device == "cpu" else ""
            rate = f"{_with_spread(model.step.rate, _UNIT)} at batch {model.step.batch_size}{caution}"
            items.append((label, rate))
        else:
            items.append((label, next((t.reason for t in reversed(model.timings) if t.reason), "not timed")))
    if training := evidence.time_training:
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
            items.append(("Cores to feed one GPU", f"{advice.cores_needed:,}, estimated"))
    return items


def _alternatives(advice: RecommendResult) -> Table:
    rows = [
        [
            other.setting.title,
            number(other.images_per_second),
            request(other.host_memory_mb),
            "yes" if other.fits else "no",
        ]
        for other in advice.alternatives
    ]
    return Table(title="At other batch sizes", columns=["Setting", "Images a second", "RAM", "Fits"], rows=rows)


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
            )
        )
    return charts


def _every_setting(timings: list[LoaderTiming]) -> Table:
    rows = [
        [
            timing.setting.title,
            timing.reason or ("" if timing.equivalent else "Does other work than the transform."),
            _with_spread(timing.warm),
            _with_spread(timing.cold),
            "–" if timing.first_batch_seconds is None else f"{timing.first_batch_seconds:.2f}",
            number(timing.cpu_seconds_per_image and 1000 * timing.cpu_seconds_per_image),
        ]
        for timing in timings
    ]
    return Table(
        title=f"All {counted(len(rows), 'setting')} in the grid",
        columns=["Setting", "Remark", "Warm (images/s)", "Cold (images/s)", "First batch (s)", "CPU (ms/image)"],
        rows=rows,
        text_columns=2,
        note="± is half the range of the repeats.",
        folded=True,
    )


def _with_spread(rate: Rate | None, unit: str = "") -> str:
    if rate is None:
        return "–"
    return number(rate.median) + unit + (f" (±{rate.spread:.0%})" if rate.repeats > 1 else "")
