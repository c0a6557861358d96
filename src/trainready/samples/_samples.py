"""Batches of images over steps."""

import math
import zipfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainready._errors import DataError
from trainready._system.files import atomic_path
from trainready.samples._normalize import Range, finite_range, is_tensor, normalize

Channels = Literal["first", "last"]
Which = Literal["all", "first", "last", "first_and_last"]

_FORMAT_VERSION = 1
_EVERY_STEP = slice(None)


class Samples:
    """Images of shape (steps, images, ...), or a single batch, which counts as one step.

    Each image is (channels, height, width) or (height, width, channels), with 1 or 3 channels. `channels` says
    which, and is needed only when both fit. The input is copied, so later changes to it do not show.
    """

    def __init__(self, images: Any, channels: Channels | None = None) -> None:
        array = _copy_as_array(images)
        if array.ndim not in (4, 5):
            hint = " Add an axis: x[None] for one image, x[:, None] for grey images." if array.ndim == 3 else ""
            raise ValueError(f"Samples takes a batch (4 axes) or steps of batches (5), not shape {array.shape}.{hint}")
        if array.size == 0:
            raise ValueError(f"Shape {array.shape} holds no pixels.")
        self._channels = _find_channels(array.shape, channels)
        self._array = array if array.ndim == 5 else array[None]
        self._array.flags.writeable = False

    @property
    def shape(self) -> tuple[int, ...]:
        """(steps, images, ...), with the image's axes in the order given."""
        return self._array.shape

    @property
    def channels(self) -> Channels:
        """Where the input had its channel axis."""
        return self._channels

    @property
    def value_range(self) -> Range:
        """The least and greatest finite value."""
        return finite_range(self._array)

    def channels_first(self) -> NDArray[Any]:
        """A read-only (steps, images, channels, height, width) array."""
        return self._array if self._channels == "first" else np.moveaxis(self._array, 4, 2)

    def channels_last(self) -> NDArray[Any]:
        """A read-only (steps, images, height, width, channels) array."""
        return self._array if self._channels == "last" else np.moveaxis(self._array, 2, 4)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter(self._array)

    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    @overload
    def __getitem__(self, index: int | tuple[Any, ...]) -> NDArray[Any]: ...
    def __getitem__(self, index: int | slice | tuple[Any, ...]) -> "Samples | NDArray[Any]":
        """A slice of steps is a `Samples`. Any other index gives what it gives of the array."""
        return Samples(self._array[index], self._channels) if isinstance(index, slice) else self._array[index]

    def __repr__(self) -> str:
        low, high = self.value_range
        return f"Samples(shape={self.shape}, channels={self._channels!r}, {self._array.dtype}, {low:g} to {high:g})"

    def grid(self, step: int = -1, *, value_range: Range | None = None, padding: int = 2) -> NDArray[np.uint8]:
        """One step's images in a square grid, as (height, width, 3) uint8.

        The ends of `value_range` are drawn black and white, and values beyond them are clipped. It defaults to
        0 to 255 for uint8, 0 to 1 for values that all lie there, and otherwise the range over all steps.
        """
        return _square_grid(self.channels_last()[step], value_range or self._drawn_range(), padding)

    def save_grids(
        self,
        folder: str | PathLike[str],
        which: Which = "all",
        steps: slice = _EVERY_STEP,
        *,
        value_range: Range | None = None,
        padding: int = 2,
    ) -> list[Path]:
        """Write `step-<number>.png` for `which` of `steps`, replacing files of those names."""
        paths = []
        for step, grid in self._grids(which, steps, value_range, padding):
            paths.append(Path(folder) / f"step-{step:0{max(4, len(str(len(self) - 1)))}}.png")
            with atomic_path(paths[-1]) as partial:
                Image.fromarray(grid).save(partial, "PNG")
        return paths

    def show(
        self,
        which: Which = "all",
        steps: slice = _EVERY_STEP,
        *,
        value_range: Range | None = None,
        padding: int = 2,
        title: str = "",
    ) -> None:
        """Show the grids of `which` of `steps` in one Matplotlib figure."""
        from matplotlib import pyplot

        grids = list(self._grids(which, steps, value_range, padding))
        columns = min(len(grids), 4)
        rows = -(-len(grids) // columns)
        figure = pyplot.figure(figsize=(4.5 * columns, 4.5 * rows), layout="constrained")
        # A dollar sign in a class name is not mathematics.
        figure.suptitle(title, parse_math=False)
        for position, (step, grid) in enumerate(grids, start=1):
            axes = figure.add_subplot(rows, columns, position)
            axes.imshow(grid)
            axes.set_axis_off()
            if len(self) > 1:
                axes.set_title(f"step {step}")
        pyplot.show()

    def save_gif(
        self,
        path: str | PathLike[str],
        steps: slice = _EVERY_STEP,
        *,
        value_range: Range | None = None,
        padding: int = 2,
        seconds_per_step: float = 0.2,
    ) -> None:
        """Write a looping GIF with the grid of each of `steps` as a frame."""
        if not seconds_per_step >= 0.01:
            raise ValueError(f"seconds_per_step must be 0.01 or more, a GIF's shortest frame, not {seconds_per_step}.")
        frames = (Image.fromarray(grid) for _, grid in self._grids("all", steps, value_range, padding))
        first = next(frames)
        with atomic_path(Path(path)) as partial:
            first.save(partial, "GIF", save_all=True, append_images=frames, duration=seconds_per_step * 1000, loop=0)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the values as a compressed `.npz` file, at exactly `path`."""
        with atomic_path(Path(path)) as partial, partial.open("wb") as file:
            np.savez_compressed(file, format_version=_FORMAT_VERSION, images=self._array, channels=self._channels)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Samples":
        """Read what `save` wrote. Nothing is unpickled."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                if int(stored["format_version"]) > _FORMAT_VERSION:
                    raise DataError(f"{path} was written by a newer trainready. Upgrade trainready to read it.")
                return cls(stored["images"], stored["channels"].item())
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"{path} is damaged, or was not written by Samples.save. For a plain array, use Samples(np.load(path))."
            ) from error

    def _drawn_range(self) -> Range:
        if self._array.dtype == np.uint8:
            return 0.0, 255.0
        low, high = self.value_range
        return (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)

    def _grids(
        self, which: Which, steps: slice, value_range: Range | None, padding: int
    ) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        numbers = list(range(len(self))[steps])
        if not numbers:
            raise ValueError(f"{steps} selects none of the {len(self)} steps.")
        first, last = numbers[0], numbers[-1]
        choices = {"all": numbers, "first": [first], "last": [last], "first_and_last": [first, last][: len(numbers)]}
        if which not in choices:
            raise ValueError(f"which must be one of {', '.join(map(repr, choices))}, not {which!r}.")
        # One range for all steps, so that they can be compared.
        value_range = value_range or self._drawn_range()
        return ((step, self.grid(step, value_range=value_range, padding=padding)) for step in choices[which])


