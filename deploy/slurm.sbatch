#!/usr/bin/env bash
# One run on Slurm. From the root of a checkout that every node sees, after `make install`:
#   sbatch deploy/slurm.sbatch --preset oppo-1b --device cuda --out "$SCRATCH/oppo-1b"
# The arguments are those of `oppo-dist train`. docs/deploy.md is the manual.
#SBATCH --job-name=oppo-dist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export PATH="$PWD/.venv/bin:$PWD/cluster:$PATH"
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))') # This job's own, and in no file.
export RAY_AUTH_TOKEN

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=${nodes[0]} # Where this script runs, and so the driver.
head_ip=$(getent ahostsv4 "$head" | awk '$1 !~ /^127\./ && !found { found = $1 } END { print found }')
: "${head_ip:?the name $head resolves to no address that other nodes can reach}"
address=$head_ip:6381

# Slurm ends these steps with the job. Nothing here calls `ray stop`, which would end other jobs' Ray too.
start_ray() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
}
start_ray "$head" --head --node-ip-address="$head_ip" --port=6381 --include-dashboard=false
until ray health-check --address="$address" >/dev/null 2>&1; do
    kill -0 $! 2>/dev/null || { echo "error: Ray's head did not start" >&2; exit 1; }
    sleep 2
done
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$address"
done

oppo-dist-job train --address "$address" "$@" &
job=$!

# Five minutes before the time limit: save a checkpoint, and queue again to resume from it.
out_of_time=''
trap 'out_of_time=yes; kill -TERM "$job"' USR1
while kill -0 "$job" 2>/dev/null; do
    wait "$job" || true
done
status=0
wait "$job" || status=$?
if [ -n "$out_of_time" ] && ((status != 0)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
