#!/bin/bash
# A study as an array of independent jobs, and a last job that writes the report.
#
#   configs/slurm/submit.sh SHARDS OUT [options of sbatch] -- [flags of kacim train]
#   configs/slurm/submit.sh 10 results/ham --gpus=1 --partition=gpu -- --data ham10000 --lambda 0.1
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 SHARDS OUT [options of sbatch] -- [flags of kacim train]" >&2
    exit 2
fi
shards=$1 out=$2 options=()
shift 2
while [[ $# -gt 0 && $1 != -- ]]; do
    options+=("$1")
    shift
done
[[ $# -eq 0 ]] || shift

kacim train "$@" --out "$out" --prepare

array=$(KACIM_SHARDS=$shards sbatch --parsable --array="0-$((shards - 1))" ${options[@]+"${options[@]}"} \
    "$(dirname "$0")/array.sbatch" "$@" --out "$out")
# With afterok, one failed shard would keep the report waiting for ever. It says which runs are missing.
report=$(sbatch --parsable --job-name=kacim-report --time=15 ${options[@]+"${options[@]}"} \
    --dependency="afterany:${array%%;*}" "$(dirname "$0")/report.sbatch" "$out")
echo "Array: ${array%%;*}. Report: ${report%%;*}."
