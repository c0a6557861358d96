#!/bin/bash
#SBATCH --job-name=train
#SBATCH --account=lab
#SBATCH --partition=gpu
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=3
#SBATCH --mem=8000M
#SBATCH --time=1:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

# Submit it with `sbatch train.sbatch`. Any further arguments go to train.py.
# NOTES

PYTHON=python
SCRIPT=train.py

# Shortly before its time is up, the job goes back into the queue. Then, or after it was preempted, it resumes.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)) OMP_NUM_THREADS=1
# Since SLURM 22.05, srun does not inherit the job's cores for each task. The shell runs a trap only while it waits.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 "$PYTHON" "$SCRIPT" "$@" &
wait $!
