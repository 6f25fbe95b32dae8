"""A torchrun worker that all-reduces over Gloo and says which rank it was."""

import os

import torch
import torch.distributed as dist

ELEMENTS = 1 << 20  # 4 MB: many full frames, so that an MTU fault shows


def main() -> None:
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    values = torch.full((ELEMENTS,), rank + 1.0)
    dist.all_reduce(values)
    assert values.eq(world * (world + 1) / 2).all(), "the all-reduce gave a wrong sum"
    dist.barrier()
    os.write(1, f"GLOO-OK rank={rank} world={world}\n".encode())  # one write: ranks share the stream
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
