"""ImageLoader against Hugging Face `datasets` with a DataLoader: the same files, cores and 224 px centre crop.

    python benchmarks/image_loader.py [--quick]

Each rate is a whole shuffled epoch with the files in the page cache, after one epoch of warm-up. The loaders take
turns. The peer has persistent workers, and is timed both with the usual ToTensor and giving uint8 as ImageLoader does.
"""

import argparse
import io
import statistics
import tempfile
import time

import datasets
import numpy as np
import psutil
from datasets_for_benchmarks import photos
from harness import show
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from trainready._system.machine import usable_cores
from trainready.torchdata import ImageLoader

SIZE, BATCH = 224, 32
CROP = transforms.Compose([transforms.Resize(SIZE), transforms.CenterCrop(SIZE)])
CACHED_EPOCHS = 20


def peer(rows, to_tensor, workers):
    def transform(batch):
        return {"image": [to_tensor(CROP(image.convert("RGB"))) for image in batch["image"]], "label": batch["label"]}

    return DataLoader(rows.with_transform(transform), BATCH, True, num_workers=workers, persistent_workers=True)


def cpu_seconds():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def rates(loader, epochs):
    """Images a second, and images a CPU-second. The consumer touches every page of every batch."""
    images, started, cpu = 0, time.perf_counter(), cpu_seconds()
    for _ in range(epochs):
        for batch in loader:
            pixels = (batch["image"] if isinstance(batch, dict) else batch[0]).numpy()
            pixels.reshape(-1).view(np.uint8)[::4096].sum()
            images += len(pixels)
    return images / (time.perf_counter() - started), images / (cpu_seconds() - cpu)


def pixel_error(folder, rows):
    """The mean difference from Pillow's bilinear resize, of 255, in the worst of the first 64 images."""
    ours, _ = next(iter(ImageLoader(folder, batch_size=64, shuffle=False)))
    cells = rows.cast_column("image", datasets.Image(decode=False))[:64]["image"]
    pillow = np.stack([np.asarray(CROP(Image.open(io.BytesIO(cell["bytes"])).convert("RGB"))) for cell in cells])
    return np.abs(ours.permute(0, 2, 3, 1).numpy().astype(int) - pillow).mean(axis=(1, 2, 3)).max()


def compare(folder, title, repeats, workers):
    with tempfile.TemporaryDirectory() as scratch:
        rows = datasets.Dataset.from_parquet(sorted(map(str, folder.glob("train-*.parquet"))), cache_dir=scratch)
        loaders = {
            "datasets + DataLoader, ToTensor": (peer(rows, transforms.ToTensor(), workers), 1),
            "datasets + DataLoader, uint8": (peer(rows, transforms.PILToTensor(), workers), 1),
            "ImageLoader": (ImageLoader(folder, num_workers=workers), 1),
            "ImageLoader, cached": (ImageLoader(folder, num_workers=workers, cache=scratch), CACHED_EPOCHS),
        }
        for loader, _ in loaders.values():
            rates(loader, 1)
        rounds = [{name: rates(*loader) for name, loader in loaders.items()} for _ in range(repeats)]
        error = pixel_error(folder, rows)
    table = []
    for name in loaders:
        wall, cpu = zip(*(each[name] for each in rounds), strict=True)
        median = statistics.median(wall)
        table.append(
            {
                "Loader": name,
                "Images/s": round(median),
                "Range": f"{min(wall):,.0f} to {max(wall):,.0f}",
                "Ratio": median / table[0]["Images/s"] if table else 1.0,
                "Images/CPU-s": round(statistics.median(cpu)),
            }
        )
    show(f"{title}, {len(rows):,} photos, {workers} workers; pixels within {error:.3f} of Pillow's", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    datasets.disable_progress_bars()
    compare(photos(400 if quick else 4000), "JPEG", 2 if quick else 5, usable_cores())
    compare(photos(200 if quick else 1000, "PNG"), "PNG", 2 if quick else 5, usable_cores())
