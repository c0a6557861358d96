"""The parts that results/job/train.py is made of. The workflow measures these same parts."""

from trainready._models.building import build_model
from trainready._models.loading import TrainingData, batches_from
from trainready._models.metrics import evaluate
from trainready._models.step import TrainingStep
from trainready._models.summary import Tuning
from trainready._system.device import process_device

__all__ = ["TrainingData", "TrainingStep", "Tuning", "batches_from", "build_model", "evaluate", "process_device"]
