# Snakemake applies this to every run, over any --profile: keep cores and executor out of it.

# The key files in the results folder decide what reruns, not what the launch folder remembers.
rerun-triggers: [mtime]
rerun-incomplete: true
# Key files are written while the jobs are worked out. A listing cached for the first target would lack the next one's.
max-inventory-time: 0
# The lock is kept in the results folder, and ends with the process that holds it.
nolock: true
# One failed measurement leaves the others to finish.
keep-going: true
# Starts at once; the default solver costs a process for each round of jobs.
scheduler: greedy
quiet: [host]
