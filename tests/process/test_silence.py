import pytest

from .jobs import job

NOTICE = "no output on this node"
WITH_A_WORKER = """
    import subprocess
    worker = subprocess.Popen(["sleep", "1000"])
    wait_for_file("enough")
    worker.kill()
"""


@pytest.mark.parametrize(
    ("source", "advice"),
    [("wait_for_file('enough')", "has started no worker"), (WITH_A_WORKER, "py-spy dump --pid")],
    ids=["no worker", "an idle worker"],
)
def test_a_silent_start_up_earns_a_notice_and_goes_on(host, source, advice):
    launch = host.start(job(host, source, "--safe-silence", "2"))
    launch.wait_for(advice)
    host.write("~/enough", "")
    assert launch.wait() == 0
    assert launch.stderr.count(NOTICE) == 1


def test_silence_after_a_training_step_earns_none(host):
    source = """say("{'loss': 2.31, 'epoch': 0.01}"); time.sleep(4)"""
    launch = host.run(job(host, source, "--safe-silence", "2"))
    assert (launch.status, launch.stderr) == (0, "")
