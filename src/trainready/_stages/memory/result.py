"""What the memory stages store, and the loader setting that they predict for. Every `_mb` is in MiB."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainready._engine.records import Record, StageResult
from trainready._models.spec import Task
from trainready._models.summary import ModelSummary, StepMemory, Tuning
from trainready._text.phrases import counted

LoaderName = Literal["dataloader", "image_loader", "image_loader_cached", "tfdata"]
"""`dataloader` is the standard one, over ParquetImageDataset with the task's transform."""

LOADER_TITLES: dict[LoaderName, str] = {
    "dataloader": "DataLoader",
    "image_loader": "ImageLoader",
    "image_loader_cached": "ImageLoader with its cache",
    "tfdata": "tf.data",
}
USUAL_PREFETCH = 2


class LoaderSetting(Record):
    loader: LoaderName = "dataloader"
    batch_size: int
    num_workers: int = 0
    """Processes for a DataLoader; threads for the others."""
    prefetch_factor: int | None = USUAL_PREFETCH
    """Batches made ahead: by each worker of a DataLoader, and in all by the others. None with no workers."""

    @model_validator(mode="after")
    def _only_workers_prefetch(self) -> Self:
        if not self.num_workers:
            self.prefetch_factor = None
        return self

    @property
    def batches_ahead(self) -> int:
        """Of all workers together."""
        return (self.prefetch_factor or 0) * (self.num_workers if self.loader == "dataloader" else 1)

    @property
    def name(self) -> str:
        """`dataloader-b32-w2-p2`."""
        return f"{self.loader}-b{self.batch_size}-w{self.num_workers}-p{self.prefetch_factor or 0}"

    @property
    def title(self) -> str:
        """`DataLoader, batch 32, 2 workers, prefetch 2`."""
        prefetch = f", prefetch {self.prefetch_factor}" if self.prefetch_factor else ""
        return f"{LOADER_TITLES[self.loader]}, batch {self.batch_size}, {counted(self.num_workers, 'worker')}{prefetch}"

    @property
    def short_title(self) -> str:
        """For a chart of one batch size. The prefetch is named only where it is unusual."""
        return self.title.replace(f", batch {self.batch_size},", ",").removesuffix(f", prefetch {USUAL_PREFETCH}")


class Moment(Record):
    """One point of a timeline."""

    seconds: float
    private_mb: float
    """Anonymous memory of the process and its workers, each page counted once."""
    shm_mb: float
    """Their files in /dev/shm. A cgroup charges the sum of the two."""
    gpu_mb: float | None = None
    processes: int = 1


class LoaderCosts(Record):
    """What the prediction of a loader is made from. The defaults are rough, and serve until it is measured."""

    images: int
    """In the train split: a loader can't hold more than an epoch."""
    image_size: int
    pixel_bytes: int = 12
    """In a DataLoader's batch: 12 for float32 images, and fewer for the uint8 ones that come with boxes or masks."""
    process_mb: float = 420
    """A process that has imported PyTorch and torchvision, and opened the dataset."""
    decoder_mb: float = 20
    """What decoding in that process adds, without its batches."""
    workers_mb: float = 25
    """What a DataLoader's having workers at all adds."""
    worker_mb: float = 15
    """Each worker, without its batches."""
    image_loader_process_mb: float = 440
    """As `process_mb`, with an ImageLoader."""
    thread_mb: float = 10
    """Each of its threads."""


class LoaderMeasurement(Record):
    """One loader in a fresh process, with a consumer slow enough to keep its queues full."""

    setting: LoaderSetting
    status: Literal["measured", "skipped", "failed"]
    reason: str | None = None
    """Why it was skipped, or how it failed."""
    predicted_mb: float
    predicted_shm_mb: float
    calibrates: bool = True
    """Whether the prediction was fitted to this run. If not, the two figures are an independent check."""
    on_gpu: bool = False
    """Whether batches were delivered to a GPU. The GPU's runtime then takes RAM too."""
    gpu_mb: float | None = None
    """The most that PyTorch reserved on the GPU for them."""
    peak_mb: float | None = None
    """The highest sum of private and shared memory."""
    shm_mb: float | None = None
    idle_mb: float | None = None
    """The process with its dataset open, before the first batch."""
    batch_shape: tuple[int, ...] | None = None
    batch_dtype: str | None = None
    batch_bytes: int | None = None
    """Of the images in a real batch."""
    timeline: list[Moment] = Field(default_factory=list)


class DecodedSplit(Record):
    """A whole split, decoded at `image_size`. Only a cache needs this much: training holds a few batches."""

    split: str
    images: int
    uint8_mb: float
    float32_mb: float


class LoaderMemoryResult(StageResult):
    task: Task = "classification"
    split: str
    image_size: int
    batch_size: int
    sample_bytes: int
    """One float32 image."""
    batch_bytes: int
    """`batch_size` float32 images. As uint8, a quarter of it."""
    decoded: list[DecodedSplit]
    measurements: list[LoaderMeasurement]
    costs: LoaderCosts
    accounting: str
    """How memory was counted on this system, as a sentence."""
    machine_memory_mb: float
    """The RAM that the job could use, after cgroup limits."""
    machine_shm_mb: float | None
    """The size of /dev/shm; None where there is none."""


