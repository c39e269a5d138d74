#!/usr/bin/env bash
# A run or a study on Slurm. From the root of a checkout that every node sees, after `make install`:
#   sbatch --nodes=1 --gpus-per-node=1 deploy/slurm.sbatch train --preset oppo-1b --device cuda --out "$SCRATCH/oppo-1b"
#   sbatch --nodes=4 deploy/slurm.sbatch study my-study.yaml --out "$SCRATCH/my-study"
# The arguments are those of `oppo-dist`, and `train` may be left out. docs/guides/slurm.md is the manual.
# It asks for no GPU by itself, since a site without GPUs refuses any such request, even one for 0.
#SBATCH --job-name=oppo-dist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=48G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
checkpoint_seconds=240 # Of the 300 that the signal leaves.
node_lost=75           # The status with which Ray's launcher, below, says so.

job='' stopped_at='' out_of_time=''
stop() {
    stopped_at=${stopped_at:-$SECONDS}
    [ -z "$job" ] || kill -TERM "$job" 2>/dev/null || true
}
trap 'out_of_time=yes; stop' USR1
trap stop TERM # From scancel, or a pre-emption, after which Slurm itself queues the job again.

export PATH="$PWD/.venv/bin:$PWD/cluster:$PATH"
export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-} # Unset, it would offer other jobs' GPUs to one that has none.
[ -n "$CUDA_VISIBLE_DEVICES" ] || echo "this job has no GPU; to get one on each node, give sbatch --gpus-per-node=1"
case ${1-} in
train | study | doctor) command=(oppo-dist-job "$@") ;;
*) command=(oppo-dist-job train "$@") ;;
esac

# On one node the command starts its own Ray, on loopback.
if ((SLURM_JOB_NUM_NODES > 1)); then
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_AUTH_MODE=token
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))') # This job's own, and in no file.
    export RAY_AUTH_TOKEN SLURM_EXPORT_ENV=ALL
    name=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
    ip=$(getent ahostsv4 "$name" | awk '$1 !~ /^127\./ && !found { found = $1 } END { print found }') || true
    : "${ip:?the name $name resolves to no address that other nodes can reach}"
    command=(python -m oppo_dist.runtimes.on_ray.slurm head "$ip" "${command[@]}")
fi

"${command[@]}" &
job=$!
[ -z "$stopped_at" ] || stop
while kill -0 "$job" 2>/dev/null && ((SECONDS - ${stopped_at:-SECONDS} < checkpoint_seconds)); do
    sleep 1 || true
done
status=130
if ! kill -0 "$job" 2>/dev/null; then
    status=0
    wait "$job" || status=$?
fi

# Up to 128, the command ended for a reason of its own.
[[ $status == "$node_lost" || ($out_of_time && $status -gt 128) ]] || exit "$status"
# A cancelled job must stay so. The last task of an array has the id of the whole array.
id=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID-}}
id=${id:-$SLURM_JOB_ID}
[ "$(squeue --noheader --jobs="$id" --format=%T)" = RUNNING ] || exit "$status"
if ((SECONDS < 120 && ${SLURM_RESTART_COUNT:-0} >= 10)); then
    echo "error: this start ended after $SECONDS s, so the job is not queued again; is --time too short?" >&2
    exit 1
fi
echo "queueing job $id again, to resume from its checkpoint"
scontrol requeue "$id"
exit "$status"
