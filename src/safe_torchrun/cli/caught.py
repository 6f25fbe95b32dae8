"""Where hooks/catch.py sends a launch: LAUNCHER, the length of its command, that command, its arguments."""

import os
from typing import NoReturn

from safe_torchrun.cli import safe_accelerate, safe_torchrun
from safe_torchrun.cli.entry import run_command
from safe_torchrun.launchers.program import program_in


def _caught(argv: list[str]) -> int:
    launcher, length, *rest = argv
    command, arguments = rest[: int(length)], rest[int(length) :]
    program = program_in(command, command[0], os.environ)
    if launcher == "accelerate":
        return safe_accelerate.launch(arguments, program, caught=True)
    return safe_torchrun.torchrun(arguments, program)


def main() -> NoReturn:
    run_command(_caught)
