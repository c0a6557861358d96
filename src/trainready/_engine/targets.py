"""The targets, and the stages that each ends in. Those bring in all that they need."""

TARGETS: dict[str, tuple[str, ...]] = {
    "inspect": ("inspect",),
    "audit": ("inspect", "audit"),
    "convert": ("inspect", "audit", "assemble", "verify"),
    "memory": ("inspect", "memory_fit"),
    "batching": ("inspect", "recommend"),
}
TARGETS["all"] = tuple(stage for stages in TARGETS.values() for stage in stages)
