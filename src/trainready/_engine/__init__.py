"""What the Snakefile calls: plans a run, guards its results folder and runs its jobs."""
