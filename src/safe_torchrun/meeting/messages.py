"""Everything that nodes say to each other.

A field may be added, with a default, within one protocol version: readers skip what they do not know.
Any other change needs a new PROTOCOL. Knock and Declined must stay readable by every version.
"""

from dataclasses import dataclass
from typing import Literal

from safe_torchrun.records.node import Node, Probe, Target
from safe_torchrun.records.plan import Backend, Decision, Ending, Verdict

PROTOCOL = 1


class Message:
    pass


# The handshake, in order.


@dataclass(frozen=True)
class Knock(Message):
    protocol: int
    release: str
    job: str = ""
    nonce: str = ""


@dataclass(frozen=True)
class Challenge(Message):
    nonce: str


@dataclass(frozen=True)
class Proof(Message):
    hmac: str


@dataclass(frozen=True)
class Welcome(Message):
    hmac: str
    seen_as: str
    arrived_at: str
    is_self: bool = False


@dataclass(frozen=True)
class Declined(Message):
    why: Literal["protocol", "job", "token"]
    protocol: int
    release: str


# From a node to the coordinator.


@dataclass(frozen=True)
class Join(Message):
    node: Node


@dataclass(frozen=True)
class Ask(Message):
    """Who is missing?"""

    waited: float
    final: bool = False


@dataclass(frozen=True)
class Probed(Message):
    probes: tuple[Probe, ...]
    complete: bool


@dataclass(frozen=True)
class Ready(Message):
    attempt: int
    refusal: str | None = None
    advice: tuple[tuple[str, str | None], ...] = ()  # variables for `doctor` to show; never applied


@dataclass(frozen=True)
class Report(Message):
    attempt: int
    ending: Ending


@dataclass(frozen=True)
class Bug(Message):
    text: str


# Both ways.


@dataclass(frozen=True)
class PastStartup(Message):
    attempt: int


# From the coordinator to a node.


@dataclass(frozen=True)
class Notice(Message):
    text: str
    routine: bool = False  # `quiet` hides it


@dataclass(frozen=True)
class NoPlace(Message):
    reason: str
    final: bool  # False: this is another job's meeting, so keep looking


@dataclass(frozen=True)
class Dissolve(Message):
    """There will be no meeting: launch alone."""

    reason: str


@dataclass(frozen=True)
class Dial(Message):
    targets: tuple[Target, ...]
    nnodes: int
    measure: int | None = None  # the rank to measure the links to


@dataclass(frozen=True)
class Prepare(Message):
    attempt: int
    decision: Decision
    strict: bool = False
    trial: Backend | None = None
    after: Verdict | None = None  # the failure that this relaunch answers


@dataclass(frozen=True)
class Go(Message):
    attempt: int


@dataclass(frozen=True)
class Enquire(Message):
    """Report now, although the launcher still runs."""

    attempt: int


@dataclass(frozen=True)
class Stop(Message):
    attempt: int


@dataclass(frozen=True)
class Surveyed:
    node: Node
    probes: tuple[Probe, ...]
    advice: tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Survey(Message):
    nodes: tuple[Surveyed, ...]


@dataclass(frozen=True)
class Over(Message):
    verdict: Verdict
