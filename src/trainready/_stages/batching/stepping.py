"""The model's training step, as the timing stages build it."""

from dataclasses import dataclass

import torch

from trainready._engine.job import Job
from trainready._models.building import build_model, class_count
from trainready._models.step import TrainingStep
from trainready._stages.convert.result import SelectResult


@dataclass(frozen=True)
class StepRecipe:
    """Plain values, so that the model is built only in the process that times it."""

    model: str
    num_classes: int
    image_size: int
    optimizer: str
    precision: str
    device: str

    @classmethod
    def of(cls, job: Job) -> "StepRecipe":
        settings = job.settings
        classes = class_count(settings.num_classes, len(job.result("select", SelectResult).classes))
        return cls(
            settings.model, classes, settings.image_size, settings.optimizer, settings.precision, settings.device
        )

    def build(self, device: torch.device) -> TrainingStep:
        model = build_model(self.model, self.num_classes, self.image_size).to(device)
        return TrainingStep(model, self.optimizer, self.precision, device)
