#!/bin/bash
# One shard of a study. submit.sh submits it as an array; the arguments go to `kacim train`.
#SBATCH --job-name=kacim
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# `--prepare` has fetched the weights, and compute nodes may have no network.
export HF_HUB_OFFLINE=1
kacim train --shard "$SLURM_ARRAY_TASK_ID/${KACIM_SHARDS:-$SLURM_ARRAY_TASK_COUNT}" "$@" &
study=$!

# The time limit is near: stop cleanly, and go to the back of the queue.
# One element's SLURM_JOB_ID is that of the whole array.
trap 'kill -TERM $study; wait $study; scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; exit 143' USR1
trap 'kill -TERM $study; wait $study; exit 143' TERM
wait $study
