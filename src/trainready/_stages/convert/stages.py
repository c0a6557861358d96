"""The conversion's stages."""

from difflib import get_close_matches

from trainready._engine.stage import Cost, Stage
from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._stages.audit.flags import FLAGS, STATUSES

_PACKAGE = "trainready._stages.convert"


def _converts(settings: Settings) -> bool:
    return bool(settings.formats)


def _check_drop(settings: Settings) -> None:
    for name in settings.drop:
        if name in STATUSES:
            raise SettingsError(f"drop: {name} is a status, not a flag. Remove it: only images that are ok are kept.")
        if name not in FLAGS:
            nearest = get_close_matches(name.lower(), FLAGS, n=1, cutoff=0)[0]
            raise SettingsError(
                f"drop: {name} is not a flag. Did you mean {nearest}? The flags are {', '.join(FLAGS)}."
            )


STAGES = (
    Stage(
        "repair",
        f"{_PACKAGE}.repair",
        "convert",
        settings=("resize", "max_image_pixels"),
        is_on=_converts,
        cost=Cost(600, mb_per_thread=400, minutes_per_gib=20, reads_source=True, is_parallel=True),
        per_part=True,
        without_pandas=True,
    ),
    Stage(
        "assemble",
        f"{_PACKAGE}.assemble",
        "convert",
        settings=("formats", "drop", "resize", "shuffle_seed"),
        cost=Cost(1500, mb_per_million_rows=1500, minutes_per_gib=2, reads_source=True),
        publishes=("clean", "dropped.csv"),
        without_pandas=True,
        check=_check_drop,
    ),
    Stage(
        "pack",
        f"{_PACKAGE}.pack",
        "convert",
        settings=("num_shards", "tensor_size", "compression"),
        cost=Cost(mb_per_thread=100, mb_per_million_rows=300, minutes_per_gib=2, is_parallel=True),
        publishes=("tfdata",),
        without_pandas=True,
        is_on=lambda settings: "tfdata" in settings.formats,
    ),
    Stage(
        "verify",
        f"{_PACKAGE}.verify",
        "convert",
        cost=Cost(2000, 200, mb_per_million_rows=1000, minutes_per_gib=4, reads_source=True, is_parallel=True),
        is_on=_converts,
    ),
)
