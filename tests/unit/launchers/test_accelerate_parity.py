"""Our reading of flags and configuration, held against what the real accelerate would start."""

import argparse
import contextlib
import json
import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from safe_torchrun.launchers.accelerate import SYNTAX, Accelerate
from safe_torchrun.launchers.program import Program
from safe_torchrun.launchers.words import split

launch = pytest.importorskip("accelerate.commands.launch")
config_args = pytest.importorskip("accelerate.commands.config.config_args")
run = pytest.importorskip("torch.distributed.run")
utils = pytest.importorskip("torch.distributed.elastic.rendezvous.utils")

ACTIONS = [action for action in launch.launch_command_parser()._actions if action.option_strings]
TWO = {
    "distributed_type": "MULTI_GPU",
    "num_processes": 4,
    "num_machines": 2,
    "machine_rank": 1,
    "main_process_ip": "10.0.0.1",
    "main_process_port": 1234,
}
DEEPSPEED = TWO | {"distributed_type": "DEEPSPEED"}
TWO_BY_FLAGS = "--num_machines 2 --num-processes=4 --machine_rank 1 --main_process_ip 10.0.0.1"


def by(launcher):
    return DEEPSPEED | {"deepspeed_config": {"deepspeed_multinode_launcher": launcher}}


class Started(Exception):
    pass


def stop(*arguments, **_):
    raise Started(arguments[0])


@pytest.fixture
def default_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # DeepSpeed's path appends to a file here
    path = tmp_path / "accelerate" / "default_config.yaml"
    path.parent.mkdir()
    for module in (launch, config_args):
        monkeypatch.setattr(module, "default_config_file", str(path))
    return path


def theirs(argv, environ, gpus):
    """torchrun's settings, or the command line of the child that accelerate starts in its place."""
    runner = SimpleNamespace(DEEPSPEED_ENVIRONMENT_NAME=".deepspeed_env")
    device = ("cuda", SimpleNamespace(device_count=lambda: gpus))
    with contextlib.ExitStack() as stack:
        for patch in (
            mock.patch.dict(os.environ, environ, clear=True),
            mock.patch.dict(sys.modules, {"deepspeed.launcher.runner": runner}),
            mock.patch.object(run, "run", stop),
            mock.patch.object(launch, "_run_subprocess", stop),
            mock.patch.object(launch, "is_deepspeed_available", return_value=True),
            mock.patch.object(launch, "check_cuda_p2p_ib_support", return_value=True),
            mock.patch.object(launch, "get_torch_accelerator_backend", return_value=device),
            mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False),
        ):
            stack.enter_context(patch)
        with pytest.raises(Started) as started:
            launch.launch_command(launch.launch_command_parser().parse_args(argv))
    return started.value.args[0]


def ours(argv, environ, gpus):
    return Accelerate(
        Program(("accelerate",), tuple(sys.path)), split(argv, SYNTAX), lambda: gpus, environ, ()
    )


def rewritten(launcher, environ, gpus, settings=None, script=()):
    changes = {change.name: change.new for change in launcher.job.changes if not change.is_variable}
    command = launcher.command(changes | (settings or {}), script)
    variables = {name: value for name, value in {**environ, **command.variables}.items() if value is not None}
    return theirs(list(command.argv[1:]), variables, gpus)


def summary(args):
    nnodes = run.parse_min_max_nnodes(args.nnodes)[1]
    rank = args.node_rank if args.rdzv_backend == "static" else None
    host, port = utils.parse_rendezvous_endpoint(run.get_rdzv_endpoint(args), 29400)
    return args.rdzv_backend, nnodes, rank, nnodes * int(args.nproc_per_node), host, port


def assert_agrees(job, started):
    if isinstance(started, argparse.Namespace):
        place = (job.node_rank, job.total, job.master_addr, job.master_port)
        assert (job.rendezvous, job.nnodes, *place) == summary(started)
    else:
        assert job.rendezvous == ("delegated" if started[0] == "deepspeed" else "none")


@pytest.mark.parametrize("action", ACTIONS, ids=lambda action: action.dest)
def test_every_flag_is_read_with_its_number_of_values(action):
    value = [] if action.nargs == 0 else ["value"]
    for flag in action.option_strings:
        assert split([flag, *value, "module", "argument"], SYNTAX).script == ("module", "argument")


