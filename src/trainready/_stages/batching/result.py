"""What the batching stages record. Rates are images a second for one training process."""

import statistics
from collections.abc import Sequence
from typing import Literal, Self

from trainready._engine.records import Record, StageResult
from trainready._models.spec import TrainingSpec
from trainready._models.summary import Tuning
from trainready._stages.memory.result import LoaderSetting, TrainingNode

Strategy = Literal["dataloader", "batching", "tensor_loader", "tensor_loader_view", "pageable_copy", "pinned_copy"]
Status = Literal["ok", "out_of_memory", "out_of_time", "failed"]


class Rate(Record):
    """Images a second over repeated runs."""

    median: float
    low: float
    """The slowest repeat."""
    high: float
    """The fastest repeat."""
    repeats: int
    images: int
    """How many were timed, over all repeats."""

    @classmethod
    def of(cls, rates: Sequence[float], images: int) -> Self:
        return cls(median=statistics.median(rates), low=min(rates), high=max(rates), repeats=len(rates), images=images)

    @property
    def spread(self) -> float:
        """Half the range, as a share of the median."""
        return (self.high - self.low) / 2 / self.median


class Measurement(Record):
    """How one measurement ended. Its figures are set only when `status` is `ok`."""

    status: Status = "ok"
    reason: str | None = None
    """Why the status is not `ok`, as a sentence."""
    allowed_seconds: float = 0
    """Its share of the time budget."""


class LoaderTiming(Measurement):
    """One loader setting, read from disk with nothing else to do."""

    setting: LoaderSetting
    equivalent: bool = True
    """Whether it does the work that `transform` names. Only those that do can be recommended."""
    warm: Rate | None = None
    """With the files in the page cache."""
    cold: Rate | None = None
    """With the files dropped from the page cache; None where the system can't do that."""
    first_batch_seconds: float | None = None
    """From making the loader to its first batch. It is in neither rate."""
    cpu_seconds_per_image: float | None = None
    """Of all the loader's processes and threads, warm."""
    batch_bytes: int | None = None
    images: int = 0
    """In an epoch of the timing: the whole split, or the sample that was cached."""


class Finals(Measurement):
    """The best few loader settings, timed again in turns, so that a machine's drift hits them alike."""

    rates: dict[str, list[float]] = {}
    """Each setting's warm rate in each round, by its name."""
    images: dict[str, int] = {}
    """How many each was timed on, over all rounds."""


class BatchPicture(Record):
    """The start of a real batch, after the transform."""

    jpeg_base64: str
    """A square grid of the images, in rows."""
    labels: list[str]
    """The class name of each image, in the grid's order; empty text for none."""
    shape: list[int]
    """Of the whole batch."""
    dtype: str
    value_range: tuple[float, float]


class LoadersResult(StageResult):
    """`time_loaders` (PyTorch) and `time_tfdata`."""

    timings: list[LoaderTiming]
    split: str
    images: int
    """In the split that was read."""
    transform: str
    spec: TrainingSpec = TrainingSpec()
    data_bytes: int
    """The size of the files that an epoch reads."""
    cores: int
    """That the job could use."""
    memory_bytes: int
    """RAM that the job could use."""
    budget_seconds: float
    cache_images: int = 0
    """In the cache that was made for timing, and then removed."""
    cache_bytes: int = 0
    """What a cache of the whole split would take on disk."""
    free_disk_bytes: int = 0
    """Beside the results."""
    picture: BatchPicture | None = None
    """Of the transform that the report leads with."""
    shorter_side: int | None = None
    """The median of a few stored images, in pixels."""
    finals: Finals | None = None
    """None if no other setting came near the fastest."""
    augmented: "LoadersResult | None" = None
    """The same for random crops, when `transform` is not set. This result is then for centre crops."""

    @property
    def lead(self) -> "LoadersResult":
        """The timings that the report leads with."""
        return self.augmented or self

    @property
    def rates_in_turns(self) -> dict[str, Rate]:
        """Of the finalists, by their settings' names."""
        finals = self.finals or Finals()
        return {name: Rate.of(rates, finals.images[name]) for name, rates in finals.rates.items()}


class DeviceTiming(Measurement):
    """One way to batch tensors that are on the device, or to copy a batch to it."""

    strategy: Strategy
    """`tensor_loader_view` is unshuffled and copies nothing; the other loaders shuffle."""
    n_distractors: int = 0
    rate: Rate | None = None
    """Samples a second, each with its distractors, with every batch read in full."""


class DeviceResult(StageResult):
    """`time_device`."""

    device: str
    """`cuda`, `mps` or `cpu`."""
    device_note: str | None = None
    """Set when `auto` found no GPU."""
    images: int
    """In the sample that was held on the device, as uint8."""
    image_size: int
    batch_size: int
    timings: list[DeviceTiming]


