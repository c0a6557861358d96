"""What the stages that use the device share."""

import torch

from trainready._system.device import choose_device


def device_and_note(setting: str) -> tuple[torch.device, str | None]:
    """The device, and a sentence when `auto` had to fall back to the CPU."""
    device = choose_device(setting)
    fell_back = setting == "auto" and device.type == "cpu"
    return device, "No GPU was found, so this was measured on the CPU." if fell_back else None
