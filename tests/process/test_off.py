from .jobs import job

OFF = {"SAFE_TORCHRUN_OFF": "1"}


def test_the_launcher_takes_our_place_with_its_own_flags_only(host):
    source = "say(os.getpid(), *sys.orig_argv[3:]); sys.exit(5)"
    launch = host.run(job(host, source, "--nnodes", "2", "--safe-retries", "1"), env=OFF)
    assert (launch.status, launch.stdout, launch.stderr) == (5, f"{launch.pid} --nnodes 2 job.py\n", "")


def test_nothing_that_it_inherits_is_changed(host):
    host.path("~/bin/torchrun").write_text(
        "#!/bin/sh\nenv | sort; ulimit -a; grep SigIgn /proc/self/status\n"
    )
    assert host.run(job(host, ""), env=OFF).stdout == host.run(["torchrun"], env=OFF).stdout
