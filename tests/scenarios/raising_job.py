"""A torchrun worker whose rank 1 raises while the others wait for it in a collective."""

import torch
import torch.distributed as dist

if __name__ == "__main__":
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        raise ValueError("the data set is empty")
    dist.all_reduce(torch.ones(1))
