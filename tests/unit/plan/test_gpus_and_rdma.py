"""Process counts, transports, and the settings that NCCL misreads."""

import pytest

from safe_torchrun.records.host import Gid, Gpus, Setting, TorchBuild
from tests.simulation import machine, meet, port

SOCKETS = {"NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1", "NCCL_NET_PLUGIN": "none"}
GIDS = (
    Gid(0, "fe80::1", False),
    Gid(1, "fe80::1", True),
    Gid(2, "10.0.0.1", False),
    Gid(3, "10.0.0.1", True),
)
ROCE = port("mlx5_1", link_layer="Ethernet", gids=GIDS)


def gpu_node(number, *ports, **more):
    return machine(number, gpus=1, rdma_ports=ports, **more)


def alone(**more):
    return meet(machine(0, 1, **more))[0].plan


@pytest.mark.parametrize(
    ("more", "nproc", "warned"),
    [
        ({"gpus": Gpus(installed=("A",) * 4, visible=2, listed=True)}, "2", False),
        ({"gpus": 2, "job": {"device": "gpu"}}, "2", False),
        ({"gpus": 2}, None, True),
        ({"gpus": Gpus(installed=("A",) * 4, visible=2, listed=True), "job": {"device": "cpu"}}, None, False),
        ({"gpus": 2, "job": {"device": "gpu"}, "options": {"keep": frozenset({"nproc"})}}, None, True),
        ({"gpus": 0, "job": {"device": "gpu"}}, None, False),
        ({"gpus": Gpus(installed=("A",), visible=None, listed=True)}, None, False),
    ],
)
def test_four_processes_are_cut_only_when_each_wants_a_gpu(more, nproc, warned):
    plan = alone(**{**more, "job": {"nproc": 4, **more.get("job", {})}})
    assert (plan.settings.get("nproc"), bool(plan.warnings)) == (nproc, warned)


def test_uneven_nodes_stay_uneven_and_the_world_size_is_given():
    job = {"nproc": 4, "device": "gpu"}
    first, second = meet(machine(0, gpus=4, job=job), machine(1, gpus=2, job=job))
    assert (first.plan.settings, second.plan.settings) == ({}, {"nproc": "2"})
    assert "world size is now 6" in second.reason("nproc")


@pytest.mark.parametrize(("total", "expected"), [(4, None), (3, "2"), (1, "2"), (16, "4")])
def test_accelerates_total(total, expected):
    nodes = (machine(n, gpus=2, job={"total": total, "device": "gpu"}) for n in range(2))
    assert [node.plan.settings.get("total") for node in meet(*nodes)] == [expected] * 2


def test_idle_gpus_earn_only_a_hint():
    plan = alone(gpus=8, job={"total": 1, "device": "gpu"})
    assert plan.changes == ()
    assert plan.hints == ("7 of this node's 8 GPUs will be idle; --num_processes 8 uses all",)


@pytest.mark.parametrize(
    ("other", "lack"),
    [
        (gpu_node(1), "no RDMA device"),
        (gpu_node(1, port(state="DOWN")), "mlx5_0:1 is DOWN"),
        (gpu_node(1, port(), has_verbs=False), "libibverbs"),
        (gpu_node(1, port(has_device_file=False)), "/dev/infiniband"),
        (gpu_node(1, port(), env={"NCCL_IB_DISABLE": Setting("1", "/etc/nccl.conf")}), "/etc/nccl.conf"),
        (gpu_node(1, port(), rdma_opened=()), "cannot open"),
        (gpu_node(1, ROCE), "has RoCE"),
    ],
)
def test_rdma_on_one_node_only_puts_all_on_sockets(other, lack):
    first, second = meet(gpu_node(0, port()), other)
    assert first.plan.variables == SOCKETS
    assert second.fallbacks == ["sockets"]
    assert "node 1 (node1)" in first.decision.fallbacks[0].reason
    assert lack in first.decision.fallbacks[0].reason


def test_healthy_infiniband_stays_on():
    for node in meet(gpu_node(0, port()), gpu_node(1, port())):
        assert (node.plan.changes, node.plan.warnings) == ((), ())
        assert "InfiniBand (mlx5_0)" in node.plan.summary


@pytest.mark.parametrize("more", [{"has_net_plugin": True}, {"env": {"NCCL_NET": "gIB"}}])
def test_plugins_are_left_working(more):
    efa = [gpu_node(n, port(link_layer="Unspecified"), **more) for n in range(2)]
    deaf_to_ib_disable = (
        gpu_node(0, port(), **more),
        gpu_node(1, port(), has_net_plugin=True, env={"NCCL_IB_DISABLE": "1"}),
    )
    for nodes in (efa, deaf_to_ib_disable):
        assert [(node.plan.changes, node.plan.warnings) for node in meet(*nodes)] == [((), ())] * 2


def test_a_plugin_is_no_help_to_a_node_without_the_port():
    meeting = meet(gpu_node(0, port(), has_net_plugin=True), gpu_node(1, has_net_plugin=True))
    assert [node.plan.variables for node in meeting] == [SOCKETS] * 2