@pytest.mark.parametrize(
    ("flags", "config", "gpus"),
    [
        ("", None, 0),
        ("", None, 1),
        ("", None, 4),
        ("--num_processes 1", None, 4),
        ("--num_processes 2", None, 1),
        ("--multi_gpu --num_processes 2 --main_process_ip 10.0.0.1 --main_process_port 9", None, 2),
        ("--multi_gpu --num_processes 2 --rdzv_backend c10d", None, 2),
        (TWO_BY_FLAGS, None, 2),
        (f"--multi-gpu {TWO_BY_FLAGS} --same_network", None, 1),
        (f"--use_fsdp {TWO_BY_FLAGS} --rdzv_backend c10d", None, 2),
        (f"--use_deepspeed {TWO_BY_FLAGS}", None, 2),
        (f"--use_deepspeed {TWO_BY_FLAGS} --deepspeed_multinode_launcher standard", None, 2),
        ("--num_machines 2 --machine_rank 0 --main_process_ip head", None, 8),
        ("", TWO, 2),
        ("--cpu", TWO, 2),
        ("--machine_rank 0 --num_processes 8 --main_process_port 9", TWO, 2),
        ("--num_machines 1", TWO, 2),
        ("--mpirun_hostfile hosts", TWO, 2),
        ("", TWO | {"rdzv_backend": "c10d", "same_network": True}, 2),
        ("", TWO | {"main_process_port": None}, 2),
        ("", TWO | {"distributed_type": "FSDP"}, 2),
        ("", TWO | {"distributed_type": "MULTI_NPU"}, 2),
        ("", {"distributed_type": "NO"}, 4),
        ("", {"distributed_type": "MULTI_CPU", "num_processes": 2}, 0),
        ("", {"distributed_type": "DEEPSPEED", "num_processes": 1}, 8),
        ("", DEEPSPEED, 2),
        ("--multi_gpu", DEEPSPEED, 2),
        ("", by("standard"), 2),
        ("", by("slurm"), 2),
        ("--deepspeed_multinode_launcher standard", by("pdsh"), 2),
        ("--deepspeed_multinode_launcher pdsh", by("standard"), 2),
    ],
)
def test_a_job_that_works_is_read_as_accelerate_runs_it_and_stays(default_config, flags, config, gpus):
    if config:
        default_config.write_text(yaml.safe_dump(config))
    argv, environ = [*flags.split(), "train.py", "--num_machines", "7"], {"HF_HOME": os.getcwd()}
    launcher, started = ours(argv, environ, gpus), theirs(argv, environ, gpus)
    assert_agrees(launcher.job, started)
    assert not any(change.repair for change in launcher.job.changes)
    assert rewritten(launcher, environ, gpus) == started


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.yml", yaml.safe_dump(TWO)),
        ("windows.yaml", "\ufeff" + yaml.safe_dump(TWO).replace("\n", "\r\n")),
        ("true.yaml", yaml.safe_dump(TWO | {"machine_rank": True})),
        ("tabs.json", json.dumps(TWO, indent="\t")),
    ],
)
def test_a_named_file_beats_the_default_one(default_config, tmp_path, name, text):
    default_config.write_text("distributed_type: 'NO'")
    (tmp_path / name).write_bytes(text.encode())
    argv, environ = ["--config_file", name, "train.py"], {"HF_HOME": os.getcwd()}
    job = ours(argv, environ, 2).job
    assert (job.node_rank, job.warnings) == (1, ())
    assert_agrees(job, theirs(argv, environ, 2))


@pytest.mark.parametrize(
    ("flags", "gpus"),
    [
        (TWO_BY_FLAGS, 1),  # each machine would train alone
        (f"--cpu {TWO_BY_FLAGS}", 0),
        (f"{TWO_BY_FLAGS} --rdzv_backend c10d", 1),
        ("--num_machines 2 --main_process_ip head", 1),  # no rank, and one process for two machines
        (f"{TWO_BY_FLAGS} --same_network --rdzv_backend c10d", 2),  # each would meet itself
    ],
)
def test_a_trap_is_rewritten_to_the_job_that_was_meant(default_config, flags, gpus):
    environ = {"HF_HOME": os.getcwd()}
    launcher = ours([*flags.split(), "train.py"], environ, gpus)
    assert launcher.job.can_meet
    assert_agrees(launcher.job, rewritten(launcher, environ, gpus))


@pytest.mark.parametrize(("machines", "backend"), [(2, "static"), (2, "c10d"), (1, "static"), (1, "c10d")])
def test_changed_settings_reach_torchrun(default_config, machines, backend):
    default_config.write_text(yaml.safe_dump(TWO | {"num_machines": machines}))
    environ = {"HF_HOME": os.getcwd()}
    launcher = ours(["--rdzv_backend", backend, "--rdzv_conf", "timeout=5", "train.py"], environ, 2)
    settings = {"master-addr": "fd00::9" if machines == 1 else "10.9.9.9", "master-port": "9", "nproc": "3"}
    args = rewritten(launcher, environ, 2, settings | {"local-addr": "10.8.8.8", "rdzv-conf": "is_host=1"})
    assert summary(args)[3:] == (3 * machines, settings["master-addr"], 9)
    assert (args.local_addr, args.rdzv_conf) == ("10.8.8.8", "timeout=5,is_host=1")
    assert yaml.safe_load(default_config.read_text())["main_process_port"] == 1234


def test_a_cut_to_one_gpu_is_accepted(default_config):
    default_config.write_text("{distributed_type: MULTI_GPU, num_processes: 2, gpu_ids: '3'}")
    environ = {"HF_HOME": os.getcwd()}
    launcher = ours(["--multi_gpu", "train.py"], environ, 1)
    assert rewritten(launcher, environ, 1, {"total": "1"}).nproc_per_node == "1"
    assert launcher.command({"total": "1"}).variables == {"CUDA_VISIBLE_DEVICES": "3"}


def test_the_trial_runs_once_as_a_plain_script(default_config):
    environ = {"HF_HOME": os.getcwd(), "PET_REDIRECTS": "3"}
    launcher = ours(["-qm", "-t3", "--max_restarts", "2", "pkg.train"], environ, 2)
    args = rewritten(launcher, environ, 2, script=["trial.py"])
    assert (args.training_script, bool(args.module), args.max_restarts) == ("trial.py", False, 0)
    assert args.tee == args.redirects == "0"
