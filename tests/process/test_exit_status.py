import signal

import pytest

from .jobs import job, shell_job


@pytest.mark.parametrize("status", [0, 1, 2, 78, 143, 255])
def test_the_status_is_the_launchers(host, status):
    assert host.run(job(host, f"sys.exit({status})")).status == status


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGKILL", "SIGSEGV", "SIGPIPE"])
def test_we_die_of_the_signal_that_the_launcher_died_of(host, name):
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGINT, signal.SIGPIPE):
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), signal.{name})
    """
    assert host.run(job(host, source)).status == -signal.Signals[name]


def test_the_status_survives_a_parent_that_ignores_its_children(host):
    assert host.run(["env", "--ignore-signal=CHLD", *job(host, "sys.exit(7)")]).status == 7


def test_a_launcher_that_cannot_be_run_gives_127_as_in_a_shell(host):
    host.path("~/bin/torchrun").write_text("#!/nowhere/python\n")
    launch = host.run(job(host, ""))
    assert launch.status == 127
    assert "cannot run" in launch.stderr


def test_torchrun_gives_1_whatever_the_worker_gave(real):
    launch = real.run(shell_job("exit 7"))
    assert launch.status == 1
    assert "exitcode: 7" in launch.stderr
