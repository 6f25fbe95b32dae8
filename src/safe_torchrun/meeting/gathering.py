"""The first phase: waiting until every node has come."""

from safe_torchrun.meeting.messages import Ask, Dissolve, Join, Message, Notice, Over
from safe_torchrun.meeting.room import Office, Room, Steps
from safe_torchrun.meeting.roster import HOST, Roster
from safe_torchrun.records.plan import Verdict

# Where nodes disagree on their number there may be one too many, and it should be told so.
_LINGER = 3.0


def gather(room: Room, alone: bool) -> Steps[Roster | None]:
    """None if the meeting ends here. The coordinator's own node joins first."""
    event = yield None
    assert event and isinstance(event[1], Join)
    roster, office = Roster(event[1].node), room.office
    while not alone:
        if roster.is_full and roster.opinions == 1:
            break
        deadline = room.now + _LINGER if roster.is_full else None
        while event := (yield deadline):
            if farewell := _handle(roster, office, *event):
                office.close_door()
                for seat in roster.nodes:
                    office.send(seat, farewell)
                return None
            if roster.is_full != (deadline is not None):
                break
        else:
            break
    return roster


def _handle(roster: Roster, office: Office, seat: int, message: Message | None) -> Message | None:
    """Returns what to tell everyone if the meeting is over."""
    if isinstance(message, Join) and seat not in roster.nodes:
        _join(roster, office, seat, message)
    elif isinstance(message, Dissolve) and seat == HOST:
        return message
    elif isinstance(message, Ask) and seat in roster.nodes:
        if roster.is_full:
            return None
        if message.final:
            return _give_up(roster, office, message.waited)
        text = f"waiting for {roster.missing()}. {_advice(roster, office)}"
        office.send(seat, Notice(text.removesuffix(" ").removesuffix("."), routine=True))
    elif seat != HOST:
        roster.leave(seat)
        office.dismiss(seat)
    return None


def _join(roster: Roster, office: Office, seat: int, message: Join) -> None:
    opinions = roster.opinions
    no_place = roster.admit(seat, message.node)
    if roster.opinions > 1:
        notice = Notice(roster.disagreement())
        for each in {seat, *(roster.nodes if roster.opinions > opinions else ())}:
            office.send(each, notice)
    if no_place:
        office.send(seat, no_place)
        office.dismiss(seat)


def _advice(roster: Roster, office: Office) -> str:
    host = roster.nodes[HOST]
    misplaced = f"The master address {host.master_addr} leads to {host.hostname}, which is not node 0."
    return office.turned_away() or (misplaced if host.rank else "")


def _give_up(roster: Roster, office: Office, waited: float) -> Message:
    text = f"Gave up after {waited:g} s of waiting for {roster.missing()}."
    if any(node.policy.force for node in roster.nodes.values()):
        return Dissolve(text)
    check = "Start what is missing, with the same master address and port, or raise --safe-join-timeout."
    return Over(Verdict("refused", detail=f"{text}\n{_advice(roster, office) or check}"))
