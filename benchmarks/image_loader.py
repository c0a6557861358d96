"""ImageLoader against DALI on the CPU, SPDL, and Hugging Face `datasets`, all giving uint8 NCHW batches at 224 px.

    python benchmarks/image_loader.py [--quick] [--peers FOLDER] [--photos FOLDER]

--peers is where `pip install --target FOLDER nvidia-dali-cuda120 spdl` put them. SPDL also needs FFmpeg's libraries.
A peer that is absent is left out. --photos adds a table for the JPEGs in a folder, as they are.

Each rate is a whole shuffled epoch with the files in the page cache, after one epoch of warm-up, and every loader has
a worker for each core. The loaders take turns, and a ratio is the median over the turns, by CPU seconds.
"""

import argparse
import io
import math
import random
import statistics
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import datasets
import numpy as np
import psutil
import pyarrow.parquet as pq
import torch
from datasets_for_benchmarks import grocery, photos
from harness import show
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from trainready._system.machine import usable_cores
from trainready.torchdata import ImageLoader

SIZE, BATCH, WORKERS = 224, 32, usable_cores()
AREA, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
CACHED_EPOCHS = 20
DALI = "DALI on the CPU"


def stored_images(folder):
    files = sorted(folder.rglob("*.parquet"))
    return [cell["bytes"] for file in files for cell in pq.read_table(file, columns=["image"])["image"].to_pylist()]


def mosaics(count, width, height):
    """JPEGs tiled from real photos at their own resolution, so as detailed at any size. Enlarging would blur them."""
    rng = random.Random(0)
    tiles = [Image.open(io.BytesIO(data)) for data in rng.sample(stored_images(grocery()), 200)]
    side = min(min(tile.size) for tile in tiles)
    for _ in range(count):
        canvas, stream = Image.new("RGB", (width, height)), io.BytesIO()
        for top in range(-rng.randrange(side), height, side):
            for left in range(-rng.randrange(side), width, side):
                canvas.paste(rng.choice(tiles), (left, top))
        canvas.save(stream, "JPEG", quality=90)
        yield stream.getvalue()


def with_datasets(rows, is_random):
    if is_random:
        steps = [transforms.RandomResizedCrop(SIZE, AREA, RATIO), transforms.RandomHorizontalFlip()]
    else:
        steps = [transforms.Resize(SIZE), transforms.CenterCrop(SIZE)]
    crop = transforms.Compose([*steps, transforms.PILToTensor()])
    rows = rows.with_transform(lambda batch: {"image": [crop(image.convert("RGB")) for image in batch["image"]]})
    loader = DataLoader(rows, BATCH, True, num_workers=WORKERS, persistent_workers=True)
    return lambda: (batch["image"] for batch in loader)


