"""The earlier address of `trainready._flags`."""

from trainready._flags import FLAGS, STATUSES

__all__ = ["FLAGS", "STATUSES"]
