"""The engine: plans a run, keeps its results folder, and runs its jobs. It is given the stages, and knows none."""
