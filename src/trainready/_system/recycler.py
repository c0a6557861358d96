"""Large CPU tensors whose memory is used again once nothing refers to them."""

import math
import weakref
from collections import deque

import numpy as np
import torch

_ALIGNMENT = 64


class Recycler:
    """The allocator maps a large tensor afresh, and faulting its pages in takes far longer than filling them."""

    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=2)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        block = self._free.pop() if self._free else None
        if block is None or len(block) < size + _ALIGNMENT:
            block = np.empty(size + _ALIGNMENT, np.uint8)
        start = -block.ctypes.data % _ALIGNMENT
        lease = block[start : start + size]
        # The storage holds the lease, so it outlives every view of the tensor.
        weakref.finalize(lease, self._free.append, block)
        return torch.frombuffer(lease, dtype=dtype).view(shape)