class MeasuredStep(Record):
    """Real training steps on a GPU."""

    batch_size: int
    out_of_memory: bool = False
    allocated_mb: float | None = None
    """The peak of live tensors, which is what the trace predicts."""
    reserved_mb: float | None = None
    context_mb: float | None = None
    """The CUDA context and libraries: what the process holds outside PyTorch's allocator."""
    total_mb: float | None = None
    """Reserved plus context."""
    host_mb: float | None = None
    """The RAM that the model and the GPU's runtime added to the process."""
    tuning: Tuning = Tuning()
    timeline: list[Moment] = Field(default_factory=list)


class ModelMemoryResult(StageResult):
    task: Task = "classification"
    most_objects: int = 0
    """That a detector's step was given in every image."""
    model: str
    """Empty where the task is `none`."""
    num_classes: int
    image_size: int
    batch_size: int
    optimizer: str
    precision: str
    summary: ModelSummary | None = None
    """None if the model could not be built."""
    step: StepMemory | None = None
    """The traced step at `batch_size`. None if it could not be traced."""
    reason: str | None = None
    """Why `summary` or `step` is None."""
    device: Literal["cuda", "mps", "cpu"] = "cpu"
    device_name: str | None = None
    device_memory_mb: float | None = None
    """None on the CPU."""
    measured: MeasuredStep | None = None
    """None without a GPU: GPU figures are then unchecked estimates."""


class TrainingNode(Record):
    """What training will have of its node. None is unknown."""

    source: Literal["settings", "partition", "measured"] | None = None
    """Where the cores were learnt: `cpus_per_node`, the GPU partition's nodes, or the machine that was timed."""
    gpus: int = 1
    cpus_per_gpu: int | None = None
    memory_mb: float | None = None
    minutes: int | None = None
    """The longest job that the partition takes."""

    @property
    def most_workers(self) -> int | None:
        """For one GPU. The training loop takes a core of its own."""
        return None if self.cpus_per_gpu is None else max(self.cpus_per_gpu - 1, 1)


class Basis(Record):
    """All that `prediction.predict` needs: the measured costs and the machine to judge against."""

    costs: LoaderCosts
    step: StepMemory | None
    measured: MeasuredStep | None
    trains_on: Literal["cuda", "mps", "cpu"]
    """`cuda` if one was found, or the settings describe a GPU or its node. Otherwise the step's memory is RAM."""
    gpus_per_node: int
    host_limit_mb: float | None
    """None when training is on another machine, whose RAM is unknown."""
    host_limit_is_configured: bool
    shm_limit_mb: float | None
    """None when unknown, as it is for a configured machine."""
    device_limit_mb: float | None
    device_limit_is_configured: bool


class Prediction(Record):
    """The memory of one setting. RAM is for the whole node, and GPU memory for each GPU."""

    setting: LoaderSetting
    gpus_per_node: int
    loader_memory_mb: float
    """Processes with this loader and no model, shared memory included."""
    shm_mb: float
    """Shared memory with the queues full."""
    shm_request_mb: int
    """The size of /dev/shm to ask for: `shm_mb`, a batch more for the change of epoch, and headroom."""
    model_host_mb: float | None
    """The RAM that the model adds. None if none was sized, and `host_memory_mb` then lacks it."""
    pinned_mb: float = 0
    """What pinning the batches for a CUDA GPU adds, as the training job does."""
    headroom_mb: float
    host_memory_mb: int
    """What to ask for: loader, pinned memory, model and headroom."""
    uncapped_memory_mb: int | None = None
    """What a larger dataset would need, where this one's epoch is too short to fill the loader's queues."""
    uncapped_shm_mb: int | None = None
    device_memory_mb: float | None
    """The step on a GPU, with the CUDA context. None if the model could not be traced."""
    device_memory_is_checked: bool
    """Whether a real GPU's measurement stands behind it. If not, it is an unchecked estimate."""
    fits_host: bool
    fits_shm: bool
    fits_device: bool | None
    """None when no GPU was found or configured, or the model could not be traced."""

    @property
    def fits(self) -> bool:
        return self.fits_host and self.fits_shm and self.fits_device is not False


class DecodedFit(Record):
    """Whether a decoded split could be held whole beside the training job. Training does not need it to."""

    split: str
    dtype: Literal["uint8", "float32"]
    size_mb: float
    fits_host: bool | None
    fits_device: bool | None


class MemoryFitResult(StageResult):
    basis: Basis
    node: TrainingNode = TrainingNode()
    headroom: float
    """The share added to loader and model in `host_memory_mb`."""
    predictions: list[Prediction]
    """Each loader at `batch_size`, over several numbers of workers."""
    headline: Prediction
    """The standard DataLoader at `batch_size` with two workers."""
    decoded: list[DecodedFit]
    largest_batch: int | None
    """That fits the GPU, or RAM when training on the CPU. 0 if none does; None if the model was not traced."""
    estimate_error: float | None = None
    """With a GPU: (estimate - measured) / measured for the step, where the estimate is from the trace alone."""
