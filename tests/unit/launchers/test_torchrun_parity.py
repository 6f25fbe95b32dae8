"""Our reading and rewriting of command lines, held against torchrun's own parser."""

import contextlib
import io
import os
import sys
from unittest import mock

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from safe_torchrun.host.libraries import read_torch_build
from safe_torchrun.launchers.program import Program
from safe_torchrun.launchers.torchrun import Torchrun
from safe_torchrun.launchers.torchrun_flags import pet_variable, syntax
from safe_torchrun.launchers.words import split
from safe_torchrun.records.errors import UsageError

run = pytest.importorskip("torch.distributed.run")
utils = pytest.importorskip("torch.distributed.elastic.rendezvous.utils")

TORCH = read_torch_build(sys.path).version
with mock.patch.dict(os.environ, clear=True):
    ACTIONS = [action for action in run.get_args_parser()._actions if action.option_strings]
SPELLINGS = [spelling for action in ACTIONS for spelling in action.option_strings]

VALUES = {
    "nnodes": ["1", "2", "1:1", "1:4", "3:3"],
    "nproc-per-node": ["1", "8", "auto", "gpu", "cpu"],
    "rdzv-backend": ["static", "c10d", "c10d", "etcd"],
    "rdzv-endpoint": ["", "head:29400", "10.0.0.1:1234", "[fd00::1]:77"],
    "rdzv-id": ["job", "-1", "-a b", "train.py"],
    "rdzv-conf": ["", "timeout=5", "is_host=1, join_timeout=7"],
    "max-restarts": ["0", "3"],
    "monitor-interval": ["0.5"],
    "role": ["trainer"],
    "log-dir": ["logs", "a=b"],
    "redirects": ["0", "3", "0:1,1:2"],
    "tee": ["0", "3"],
    "node-rank": ["0", "1"],
    "master-addr": ["127.0.0.1", "head", "fd00::2"],
    "master-port": ["29500", "4321"],
    "local-addr": ["10.0.0.2"],
}
SWITCHES = ["standalone", "module", "no-python", "run-path"]
TAILS = [
    ["train.py"],
    ["pkg.train", "--nnodes", "4", "--safe-strict"],
    ["train.py", "--", "x", "--", "-m"],
    ["--", "train.py", "--n", "3"],
    ["sh", "-c", "echo $RANK"],
]
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "nproc": st.just("3"),
        "nnodes": st.just("5"),
        "node-rank": st.just("4"),
        "master-addr": st.sampled_from(["10.9.9.9", "fd00::9"]),
        "master-port": st.just("9999"),
        "local-addr": st.just("10.8.8.8"),
        "rdzv-conf": st.just("is_host=0"),
    },
)
quick = settings(
    max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def ways_to_write(name):
    (action,) = (action for action in ACTIONS if f"--{name}" in action.option_strings)
    prefixes = {flag[:length] for flag in action.option_strings for length in range(3, len(flag))}
    unique = [prefix for prefix in prefixes if sum(flag.startswith(prefix) for flag in SPELLINGS) == 1]
    return st.sampled_from(action.option_strings) | st.sampled_from(sorted(unique) or action.option_strings)


FLAGS = {name: ways_to_write(name) for name in (*VALUES, *SWITCHES)}


@st.composite
def launches(draw):
    argv, environ = [], {}
    for name in draw(st.lists(st.sampled_from(list(FLAGS)), max_size=12)):
        flag, value = draw(FLAGS[name]), draw(st.sampled_from(VALUES.get(name, ["0", "1"])))
        form = draw(st.sampled_from(["apart", "equals", "attached", "variable"]))
        if form == "variable":
            environ[pet_variable(name)] = value
        elif name in SWITCHES:
            argv.append(flag)
        elif form == "attached" and len(flag) == 2:
            argv.append(draw(st.sampled_from(["-", "-m"])) + flag[1] + value)
        else:
            argv += [flag, value] if form == "apart" else [f"{flag}={value}"]
    return argv + draw(st.sampled_from(TAILS)), environ


def theirs(argv, environ):
    with mock.patch.dict(os.environ, environ, clear=True):
        return run.get_args_parser().parse_args(argv)


def rewritten(launcher, environ, changes, script=()):
    command = launcher.command(changes, script)
    variables = {name: value for name, value in {**environ, **command.variables}.items() if value is not None}
    return theirs(command.argv[1:], variables)


def both(argv, environ):
    args = theirs(argv, environ)
    assume(args.run_path or not (args.module and args.no_python))
    launcher = Torchrun(Program(("torchrun",), ()), split(argv, syntax(TORCH)), TORCH, environ, ())
    return args, launcher


def resolved(args):
    """The settings once run() has applied --standalone and the default port."""
    args = type(args)(**vars(args))
    with (
        mock.patch.object(run, "config_from_args", return_value=(None, None, [])),
        mock.patch.object(run, "elastic_launch"),
        mock.patch("torch.multiprocessing._set_thread_name", create=True),
    ):
        run.run(args)
    return args


def master(args):
    return utils.parse_rendezvous_endpoint(run.get_rdzv_endpoint(resolved(args)), 29400)


@quick
@given(launches())
def test_the_job_is_what_torchrun_would_run(launch):
    args, launcher = both(*launch)
    job, final = launcher.job, resolved(args)
    least, most = run.parse_min_max_nnodes(args.nnodes)

    backend = {"etcd": "external"}.get(final.rdzv_backend, final.rdzv_backend)
    assert job.rendezvous == ("standalone" if final.rdzv_id != args.rdzv_id else backend)
    assert (job.nnodes, job.elastic) == (most, least < most and backend != "static")
    assert job.nproc == (int(args.nproc_per_node) if args.nproc_per_node.isdigit() else None)
    assert job.node_rank == (args.node_rank if backend == "static" else None)
    assert (job.script, job.rdzv_id) == (args.training_script, args.rdzv_id)
    assert (job.max_restarts, job.log_dir, job.local_addr) == (
        args.max_restarts,
        args.log_dir,
        args.local_addr,
    )
    if job.rendezvous in ("static", "c10d"):
        repaired = rewritten(launcher, launch[1], {change.name: change.new for change in job.changes})
        assert (job.master_addr, job.master_port) == master(repaired)


@quick
@given(launches(), CHANGES)
def test_a_rewritten_command_differs_only_in_the_changed_settings(launch, changes):
    args, launcher = both(*launch)
    job = launcher.job
    if job.rendezvous not in ("static", "c10d"):
        changes = {name: value for name, value in changes.items() if not name.startswith("master")}
    after = rewritten(launcher, launch[1], changes)

    expected, found = vars(args).copy(), vars(after).copy()
    for name, value in changes.items():
        key = "nproc_per_node" if name == "nproc" else name.replace("-", "_")
        expected[key] = int(value) if name == "node-rank" else value
    if "rdzv-conf" in changes:
        conf = utils._parse_rendezvous_config
        assert conf(found.pop("rdzv_conf")) == conf(args.rdzv_conf) | conf(expected.pop("rdzv_conf"))
    if changes.keys() & {"master-addr", "master-port"}:
        host, port = changes.get("master-addr", job.master_addr), changes.get("master-port", job.master_port)
        assert master(after) == (host, int(port))
        for key in ("master_addr", "master_port", "rdzv_endpoint"):
            del expected[key], found[key]
    assert found == expected


@quick
@given(launches())
def test_any_job_can_be_replaced_by_the_trial(launch):
    _, launcher = both(*launch)
    after = rewritten(launcher, launch[1], {}, ["trial.py", "x"])
    assert (after.training_script, after.training_script_args) == ("trial.py", ["x"])
    assert not (after.module or after.no_python or after.run_path or after.max_restarts or after.log_dir)
    assert after.redirects == after.tee == "0"


@pytest.mark.parametrize("action", ACTIONS, ids=lambda action: action.dest)
def test_every_flag_of_this_torch_is_known_with_its_number_of_values(action):
    value = [] if action.nargs == 0 else ["x.py"]
    for flag in action.option_strings:
        words = split([flag, *value, "module", "argument"], syntax(TORCH))
        assert list(words.values) == [action.dest.replace("_", "-")]
        assert words.script == ("module", "argument")


def test_we_call_ambiguous_what_torchrun_calls_ambiguous():
    parser = run.get_args_parser()
    for prefix in sorted({flag[:length] for flag in SPELLINGS for length in range(3, len(flag))}):
        with contextlib.redirect_stderr(io.StringIO()) as complaint, contextlib.suppress(SystemExit):
            parser.parse_args([f"{prefix}=1", "train.py"])
        if "ambiguous" in complaint.getvalue():
            with pytest.raises(UsageError, match="ambiguous"):
                syntax(TORCH).name_of(prefix)
        else:
            assert syntax(TORCH).name_of(prefix)
