"""A script that asks for NCCL, on a torch that has none."""

import importlib.metadata
import sys
from pathlib import Path

import pytest

from tests.rig import Unavailable

JOB = Path(__file__).with_name("stand_ins") / "hard_coded_nccl.py"
ANNOUNCEMENT = "[safe-torchrun] backend nccl -> gloo"
IN_TORCH = ["positional", "imported", "by-device", "device-id"]


@pytest.fixture
def host(cluster):
    if not importlib.metadata.version("torch").endswith("+cpu"):
        raise Unavailable("this needs a CPU build of torch")
    [host] = cluster.lan(1)
    host.env["PATH"] = f"{Path(sys.executable).parent}:{host.env['PATH']}"  # which has accelerate
    return host


def assert_trained(job, ways):
    assert job.status == 0
    lines = [line for line in job.stdout.splitlines() if line.startswith("TRAINED")]
    assert sorted(lines) == sorted(f"TRAINED {way} on gloo rank={rank}" for way in ways for rank in (0, 1))
    assert job.stderr.count(ANNOUNCEMENT) == 1
    assert "pipeline parallelism" in job.stderr


def test_every_way_of_asking_trains_on_gloo(host):
    ways = [*IN_TORCH, "accelerate", "ddp-backend"]
    assert_trained(host.run(["safe-torchrun", "--nproc-per-node", "2", JOB, *ways]), ways)


def test_a_torch_in_another_environment_gets_it_after_the_script_sets_pythonpath(cluster):
    [host] = cluster.lan(1, torch="2.3")
    script = f"export PYTHONPATH=src; safe-torchrun --nproc-per-node 2 '{JOB}' {' '.join(IN_TORCH)}"
    assert_trained(host.run(["bash", "-c", script]), IN_TORCH)


def test_a_caught_launch_gets_it_though_its_workers_replace_pythonpath(host):
    worker = f"--no-python env PYTHONPATH=src python '{JOB}' positional"
    script = f"export PYTHONPATH=src; torchrun --nproc-per-node 2 {worker}"
    assert_trained(host.run(["safe-launch", "run", "--", "bash", "-c", script]), ["positional"])


@pytest.mark.parametrize("option", ["--safe-strict", "--safe-keep=backend"])
def test_it_can_be_turned_off(host, option):
    job = host.run(["safe-torchrun", option, JOB, "positional"])
    assert job.status == 1
    assert "doesn't have NCCL built in" in job.stderr
    assert ANNOUNCEMENT not in job.stderr
