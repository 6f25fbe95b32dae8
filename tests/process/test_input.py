import subprocess

from .jobs import in_bash, job

STOPS_IN_PDB = """
    answer = 6
    breakpoint()
    print("went on")
"""


def test_the_job_gets_all_of_its_input(host):
    launch = host.run(in_bash('seq 100000 | "$@"', job(host, "say(len(sys.stdin.readlines()))")))
    assert launch.stdout == "100000\n"


def test_what_the_job_leaves_unread_is_left_for_the_next_command(host):
    assert host.run(in_bash('echo rest | { "$@"; cat; }', job(host, ""))).stdout == "rest\n"


def test_a_pipe_reaches_pdb_in_a_worker(real):
    launch = real.start(job(real, STOPS_IN_PDB), stdin=subprocess.PIPE)
    with launch.popen.stdin as keys:
        launch.wait_for("(Pdb) ")
        keys.write(b"p answer * 7\nc\n")
    assert launch.wait() == 0
    assert "(Pdb) 42\n(Pdb) went on\n" in launch.stdout


def test_a_terminal_reaches_pdb_in_a_worker(real, terminal):
    launch = terminal.start(real, job(real, STOPS_IN_PDB))
    terminal.wait_for("(Pdb) ")
    terminal.type("p answer * 7\n")
    terminal.wait_for("42\r\n(Pdb) ")
    terminal.type("c\n")
    terminal.wait_for("went on")
    assert launch.wait() == 0
    assert terminal.screen().count("p answer * 7") == 1
