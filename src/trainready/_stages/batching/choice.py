"""Picks the cheapest loader setting that keeps up with the model, or that is within noise of the fastest."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from trainready._stages.batching.result import LoadersResult, LoaderTiming, ModelResult, Rate
from trainready._stages.memory.prediction import predict
from trainready._stages.memory.result import Basis, LoaderSetting, Prediction
from trainready._text.phrases import counted

# A few repeats in a row understate the noise, and a noisy machine must not excuse a slow setting.
_LEAST_NOISE, _MOST_NOISE = 0.04, 0.08
_LEAD_OVER_THE_MODEL = 1.1
_MOST_FINALISTS = 3
_NEAR_THE_FASTEST = 0.7

MemoryOf = Callable[[LoaderSetting], float]


@dataclass(frozen=True)
class Candidate:
    """A setting that could be recommended."""

    setting: LoaderSetting
    timing: LoaderTiming
    """Its own, or the one that it is extrapolated from."""
    basis: Literal["warm", "cold"]
    rate: Rate
    read_bytes: int
    """The size of what an epoch reads."""
    round_rates: tuple[float, ...] = ()
    """A finalist's rate in each round."""

    @property
    def is_extrapolated(self) -> bool:
        return self.setting.num_workers != self.timing.setting.num_workers

    def rate_feeding(self, model_rate: float) -> float:
        """The images a second that a model of this throughput should train at. With no workers, the two take turns."""
        return (
            min(self.rate.median, model_rate)
            if self.setting.num_workers
            else 1 / (1 / self.rate.median + 1 / model_rate)
        )

    def keeps_up(self, model_rate: float) -> bool:
        return self.rate.median >= model_rate * _LEAD_OVER_THE_MODEL and self.rate_feeding(model_rate) >= model_rate * (
            1 - _LEAST_NOISE
        )


def candidates(result: LoadersResult, memory_bytes: float) -> list[Candidate]:
    """The timings that may compete, each at the rate that holds for the whole split with this much RAM."""
    found, finals = [], result.finals
    for timing in result.timings:
        setting, is_cached = timing.setting, timing.setting.loader == "image_loader_cached"
        if not timing.warm or not timing.equivalent or (is_cached and result.cache_bytes > result.free_disk_bytes):
            continue
        size = result.cache_bytes if is_cached else result.data_bytes
        if size > memory_bytes and timing.cold:
            found.append(Candidate(setting, timing, "cold", timing.cold, size))
        elif finals and (round_rates := finals.rates.get(setting.name)):
            found.append(
                Candidate(setting, timing, "warm", result.rates_in_turns[setting.name], size, tuple(round_rates))
            )
        else:
            found.append(Candidate(setting, timing, "warm", timing.warm, size))
    return found


def nearest_in_batch_size(options: Sequence[Candidate], batch_size: int) -> list[Candidate]:
    """Those that were timed at this batch size or, with none, at the nearest."""
    nearest = min((each.setting.batch_size for each in options), key=lambda size: (abs(size - batch_size), size))
    return [each for each in options if each.setting.batch_size == nearest]


def within_workers(options: Sequence[Candidate], most_workers: int | None) -> list[Candidate]:
    """Those that have no more workers than this; all, if none has so few."""
    return [each for each in options if each.setting.num_workers <= (most_workers or math.inf)] or list(options)


def finalists(options: Sequence[Candidate], batch_size: int, most_workers: int | None) -> list[Candidate]:
    """The settings worth timing in turns: the fastest, then the one that would be chosen, then the next fastest."""
    warm = [each for each in options if each.basis == "warm" and each.setting.batch_size == batch_size]
    if not warm:
        return []
    ranked = sorted(within_workers(warm, most_workers), key=lambda each: -each.rate.median)
    near = [each for each in ranked if each.rate.median >= _NEAR_THE_FASTEST * ranked[0].rate.median]
    ordered = {each.setting.name: each for each in (near[0], cheapest_of_the_best(near), *near)}
    return list(ordered.values())[:_MOST_FINALISTS]