class StepTiming(Measurement):
    """The training step at one batch size, on batches that are already on the device."""

    batch_size: int
    rate: Rate | None = None


class ModelResult(StageResult):
    """`time_model`: the throughput that no loader can raise."""

    model: str
    """Empty where the task is `none`."""
    device: str
    """`cuda`, `mps` or `cpu`. A CPU's throughput says nothing of a GPU's."""
    device_note: str | None = None
    timings: list[StepTiming]
    """Each batch size that was tried, in order. Only the last can be `ok`."""
    note: str | None = None
    """Why the step was timed at another batch size than `batch_size`."""
    tuning: Tuning = Tuning()
    """With which it was timed."""
    gpu_tuning: Tuning = Tuning()
    """That applies to this model on a CUDA GPU."""
    has_attention: bool = False
    """Such a model is fine-tuned at a lower rate."""
    is_too_slow: bool = False
    """Whether a CPU took so long over one step that no other was taken."""
    has_unused_parameters: bool = False
    """Whether its loss leaves any out, which DistributedDataParallel has to be told."""

    @property
    def step(self) -> StepTiming | None:
        """The timing that succeeded."""
        return next((timing for timing in self.timings if timing.rate), None)

    @property
    def gpu_rate(self) -> float | None:
        """The step's images a second, if a GPU took it."""
        return self.step.rate.median if self.step and self.step.rate and self.device != "cpu" else None


class TrainingResult(StageResult):
    """`time_training`: the best loader feeding the model."""

    device: str
    status: Status = "ok"
    reason: str | None = None
    setting: LoaderSetting | None = None
    transform: str | None = None
    rate: Rate | None = None
    pace: float | None = None
    """The step's images a second on ready batches, in the same process."""
    waiting_share: float | None = None
    """The share of that throughput, from 0 to 1, that loading cost."""


class Recommended(LoaderSetting):
    """summary.json's `recommended`."""

    host_memory_mb: int
    """MiB to ask for on a node: every process's loader and model, with headroom."""
    shm_mb: int
    """MiB of /dev/shm on a node."""
    cpus_per_task: int | None = None
    """The cores to ask for with each GPU."""
    transform: str | None = None
    extrapolated: bool = False
    """Whether this number of workers was reckoned from others, and not timed."""
    augmented: "Recommended | None" = None
    """The same for random crops, when `transform` is not set."""


class Alternative(Record):
    """The recommended loader at one batch size."""

    setting: LoaderSetting
    images_per_second: float
    host_memory_mb: int
    fits: bool
    extrapolated: bool = False


class RecommendResult(StageResult):
    """`recommend`."""

    recommended: Recommended
    reason: str
    """Why this setting, in a sentence or two."""
    rate: Rate
    """Of the recommended setting, on `basis`. An extrapolated one has no repeats."""
    best_images_per_second: float
    """Of the fastest setting that competed."""
    basis: Literal["warm", "cold"]
    """Cold when what the loader reads is larger than the RAM."""
    bottleneck: str
    """A sentence."""
    gpu_waits: bool | None
    """None with neither a GPU nor `target_images_per_second`."""
    waiting_share: float | None
    """Of a GPU's time, from 0 to 1; None as for `gpu_waits`."""
    model_images_per_second: float | None
    """A GPU's throughput, measured or stated; never a CPU's."""
    pace_source: Literal["measured", "stated"] | None
    epoch_seconds: float
    """On one GPU at the slower of loader and model; the loader's time alone when the model's throughput is unknown."""
    cores_needed: int | None
    """The cores, the training loop's included, that feed one GPU at full speed. None if no number of them would."""
    images_per_core_second: float | None
    """What one busy core gives with the recommended setting."""
    alternatives: list[Alternative]
    """One for each batch size that was timed."""
    tfdata: LoaderTiming | None
    """The timing behind the setting in train_tensorflow.py."""
    notes: list[str]
    """What else the reader should know, a sentence each."""
    node: TrainingNode = TrainingNode()
    scripts: dict[str, str] = {}
    """The files in results/job, by the name of their template. They have that name too, unless it was edited."""
    job_notes: list[str] = []
    """What the job trains and is scored on, or why there is none."""
    ways_out: list[str] = []
    """What would feed a GPU that waits, a sentence each."""
    augmented: "RecommendResult | None" = None
    """The same for random crops, when `transform` is not set. This result is then for centre crops."""

    @property
    def lead(self) -> "RecommendResult":
        """The advice that the report leads with."""
        return self.augmented or self
