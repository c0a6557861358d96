"""This process's place among those that share an epoch, and the seed that they agree on."""

from itertools import count

import torch

from trainready._errors import SettingsError, whole_number

_loaders = count()


def placement(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size is None:
        world_size = torch.distributed.get_world_size() if _is_distributed() else 1
    if rank is None:
        if world_size > 1 and not _is_distributed():
            raise SettingsError(
                f"world_size is {world_size}, but there is no rank. Give both, or set up torch.distributed."
            )
        rank = torch.distributed.get_rank() if world_size > 1 else 0
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise SettingsError(f"rank is {rank}, but world_size is {world_size}. Ranks run from 0 to world_size - 1.")
    return int(rank), int(world_size)


def global_seed(world_size: int) -> tuple[int, bool]:
    """PyTorch's seed, and whether all ranks are known to get the same. Under `torch.distributed` it is rank 0's."""
    seed = torch.initial_seed() % 2**63
    if world_size == 1 or not _is_distributed():
        return seed, world_size == 1
    # A broadcast would need NCCL's device to be chosen by now, and would make rank 0 wait for the others.
    store, key = torch.distributed.distributed_c10d._get_default_store(), f"trainready/seed/{next(_loaders)}"
    if torch.distributed.get_rank() == 0:
        store.set(key, str(seed))
    return int(store.get(key)), True


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
