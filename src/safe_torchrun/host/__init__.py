"""What this machine has: interfaces, GPUs, RDMA ports, the torch build. Only reads."""
