"""Interface filters that are wrong, and networks that only seem to work."""

from tests.rig import NCCL_JOB, Gpus

from .jobs import GLOO, NCCL, alone, shell, static
from .outcomes import change, relaunches, trains
from .scenario import Scenario, Stock
from .sites import add_dead_nic, pair, wire

NCCL_FILTER = change("NCCL_SOCKET_IFNAME")
NO_INTERFACE = "no socket interface found"


def filter_in_file(path, nccl="2.20.5", **env):
    def build(cluster):
        (host,) = cluster.lan(1, gpus=Gpus(nccl=nccl))
        host.write(path, "NCCL_SOCKET_IFNAME=bond0\n")
        return alone(host, NCCL, env=env)

    return build


def filter_copied_from_another_node(cluster):
    hosts, network = pair(cluster, gpus=Gpus()), cluster.network()
    hosts[0].connect(network, "ens5", "10.0.0.11/24")
    hosts[1].connect(network, "enp3s0", "10.0.0.12/24")
    return static(hosts, NCCL, env={"NCCL_SOCKET_IFNAME": "ens5"})


def network_fails_after_the_probe(cluster):
    hosts = wire(cluster.network(), cluster.lan(2, gpus=Gpus()), "eth1", "10.1.0.{}/24")
    return static(hosts, shell(f"ip route replace unreachable 10.1.0.0/25; exec python -u '{NCCL_JOB}'"))


def nccl_filter_with_dead_nic(cluster):
    hosts = add_dead_nic(cluster, cluster.lan(2, gpus=Gpus()), "eth1")
    return static(hosts, NCCL, env={"NCCL_SOCKET_IFNAME": "eth"})


def gloo_filter_with_dead_nic(cluster):
    hosts = add_dead_nic(cluster, cluster.lan(2), "eth1")
    return static(hosts, GLOO, env={"GLOO_SOCKET_IFNAME": "eth0,eth1"})


def jumbo_frames_dropped(cluster):
    hosts = wire(cluster.network(mtu=1500), pair(cluster), mtu=9000)
    return static(wire(cluster.network(), hosts, "eth1", "10.1.0.{}/24"), GLOO)


SCENARIOS = [
    Scenario(
        "NCCL_SOCKET_IFNAME matches nothing",
        lambda cluster: alone(*cluster.lan(1, gpus=Gpus(8)), NCCL, env={"NCCL_SOCKET_IFNAME": "bond0"}),
        Stock.FAILS,
        trains(1, NCCL_FILTER, '"bond0"'),
        stock_shows=NO_INTERFACE,
    ),
    Scenario(
        "NCCL_SOCKET_IFNAME matches nothing, in /etc/nccl.conf",
        filter_in_file("/etc/nccl.conf"),
        Stock.FAILS,
        trains(1, NCCL_FILTER, "/etc/nccl.conf"),
        stock_shows=NO_INTERFACE,
    ),
    Scenario(
        "NCCL_SOCKET_IFNAME matches nothing, in ~/.nccl.conf",
        filter_in_file("~/.nccl.conf"),
        Stock.FAILS,
        trains(1, NCCL_FILTER, r"/\.nccl\.conf"),
        stock_shows=NO_INTERFACE,
    ),
    Scenario(
        "NCCL_SOCKET_IFNAME matches nothing, in NCCL_CONF_FILE",
        filter_in_file("/etc/site.conf", nccl="2.27.5", NCCL_CONF_FILE="/etc/site.conf"),
        Stock.FAILS,
        trains(1, NCCL_FILTER, "/etc/site.conf"),
        stock_shows=NO_INTERFACE,
    ),
    Scenario(
        "NCCL_SOCKET_IFNAME names node 0's NIC on both nodes",
        filter_copied_from_another_node,
        Stock.FAILS,
        trains(2, change("NCCL_SOCKET_IFNAME", '"=enp3s0"')),
        stock_shows=NO_INTERFACE,
    ),
    Scenario(
        "NCCL_SOCKET_IFNAME also matches a dead NIC",
        nccl_filter_with_dead_nic,
        Stock.FAILS,
        trains(2, change("NCCL_SOCKET_IFNAME", '"=eth0"'), "eth1"),
        stock_shows=r"10\.9\.0\.1",
    ),
    Scenario(
        "GLOO_SOCKET_IFNAME matches nothing",
        lambda cluster: alone(*cluster.lan(1), GLOO, env={"GLOO_SOCKET_IFNAME": "eth"}),
        Stock.FAILS,
        trains(1, change("GLOO_SOCKET_IFNAME")),
        stock_shows="Unable to find address for: eth",
    ),
    Scenario(
        "GLOO_SOCKET_IFNAME also lists a dead NIC",
        gloo_filter_with_dead_nic,
        Stock.FAILS,
        trains(2, change("GLOO_SOCKET_IFNAME", '"eth0"'), "eth1"),
        stock_shows=r"10\.9\.0\.1",
    ),
    Scenario(
        "the master's network drops jumbo frames, and another network works",
        jumbo_frames_dropped,
        Stock.FAILS,
        trains(2, change("GLOO_SOCKET_IFNAME", '"eth1"')),
        stock_shows="Connection timed out",
    ),
    Scenario(
        "one of two networks passes the probe and then fails",
        network_fails_after_the_probe,
        Stock.FAILS,
        relaunches(2, "export NCCL_SOCKET_IFNAME='=eth0'"),
        stock_shows=r"10\.1\.0\.1",
    ),
]
