"""The parts of the training job: its loaders, its model, its step and its measure. It also traces the step's memory."""