def choose(
    options: Sequence[Candidate], model_rate: float | None, memory_mb: MemoryOf = lambda setting: 0
) -> Candidate:
    """The setting to train a model of this throughput with. One that was timed goes before one that is extrapolated."""
    if model_rate is not None and (enough := [each for each in options if each.keeps_up(model_rate)]):
        return min(enough, key=lambda each: (each.is_extrapolated, *_cost(each, memory_mb)))
    options = _without_stalling(options, model_rate)
    top, timed = fastest(options), [each for each in options if not each.is_extrapolated]
    if not timed or top.rate.median > fastest(timed).rate.median * (1 + _MOST_NOISE):
        return top
    return cheapest_of_the_best(timed, memory_mb)


def explain(chosen: Candidate, options: Sequence[Candidate], model_rate: float | None) -> str:
    """Why `choose` took this one of the settings that were timed, as a sentence or two."""
    gave = f"{chosen.setting.title} gave {chosen.rate.median:,.0f} images a second"
    if model_rate is not None and chosen.keeps_up(model_rate):
        return f"{gave}, and is the cheapest setting timed that keeps up with the model."
    if len(options) == 1:
        return f"{gave}, and is the only setting that could compete."
    rivals = _without_stalling(options, model_rate)
    if (alone := fastest(contenders(options))) not in rivals:
        return (
            f"{gave}. {alone.setting.title} is faster by itself, but with no workers the model would wait for every "
            "batch, and train more slowly."
        )
    best = fastest(contenders(rivals))
    if best is chosen:
        return f"{gave}, the most of {counted(len(options), 'setting')}, and no cheaper one came within noise of it."
    # Finalists are compared round by round, so their medians can lie further apart than they do.
    ratio, _ = compare(chosen, best)
    margin = f"only {1 / ratio - 1:.0%} faster" if ratio < 0.995 else "no faster"
    how = ", round by round" * bool(chosen.round_rates and best.round_rates)
    return f"{gave}. {best.setting.title} was {margin}{how}, and {_dearer_in(best.setting, chosen.setting)}."


def _dearer_in(dear: LoaderSetting, cheap: LoaderSetting) -> str:
    """The first term of `_cost` in which they differ."""
    if dear.loader == "image_loader_cached" != cheap.loader:
        return "needs a cache on disk"
    if not dear.num_workers and cheap.num_workers:
        return "with no workers its loading would stop the training loop"
    return "takes more cores" if dear.num_workers > cheap.num_workers else "takes no less memory"


def _without_stalling(options: Sequence[Candidate], model_rate: float | None) -> list[Candidate]:
    """A setting with no workers may be fast alone, and yet hold up the model more than another would."""
    if model_rate is None:
        return list(options)
    least = max(each.rate_feeding(model_rate) for each in options) * (1 - _LEAST_NOISE)
    return [each for each in options if each.setting.num_workers or each.rate_feeding(model_rate) >= least]


def fastest(options: Sequence[Candidate]) -> Candidate:
    return max(options, key=lambda each: (each.rate.median, -each.setting.num_workers))


def contenders(options: Sequence[Candidate]) -> list[Candidate]:
    """The finalists, if the grid's fastest is one: a rate from the grid can't be set against theirs, taken later."""
    in_grid = max(
        options, key=lambda each: (each.timing.warm if each.round_rates and each.timing.warm else each.rate).median
    )
    return [each for each in options if each.round_rates] if in_grid.round_rates else list(options)


def cheapest_of_the_best(options: Sequence[Candidate], memory_mb: MemoryOf = lambda setting: 0) -> Candidate:
    options = contenders(options)
    best = fastest(options)

    def is_within_noise(each: Candidate) -> bool:
        ratio, noise = compare(each, best)
        return ratio >= 1 - min(max(noise, _LEAST_NOISE), _MOST_NOISE)

    return min(filter(is_within_noise, options), key=lambda each: _cost(each, memory_mb))


