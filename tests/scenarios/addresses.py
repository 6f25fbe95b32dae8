"""Master addresses and hostnames that send the workers to the wrong place."""

from functools import partial

from tests.rig import Gpus, Names

from .jobs import GLOO, MASTER, NCCL, c10d, static, static_flags
from .outcomes import change, trains
from .scenario import Node, Scenario, Stock
from .sites import behind_dead_bridge, pair, routed, wire

GLOO_ON_ETH0 = change("GLOO_SOCKET_IFNAME", '"eth0"')
NCCL_ON_ETH0 = change("NCCL_SOCKET_IFNAME", '"=eth0"')
GLOO_FAILS = "connectFullMesh"


def loopback_master(cluster, torch=None):
    first, second = behind_dead_bridge(cluster, gpus=Gpus(), torch=torch)
    return [
        Node(first, [*static_flags(0, master="127.0.0.1"), *NCCL]),
        Node(second, [*static_flags(1), *NCCL]),
    ]


def hostnames(names, spread):
    return lambda cluster: spread(cluster.lan(2, names=names), GLOO)


def standalone(names):
    arguments = ["--standalone", "--nproc-per-node", "2", *GLOO]
    return lambda cluster: [Node(*cluster.lan(1, names=names), arguments)]


def across_a_router(prefixes, length):
    def build(cluster):
        hosts = routed(cluster, prefixes, length, names=Names.LOOPBACK)
        return static(hosts, GLOO, master=f"{prefixes[0]}11")

    return build


def other_nic_names(cluster):
    hosts, network = pair(cluster, names=Names.LOOPBACK), cluster.network()
    hosts[0].connect(network, "tailscale0", f"{MASTER}/24")
    hosts[1].connect(cluster.network(), "eth0", "192.168.7.2/24")
    hosts[1].connect(network, "veth0", "10.0.0.12/24")
    return static(hosts, GLOO)


def ipv6_only(cluster):
    hosts = wire(cluster.network(), pair(cluster, names=Names.LOOPBACK), addresses="fd00::{}/64")
    return static(hosts, GLOO, master="fd00::11")


SCENARIOS = [
    Scenario(
        "a loopback master address and a dead bridge",
        loopback_master,
        Stock.FAILS,
        trains(2, NCCL_ON_ETH0),
        stock_shows="ncclRemoteError|ncclSystemError",
    ),
    Scenario(
        "a loopback master address and a dead bridge, torch 2.3",
        partial(loopback_master, torch="2.3"),
        Stock.HANGS,
        trains(2, change("--master-addr", MASTER), NCCL_ON_ETH0),
    ),
    Scenario(
        "hostnames resolve to 127.0.1.1, static",
        hostnames(Names.LOOPBACK, static),
        Stock.FAILS,
        trains(2, GLOO_ON_ETH0),
        stock_shows=GLOO_FAILS,
    ),
    Scenario(
        "hostnames do not resolve, static",
        hostnames(Names.NONE, static),
        Stock.FAILS,
        trains(2, GLOO_ON_ETH0),
        stock_shows=GLOO_FAILS,
    ),
    Scenario(
        "hostnames resolve to 127.0.1.1, c10d",
        hostnames(Names.LOOPBACK, c10d),
        Stock.HANGS,
        trains(2, GLOO_ON_ETH0),
    ),
    Scenario(
        "hostnames do not resolve, c10d",
        hostnames(Names.NONE, c10d),
        Stock.FAILS,
        trains(2, GLOO_ON_ETH0),
        stock_shows="gaierror",
    ),
    Scenario(
        "the hostname resolves to 127.0.1.1, standalone", standalone(Names.LOOPBACK), Stock.WORKS, trains(2)
    ),
    Scenario(
        "the hostname does not resolve, standalone",
        standalone(Names.NONE),
        Stock.HANGS,
        trains(2),
        stock_shows="cannot be retrieved",
    ),
    Scenario(
        "hostnames resolve to 127.0.1.1, and each node's NIC has another name",
        other_nic_names,
        Stock.FAILS,
        trains(2, change("GLOO_SOCKET_IFNAME", '"tailscale0"'), change("GLOO_SOCKET_IFNAME", '"veth0"')),
        stock_shows=GLOO_FAILS,
    ),
    Scenario(
        "hostnames resolve to 127.0.1.1, across a router",
        across_a_router(("10.0.0.", "192.168.1."), 24),
        Stock.FAILS,
        trains(2, GLOO_ON_ETH0),
        stock_shows=GLOO_FAILS,
    ),
    Scenario(
        "hostnames resolve to 127.0.1.1, IPv6 only",
        ipv6_only,
        Stock.FAILS,
        trains(2, GLOO_ON_ETH0),
        stock_shows=GLOO_FAILS,
    ),
    Scenario(
        "hostnames resolve to 127.0.1.1, IPv6 across a router",
        across_a_router(("fd01::", "fd02::"), 64),
        Stock.FAILS,
        trains(2, GLOO_ON_ETH0),
        stock_shows=GLOO_FAILS,
    ),
]
