"""The scripts of results/job, which run as they stand. The workflow only fills in their constants."""
