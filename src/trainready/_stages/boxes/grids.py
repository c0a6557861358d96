"""The stored patch features: for each image, a record of a grid of int8 vectors and a small picture.

They are large, so they lie only in the cache, in pieces that are named by their images' hashes. A part's side file
points into those.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import xxhash

from trainready._engine.run import Run
from trainready._system.files import atomic_path

_HASHES, _GRIDS = ".hashes.npy", ".grids.npy"
_PIECE_BYTES = 32 << 20
_POINTER = np.dtype([("piece", "S32"), ("place", "i4")])


class GridCache:
    """Finds and stores the grids of the images with these sorted hashes."""

    def __init__(self, folder: Path, hashes: np.ndarray) -> None:
        self._folder, self._hashes = folder, hashes
        self.pointers = np.zeros(len(hashes), _POINTER)
        self._unsaved: dict[int, np.ndarray] = {}

    @property
    def absent(self) -> np.ndarray:
        return np.flatnonzero(self.pointers["piece"] == b"")

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        pointers = self.pointers[places]
        return np.stack([np.load(self._folder / f"{piece.decode()}{_GRIDS}", "r")[place] for piece, place in pointers])

    def files(self) -> list[Path]:
        return [self._folder / f"{piece.decode()}{_GRIDS}" for piece in np.unique(self.pointers["piece"]) if piece]

    def read(self) -> None:
        for path in sorted(self._folder.glob(f"*{_HASHES}")) if len(self._hashes) else ():
            piece = path.name.removesuffix(_HASHES)
            try:
                stored = np.load(path)
                places = np.searchsorted(self._hashes, stored).clip(max=len(self._hashes) - 1)
                if len(wanted := np.flatnonzero(self._hashes[places] == stored)):
                    # Mapping a file that was cut short fails.
                    np.load(self._folder / f"{piece}{_GRIDS}", mmap_mode="r")
                    self.pointers["piece"][places[wanted]], self.pointers["place"][places[wanted]] = piece, wanted
            except (OSError, ValueError, EOFError) as error:
                print(f"{piece} in the cache is damaged ({error}), so its images are measured again.")

    def add(self, places: np.ndarray, grids: np.ndarray) -> None:
        """Pieces are saved as they fill, so a job holds little, and loses little if it is killed."""
        self._unsaved |= zip(places.tolist(), grids, strict=True)
        if len(self._unsaved) * grids[0].nbytes >= _PIECE_BYTES or len(self._unsaved) == len(self.absent):
            held = list(self._unsaved)
            piece = xxhash.xxh3_128_hexdigest(self._hashes[held].tobytes())
            for suffix, values in ((_GRIDS, np.stack(list(self._unsaved.values()))), (_HASHES, self._hashes[held])):
                with atomic_path(self._folder / f"{piece}{suffix}") as path, path.open("wb") as file:
                    np.save(file, values)
            self.pointers["piece"][held], self.pointers["place"][held] = piece, np.arange(len(held))
            self._unsaved = {}

    def write_pointers(self, path: Path, inverse: np.ndarray, is_valid: np.ndarray) -> None:
        """One for each of a part's rows. `inverse` is each valid row's place among the hashes."""
        pointers = np.zeros(len(is_valid), _POINTER)
        pointers[is_valid] = self.pointers[inverse]
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.save(file, pointers)


class StoredGrids:
    """Index it with rows of the audit's table, for their records."""

    def __init__(self, run: Run) -> None:
        parts = [part.name for part in run.plan.parts]
        self._pointers = np.concatenate([np.load(run.side_file("patches", ".npy", part)) for part in parts])
        self._cache = run.layout.cache("patches")
        artifacts = filter(None, (run.artifact("patches", part) for part in parts))
        names = (name for artifact in artifacts for name in artifact.side_files if name.endswith(_GRIDS))
        self._paths = {Path(name).name.removesuffix(_GRIDS).encode(): self._cache.parent / name for name in names}

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        # A map that stayed open would come to count as this process's memory.
        return np.stack([np.load(self._paths[piece], mmap_mode="r")[place] for piece, place in self._pointers[rows]])

    def prune(self) -> None:
        """Delete the pieces that no part points to: those of other encoders, and of images that are gone."""
        used: Collection[Path] = set(self._paths.values())
        for path in [path for path in self._cache.rglob(f"*{_GRIDS}") if path not in used]:
            path.with_name(path.name.replace(_GRIDS, _HASHES)).unlink(missing_ok=True)
            path.unlink()
