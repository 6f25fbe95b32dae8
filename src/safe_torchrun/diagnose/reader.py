"""What each line of one stream means, given the lines before it."""

import re

from safe_torchrun.diagnose.catalogue import Signature, lookup
from safe_torchrun.diagnose.ledger import Ledger
from safe_torchrun.diagnose.matching import locate, match
from safe_torchrun.diagnose.signature import Weight
from safe_torchrun.diagnose.steps import is_step
from safe_torchrun.diagnose.tracebacks import HEADER, Part, Tracebacks
from safe_torchrun.records.finding import Finding

MAX_EVIDENCE = 500

_OUR_PREFIX = "[safe-torchrun]"
_TERMINAL_CODES = r"(?:\x1b|\\u001b|\\x1b|\\033|\^\[)(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b]{0,500}\x07)"
_LOOKS_LIKE_ERROR = r"NCCL WARN|\b(?:ERROR|FATAL|[Ee]rror:|[Ff]atal|[Ff]ailed)|^\[?E\d{3,4} "

# Where lines began, in a log whose line ends were lost or escaped.
_LINE_STARTS = r"""(?x)
      \\r\\n | \\n
    | (?<=call\ last\):)\ +
    | \ (?= \[rank\d+\]: | \[safe-torchrun\] | \[?[EWI]\d{0,4}\ [\d\w:.]+[\ \]] | [\w.-]{1,64}:\d+:\d+\ \[\d
          | During\ handling | The\ above\ exception | Exception\ ignored | \{'loss )
    | (?<!\]:)(?<!\ )\ +(?= File\ " | Traceback\ \(most | (?:\w{1,40}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception):\  )
"""
_LONGEST_REAL_LINE = 1000


class Reader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tracebacks = Tracebacks()
        self._passed_on = False  # whether the last exception carried an error that we know

    @property
    def expecting(self) -> bool:
        """Whether the next line matters whatever it looks like."""
        return self._tracebacks.expecting

    def read(self, raw: bytes, previous: bytes) -> bool:
        """Read one line. False means that lines like it, with other numbers, can be skipped."""
        line = re.sub(_TERMINAL_CODES, "", raw.decode(errors="replace"))
        before = previous[:200].decode(errors="replace")
        if not _is_many_lines(line):
            return self._read_line(line, before)
        matters = False
        for piece in re.split(_LINE_STARTS, line):
            matters |= self._read_line(piece, before)
            before = piece
        return matters

    def _read_line(self, line: str, previous: str) -> bool:
        line = line.partition(_OUR_PREFIX)[0]  # ours quote errors, and may follow an unfinished bar
        part = self._tracebacks.read(line, previous)
        if part.kind == "frame":
            return not part.text.startswith(" ")
        signature = match(line, self._ledger.clues)
        if part.kind == "exception":
            self._read_exception(part, signature)
            return True
        if signature and signature.weight is not Weight.BENIGN:
            self._ledger.add(Finding(signature.name, _evidence(line, signature)))
            return True
        if signature:
            self._ledger.clues.add(signature.name)
        elif self._ledger.first_error is None and re.search(_LOOKS_LIKE_ERROR, line):
            self._ledger.first_error = _evidence(line)
        if not self._ledger.wants_steps:
            return False
        if is_step(line):
            self._ledger.step()
            return True
        return is_step(line.replace("0", "1"))  # a bar that has yet to move

    def _read_exception(self, part: Part, signature: Signature | None) -> None:
        if signature and signature.weight is not Weight.BENIGN:
            self._passed_on = True
        elif part.chained and self._passed_on:
            return  # a framework's wording for the error before it, or a clean-up that tripped over it
        else:
            self._passed_on = False
            signature = lookup("logged-exception" if part.handled else "script-exception")
        if part.handled and part.chained:
            return
        fatal_rank = part.rank if "rank" in part.rank else None
        self._ledger.add(Finding(signature.name, _evidence(part.text, signature)), fatal_rank)


def _is_many_lines(line: str) -> bool:
    return len(line) > _LONGEST_REAL_LINE or "\\n" in line or (HEADER in line and 'File "' in line)


def _evidence(line: str, signature: Signature | None = None) -> str:
    """The line, or the part of it that matters, with nothing in it that a terminal would obey."""
    line = line.strip()
    if len(line) > MAX_EVIDENCE:
        place = locate(line, signature) if signature else 0
        start = 0 if place < MAX_EVIDENCE // 2 else min(place - 100, len(line) - MAX_EVIDENCE)
        line = line[start : start + MAX_EVIDENCE]
    return "".join(character if character.isprintable() else " " for character in line).strip()
