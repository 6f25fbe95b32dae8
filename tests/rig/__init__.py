"""Test hosts in network namespaces, for tests, benchmarks and the demo. See docs/testing.md."""

from .cluster import Cluster
from .host import Host, Names
from .machine import REPO, Unavailable
from .nccl_sim import NCCL_JOB, Gpus, RdmaPort
from .network import Network
from .process import Process

GLOO_JOB = str(REPO / "tests/rig/gloo_job.py")

__all__ = [
    "GLOO_JOB",
    "NCCL_JOB",
    "REPO",
    "Cluster",
    "Gpus",
    "Host",
    "Names",
    "Network",
    "Process",
    "RdmaPort",
    "Unavailable",
]
