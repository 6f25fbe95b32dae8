from .jobs import shell_job

FLAGS = ["--max-restarts", "2", "--monitor-interval", "0.1"]
COUNTS = "echo run $TORCHELASTIC_RESTART_COUNT"


def test_a_failing_job_runs_once_more_than_that(real):
    launch = real.run(shell_job(f"{COUNTS}; exit 1", *FLAGS))
    assert (launch.status, launch.stdout) == (1, "run 0\nrun 1\nrun 2\n")


def test_a_job_that_recovers_has_succeeded(real):
    fails_once = "[ $TORCHELASTIC_RESTART_COUNT = 1 ] || python -Sc 'raise ValueError(1)'"
    launch = real.run(shell_job(f"{COUNTS}; {fails_once}", *FLAGS))
    assert (launch.status, launch.stdout) == (0, "run 0\nrun 1\n")
    assert "the job failed" not in launch.stderr
