"""Launches that work with torchrun, and must be left as they are."""

from tests.rig import Gpus, RdmaPort

from .jobs import GLOO, NCCL, NO_TORCH, alone, c10d, static
from .outcomes import untouched
from .scenario import Scenario, Stock
from .sites import pair, routed, wire, with_rdma

VERBOSE = {"NCCL_DEBUG": "INFO"}


def two_nodes_on_one_machine(cluster):
    return static(cluster.lan(1) * 2, GLOO, master="127.0.0.1")


def two_jobs_on_the_same_hosts(cluster):
    hosts = cluster.lan(2)
    return [*static(hosts, NO_TORCH, port=29500), *static(hosts, NO_TORCH, port=29501)]


def two_good_nics(cluster):
    hosts = wire(cluster.network(), cluster.lan(2, gpus=Gpus()), "eth1", "10.1.0.{}/24")
    return static(hosts, NCCL, env=VERBOSE)


def nccl_over_ipv6(cluster):
    hosts = wire(cluster.network(), pair(cluster, gpus=Gpus()), addresses="fd00::{}/64")
    return static(hosts, NCCL, master="fd00::11")


SCENARIOS = [
    Scenario("one node", lambda cluster: alone(*cluster.lan(1), GLOO, nproc=2), Stock.WORKS, untouched(2)),
    Scenario("two nodes, c10d", lambda cluster: c10d(cluster.lan(2), NO_TORCH), Stock.WORKS, untouched(2)),
    Scenario("two nodes on one machine", two_nodes_on_one_machine, Stock.WORKS, untouched(2)),
    Scenario("two jobs on the same hosts", two_jobs_on_the_same_hosts, Stock.WORKS, untouched(2, 2)),
    Scenario(
        "two launches in a row on one port",
        lambda cluster: static(cluster.lan(2), NO_TORCH, twice=True),
        Stock.WORKS,
        untouched(2, 2),
    ),
    Scenario(
        "two good NICs",
        two_good_nics,
        Stock.WORKS,
        untouched(2, all_print=[r"NET/Socket : Using \[0\]eth0\S* \[1\]eth1"]),
    ),
    Scenario(
        "NCCL across a router",
        lambda cluster: static(routed(cluster, ("10.0.0.", "10.1.0."), 24, gpus=Gpus()), NCCL),
        Stock.WORKS,
        untouched(2),
    ),
    Scenario("NCCL over IPv6", nccl_over_ipv6, Stock.WORKS, untouched(2)),
    Scenario(
        "healthy InfiniBand",
        lambda cluster: static(with_rdma(cluster, RdmaPort(), RdmaPort()), NCCL, env=VERBOSE),
        Stock.WORKS,
        untouched(2, all_print=["Using network IB"]),
    ),
    Scenario(
        "a CPU job with more processes than the machine has GPUs",
        lambda cluster: alone(*cluster.lan(1, gpus=Gpus(2)), NO_TORCH, nproc=4),
        Stock.WORKS,
        untouched(4),
    ),
]
