#!/bin/bash
# Each run across all tasks, one task a GPU. Run `kacim train … --prepare` first. The arguments go to `kacim train`.
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 configs/slurm/ddp.sbatch --data big.csv --out results/big
#SBATCH --job-name=kacim-ddp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# `--prepare` has fetched the weights, and compute nodes may have no network.
export HF_HUB_OFFLINE=1
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    kacim train --strategy ddp --devices "$SLURM_NTASKS_PER_NODE" --num-nodes "$SLURM_JOB_NUM_NODES" "$@" &
study=$!

# The time limit is near: srun hands the warning on to every rank, and the job goes to the back of the queue.
trap 'kill -USR1 $study; wait $study; scontrol requeue "$SLURM_JOB_ID"; exit 143' USR1
trap 'wait $study; exit 143' TERM
wait $study
