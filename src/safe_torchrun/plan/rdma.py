"""One node's RDMA ports: which NCCL will use, and the settings that they need."""

import re
from collections.abc import Sequence

from safe_torchrun.plan.edits import Edits
from safe_torchrun.plan.picks import passes
from safe_torchrun.records.host import Host, RdmaPort, family_of, is_link_local
from safe_torchrun.records.node import Rdma
from safe_torchrun.records.plan import Decision

CANNOT_OPEN = "libibverbs cannot open its device (is the provider installed, such as ibverbs-providers?)"

_FINDS_ITS_GID = (2, 21)
# NCCL pins some hundreds of MB for a node's ranks; containers often allow 64 KB or 8 MB.
_ENOUGH_MEMLOCK = 1 << 30


def _number(host: Host, name: str, default: int) -> int:
    """As strtoll reads it."""
    if not host.value(name):
        return default
    digits = re.match(r"\s*[+-]?\d{1,18}", host.value(name))
    return int(digits[0]) if digits else 0


def _turned_off(host: Host) -> str | None:
    """The variable that keeps NCCL off its own RDMA transport."""
    if _number(host, "NCCL_IB_DISABLE", 0):
        return "NCCL_IB_DISABLE"
    return "NCCL_NET" if host.value("NCCL_NET").lower() == "socket" else None


def _working(host: Host) -> list[RdmaPort]:
    return [] if _turned_off(host) else _hardware(host)


def _hardware(host: Host) -> list[RdmaPort]:
    if not host.has_verbs:
        return []
    return [
        port
        for port in host.rdma_ports
        if port.state == "ACTIVE" and port.has_device_file and port.link_layer in ("InfiniBand", "Ethernet")
    ]


def ports_in_use(host: Host) -> list[RdmaPort]:
    return [port for port in _working(host) if passes(host.value("NCCL_IB_HCA"), port.device, port.number)]


def _lack(host: Host) -> str:
    active = [port for port in host.rdma_ports if port.state == "ACTIVE"]
    if name := _turned_off(host):
        return f"{name}={host.value(name)} is set in {host.settings[name].source}"
    if not host.rdma_ports:
        return "it has no RDMA device"
    if not active:
        return f"its port {host.rdma_ports[0].name} is {host.rdma_ports[0].state}"
    if not host.has_verbs:
        return "libibverbs is not installed"
    if not any(port.has_device_file for port in active):
        return "/dev/infiniband is missing (docker run --device /dev/infiniband)"
    if not _working(host):
        return f"its port {active[0].name} is neither InfiniBand nor RoCE"
    names = ", ".join(port.name for port in _working(host))
    return f"NCCL_IB_HCA={host.value('NCCL_IB_HCA')} matches none of {names}"


def describe_rdma(host: Host) -> Rdma:
    used, network = ports_in_use(host), host.value("NCCL_NET").lower()
    return Rdma(
        links=tuple(sorted({port.link_layer for port in used})),
        unfiltered=tuple(sorted({port.link_layer for port in _working(host)})),
        lack="" if used else _lack(host),
        has_hardware=bool(_hardware(host)),
        opens=host.rdma_opened is None or any(port.device in host.rdma_opened for port in _hardware(host)),
        demanded=network == "ib",
        plugin=network not in ("socket", "ib") and (host.has_net_plugin or bool(network)),
        has_gid=not _roce(used) or _routable_gid(_roce(used)) is not None,
    )


def _roce(ports: Sequence[RdmaPort]) -> list[RdmaPort]:
    """Those whose GID table can be read."""
    return [port for port in ports if port.gids]


def _routable_gid(ports: Sequence[RdmaPort]) -> int | None:
    """An index that is RoCE v2 with an IPv4 address on every port."""
    indices = ({gid.index for gid in port.gids if gid.roce_v2 and family_of(gid.ip) == 4} for port in ports)
    return min(set.intersection(*indices), default=None)


def set_up_rdma(edits: Edits, decision: Decision) -> None:
    if decision.link_layer:
        _restrict(edits, decision.link_layer)
    host = edits.host
    if not (used := ports_in_use(host)):
        # Machines with an unplugged RDMA port and jobs that want TCP are both common, and fine.
        active = any(port.state == "ACTIVE" or port.link_layer == "InfiniBand" for port in host.rdma_ports)
        if active and not _turned_off(host) and not describe_rdma(host).plugin:
            edits.warnings.append(f"NCCL will use TCP and not RDMA on this node: {_lack(host)}")
        return
    if not describe_rdma(host).opens:
        edits.warnings.append(f"NCCL will use TCP and not RDMA on this node: {CANNOT_OPEN}")
        return
    if _roce(used):
        _gid_index(edits, _roce(used), decision.set_gid)
    hard = host.memlock[1]
    if hard is not None and hard < _ENOUGH_MEMLOCK:
        edits.warnings.append(
            f"RDMA may fail to pin memory: the hard memlock limit is {hard >> 10} KB. Raise it "
            "(docker run --ulimit memlock=-1, LimitMEMLOCK=infinity, or /etc/security/limits.conf)."
        )


def _restrict(edits: Edits, link_layer: str) -> None:
    used = ports_in_use(edits.host)
    wanted = [port for port in used or _working(edits.host) if port.link_layer == link_layer]
    if wanted and wanted != used:
        reason = f"only {link_layer} ports connect all nodes" if used else _lack(edits.host)
        edits.set("NCCL_IB_HCA", "=" + ",".join(port.name for port in wanted), reason)


def _gid_index(edits: Edits, ports: Sequence[RdmaPort], all_can: bool) -> None:
    name, host = "NCCL_IB_GID_INDEX", edits.host
    index, good = _number(host, name, -1), _routable_gid(ports)
    automatic = host.nccl >= _FINDS_ITS_GID
    if index < 0:
        if host.nccl and not automatic and all_can and good:
            edits.set(name, str(good), "NCCL before 2.21 would use GID 0, which is not routable RoCE v2")
        return
    for port in ports:
        gid = next((gid for gid in port.gids if gid.index == index), None)
        if gid is None:
            reason = f"{port.name} has no GID {index}"
            if automatic:
                edits.set(name, "-1", f"{reason}; with -1 NCCL finds the right one")
            elif good is not None:
                edits.set(name, str(good), f"{reason}; {good} is its RoCE v2 address")
            else:
                edits.warnings.append(f"{name} is wrong: {reason}. show_gids lists the valid ones.")
            return
        if good is not None and (gid.roce_v2 is False or is_link_local(gid.ip)):
            edits.warnings.append(
                f"{name}={index} is not routable RoCE v2 on {port.name}, so it works within one switch "
                f"at best. Index {good} is."
            )
            return
