"""Cutting a stream of bytes into lines, and skipping nearly all of them at the speed of C.

Reading a line in Python takes microseconds, which would cap a job's output at a few MB/s. Two filters
come first. A block that holds none of a few marks is skipped whole. In the others, a line is skipped
if one of the same shape (the same text but for its numbers) has already meant nothing.
"""

from safe_torchrun.diagnose.ledger import Ledger
from safe_torchrun.diagnose.reader import Reader

# A running job cannot fail without printing one of these. Each costs a pass over the output.
_ERROR_MARKS = (b"rror", b"failed", b"NCCL WARN", b"Traceback", b"Watchdog")
_STEP_MARKS = (b"oss", b"tep", b"Epoch", b"Train")

# Hexadecimal digits for addresses, and all that is not ASCII for the blocks of progress bars.
_VARYING = b"0123456789abcdef" + bytes(range(128, 256))

_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 14  # longer ones are read in pieces
_OVERLAP = 512  # of those pieces, so that a cut does not hide a message
_MAX_SHAPE_BYTES = 1 << 20
_SET_ENTRY_BYTES = 100  # roughly what Python adds to each shape

# Lines of one shape that are read in one block. Enough for every rank of a node to report the same
# failure with its own numbers, while a flood of one warning stays cheap.
_REPEATS = 16


class Stream:
    """One pipe or file. Its first `unfiltered` bytes are read with or without marks."""

    def __init__(self, ledger: Ledger, unfiltered: float) -> None:
        self._ledger = ledger
        self._reader = Reader(ledger)
        self._unfiltered = unfiltered
        self._unfinished = b""
        self._last_line = b""
        self._dull: set[bytes] = set()
        self._dull_bytes = 0
        self._dull_has_steps = False

    def feed(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK):
            block = self._unfinished + data[start : start + _BLOCK]
            end = block.rfind(b"\n") + 1
            end = block.rfind(b"\r", end) + 1 or end
            if len(block) - end > _LONGEST_LINE:
                self._unfinished = block[-_OVERLAP:]
                self._scan(block)
            else:
                self._unfinished = block[end:]
                if end:
                    self._scan(block[: end - 1])

    def close(self) -> None:
        block, self._unfinished = self._unfinished, b""
        self._scan(block)

    def _scan(self, block: bytes) -> None:
        marks = None
        if self._unfiltered > 0:
            self._unfiltered -= len(block) + 1
        else:
            wanted = _ERROR_MARKS + _STEP_MARKS if self._ledger.wants_steps else _ERROR_MARKS
            # A search for one byte is many times faster, and a capital letter is often absent.
            marks = [mark for mark in wanted if mark[0] in block and mark in block]
        if marks != [] or self._reader.expecting:
            self._read_lines(block.replace(b"\r", b"\n"), marks)
        else:
            self._last_line = b""

    def _read_lines(self, block: bytes, marks: list[bytes] | None) -> None:
        reader, dull = self._reader, self._dull
        if self._dull_bytes > _MAX_SHAPE_BYTES or (self._dull_has_steps and self._ledger.wants_steps):
            self._forget_shapes()
        shapes = block.translate(None, _VARYING).split(b"\n")
        if not reader.expecting and dull.issuperset(shapes):
            self._last_line = block[block.rfind(b"\n") + 1 :] or self._last_line
            return

        repeats: dict[bytes, int] = {}
        previous = self._last_line
        for line, shape in zip(block.split(b"\n"), shapes, strict=True):
            if not line:
                continue
            if reader.expecting:
                self._read(line, previous)
            elif shape not in dull and (marks is None or any(map(line.count, marks))):
                count = repeats[shape] = repeats.get(shape, 0) + 1
                worth_reading = count <= _REPEATS or self._ledger.wants_steps or b"Traceback" in line
                if worth_reading and not self._read(line, previous):
                    dull.add(shape)
                    self._dull_bytes += len(shape) + _SET_ENTRY_BYTES
                    self._dull_has_steps |= not self._ledger.wants_steps
            previous = line
        dull.add(b"")
        self._last_line = previous

    def _read(self, line: bytes, previous: bytes) -> bool:
        matters = self._reader.read(line, previous)
        if self._dull_has_steps and self._ledger.wants_steps:
            self._forget_shapes()
        return matters

    def _forget_shapes(self) -> None:
        self._dull.clear()
        self._dull_bytes = 0
        self._dull_has_steps = False
