"""TensorLoader against a DataLoader over the same tensors, on Fashion-MNIST.

python benchmarks/tensor_loader.py [--quick] [--device cuda] [--threads N]

It first holds every batch with 999 distractors to the DataLoader's. In the timings the consumer reads every
batch in full, and the contenders take turns.
"""

import argparse
import statistics
import time
from itertools import islice

import torch
from datasets_for_benchmarks import fashion_mnist
from harness import show
from torch.utils.data import DataLoader, TensorDataset

from trainready._system.device import choose_device, synchronize
from trainready.batching import TensorLoader, add_distractors
from trainready.torchdata import ImageLoader

DISTRACTORS = 999


def load_fashion_mnist():
    images, labels = next(iter(ImageLoader(fashion_mnist(), batch_size=60_000, image_size=28, shuffle=False)))
    return images[:, 0].contiguous(), labels


def check_distractors(images, labels, most):
    """Returns the number of batches compared, and their shapes."""
    theirs = DataLoader(add_distractors(TensorDataset(images, labels), DISTRACTORS), 32)
    views = TensorLoader(images, labels, 32, n_distractors=DISTRACTORS)
    copies = TensorLoader(images, labels, 32, n_distractors=DISTRACTORS, copy=True)
    shapes = []
    for expected, *ours in islice(zip(theirs, views, copies, strict=True), most):
        # Eight pixels at a time, as comparing is otherwise slower than all the batching.
        words = expected[0].flatten(2).view(torch.int64)
        for batch, targets in ours:
            assert batch.shape == expected[0].shape and torch.equal(targets, expected[1])
            assert torch.equal(batch.flatten(2).view(torch.int64), words), f"batch {len(shapes)} differs"
        shapes.append(tuple(expected[0].shape))
    return len(shapes), set(shapes)


def forever(loader):
    while True:
        yield from loader


def race(contenders, device, seconds, repeats):
    """Batches a second for each contender and repeat. The first round is the warm-up."""
    streams = {name: forever(loader) for name, loader in contenders.items()}
    rates = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, stream in streams.items():
            started, batches = time.perf_counter(), 0
            while batches < 5 or time.perf_counter() - started < seconds:
                next(stream)[0].amax()
                batches += 1
            synchronize(device)
            rates[name].append(batches / (time.perf_counter() - started))
    return {name: values[1:] for name, values in rates.items()}


def report(title, rates):
    peer = statistics.median(rates["DataLoader"])
    rows = [
        {
            "loader": name,
            "batches/s": f"{statistics.median(values):,.0f}",
            "range": f"{min(values):,.0f} to {max(values):,.0f}",
            "times DataLoader": f"{statistics.median(values) / peer:.1f}",
        }
        for name, values in rates.items()
    ]
    show(title, rows)


class BareCopy:
    """A batch's bytes, from one contiguous block into one buffer that already exists."""

    def __init__(self, images):
        self.source = images[: 32 * (DISTRACTORS + 1)]
        self.buffer = torch.empty_like(self.source)

    def __iter__(self):
        yield self.buffer.copy_(self.source), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="PyTorch's, for both sides")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    device = choose_device(arguments.device)
    seconds, repeats = (0.1, 2) if arguments.quick else (0.5, 7)
    stored, labels = (tensor.to(device) for tensor in load_fashion_mnist())

    count, shapes = check_distractors(stored, labels, 20 if arguments.quick else None)
    print(f"{count:,} batches with {DISTRACTORS} distractors equal the DataLoader's. Their shapes: {shapes}")

    for images in (stored, stored / 255):
        where = f"{str(images.dtype).removeprefix('torch.')} on {device.type}, {torch.get_num_threads()} threads"
        dataset = TensorDataset(images, labels)
        plain = {
            "DataLoader": DataLoader(dataset, 256, shuffle=True),
            "TensorLoader": TensorLoader(images, labels, 256, shuffle=True),
        }
        report(f"Batch 256, shuffled, {where}", race(plain, device, seconds, repeats))
        with_distractors = {
            "DataLoader": DataLoader(add_distractors(dataset, DISTRACTORS), 32, shuffle=True),
            "TensorLoader, copying": TensorLoader(images, labels, 32, shuffle=True, n_distractors=DISTRACTORS),
            "bare memory copy": BareCopy(images),
            "TensorLoader, view (unshuffled)": TensorLoader(images, labels, 32, n_distractors=DISTRACTORS),
        }
        report(f"Batch 32 with {DISTRACTORS} distractors, {where}", race(with_distractors, device, seconds, repeats))


if __name__ == "__main__":
    main()
