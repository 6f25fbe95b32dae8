import pytest

from safe_torchrun.host.rdma import list_rdma_ports
from safe_torchrun.records.host import Gid, RdmaPort

DEVICE = "sys/class/infiniband/mlx5_0"
PORT = f"{DEVICE}/ports/1"


def test_no_device(tmp_path):
    assert list_rdma_ports(tmp_path) == ()


def test_infiniband_ports(tree):
    root = tree(
        {
            f"{PORT}/state": "4: ACTIVE\n",
            f"{PORT}/link_layer": "InfiniBand\n",
            f"{PORT}/rate": "200 Gb/sec (4X HDR)\n",
            f"{DEVICE}/ports/2/state": "1: DOWN\n",
            f"{DEVICE}/ports/stray": "",
            "dev/infiniband/uverbs0": "",
        }
    )
    assert list_rdma_ports(root) == (
        RdmaPort("mlx5_0", 1, "ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)"),
        RdmaPort("mlx5_0", 2, "DOWN", ""),
    )


@pytest.mark.parametrize(("given", "usable"), [("uverbs3", True), ("uverbs0", False), ("rdma_cm", False)])
def test_a_container_needs_this_devices_own_file(tree, given, usable):
    files = (f"{PORT}/state", f"{DEVICE}/device/infiniband_verbs/uverbs3/dev", f"dev/infiniband/{given}")
    (port,) = list_rdma_ports(tree(dict.fromkeys(files, "")))
    assert port.has_device_file is usable


def test_roce_gids_leave_out_unused_slots(tree):
    root = tree(
        {
            f"{PORT}/link_layer": "Ethernet\n",
            f"{PORT}/gids/0": "fe80:0000:0000:0000:0000:0000:0000:0001\n",
            f"{PORT}/gid_attrs/types/0": "IB/RoCE v1\n",
            f"{PORT}/gids/3": "0000:0000:0000:0000:0000:ffff:0a00:0001\n",
            f"{PORT}/gid_attrs/types/3": "RoCE v2\n",
            f"{PORT}/gids/4": "0000:0000:0000:0000:0000:0000:0000:0000\n",
            f"{PORT}/gids/5": "fe80:0000:0000:0000:0000:0000:0000:0000\n",
            f"{PORT}/gids/6": "",
            f"{PORT}/gids/10": "fd00:0000:0000:0000:0000:0000:0000:0001\n",
        }
    )
    (port,) = list_rdma_ports(root)
    assert port.gids == (Gid(0, "fe80::1", False), Gid(3, "10.0.0.1", True), Gid(10, "fd00::1", None))