def test_keep_rules_out_the_whole_move_to_sockets():
    for node in meet(gpu_node(0, port()), gpu_node(1, options={"keep": frozenset({"NCCL_IB_DISABLE"})})):
        assert node.plan.changes == ()
        assert "NCCL will fail" in node.plan.warnings[0]


def test_an_hca_filter_that_matches_nothing_is_repaired_only_if_it_splits_the_nodes():
    wrong = {"NCCL_IB_HCA": "mlx4"}
    assert meet(gpu_node(0, port()), gpu_node(1, port(), env=wrong))[1].plan.variables == {
        "NCCL_IB_HCA": "=mlx5_0:1"
    }
    plan = meet(gpu_node(0, port(), env=wrong), gpu_node(1, port(), env=wrong))[1].plan
    assert plan.changes == ()
    assert "NCCL_IB_HCA=mlx4 matches none of mlx5_0:1" in plan.warnings[0]


def test_mixed_link_layers():
    meeting = meet(gpu_node(0, port(), ROCE), gpu_node(1, port()))
    assert [node.plan.variables for node in meeting] == [{"NCCL_IB_HCA": "=mlx5_0:1"}, {}]
    plan = meet(gpu_node(0, port(), ROCE), gpu_node(1, port(), ROCE))[0].plan
    assert plan.changes == ()
    assert "mix InfiniBand and RoCE" in plan.warnings[0]


@pytest.mark.parametrize(
    ("nccl", "given", "expected", "warned"),
    [
        ((2, 20, 5), None, "3", False),
        ((2, 21, 5), None, None, False),
        ((), None, None, False),
        ((2, 27, 5), "3", None, False),
        ((2, 27, 5), "7", "-1", False),
        ((2, 20, 5), "7", "3", False),
        ((2, 27, 5), "0", None, True),
    ],
)
def test_roce_gid_index(nccl, given, expected, warned):
    env = {"NCCL_IB_GID_INDEX": given} if given else {}
    plan = meet(*(gpu_node(n, ROCE, nccl=nccl, env=env, options={"trial": "never"}) for n in range(2)))[
        0
    ].plan
    assert (plan.variables.get("NCCL_IB_GID_INDEX"), bool(plan.warnings)) == (expected, warned)


@pytest.mark.parametrize(
    ("limits", "raised", "warned"),
    [((65536, None), True, False), ((65536, 65536), False, True), ((None, None), False, False)],
)
def test_memlock(limits, raised, warned):
    plan = meet(gpu_node(0, port(), memlock=limits), gpu_node(1, port()))[0].plan
    assert (plan.raise_memlock, bool(plan.warnings)) == (raised, warned)


@pytest.mark.parametrize("host_id", ["cluster", ""])
def test_one_host_id_on_different_machines(host_id):
    meeting = meet(*(gpu_node(n, env={"NCCL_HOSTID": host_id}) for n in range(2)))
    assert len({node.plan.variables["NCCL_HOSTID"] for node in meeting}) == 2


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"NCCL_IB_DISABLE": "true"}, {"NCCL_IB_DISABLE": "1"}),
        ({"NCCL_P2P_DISABLE": '"1"'}, {"NCCL_P2P_DISABLE": "1"}),
        ({"NCCL_IB_DISABLE": "false"}, {}),
        ({"NCCL_NET": ""}, {"NCCL_NET": None}),
    ],
)
def test_values_that_nccl_misreads(env, expected):
    assert alone(gpus=1, env=env).variables == expected


@pytest.mark.parametrize(
    ("name", "driver", "expected"),
    [
        ("GeForce RTX 4090", "535.104.05", 2),
        ("GeForce RTX 4090", "550.54.14", 0),
        ("RTX 4000 Ada", "535.104.05", 0),
    ],
)
def test_rtx_40(name, driver, expected):
    gpus = Gpus(installed=(name,) * 2, visible=2, driver=driver)
    assert len(alone(gpus=gpus, has_accelerate=True).variables) == expected


def test_warnings_of_what_only_might_fail():
    old_driver = Gpus(installed=("A",), visible=1, driver="535.104.05", cuda=(12, 2))
    assert "too old" in alone(gpus=old_driver, torch=TorchBuild((2, 13), (13, 0))).warnings[0]
    assert alone(gpus=old_driver, torch=TorchBuild((2, 8), (12, 8))).warnings == ()
    assert "/dev/shm has 64 MB" in alone(gpus=2, job={"nproc": 2}, shm_free=64 << 20).warnings[0]


def test_a_profile_only_fills_in():
    profile = {"variables": {"NCCL_IB_TC": "106", "NCCL_IB_SL": "5"}}
    assert alone(profile=profile, env={"NCCL_IB_TC": Setting("0", "/etc/nccl.conf")}).variables == {
        "NCCL_IB_SL": "5"
    }


def test_nothing_is_set_where_deepspeed_would_spread_it():
    plan = alone(gpus=1, job={"rendezvous": "delegated"}, env={"NCCL_SOCKET_IFNAME": "nope", "NCCL_NET": ""})
    assert (plan.changes, plan.hooks) == ((), ())
