"""Launches as ms-swift 4.6 does."""

import os
import subprocess
import sys
from pathlib import Path

names = ("NPROC_PER_NODE", "MASTER_PORT", "NNODES", "NODE_RANK", "MASTER_ADDR")
flags = [word for name in names if name in os.environ for word in (f"--{name.lower()}", os.environ[name])]
job = Path(__file__).with_name("sft.py")
sys.exit(subprocess.call([sys.executable, "-m", "torch.distributed.run", *flags, job, *sys.argv[2:]]))
