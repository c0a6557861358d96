"""The fresh process in which one loader is measured. It does what a training script does, without the model.

It reads a request on standard input. At each moment that must be sampled it writes a line of JSON, and waits for a
line in reply.
"""

import json
import multiprocessing
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from trainready._system.processes import die_first_if_memory_runs_out, die_with_parent

_POLL_SECONDS = 0.02
_QUIET_SECONDS = 0.1
# A batch that failed in a worker is never counted, and its error comes only when it is asked for.
_LONGEST_WAIT_SECONDS = 20


class _Collate:
    """A loader's collation, counted. With no workers this is the peak: the samples and their stack are both alive."""

    def __init__(self, collate: Callable[[list[Any]], Any], at_peak: Callable[[], None] | None) -> None:
        self.batches = multiprocessing.Value("i", 0)
        self._collate, self._at_peak = collate, at_peak

    def __call__(self, samples: list[Any]) -> Any:
        batch = self._collate(samples)
        with self.batches.get_lock():
            self.batches.value += 1
        if self._at_peak:
            self._at_peak()
        return batch


def main() -> None:
    die_with_parent(int(sys.argv[1]))
    die_first_if_memory_runs_out()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(**message: Any) -> None:
        print(json.dumps(message), file=replies, flush=True)
        sys.stdin.buffer.readline()

    try:
        _load(pickle.load(sys.stdin.buffer), report)
    except Exception as error:
        # A worker's error arrives with its whole traceback as the message.
        report(error=(str(error).strip() or type(error).__name__).splitlines()[-1])
        raise
    # Python takes a second to unload PyTorch, and the workers end by themselves.
    os._exit(0)


def _load(request: dict[str, Any], report: Callable[..., None]) -> None:
    import torch

    from trainready._models.loading import TrainingData
    from trainready._sources.rows.index import RowIndex
    from trainready._system.device import choose_device

    warnings.filterwarnings("ignore", "This DataLoader will create")
    rows = RowIndex(*request.pop("rows"))
    spec, seed, setting = (request[name] for name in ("spec", "seed", "setting"))
    workers, prefetch, is_standard = (
        setting["num_workers"],
        setting["prefetch_factor"],
        setting["loader"] == "dataloader",
    )
    torch.manual_seed(seed)
    if not is_standard:
        import cv2  # noqa: F401  # Loaded with the first image otherwise, and then taken for a cost of each thread.

    data = TrainingData(
        rows, spec.task, spec.image_size, "center_crop", spec.mask_values, None, seed, request["options"]
    )
    loading = setting["loader"], setting["batch_size"], workers, prefetch
    loader = data.loader(rows.split, True, *loading, device=torch.device(request["device"]), with_unlabelled=True)
    if is_standard:
        collate = loader.collate_fn = _Collate(loader.collate_fn, None if workers else report)
    report(idle=True)
    epoch = len(loader)
    batches = iter(loader)
    for taken, (images, _) in zip(range(1, workers + 4), batches, strict=False):
        images.flatten()[::1024].sum()
        if is_standard:
            _wait_for(collate, min(taken + workers * (prefetch or 0), epoch))
        else:
            _wait_until_quiet()
        report(
            gpu_mb=torch.cuda.max_memory_reserved() / 2**20 if images.is_cuda else None,
            **({"shape": images.shape, "dtype": str(images.dtype), "bytes": images.nbytes} if taken == 1 else {}),
        )
    report(done=True)
    report(has_cuda=choose_device().type == "cuda")


def _wait_for(collate: _Collate, batches: int) -> None:
    deadline, seen = 0.0, -1
    while (made := collate.batches.value) < batches:
        if made > seen:
            deadline, seen = time.monotonic() + _LONGEST_WAIT_SECONDS, made
        elif time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)


def _wait_until_quiet() -> None:
    before = -1.0
    while (now := time.process_time()) - before > _QUIET_SECONDS / 20:
        before = now
        time.sleep(_QUIET_SECONDS)


if __name__ == "__main__":
    main()
