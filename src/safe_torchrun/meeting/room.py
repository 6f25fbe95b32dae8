"""The coordinator's whole view of the world: events come in, and messages go out.

Its phases are generators. Each yields the time until which it will wait, and is resumed with the
next event, or with None at that time.
"""

from collections.abc import Generator, Sequence
from typing import Protocol, TypeVar

from safe_torchrun.meeting.messages import Bug, Message, NoPlace
from safe_torchrun.meeting.roster import some
from safe_torchrun.plan.verdict import LOST
from safe_torchrun.records.node import Node, label
from safe_torchrun.records.plan import Verdict

T = TypeVar("T")
Event = tuple[int, Message | None]  # who, and what they said; None if their link is lost
Steps = Generator[float | None, Event | None, T]


class Office(Protocol):
    """What the coordinator asks of whoever drives it."""

    def send(self, seat: int, message: Message) -> None: ...

    def dismiss(self, seat: int) -> None: ...

    def close_door(self) -> None: ...

    def turned_away(self) -> str: ...

    def has_passed(self, setup: str) -> bool: ...

    def remember_pass(self, setup: str) -> None: ...


class Adjourn(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Room:
    def __init__(self, office: Office) -> None:
        self.office = office
        self.now = 0.0
        self.nodes: Sequence[Node] = ()  # by rank, once everyone is seated
        self.gone: list[int] = []  # ranks
        self._seats: Sequence[int] = ()
        self._ranks: dict[int, int] = {}

    def seat(self, seats: Sequence[int], nodes: Sequence[Node]) -> None:
        self._seats, self.nodes = seats, nodes
        self._ranks = {seat: rank for rank, seat in enumerate(seats)}

    def label(self, rank: int) -> str:
        node = self.nodes[rank]
        return label(rank if len(self.nodes) > 1 else node.rank or 0, node.hostname)

    def tell(self, rank: int, message: Message) -> None:
        self.office.send(self._seats[rank], message)

    def tell_all(self, message: Message) -> None:
        for seat in self._seats:
            self.office.send(seat, message)

    def hear(self, deadline: float | None) -> Steps[Event | None]:
        """The next event, by rank."""
        while event := (yield deadline):
            seat, message = event
            if seat in self._ranks:
                if message is None:
                    self.gone.append(self._ranks[seat])
                return self._ranks[seat], message
            if message is not None:
                self.office.send(seat, NoPlace("the job there is complete without this node", final=False))
            self.office.dismiss(seat)
        return None

    def hear_before_launch(self, deadline: float, awaited: set[int]) -> Steps[tuple[int, Message]]:
        """While no launcher runs, the loss of any node ends the meeting."""
        event = None if self.gone else (yield from self.hear(deadline))
        if self.gone:
            raise Adjourn(Verdict("failed", self.label(self.gone[0]), detail=LOST, stop=True))
        if event is None:
            late = some(map(self.label, sorted(awaited)), len(awaited))
            raise Adjourn(
                Verdict("failed", late, detail="it is connected, but has stopped answering", stop=True)
            )
        rank, message = event
        if isinstance(message, Bug):
            raise Adjourn(Verdict("abandoned", self.label(rank), detail=message.text))
        assert message is not None
        return rank, message
