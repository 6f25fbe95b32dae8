"""Simulated GPUs and RDMA ports, on which the real libnccl sets up a communicator."""

from pathlib import Path

from .hardware import Gpus, RdmaPort

NCCL_JOB = str(Path(__file__).with_name("nccl_job.py"))

__all__ = ["NCCL_JOB", "Gpus", "RdmaPort"]
