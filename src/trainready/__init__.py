"""Audit, repair, convert and benchmark an image dataset before training on it."""

from trainready._api import Results, open_results, run
from trainready._errors import DataError, SettingsError, TrainreadyError
from trainready._findings import Stop

__all__ = ["DataError", "Results", "SettingsError", "Stop", "TrainreadyError", "__version__", "open_results", "run"]

__version__ = "0.2.0"
