#!/usr/bin/env bash
# Runs a job with an aggregator of its own on the first node, and diagnoses it once it has warmed up:
#   sbatch --nodes 4 --ntasks-per-node 8 profile.sbatch python train.py
# Ranks come from SLURM_PROCID, hosts from SLURMD_NODENAME and the job's name from SLURM_JOB_ID.
#SBATCH --job-name=profiled
set -euo pipefail

# The variable reaches every task, and no other user.
FLEETPROF_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export FLEETPROF_TOKEN
# The aggregator and the tasks each derive their side of TLS from the token.
export FLEETPROF_TLS_FROM_TOKEN=true
export FLEETPROF_AGGREGATOR="$SLURMD_NODENAME:$((20000 + SLURM_JOB_ID % 5000 * 2))"
# On each node's own disk, and apart from those of other jobs there.
export FLEETPROF_STATE_DIR="/tmp/fleetprof-$UID-$SLURM_JOB_ID"
# A requeued job keeps its id, and each start gets a folder.
profiles="profiles-$SLURM_JOB_ID${SLURM_RESTART_COUNT:+-restart$SLURM_RESTART_COUNT}"

# The first task prints the alerts, so the aggregator's log stays out of the job's output.
fleetprof aggregator --listen "0.0.0.0:${FLEETPROF_AGGREGATOR##*:}" --repository-root "$profiles" --auto-capture \
  >"$profiles.log" 2>&1 &
aggregator=$!
trap 'kill "$aggregator" 2>/dev/null; wait "$aggregator"' EXIT

srun fleetprof run -- "$@" &
job=$!

connected() { fleetprof status --format json 2>/dev/null | grep -o '"connected":true' | wc -l; }
while kill -0 "$job" 2>/dev/null && [ "$(connected)" -lt "$SLURM_JOB_NUM_NODES" ]; do sleep 1; done
fleetprof capture --wait --start-step "${START_STEP:-20}" --steps 10 --max-session-duration-ms 0 --session-id warm &

wait "$job"
