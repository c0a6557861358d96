"""The machine: its cores, memory, files, processes and GPUs."""
