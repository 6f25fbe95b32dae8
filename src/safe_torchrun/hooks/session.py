"""The folder through which `safe-launch run` and the launches that it catches know of each other.

Each launch keeps a note there. The folder also holds a FIFO that `safe-launch run` keeps open: when it
closes, however that comes about, the launches end too.
"""

import asyncio
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

SESSION_VARIABLE = "SAFE_TORCHRUN_SESSION"
LIFELINE = "lifeline"


@dataclass(frozen=True)
class Note:
    pid: int = field(default_factory=os.getpid)
    started: float = field(default_factory=time.time)
    status: int | None = None  # while it runs
    last_words: Sequence[str] = ()


def leave_note(note: Note) -> None:
    if folder := os.environ.get(SESSION_VARIABLE):
        path = os.path.join(folder, f"{note.pid}-{note.started}")
        with contextlib.suppress(OSError):
            with open(path, "w") as file:
                json.dump(vars(note), file)
            os.replace(path, f"{path}.json")


def read_notes(folder: str) -> list[Note]:
    """The oldest first."""
    notes = []
    with contextlib.suppress(OSError):
        for name in (name for name in os.listdir(folder) if name.endswith(".json")):
            with (
                contextlib.suppress(OSError, ValueError, TypeError),
                open(os.path.join(folder, name)) as file,
            ):
                notes.append(Note(**json.load(file)))
    return sorted(notes, key=lambda note: note.started)


@contextlib.contextmanager
def watch_lifeline(on_cut: Callable[[], None]) -> Iterator[None]:
    folder, lifeline = os.environ.get(SESSION_VARIABLE), None
    if folder and sys.platform != "win32":
        with contextlib.suppress(OSError):
            lifeline = os.open(os.path.join(folder, LIFELINE), os.O_RDONLY | os.O_NONBLOCK)
    if lifeline is None:
        yield
        return
    loop = asyncio.get_running_loop()

    def check() -> None:
        with contextlib.suppress(BlockingIOError):  # it is still held
            if not os.read(lifeline, 1):
                loop.remove_reader(lifeline)
                on_cut()

    loop.add_reader(lifeline, check)
    loop.call_soon(check)  # a FIFO that had no writer when it was opened never polls as closed
    try:
        yield
    finally:
        loop.remove_reader(lifeline)
        os.close(lifeline)
