"""What the pasted PyTorch text loads: results/clean or, with no parquet, the source's kept rows."""

import numpy as np

from trainready._engine.job import Job
from trainready._settings.source import SourceSettings
from trainready._stages.batching.pytorch_text import Training
from trainready._stages.batching.result import OwnTransform
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.training_data import training_data

_MOST_POSITIONS_IN_TEXT = 20


def what_to_load(job: Job, own_transform: OwnTransform | None) -> Training:
    selected, settings = job.result("select", SelectResult), job.settings
    split, data, options = selected.splits[selected.train_split], str(job.layout.clean), []
    if not job.is_on("assemble"):
        data = job.dataset.source
        source = {name: job.plan.settings[name] for name in SourceSettings.model_fields if name != "part_mb"}
        given = SourceSettings.model_validate(source).model_dump(exclude_defaults=True)
        options = [f"{name}={value!r}" for name, value in given.items()]
        if split.dropped or split.moved_out:
            options.append(f"skip={_dropped_positions(job, split.images)}")
    return Training(
        data=data,
        split=selected.train_split,
        data_options=options,
        image_size=settings.image_size,
        seed=settings.seed,
        transform=settings.transform,
        own_transform=own_transform,
        cache=job.layout.root / "cache",
        is_distributed=settings.gpus_per_node > 1,
        has_unlabelled=split.unlabelled > 0,
    )


def _dropped_positions(job: Job, images: int) -> str:
    kept = training_data(job).indices
    assert kept is not None
    dropped = np.delete(np.arange(images), kept)
    if len(dropped) <= _MOST_POSITIONS_IN_TEXT:
        return repr(dropped.tolist())
    np.save(job.output(".npy"), dropped)
    return f"np.load({str(job.output('.npy'))!r})"