def with_dali(files, is_random):
    from nvidia.dali import fn, pipeline_def, types

    # A deeper queue would do the next epoch's work during another loader's turn.
    @pipeline_def(batch_size=BATCH, num_threads=WORKERS, device_id=None, exec_async=False, exec_pipelined=False)
    def graph():
        data, _ = fn.readers.file(files=list(map(str, files)), shuffle_after_epoch=True)
        if is_random:
            crops = fn.decoders.image_random_crop(data, device="cpu", random_area=AREA, random_aspect_ratio=RATIO)
            images, last = fn.resize(crops, size=(SIZE, SIZE)), {"mirror": fn.random.coin_flip()}
        else:
            images, last = fn.resize(fn.decoders.image(data, device="cpu"), resize_shorter=SIZE), {"crop": (SIZE, SIZE)}
        return fn.crop_mirror_normalize(images, dtype=types.UINT8, output_layout="CHW", **last)

    pipeline = graph(prefetch_queue_depth=1)
    return lambda: (pipeline.run()[0].as_array() for _ in range(len(files) // BATCH))


def with_spdl(files, is_random):
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    def decode(file):
        crop = "crop=min(iw\\,ih):min(iw\\,ih)"
        if is_random:
            area, ratio = random.uniform(*AREA), math.exp(random.uniform(*map(math.log, RATIO)))
            width, height = f"min(iw\\,sqrt(iw*ih*{area * ratio}))", f"min(ih\\,sqrt(iw*ih*{area / ratio}))"
            crop = f"crop={width}:{height}:(iw-ow)*{random.random():f}:(ih-oh)*{random.random():f}"
        flip = ",hflip" if is_random and random.random() < 0.5 else ""
        filters = f"{crop},scale={SIZE}:{SIZE}:flags=bilinear{flip},format=pix_fmts=rgb24"
        return spdl.io.decode_packets(spdl.io.demux_image(file.read_bytes()), filter_desc=filters)

    def stack(frames):
        return spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)

    def epoch():
        decoded = PipelineBuilder().add_source(random.sample(files, len(files))).pipe(decode, concurrency=WORKERS)
        pipeline = decoded.aggregate(BATCH).pipe(stack).add_sink(2).build(num_threads=WORKERS)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def with_ours(folder, is_random, epochs=1, **options):
    loader = ImageLoader(folder, num_workers=WORKERS, random_crop=is_random, flip=is_random, **options)
    return lambda: (images for _ in range(epochs) for images, _ in loader)


def cpu_seconds():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def rates(batches):
    """Images a second, and images a CPU-second. The consumer touches every page of every batch."""
    images, started, cpu = 0, time.perf_counter(), cpu_seconds()
    for batch in batches:
        pixels = np.asarray(batch)
        assert pixels.dtype == np.uint8 and pixels.shape[1:] == (3, SIZE, SIZE)
        pixels[:, :, ::16, 0].sum()
        images += len(pixels)
    return images / (time.perf_counter() - started), images / (cpu_seconds() - cpu)


def pixel_errors(folder, files, is_random):
    """Mean differences of 255: the exact centre crop from Pillow's, and `fast_decode` from the exact pixels."""
    crop = transforms.Compose([transforms.Resize(SIZE), transforms.CenterCrop(SIZE), transforms.PILToTensor()])
    ours, _ = next(iter(ImageLoader(folder, shuffle=False)))
    pillow = torch.stack([crop(Image.open(file).convert("RGB")) for file in files[: len(ours)]])
    pairs = zip(*(with_ours(folder, is_random, fast_decode=is_fast)() for is_fast in (False, True)), strict=True)
    errors = torch.cat([(exact.float() - fast).abs().mean((1, 2, 3)) for exact, fast in pairs])
    return (
        f"Centre crops are within {(ours.float() - pillow).abs().mean((1, 2, 3)).max():.2f} of Pillow's. fast_decode "
        f"is within {errors.mean():.2f} of the exact pixels, and {errors.max():.2f} in the worst image."
    )


def compare(title, images, is_random, turns):
    with tempfile.TemporaryDirectory() as scratch:
        folder, files = Path(scratch, "data"), [Path(scratch, f"{number}.jpg") for number in range(len(images))]
        for file, data in zip(files, images, strict=True):
            file.write_bytes(data)
        columns = {"image": [{"bytes": data, "path": None} for data in images]}
        rows = datasets.Dataset.from_dict(columns, datasets.Features(image=datasets.Image()))
        folder.mkdir()
        pq.write_table(rows.data.table, folder / "train.parquet", compression="none", use_dictionary=False)
        loaders = {"datasets and a DataLoader": with_datasets(rows, is_random)}
        if find_spec("spdl"):
            loaders["SPDL"] = with_spdl(files, is_random)
        if find_spec("nvidia") and find_spec("nvidia.dali"):
            loaders[DALI] = with_dali(files, is_random)
        peers = list(loaders)
        loaders["ImageLoader"] = with_ours(folder, is_random)
        if images[0].startswith(b"\xff\xd8"):
            loaders["ImageLoader, fast_decode"] = with_ours(folder, is_random, fast_decode=True)
            loaders["The same in its first epoch"] = lambda: with_ours(folder, is_random, fast_decode=True)()
        if not is_random:
            loaders["ImageLoader from its cache"] = with_ours(folder, False, CACHED_EPOCHS, cache=scratch)
        _, *rounds = [{name: rates(epoch()) for name, epoch in loaders.items()} for _ in range(1 + turns)]
        errors = pixel_errors(folder, files, is_random)
    strongest = max(peers, key=lambda name: statistics.median(each[name][1] for each in rounds))
    table = []
    for name in loaders:
        wall, cpu = zip(*(each[name] for each in rounds), strict=True)
        ratios = [each[name][1] / each[strongest][1] for each in rounds]
        table.append(
            {
                "Loader": name,
                "Images/s": round(statistics.median(wall)),
                "Images/CPU-s": round(statistics.median(cpu)),
                f"Over {strongest}": statistics.median(ratios),
                "Range": f"{min(ratios):.2f} to {max(ratios):.2f}",
            }
        )
    kilobytes = statistics.mean(map(len, images)) / 1000
    work = "random crops and flips" if is_random else "centre crops"
    show(f"{title}, {len(images):,} of {kilobytes:,.0f} kB, {work}, {WORKERS} workers. {errors}", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--peers")
    parser.add_argument("--photos", type=Path)
    arguments = parser.parse_args()
    sys.path += filter(None, [arguments.peers])
    datasets.disable_progress_bars()
    scale, turns = (1, 3) if arguments.quick else (3, 5)
    small = list(mosaics(256 * scale, 500, 375))
    compare("JPEGs of 500×375", small, True, turns)
    compare("JPEGs of 2,000×1,500", list(mosaics(16, 2000, 1500)) * 2 * scale, True, turns)
    if arguments.photos:
        own = [file.read_bytes() for file in sorted(arguments.photos.rglob("*.jp*g"))[:1000]]
        compare(f"JPEGs in {arguments.photos.name}", own * -(-32 * scale // len(own)), True, turns)
    if not arguments.quick:
        compare("JPEGs of 500×375", small, False, turns)
        compare("PNGs of about 300 px", stored_images(photos(512, "PNG")), False, turns)
