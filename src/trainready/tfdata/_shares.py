"""Which shards a reader opens, and which of their rows it takes."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trainready._errors import whole_number
from trainready._text.phrases import counted
from trainready.tfdata._errors import ShardSelectionError

_whole = partial(whole_number, error=ShardSelectionError)


@dataclass(frozen=True)
class Share:
    """Every `step`-th row, from the `first`, of these shards read in turn."""

    shards: range
    first: int
    step: int


def select_shards(count: int, offset: int | None, quantity: int | None, folder: Path) -> range:
    if offset is None and quantity is None:
        return range(count)
    offset = _whole("shard_offset", 0 if offset is None else offset, least=0)
    quantity = _whole("shard_quantity", 1 if quantity is None else quantity, least=1)
    has = f"{folder} has {counted(count, 'shard')}"
    if offset >= count:
        raise ShardSelectionError(f"shard_offset {offset} is out of range: {has}, numbered from 0.")
    if offset + quantity > count:
        raise ShardSelectionError(
            f"shard_quantity {quantity} is out of range: {has}, which leaves {count - offset} from shard {offset} on."
        )
    return range(offset, offset + quantity)


def check_worker(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        return 0, 1
    if rank is None or world_size is None:
        raise ShardSelectionError("rank and world_size go together. Give both, or neither.")
    rank, world_size = _whole("rank", rank, least=0), _whole("world_size", world_size, least=1)
    if rank >= world_size:
        raise ShardSelectionError(f"rank {rank} is out of range: world_size {world_size} ends at {world_size - 1}.")
    return rank, world_size


def share_of(shards: range, rank: int, world_size: int, is_round_robin: bool) -> Share:
    """Rows rank, rank + world_size and so on, from the fewest files that hold them."""
    # Row i is in shard i mod n, so a worker's rows all lie in every gcd(n, world_size)-th shard.
    common = math.gcd(len(shards), world_size) if is_round_robin else 1
    return Share(shards[rank % common :: common], rank // common, world_size // common)
