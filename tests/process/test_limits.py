import resource

import psutil
import pytest

from .jobs import in_bash, job, ready

HARD = resource.getrlimit(resource.RLIMIT_NOFILE)[1]

pytestmark = pytest.mark.skipif(HARD < 2048, reason="the hard limit on files leaves nothing to raise")


def test_the_file_limit_is_raised_for_us_and_restored_for_the_job(host):
    launch = host.start(
        in_bash('ulimit -Sn 1024; exec "$@"', job(host, "say('ready', os.getpid()); time.sleep(1000)"))
    )
    launcher = ready(lambda: launch.stdout)
    assert psutil.Process(launch.pid).rlimit(resource.RLIMIT_NOFILE) == (HARD, HARD)
    assert psutil.Process(launcher).rlimit(resource.RLIMIT_NOFILE) == (1024, HARD)


def test_a_job_runs_with_over_1024_descriptors_open_as_after_a_large_meeting(host):
    line = 'ulimit -Sn 2048; for n in {3..1100}; do eval "exec $n</dev/null"; done; exec "$@"'
    launch = host.run(in_bash(line, job(host, "time.sleep(0.1); say('done')")))
    assert (launch.status, launch.stdout, launch.stderr) == (0, "done\n", "")
