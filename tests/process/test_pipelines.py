import signal

from .jobs import in_bash, job, shell_job

INTO_HEAD = '"$@" | head -n 1; exit ${PIPESTATUS[0]}'


def test_the_launcher_learns_that_its_reader_has_gone(host):
    source = """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        while True:
            say("line")
    """
    launch = host.run(in_bash(INTO_HEAD, job(host, source)))
    assert (launch.status, launch.stdout) == (128 + signal.SIGPIPE, "line\n")


def test_head_ends_a_worker_and_so_the_job(real):
    launch = real.run(in_bash(INTO_HEAD, shell_job("exec yes")))
    assert (launch.status, launch.stdout) == (1, "y\n")
    assert "SIGPIPE" in launch.stderr
    assert not real.orphans()


def test_a_job_that_outlives_its_reader_keeps_its_other_stream(host):
    source = """
        try:
            while True:
                say("line")
        except BrokenPipeError:
            os.write(2, b"carrying on")
    """
    launch = host.run(in_bash(INTO_HEAD, job(host, source)))
    assert (launch.status, launch.stderr) == (0, "carrying on")


def test_an_argument_can_be_a_process_substitution(host):
    source = "say(open(sys.argv[1]).read().strip())"
    assert host.run(in_bash('"$@" <(echo settings)', job(host, source))).stdout == "settings\n"


def test_the_launcher_has_the_descriptors_that_it_would_have_had(host):
    command = job(host, "say(*sorted(os.listdir('/proc/self/fd')))")
    ours = host.run(in_bash('"$@" 7</dev/null', command))
    assert ours.stdout == host.run(in_bash('"$@" 7</dev/null', ["torchrun", "job.py"])).stdout
