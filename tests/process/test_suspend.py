import os
import shlex
import signal

import psutil

from .jobs import COUNTS_SIGNALS, job, ready, until
from .terminal import CTRL_C, CTRL_Z


def suspended_job(host, terminal):
    terminal.start(host, ["bash", "--norc", "--noediting", "-i"])
    terminal.type(f"{shlex.join(job(host, COUNTS_SIGNALS))}\n")
    launcher = psutil.Process(ready(terminal.screen))
    terminal.type(CTRL_Z)
    terminal.wait_for("Stopped")
    until(lambda: launcher.status() == psutil.STATUS_STOPPED)
    return launcher


def test_ctrl_z_stops_the_launcher_and_fg_resumes_it(host, terminal):
    launcher = suspended_job(host, terminal)
    terminal.type("fg; echo status $?\n")
    until(lambda: launcher.status() != psutil.STATUS_STOPPED)
    terminal.type(CTRL_C)
    terminal.wait_for("got SIGINT")
    os.kill(launcher.pid, signal.SIGALRM)
    terminal.wait_for("status 0")


def test_bg_resumes_it_with_its_output(host, terminal):
    suspended_job(host, terminal)
    terminal.type("bg; kill -USR1 %1\n")
    terminal.wait_for("got SIGUSR1")


def test_a_stopped_job_can_be_killed(host, terminal):
    suspended_job(host, terminal)
    terminal.type("kill -KILL %1\n")
    assert not host.orphans(grace=60)


def test_ctrl_z_does_nothing_where_no_shell_could_resume_the_job(host, terminal):
    terminal.start(host, job(host, COUNTS_SIGNALS))
    ready(terminal.screen)
    terminal.type(CTRL_Z)
    terminal.wait_for("^Z")
    terminal.type(CTRL_C)
    terminal.wait_for("got SIGINT")
