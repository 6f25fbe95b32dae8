"""Less usual networks. A dry run shows the plan for each in a second."""

import re

import pytest

from tests.rig import Gpus, Names
from tests.scenarios.jobs import MASTER, static_flags
from tests.scenarios.sites import pair, wire


def dry_run(hosts, master=MASTER):
    processes = [
        host.start(["safe-torchrun", *static_flags(n, len(hosts), master), "--safe-dry-run", "x.py"])
        for n, host in enumerate(hosts)
    ]
    assert len({each.wait() for each in processes}) == 1
    return processes


def exports(hosts, master=MASTER):
    processes = dry_run(hosts, master)
    assert processes[0].status == 0
    return [dict(re.findall(r"(?m)^export (\w+_SOCKET_\w+)='?([^'\n]*)", each.stdout)) for each in processes]


def refusal(hosts, master=MASTER):
    processes = dry_run(hosts, master)
    assert processes[0].status == 78
    return processes[-1].stderr


def both(name):
    return {"NCCL_SOCKET_IFNAME": f"={name}", "GLOO_SOCKET_IFNAME": name}


def test_a_vpn_between_machines_that_have_the_same_private_address(cluster):
    hosts = pair(cluster)
    for host in hosts:
        host.connect(cluster.network(), "eth0", "192.168.1.10/24")
    wire(cluster.network(), hosts, "tailscale0", "100.64.0.{}/10", mtu=1280)
    assert exports(hosts, "100.64.0.11") == [both("tailscale0")] * 2


def test_addresses_of_32_bits_with_routes(cluster):
    hosts = wire(cluster.network(), pair(cluster), addresses="10.0.0.{}/32")
    for host in hosts:
        host.ip("route add default dev eth0")
    assert exports(hosts) == [{}, {}]


def test_a_rewritten_source_address_is_no_fault(cluster):
    hosts = cluster.lan(2)
    hosts[1].ip("address add 10.0.0.99/16 dev eth0")
    hosts[1].nft(
        "table ip n { chain p { type nat hook postrouting priority 100; oif eth0 snat to 10.0.0.99; }; }"
    )
    assert exports(hosts) == [{}, {}]


def test_an_interface_that_is_down_but_has_an_address(cluster):
    hosts = wire(cluster.network(), cluster.lan(2), "eth1", "10.1.0.{}/24")
    hosts[1].ip("link set eth1 down")
    assert exports(hosts) == [{"NCCL_SOCKET_IFNAME": "=eth0"}] * 2


def test_the_veths_of_a_docker_host_which_have_only_link_local_addresses(cluster):
    hosts = cluster.lan(2)
    for number in range(70):
        hosts[0].connect(cluster.network(), f"veth{number}", f"fe80::{number + 1}/64")
    assert exports(hosts) == [{"NCCL_SOCKET_IFNAME": "=eth0"}, {}]


def test_more_interfaces_than_a_node_may_offer(cluster):
    hosts = pair(cluster, names=Names.LOOPBACK)
    for number in range(80):
        hosts[1].bridge(f"br-{number}", f"172.20.{number}.1/24")
    assert exports(wire(cluster.network(), hosts))[1] == both("eth0")


def test_ipv4_that_leads_nowhere_beside_ipv6_that_works(cluster):
    hosts, network = pair(cluster, gpus=Gpus()), cluster.network()
    for number, host in enumerate(hosts):
        host.connect(network, "eth0", f"fd00::{number + 11}/64", f"192.168.{number}.1/24")
    assert exports(hosts, "fd00::11") == [{"NCCL_SOCKET_FAMILY": "AF_INET6"}] * 2


def test_only_a_second_address_connects(cluster):
    hosts, network = pair(cluster, names=Names.LOOPBACK), cluster.network()
    for number, host in enumerate(hosts):
        host.connect(network, "eth0", f"192.168.{number}.1/24", f"10.0.0.{number + 11}/24")
    text = refusal(hosts)
    assert "first address" in text
    assert "firewall" not in text


def test_two_nodes_that_each_reach_node_0_but_not_each_other(cluster):
    hosts = cluster.lan(3)
    hosts[2].nft(
        """table ip f { chain i {
            type filter hook input priority 0; ip saddr 10.0.0.12 tcp flags syn reject
        }; }"""
    )
    assert re.search(
        r"node 1 \(node1\) cannot connect to other ports of node 2.*\n.*node2's firewall", refusal(hosts)
    )


def test_a_firewall_on_outgoing_connections_is_among_the_suspects(cluster):
    hosts = cluster.lan(2)
    rule = "oif eth0 ct state new tcp dport != 29500 drop"
    hosts[1].nft(f"table ip f {{ chain o {{ type filter hook output priority 0; {rule}; }}; }}")
    assert "node1's outgoing rules" in refusal(hosts)


def test_jumbo_frames_dropped_on_the_only_network(cluster):
    text = refusal(wire(cluster.network(mtu=1500), pair(cluster), mtu=9000))
    assert "MTU 9000" in text
    assert "firewall" not in text


@pytest.mark.parametrize("boxed", [0, 1])
def test_one_node_in_a_bridged_container(cluster, boxed):
    hosts = cluster.lan(2)
    hosts[boxed] = cluster.container("box", on=hosts[boxed], publish=[29500])
    text = refusal(hosts)
    assert f"node {boxed} (box)" in text
    assert "--network host" in text


def test_a_node_behind_nat(cluster):
    first, router = cluster.lan(2)
    inner, home = cluster.host("inner"), cluster.network()
    router.connect(home, "lan", "192.168.1.1/24")
    inner.connect(home, "eth0", "192.168.1.5/24")
    inner.route("default", via="192.168.1.1")
    router.forward()
    router.nft("table ip n { chain p { type nat hook postrouting priority 100; oif eth0 masquerade; }; }")
    assert "node 1 (inner) is behind NAT: others know it as 10.0.0.12" in refusal([first, inner])


def test_a_master_name_whose_first_address_is_dead(cluster):
    hosts = cluster.lan(2)
    hosts[1].write("/etc/hosts", "127.0.0.1 localhost\n10.0.0.12 node1\n10.0.9.9 head\n10.0.0.11 head\n")
    hosts[0].write("/etc/hosts", "127.0.0.1 localhost\n10.0.0.11 node0 head\n")
    hosts[1].write("/etc/host.conf", "multi on\n")
    assert dry_run(hosts, "head")[0].status == 0
