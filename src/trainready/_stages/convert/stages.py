"""The conversion's stages."""

from difflib import get_close_matches

from trainready._engine.stage import Stage
from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._stages.audit.flags import FLAGS, STATUSES

_PACKAGE = "trainready._stages.convert"


def _converts(settings: Settings) -> bool:
    return bool(settings.formats)


def _needs_of_assemble(settings: Settings) -> list[str]:
    return ["scan", *["repair"] * _converts(settings), *["audit"] * bool(settings.drop)]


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
        settings=("resize", "max_image_pixels"),
        needs=("scan",),
        is_on=_converts,
        per_part=True,
    ),
    Stage(
        "assemble",
        f"{_PACKAGE}.assemble",
        settings=("formats", "drop", "resize", "shuffle_seed"),
        needs=_needs_of_assemble,
        check=_check_drop,
    ),
    Stage(
        "pack",
        f"{_PACKAGE}.pack",
        settings=("num_shards", "tensor_size", "compression"),
        needs=("assemble",),
        is_on=lambda settings: "tfdata" in settings.formats,
    ),
    Stage(
        "verify",
        f"{_PACKAGE}.verify",
        needs=lambda settings: ("assemble", "pack") if "tfdata" in settings.formats else ("assemble",),
        is_on=_converts,
    ),
)
