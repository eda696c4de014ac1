#!/bin/bash
# sbatch examples/slurm.sh RUN_FOLDER, from a shell where verihub's environment is active on every node.
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=8 --exclusive --time=24:00:00
#SBATCH --signal=B:TERM@600
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=${nodes[0]}:6379
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
start=(ray start --block --disable-usage-stats)

srun --nodes=1 --ntasks=1 --nodelist="${nodes[0]}" "${start[@]}" --head --port=6379 &
timeout 300 bash -c "until ray status --address=$head >/dev/null 2>&1; do sleep 2; done"
for node in "${nodes[@]:1}"; do
  srun --nodes=1 --ntasks=1 --nodelist="$node" "${start[@]}" --address="$head" &
done

# verihub refuses a cluster that is too small, so wait until every node has joined.
timeout 300 python - "$head" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init(address=sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(2)
PYTHON

# exec, so that Slurm's warning before the time limit reaches verihub, which then saves.
exec verihub train multi-node "ray=$head" --out "$1" --resume
