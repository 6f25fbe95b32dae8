"""`safe-launch run`: any command, with each launch inside it caught and wrapped."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import psutil

from safe_torchrun.cli.wrap import untouched
from safe_torchrun.hooks.catch import PYTHON_VARIABLE
from safe_torchrun.hooks.environment import hook_variables
from safe_torchrun.hooks.session import LIFELINE, SESSION_VARIABLE, Note, read_notes
from safe_torchrun.host.background import ask
from safe_torchrun.launchers import schedulers
from safe_torchrun.profiles.layering import configure
from safe_torchrun.profiles.options import as_variables, is_on, take_option
from safe_torchrun.records.errors import EXIT_REFUSED, EXIT_USAGE, UsageError
from safe_torchrun.run import signals
from safe_torchrun.run.console import Console

USAGE = "safe-launch run [--safe-OPTION ...] -- COMMAND ..."

_A_MONTH = 30 * 86400.0
_NOTHING_CAUGHT = (
    "no launch was caught, so nothing was checked or watched.\n"
    "Caught are torchrun, python -m torch.distributed.run or .launch, and accelerate launch. Not caught are "
    "deepspeed, mpirun, a launch from within a Python program, and one behind ssh, sudo, docker or env -i."
)


def run(argv: Sequence[str]) -> int:
    flags: dict[str, str] = {}
    index = 0
    while index < len(argv) and (used := take_option(argv, index, flags)):
        index += used
    command = list(argv[index + 1 :] if argv[index : index + 1] == ["--"] else argv[index:])
    if not command or command[0].startswith("-"):
        raise UsageError(
            f"{f'unknown option {command[0]}' if command else 'no command to run'}\nusage: {USAGE}"
        )
    options, _ = configure(flags, os.environ)  # a mistake should show now, not deep in the script
    if is_on(os.environ, "SAFE_TORCHRUN_OFF") and not options.dry_run:
        return untouched(command)

    console = Console(options.quiet)
    with tempfile.TemporaryDirectory(prefix="safe-torchrun-", ignore_cleanup_errors=True) as folder:
        environ = {
            **os.environ,
            **as_variables(flags),
            **_from_scheduler(console),
            **hook_variables(["catch"], os.environ, everywhere=True),
            PYTHON_VARIABLE: sys.executable,
            SESSION_VARIABLE: folder,
        }
        status = asyncio.run(
            _Session(folder).run(command, {k: v for k, v in environ.items() if v is not None})
        )
        notes = read_notes(folder)
    return _conclude(status, notes, console)


def _from_scheduler(console: Console) -> dict[str, str]:
    """The frameworks read NNODES themselves, and would not understand "auto"."""
    if os.environ.get("NNODES") != "auto":
        return {}
    found = schedulers.allocation(os.environ)
    variables = {
        "NNODES": str(found.nnodes),
        "NODE_RANK": str(found.node_rank),
        "MASTER_ADDR": found.master_addr,
        "MASTER_PORT": str(found.master_port),
    }
    console.say(
        ", ".join(f'{name} -> "{value}"' for name, value in variables.items()) + f": from {found.scheduler}"
    )
    return variables


class _Session:
    """The command stays in our process group, so that the terminal is as much its own as without us."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lifeline = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        if sys.platform != "win32":
            os.mkfifo(path := os.path.join(folder, LIFELINE))
            self._lifeline.callback(os.close, os.open(path, os.O_RDWR))

    async def run(self, command: list[str], environ: dict[str, str]) -> int:
        try:
            program = shutil.which(command[0]) if sys.platform == "win32" else None  # finds .bat files too
            process = subprocess.Popen([program or command[0], *command[1:]], env=environ, close_fds=False)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        self._process = process
        with self._lifeline, signals.handled_by(self._on_signal, terminal=False):
            while process.returncode is None:
                await ask(process.wait, 0, _A_MONTH)
            if process.returncode < 0:
                self._lifeline.close()
            # A script may leave a launch in the background, and a framework that is killed leaves its own.
            while launches := self._still_running():
                await ask(lambda: bool(psutil.wait_procs(launches, timeout=1)), False, _A_MONTH)
        return process.returncode

    def _still_running(self) -> list[psutil.Process]:
        launches = []
        for note in read_notes(self._folder):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(note.pid)
                is_ours = (
                    process.create_time() < note.started + 2 and process.status() != psutil.STATUS_ZOMBIE
                )
                if note.status is None and is_ours:
                    launches.append(process)
        return launches

    def _on_signal(self, number: int) -> None:
        if number in signals.OF_THE_KEYBOARD and signals.in_foreground():
            return  # everyone has it already
        if self._process:
            self._process.send_signal(number)
        if number in signals.STOPPING:  # neither a shell nor swift passes it on
            self._lifeline.close()


def _conclude(status: int, notes: Sequence[Note], console: Console) -> int:
    if not notes:
        console.say(_NOTHING_CAUGHT)
        return status
    failures = [note for note in notes if note.status]
    if not failures or status < 0:
        return status
    last = failures[-1]
    assert last.status
    console.say(*last.last_words)  # again, below the framework's own traceback
    ours = last.status if last.status > 0 else 128 - last.status
    if status == 0 and last is not notes[-1]:  # the script went on to a launch that worked
        return 0
    if status == 0:
        console.say(f"the command hid that failure; exiting with the launch's status, {ours}")
    return ours if status == 0 or (status == 1 and ours in (EXIT_REFUSED, EXIT_USAGE)) else status