def _square_grid(batch: NDArray[np.generic], value_range: Range, padding: int) -> NDArray[np.uint8]:
    """Tile (images, height, width, 1 or 3) row by row on white, in the smallest square of cells that holds them."""
    if padding < 0:
        raise ValueError(f"padding must be 0 or more, not {padding}.")
    count, height, width, _ = batch.shape
    side = math.isqrt(count - 1) + 1
    canvas = np.full((side * (height + padding) + padding, side * (width + padding) + padding, 3), 255, np.uint8)
    for index, image in enumerate(batch):
        row, column = divmod(index, side)
        top, left = padding + row * (height + padding), padding + column * (width + padding)
        levels = normalize(image.astype(np.float64), value_range, (0, 255))
        canvas[top : top + height, left : left + width] = np.nan_to_num(levels).clip(0, 255).round()
    return canvas


def _copy_as_array(images: Any) -> NDArray[Any]:
    if isinstance(images, list | tuple) and images and is_tensor(images[0]):
        images = [_copy_as_array(step) for step in images]
    elif is_tensor(images):
        images = images.detach().cpu()
        # NumPy has no bfloat16.
        images = (images.float() if images.is_floating_point() and images.element_size() < 4 else images).numpy()
    array = np.array(images)
    if array.dtype.kind not in "buif":
        raise TypeError(f"Samples takes an array or a tensor of real numbers, not of {array.dtype}.")
    return array


def _find_channels(shape: tuple[int, ...], given: Channels | None) -> Channels:
    sizes: dict[Channels, int] = {"first": shape[-3], "last": shape[-1]}
    fitting = [place for place, size in sizes.items() if size in (1, 3)]
    if given is not None:
        if given not in sizes:
            raise ValueError(f"channels must be 'first' or 'last', not {given!r}.")
        if given not in fitting:
            raise ValueError(f"With channels={given!r}, shape {shape} has {sizes[given]} channels, not 1 or 3.")
        return given
    if not fitting:
        raise ValueError(f"Shape {shape} has no channel axis of 1 or 3. For grey images, add one: x[..., None].")
    if len(fitting) > 1:
        raise ValueError(f"The channels of shape {shape} could be first or last. Pass channels='first' or 'last'.")
    return fitting[0]
