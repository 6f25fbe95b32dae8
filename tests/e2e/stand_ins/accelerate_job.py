"""A script written for accelerate, which sums over all its processes."""

import os

import torch
from accelerate import Accelerator

accelerator = Accelerator()
total = int(accelerator.reduce(torch.ones(1), "sum"))
os.write(1, f"SUM={total} rank={accelerator.process_index} world={accelerator.num_processes}\n".encode())
accelerator.wait_for_everyone()
torch.distributed.destroy_process_group()
