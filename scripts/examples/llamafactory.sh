#!/usr/bin/env bash
# A LoRA fine-tune with LLaMA-Factory. Run it on every node, in a folder that has data/dataset_info.json:
#
#   NNODES=2 NODE_RANK=0 MASTER_ADDR=10.0.0.11 bash llamafactory.sh
#   NNODES=2 NODE_RANK=1 MASTER_ADDR=10.0.0.11 bash llamafactory.sh
#
# With none of those variables it trains on this machine. Arguments go to llamafactory-cli train.
set -euo pipefail

# On one GPU it would train without torchrun, and so unwatched.
export FORCE_TORCHRUN=1

exec safe-launch run -- llamafactory-cli train \
    --stage sft --do_train --finetuning_type lora \
    --model_name_or_path "${MODEL:-Qwen/Qwen2.5-0.5B-Instruct}" --template "${TEMPLATE:-qwen}" \
    --dataset "${DATASET:-alpaca_en_demo}" --output_dir "${OUTPUT:-saves/lora}" \
    --per_device_train_batch_size 1 --learning_rate 1e-4 --num_train_epochs 1 --logging_steps 1 \
    "$@"