def compare(one: Candidate, other: Candidate) -> tuple[float, float]:
    """The ratio of their rates, and by how much it could be out. Finalists are compared round by round."""
    if one.round_rates and other.round_rates:
        ratios = [mine / theirs for mine, theirs in zip(one.round_rates, other.round_rates, strict=True)]
        return statistics.median(ratios), 2 * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return one.rate.median / other.rate.median, one.rate.spread + other.rate.spread


def too_close_to_call(chosen: Candidate, options: Sequence[Candidate]) -> Candidate | None:
    """A finalist that could be much faster than the chosen one, given the noise."""
    for each in options:
        if chosen.round_rates and each.round_rates and each.setting.name != chosen.setting.name:
            ratio, noise = compare(each, chosen)
            if noise > _MOST_NOISE and ratio + noise > 1 + _MOST_NOISE:
                return each
    return None


def _cost(candidate: Candidate, memory_mb: MemoryOf) -> tuple[float, ...]:
    """Cheapest means no cache on disk, then the fewest cores, then the least memory."""
    setting = candidate.setting
    # With no workers, loading stops the training loop, which costs more than any core.
    cores = setting.num_workers or math.inf
    return setting.loader == "image_loader_cached", cores, memory_mb(setting), setting.prefetch_factor or 0


@dataclass(frozen=True)
class MemoryLimits:
    """Which loader settings, and which batch size, fit in memory."""

    basis: Basis
    model: ModelResult

    def predict(self, setting: LoaderSetting) -> Prediction:
        return predict(self.basis, setting)

    def host_mb(self, setting: LoaderSetting) -> int:
        return self.predict(setting).host_memory_mb

    def with_gpus(self, setting: LoaderSetting) -> Prediction:
        """For a job with GPUs. Sized for training on the CPU, it would lack CUDA's runtime and the pinned batches."""
        on_gpu = predict(self.basis.model_copy(update={"trains_on": "cuda"}), setting)
        return max(on_gpu, self.predict(setting), key=lambda job: job.host_memory_mb)

    def fits(self, setting: LoaderSetting) -> bool:
        # A step that really ran out of memory outweighs a prediction, unless training is meant for another GPU.
        is_training_gpu = self.model.device != "cpu" and not self.basis.device_limit_is_configured
        failed = [step.batch_size for step in self.model.timings if step.status == "out_of_memory" and is_training_gpu]
        return self.predict(setting).fits and all(setting.batch_size < size for size in failed)

    def fitting(self, options: Sequence[Candidate], wanted: int) -> tuple[list[Candidate], str | None]:
        """The settings that fit, at the largest batch size at which any does, and why that is not `wanted`.

        Their rates are those of the nearest batch size where none was taken at that one.
        """
        timed = {each.setting.batch_size for each in options}
        halvings = {wanted >> shift for shift in range(wanted.bit_length())}
        for size in sorted(halvings | {size for size in timed if size < wanted}, reverse=True):
            if fitting := [each for each in _at_batch_size(options, size) if self.fits(each.setting)]:
                nearest = fitting[0].timing.setting.batch_size
                changed = f"A batch of {wanted} does not fit in memory, so this uses {size}." * (size != wanted)
                borrowed = f"The rate was measured at a batch of {nearest}." * (size != nearest)
                return fitting, f"{changed} {borrowed}".strip() or None
        note = "No batch size fits the memory that training has, so this ignores that limit."
        return _at_batch_size(options, wanted), note


def _at_batch_size(options: Sequence[Candidate], size: int) -> list[Candidate]:
    nearest = nearest_in_batch_size(options, size)
    return [replace(each, setting=each.setting.model_copy(update={"batch_size": size})) for each in nearest]
