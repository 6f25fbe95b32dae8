"""What the meeting decides, what each node makes of it, and how it all ended."""

import ipaddress
from typing import Literal

from safe_torchrun.records.fallbacks import FALLBACKS
from safe_torchrun.records.finding import Finding
from safe_torchrun.records.job import Change
from safe_torchrun.records.record import record

Backend = Literal["nccl", "gloo"]


def _check_address(ip: str) -> None:
    """A peer's word may reach a command line or a variable only as an address."""
    ipaddress.ip_address(ip)
    if "%" in ip:
        raise ValueError("an address with a scope, which is free text")


@record
class Adopted:
    """A fallback in force."""

    name: str
    reason: str
    variant: int = 0  # for "other-nic": which of the proven networks to use

    def __post_init__(self) -> None:
        if self.name not in FALLBACKS:
            raise ValueError(f"unknown fallback {self.name!r}")


@record
class Move:
    """An address to use in place of the one that was given."""

    ip: str
    reason: str

    def __post_init__(self) -> None:
        _check_address(self.ip)


@record
class Decision:
    """One node's share of the decision: numbers, addresses and names from our tables, never variables."""

    rank: int = 0
    nnodes: int = 1
    met: bool = True  # False: the job has other nodes, of which nothing is known
    rank_reason: str = ""
    nproc: int | None = 1
    world_size: int | None = 1
    nproc_reason: str = ""
    backend: Backend = "gloo"  # the likely one; both are planned for
    master: Move | None = None
    local_addr: Move | None = None
    nccl_ips: tuple[str, ...] = ()  # of this node; empty leaves the library alone
    gloo_ips: tuple[str, ...] = ()
    unproven: tuple[Move, ...] = ()  # this node's addresses that are not to be used, and why
    link_layer: Literal["InfiniBand", "Ethernet"] | None = None  # use RDMA ports of this kind only
    set_gid: bool = False  # every node can use RoCE v2
    own_host_id: bool = False
    fallbacks: tuple[Adopted, ...] = ()
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for ip in (*self.nccl_ips, *self.gloo_ips):
            _check_address(ip)


@record
class Plan:
    """What this node will run."""

    summary: str = ""
    changes: tuple[Change, ...] = ()
    fallbacks: tuple[Adopted, ...] = ()
    warnings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    hooks: tuple[str, ...] = ()  # to run inside the launcher and the workers
    raise_memlock: bool = False
    refusal: str | None = None

    @property
    def variables(self) -> dict[str, str | None]:
        return {change.name: change.new for change in self.changes if change.is_variable}

    @property
    def settings(self) -> dict[str, str]:
        return {change.name: change.new or "" for change in self.changes if not change.is_variable}


@record
class Ending:
    """How one node's launcher ended, or where it stands."""

    status: int | None  # negative for a signal; None while it runs
    findings: tuple[Finding, ...] = ()
    past_startup: bool = False
    stopped: bool = False  # by us, because another node failed
    interrupted: bool = False  # by the user or the scheduler
    leftovers: bool = False  # processes of the attempt that would not die
    inconclusive: bool = False  # a trial that never got as far as the collective
    hung: bool = False  # a trial that did, and ran out of time

    @property
    def failed(self) -> bool:
        """By itself."""
        return bool(self.status) and not self.stopped


@record
class Verdict:
    outcome: Literal["succeeded", "failed", "interrupted", "refused", "planned", "abandoned"]
    node: str = ""  # where the root cause lies
    finding: Finding | None = None
    detail: str = ""
    stop: bool = False  # launchers that still run would only hang
