#!/bin/bash
# Usage: sbatch single-node.sbatch IMAGE.sif train.py [ARGUMENT...]
# Add your site's --partition and --account here, or on the command line.
#SBATCH --job-name=train
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=01:00:00
set -euo pipefail
image=${1:?name the SIF, then the script}
shift

# Compiled code goes to the job's own disk, if the site names one; otherwise to /tmp.
scratch=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}
exec apptainer exec --nv --no-eval --bind "$scratch" "$image" python "$@"
