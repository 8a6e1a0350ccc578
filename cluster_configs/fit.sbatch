#!/bin/bash
# A whole fit in one SLURM allocation: the scheduler and the driver on the first node, and a worker on
# every node. Edit the three marked lines, activate daskkm's environment, and pass `daskkm fit`'s arguments:
#
#   sbatch cluster_configs/fit.sbatch /shared/data/ -k 6 -o model.parquet --labels labels/
#
# A requeued job (preempted, or on a failed node) resumes from its checkpoint. To go on after the time
# limit, submit again with `--checkpoint daskkm-OLD_JOB_ID.checkpoint`.

#SBATCH --partition=compute   # EDIT: a partition that `sinfo` lists.
#SBATCH --nodes=2             # EDIT
#SBATCH --mem=32G             # EDIT: for each node.
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=02:00:00
#SBATCH --job-name=daskkm
#SBATCH --output=daskkm-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue

set -euo pipefail

private="$HOME/.daskkm-tls-$SLURM_JOB_ID"   # Every node must see this folder.
dask_log="daskkm-$SLURM_JOB_ID.dask.log"

trap 'rm -rf "$private"; jobs -p | xargs kill 2>/dev/null || true; wait' EXIT
# With a trap, bash waits for the driver, which gets the signal too and saves its checkpoint.
trap 'exit 143' TERM

# An open Dask port runs anyone's code, so only holders of this run's key may connect.
rm -rf "$private"
mkdir -m 700 "$private"
key="$private/key.pem"
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=daskkm -keyout "$key" -out "$key" 2>>"$dask_log"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__{CA_FILE,{SCHEDULER,WORKER,CLIENT}__{CERT,KEY}}="$key"
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=120s   # Python starts slowly from a shared disk.

dask scheduler --scheduler-file "$private/scheduler.json" --protocol tls --port 0 \
    --dashboard-address 127.0.0.1:8787 >>"$dask_log" 2>&1 &

# A fifth of the memory is left for the scheduler and the driver.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    dask worker --scheduler-file "$private/scheduler.json" --nthreads "$SLURM_CPUS_PER_TASK" \
    --memory-limit "$((SLURM_MEM_PER_NODE * 4 / 5))MiB" --dashboard-address 127.0.0.1:0 >>"$dask_log" 2>&1 &

# A requeued job may have written its labels already.
DASKKM_MIN_WORKERS="$SLURM_JOB_NUM_NODES" daskkm fit --scheduler "$private/scheduler.json" \
    --checkpoint "daskkm-$SLURM_JOB_ID.checkpoint" ${SLURM_RESTART_COUNT:+--overwrite} "$@"
