"""Jobs that must keep their processes, their network and their helpers."""

from tests.rig import Gpus
from tests.scenarios.sites import wire

from .result import Result, Row, launch

ALL_REDUCES = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(4_000_000))
    dist.barrier()
    write("model")
    os._exit(0)  # Gloo's own threads now and then abort an interpreter that ends
"""


def lost_syns_on_the_fast_network(cluster, launcher):
    hosts = wire(cluster.network(), cluster.lan(2), "fast0", "10.1.0.{}/24")
    for host in hosts:
        host.env["GLOO_SOCKET_IFNAME"] = "fast0"
        host.lose_first_syns("fast0", 2)
    return launch(hosts, launcher, ALL_REDUCES)


def three_ranks_share_a_gpu(cluster, launcher):
    hosts = cluster.lan(1, gpus=Gpus(2))
    hosts[0].env["CUDA_VISIBLE_DEVICES"] = "0"
    return launch(hosts, launcher, "write('model')", "--nproc-per-node=3")


def detached_uploader(cluster, launcher):
    source = (
        "subprocess.Popen('sleep 3; echo uploading && touch uploaded', shell=True, start_new_session=True)"
    )
    return launch(cluster.lan(1), launcher, source)


def flood_of_tracebacks(cluster, launcher):
    source = """
        import traceback
        for sample in range(60_000):
            try: int(f"sample {sample}")
            except ValueError: traceback.print_exc()
        write("model")
    """
    return launch(cluster.lan(1), launcher, source)


def quotes_failures(cluster, launcher):
    source = """
        say("the helper ended with return code -7, then return code -9, then return code -11")
        say("Child process with PID 7 terminated with code -9, so its sample is skipped")
        say("retrying after CUDA driver error: out of memory")
        say("Attempt to free invalid pointer 0x1")
        say("  what():  CUDA error: initialization error")
        write("model")
    """
    return launch(cluster.lan(1, gpus=Gpus()), launcher, source)


ROWS = [
    Row(
        "the first SYNs on the fast network are lost",
        lost_syns_on_the_fast_network,
        Result([0, 0], [2, 2], ["model", "model"], ["fast0"]),
    ),
    Row("three ranks share a GPU", three_ranks_share_a_gpu, Result([0], [3, 3, 3], ["model"])),
    Row("a detached uploader logs after the job", detached_uploader, Result([0], [1], ["uploaded"])),
    Row("the script quotes its helpers' failures", quotes_failures, Result([0], [1], ["model"])),
    Row("60,000 caught tracebacks", flood_of_tracebacks, Result([0], [1], ["model"])),
]
