#!/usr/bin/env bash
# Any script written for accelerate, on several machines. Run it on each:
#
#   NNODES=2 NODE_RANK=0 MASTER_ADDR=10.0.0.11 NPROC_PER_NODE=8 bash accelerate.sh train.py --lr 1e-4
#   NNODES=2 NODE_RANK=1 MASTER_ADDR=10.0.0.11 NPROC_PER_NODE=8 bash accelerate.sh train.py --lr 1e-4
#
# Flags before the script go to accelerate launch. On machines with no GPU, set ACCELERATE_USE_CPU=true.
set -euo pipefail

# --num_processes is the total of all machines.
exec safe-accelerate launch --multi_gpu \
    --num_machines "${NNODES:?}" --machine_rank "${NODE_RANK:?}" \
    --num_processes "$((NNODES * ${NPROC_PER_NODE:-1}))" \
    --main_process_ip "${MASTER_ADDR:?}" --main_process_port "${MASTER_PORT:-29500}" \
    "$@"
