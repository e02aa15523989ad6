#!/bin/bash
# Usage: sbatch multi-node.sbatch IMAGE.sif train.py [ARGUMENT...]
# One torchrun on each node, which starts a rank for each GPU. RANKS_PER_NODE overrides that.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=01:00:00
set -euo pipefail
image=${1:?name the SIF, then the script}
shift

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
address=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
# torchrun reads its options from PET_ variables. The port is the job's own.
export PET_NNODES=$SLURM_JOB_NUM_NODES PET_NPROC_PER_NODE=${RANKS_PER_NODE:-gpu}
export PET_MASTER_ADDR=$address PET_MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

# Each node has its own number and its own scratch folder, so a shell there expands them.
# shellcheck disable=SC2016
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit sh -c '
    image=$1 && shift
    exec apptainer exec --nv --no-eval --bind "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}" "$image" \
        torchrun --node-rank="$SLURM_NODEID" "$@"' sh "$image" "$@"
