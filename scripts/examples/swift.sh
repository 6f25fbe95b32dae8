#!/usr/bin/env bash
# A LoRA fine-tune with ms-swift, which is its default kind. Run it on every node:
#
#   NNODES=2 NODE_RANK=0 MASTER_ADDR=10.0.0.11 DATASET=train.jsonl bash swift.sh
#   NNODES=2 NODE_RANK=1 MASTER_ADDR=10.0.0.11 DATASET=train.jsonl bash swift.sh
#
# With DATASET alone it trains on this machine. Arguments go to swift sft.
set -euo pipefail

# Without it swift starts one process, however many GPUs there are.
export NPROC_PER_NODE=${NPROC_PER_NODE:-gpu}

exec safe-launch run -- swift sft \
    --model "${MODEL:-Qwen/Qwen2.5-0.5B-Instruct}" \
    --dataset "${DATASET:?name a data set or a .jsonl file}" --output_dir "${OUTPUT:-output}" \
    --per_device_train_batch_size 1 --learning_rate 1e-4 --num_train_epochs 1 --logging_steps 1 \
    "$@"
