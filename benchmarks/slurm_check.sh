#!/bin/bash
# Runs configs/slurm/ under a real SLURM, with a scancel and a requeue, and compares the results with one process's.
# The cluster is private: two nodes on this machine, in a network namespace of their own.
# Needs root, `kacim` on the PATH, and Debian's slurm-wlm, munge and iproute2.
set -euo pipefail
[[ ${1:-} == inside ]] || exec unshare -n "$0" inside

scripts=$(realpath "$(dirname "$0")/../configs/slurm")
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
trap 'scancel --quiet --me || true; kill $(jobs -p); wait; echo "Logs: $work"' EXIT
ip link set lo up
ip address add 127.0.0.2 dev lo

mkdir state
export SLURM_CONF=$work/slurm.conf
cat > slurm.conf <<CONF
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
MpiDefault=none
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd-%n.pid
NodeName=127.0.0.1 NodeHostname=a NodeAddr=127.0.0.1 Port=6830 CPUs=1
NodeName=127.0.0.2 NodeHostname=b NodeAddr=127.0.0.1 Port=6831 CPUs=1
PartitionName=all Nodes=ALL Default=YES
CONF
mungekey --create --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$work/munge.socket" --pid-file "$work/munge.pid" \
    --seed-file "$work/munge.seed" &> munged.log &
sleep 1
slurmctld -D &> slurmctld.log &
for node in 127.0.0.1 127.0.0.2; do
    slurmd -D -N $node &> "slurmd-$node.log" &
done

await() {
    for _ in $(seq 3000); do
        if eval "$1" &> /dev/null; then return; fi
        sleep 0.2
    done
    echo "FAILED: timed out on: $1" >&2
    exit 1
}
check() {
    if eval "$2"; then echo "ok: $1"; else echo "FAILED: $1" >&2 && exit 1; fi
}
idle='[[ -z $(squeue --noheader) ]]'
study=(--data demo --encoder test_resnet --weights none --image-size 16 --epochs 6 --threads 1 --checkpoint-seconds 0)

await '[[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]'
kacim train "${study[@]}" --runs 2 --out alone &> alone.log

"$scripts/submit.sh" 2 array --cpus-per-task=1 -- "${study[@]}" --runs 2 &> submit.log
job=$(sed -n 's/^Array: \([0-9]*\).*/\1/p' submit.log)
(await 'ls array/runs/*seed0/checkpoint-*' && scancel --batch --signal=USR1 "${job}_0") &
warner=$!
await 'ls array/runs/*seed1/checkpoint-*'
scancel "${job}_1"
wait $warner
await "$idle"
check "the warned shard was requeued, and resumed" "grep -q Resuming slurm-${job}_0.out"
check "the cancelled shard ended with 143" "scontrol show job ${job}_1 | grep -q ExitCode=143"
check "the report job ran, and names what is missing" "grep -qi missing slurm-$((job + 1)).out"
"$scripts/submit.sh" 2 array --cpus-per-task=1 -- "${study[@]}" --runs 2 &> submit.log
await "$idle"
check "submitted again, the array gives one process's runs.csv" "cmp alone/runs.csv array/runs.csv"

ddp=(sbatch --parsable --nodes=2 --ntasks-per-node=1 --cpus-per-task=1 "$scripts/ddp.sbatch" "${study[@]}" --runs 1)
"${ddp[@]}" --out calm > /dev/null
job=$("${ddp[@]}" --out ddp)
await 'ls ddp/runs/baseline*/checkpoint-*'
scancel --batch --signal=USR1 "$job"
await 'ls ddp/runs/kacim*/checkpoint-*'
scontrol requeue "$job"
await "$idle"
check "DDP resumed after a warning and after scontrol requeue" "[[ \$(grep -c Resuming slurm-$job.out) == 2 ]]"
check "DDP on two nodes gives an undisturbed job's runs.csv" "cmp calm/runs.csv ddp/runs.csv"

job=$(sbatch --parsable --ntasks=1 --wrap "kacim train ${study[*]} --strategy ddp --devices 2")
await "$idle"
check "too few tasks are refused with the right command" "grep -q 'srun --nodes 1 --ntasks-per-node 2' slurm-$job.out"

spread=(kacim train "${study[@]}" --runs 1 --strategy ddp --devices 1 --num-nodes 2 --out allocated)
salloc --job-name=interactive --nodes=2 srun --nodes 2 --ntasks-per-node 1 "${spread[@]}" &> salloc.log
check "srun inside salloc gives the runs.csv of the batch job" "cmp calm/runs.csv allocated/runs.csv"
srun --ntasks 2 kacim train "${study[@]}" --out twice &> twice.log || true
check "tasks that would each do the whole study are refused" "grep -q 'srun started 2' twice.log && [[ ! -e twice ]]"
