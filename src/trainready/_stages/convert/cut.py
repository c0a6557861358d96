"""The side of the `holdout` cut, or the fold, on which each image has fallen, as the results folder remembers it.

No rule that looks at one image alone can give a small class its share, and any that looks at the whole class moves old
images when new ones come. So the first cut is exact, and later ones only add to it.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._engine.run import Run
from trainready._errors import TrainreadyError
from trainready._stages.convert.digests import row_digests
from trainready._stages.convert.fates import NONE, TRAIN
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._system.files import atomic_path

UNDECIDED = -2

_VERSION = b"1"


class Cut:
    """`images` has the columns `id` and `source_hash`. `name` is the setting that asks for the cut.

    Shares that `are_implied` follow the sizes of the source's splits, and so give way to the remembered ones.
    """

    def __init__(
        self,
        state: Path,
        shares: dict[str, float],
        seed: int,
        images: pa.Table,
        name: str = "holdout",
        is_resplit: bool = False,
        are_implied: bool = False,
    ) -> None:
        self.shares, self.seed, self._path, self._is_resplit = shares, seed, state / f"{name}.arrow", is_resplit
        self.contents, self._ids = (row_digests([images[name]], len(images)) for name in ("source_hash", "id"))
        contents, ids, sides = self._recall(are_implied)
        is_absent = ~np.isin(contents, self.contents)
        by_content = _look_up(self.contents, contents, sides)
        # A picture that was saved again has other bytes, and the same id.
        by_id = _look_up(self._ids, ids[is_absent], sides[is_absent])
        has_bytes = pc.not_equal(images["source_hash"], pa.scalar(bytes(16), pa.binary(16))).to_numpy(False)
        self.sides = np.where((by_content == UNDECIDED) & has_bytes, by_id, by_content)
        """For each image, a position in `shares`, NONE for train, or UNDECIDED."""
        self._absent = contents[is_absent], ids[is_absent], sides[is_absent]

    def remember(self) -> None:
        """An image that has left the source is remembered too, since it may come back."""
        present = (column[self.sides != UNDECIDED] for column in (self.contents, self._ids, self.sides))
        columns = [np.concatenate(pair) for pair in zip(present, self._absent, strict=True)]
        metadata = {"trainready_format_version": _VERSION, "seed": str(self.seed), "shares": json.dumps(self.shares)}
        metadata |= {"resplit": "true"} if self._is_resplit else {}
        table = pa.table(columns, ["content", "id", "side"], metadata=metadata)
        with atomic_path(self._path) as partial, pa.ipc.new_file(str(partial), table.schema) as writer:
            writer.write(table)

    def _recall(self, are_implied: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of the remembered sides that the settings leave standing."""
        nothing = np.empty(0, np.uint64), np.empty(0, np.uint64), np.empty(0, np.int64)
        if not self._path.is_file():
            return nothing
        try:
            table = pa.ipc.open_file(self._path.read_bytes()).read_all()
        except pa.ArrowException as error:
            raise TrainreadyError(
                f"{self._path}, which says where {self._path.stem} has put each image, is damaged. "
                "Restore it, or delete it to split the data again."
            ) from error
        stored = table.schema.metadata
        if stored[b"trainready_format_version"] != _VERSION:
            raise TrainreadyError(f"{self._path} was written by a newer trainready. Upgrade trainready to read it.")
        if int(stored[b"seed"]) != self.seed or (b"resplit" in stored) != self._is_resplit:
            return nothing
        # A split that is to shrink gives images up, and one that is new or is to grow takes them from train.
        old, names = json.loads(stored[b"shares"]), list(self.shares)
        if are_implied and list(old) == names:
            self.shares = old
        now = [names.index(name) if self.shares.get(name, 0) >= share else UNDECIDED for name, share in old.items()]
        grows = any(share > old.get(name, 0) for name, share in self.shares.items())
        sides = np.array([*now, UNDECIDED if grows else NONE])[table["side"].to_numpy()]
        stands = sides != UNDECIDED
        return table["content"].to_numpy()[stands], table["id"].to_numpy()[stands], sides[stands]


def adopt_released_cut(old: Run) -> None:
    """The first releases remembered no cut, so it is taken from their selection before that is replaced."""
    shares = old.plan.settings["holdout"]
    if (old.layout.state / "holdout.arrow").exists() or not old.side_file("select", ".arrow").is_file():
        return
    if selected := old.optional_result("select", SelectResult):
        selection = Selection(old)
        cut = Cut(old.layout.state, shares, old.plan.settings["seed"], selection.table)
        sides = [list(shares).index(name) if name in shares else UNDECIDED for name in selected.splits]
        sides[TRAIN] = NONE
        cut.sides = np.where(selection["place"] >= 0, np.array(sides)[selection["split"]], UNDECIDED)
        cut.remember()


def _look_up(wanted: np.ndarray, keys: np.ndarray, sides: np.ndarray) -> np.ndarray:
    if not len(keys):
        return np.full(len(wanted), UNDECIDED)
    distinct, first = np.unique(keys, return_index=True)
    found = np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1)
    return np.where(distinct[found] == wanted, sides[first][found], UNDECIDED)
