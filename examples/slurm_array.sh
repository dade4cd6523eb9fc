#!/bin/bash
# One experiment as a Slurm array, with a GPU and a database for each task. docs/running.md has the steps around it.
#
#   sbatch examples/slurm_array.sh --benchmark gsm8k --executor llada --planner sonnet,self,none
#
#SBATCH --job-name=thinkfirst
#SBATCH --array=1-8
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# Not the array's size, which is smaller when you send some of its tasks again.
shards=${SHARDS:-8}
db=shards/$SLURM_ARRAY_TASK_ID.db
export HF_HUB_OFFLINE=1

mkdir -p shards
if [ -e plans.db ]; then
    thinkfirst import plans.db --from thinkfirst --db "$db"
fi
exec thinkfirst eval "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards" --db "$db"
